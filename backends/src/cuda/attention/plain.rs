//! A tile's products by `F32` multiply-adds. A warp is 4 rows of 8 threads, and each thread takes every fourth query and
//! every eighth key, so that one 16-byte load of a row of threads touches each bank once.

use std::ops::Range;

use itertools::Itertools;
use onrush_ir::DType;

use super::softmax::Running;
use super::tile::Tile;
use super::tiled::{Engine, Tiles, WARP_QUERIES, warp_and_lane};
use crate::cuda::{Call, WARP};
use crate::mlir::Value;

const ACROSS: usize = 8;
const DOWN: usize = WARP / ACROSS;

/// Elements in one load.
const LANES: usize = 4;

/// The weights pass from thread to thread through this tile.
pub struct Plain(pub Tile);

/// So many vectors of a tile, some rows apart.
fn column_of<'b>(first: Value<'b>, tile: &Tile, count: usize, apart: usize) -> Vec<Value<'b>> {
    (0..count).map(|turn| first.plus(turn * apart * tile.pitch).load(LANES)).collect()
}

impl Engine for Plain {
    fn places<'b>(&self, call: &Call<'_, 'b>, tiles: &Tiles) -> [Vec<Value<'b>>; 2] {
        let (top, lane) = warp_and_lane(call);
        let queries = (0..WARP_QUERIES).step_by(DOWN).map(|row| top + lane / ACROSS + row);
        [queries.collect(), (0..tiles.keys.rows).step_by(ACROSS).map(|key| lane % ACROSS + key).collect()]
    }

    fn sharing(&self) -> Range<usize> {
        1..ACROSS
    }

    fn products<'b>(&self, call: &Call<'_, 'b>, tiles: &Tiles) -> Vec<Vec<Value<'b>>> {
        let (b, [queries, keys]) = (call.scope.builder(), self.places(call, tiles));
        let zeros = vec![b.zero(DType::F32, 1); queries.len() * keys.len()];
        let products = b.fold(b.int32(0)..b.int32(tiles.keys.columns), LANES, &zeros, |at, so_far| {
            let q = column_of(tiles.queries.at(call, queries[0], at), &tiles.queries, queries.len(), DOWN);
            let k = column_of(tiles.keys.at(call, keys[0], at), &tiles.keys, keys.len(), ACROSS);
            let add = |((q, k), &sum): ((&Value<'b>, &Value<'b>), &Value<'b>)| {
                (0..LANES).fold(sum, |sum, lane| q.lane(lane).mul_add(k.lane(lane), sum))
            };
            q.iter().cartesian_product(&k).zip(so_far).map(add).collect()
        });
        products.chunks(keys.len()).map(<[_]>::to_vec).collect()
    }

    fn hand_over<'b>(&self, call: &Call<'_, 'b>, tiles: &Tiles, weights: Vec<Vec<Value<'b>>>) -> Vec<Value<'b>> {
        let [queries, keys] = self.places(call, tiles);
        for (row, weights) in weights.into_iter().enumerate() {
            for (turn, weight) in weights.into_iter().enumerate() {
                self.0.at(call, queries[0], keys[0]).plus(row * DOWN * self.0.pitch + turn * ACROSS).store(weight);
            }
        }
        vec![]
    }

    fn add<'b>(&self, call: &Call<'_, 'b>, tiles: &Tiles, _: &[Value<'b>], rows: &mut [Running<'b>]) {
        let (b, [queries, keys], width) = (call.scope.builder(), self.places(call, tiles), rows[0].sums.len());
        let sums = rows.iter().flat_map(|row| row.sums.clone()).collect_vec();
        let sums = b.fold(b.int32(0)..b.int32(tiles.values.rows), LANES, &sums, |at, sums| {
            let (weights, mut sums) =
                (column_of(self.0.at(call, queries[0], at), &self.0, queries.len(), DOWN), sums.to_vec());
            for turn in 0..width / LANES {
                let first = tiles.values.at(call, at, keys[0] * LANES).plus(turn * ACROSS * LANES);
                for (key, values) in column_of(first, &tiles.values, LANES, 1).into_iter().enumerate() {
                    for (row, lane) in (0..queries.len()).cartesian_product(0..LANES) {
                        let sum = &mut sums[row * width + turn * LANES + lane];
                        *sum = weights[row].lane(key).mul_add(values.lane(lane), *sum);
                    }
                }
            }
            sums
        });
        rows.iter_mut().zip(sums.chunks(width)).for_each(|(row, sums)| row.sums = sums.to_vec());
    }

    fn run(&self) -> usize {
        LANES
    }
}
