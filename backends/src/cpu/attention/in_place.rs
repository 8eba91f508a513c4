//! The two products of attention for a few queries, which read each key and value once, where it lies.

use std::ops::Range;

use onrush_ir::DType;
use onrush_ir::kernel::Attention;

use super::{AttentionSchedule, Block};
use crate::element::{Run, Runs};
use crate::mlir::Value;

/// Vectors of a value that are summed side by side.
const SIDE_BY_SIDE: usize = 4;

/// One vector with the total of each of a square of vectors. Each round adds halves, and merges two vectors into one.
fn totals<'b>(mut vectors: Vec<Value<'b>>) -> Value<'b> {
    let lanes = vectors.len();
    for block in (0..lanes.ilog2()).map(|power| 1 << power) {
        let merge = |pair: &[Value<'b>]| {
            let [even, odd] = pair[0].swap_blocks(pair[1], block);
            even + odd
        };
        vectors = vectors.chunks(2).map(merge).collect();
    }
    vectors[0]
}

impl AttentionSchedule<'_> {
    pub(super) fn score_in_place<'b>(&self, block: &Block<'_, '_, 'b>, keys: Range<Value<'b>>) {
        let (b, call, lanes) = (block.scope.builder(), block.call, self.lanes);
        let (Attention { query, key, depth, k, .. }, square) = (self.attention, call.part(&self.square));
        let zero = b.zero(DType::F32, lanes);
        block.for_rows(query, |row, scope| {
            b.for_each(keys.clone(), lanes, |first| {
                b.for_each(first..(first + lanes).min(keys.end), 1, |at| {
                    let scope = scope.with(key, at);
                    let add = |runs: &Runs<'b>, start: Value<'b>| {
                        runs.fold(&[start], |run, sum| {
                            let query = self.queries.row(call, row).at(run.first).load(run.lanes);
                            vec![run.keep(query.mul_add(scope.across(depth, run).value(*k), sum[0]), sum[0])]
                        })[0]
                    };
                    let (wide, rest) =
                        Runs::new(b.int(0)..scope.extent(depth), lanes, depth.extent()).widened(SIDE_BY_SIDE);
                    let sum = add(&wide, b.zero(DType::F32, lanes * SIDE_BY_SIDE)).fold_to(lanes, |a, b| a + b);
                    square.at((at - first) * lanes).store(add(&rest, zero) + sum);
                });
                let scores = totals((0..lanes).map(|lane| square.plus(lane * lanes).load(lanes)).collect());
                self.scores.row(call, row).at(first - keys.start).store(scores);
            });
        });
    }

    pub(super) fn sum_in_place<'b>(&self, block: &Block<'_, '_, 'b>, keys: Range<Value<'b>>) {
        let (b, call, Attention { query, key, column, v, .. }) = (block.scope.builder(), block.call, self.attention);
        block.for_rows(query, |row, scope| {
            let add = |run: Run<'b>| {
                let (scope, address) = (scope.across(column, run), self.sums.row(call, row).at(run.first));
                let sum = b.fold(keys.clone(), 1, &[address.load(run.lanes)], |at, sum| {
                    let weight = self.scores.row(call, row).at(at - keys.start).load(1);
                    vec![weight.mul_add(scope.with(key, at).value(*v), sum[0])]
                });
                address.store(sum[0]);
            };
            let (wide, rest) =
                Runs::new(b.int(0)..scope.extent(column), self.lanes, column.extent()).widened(SIDE_BY_SIDE);
            wide.for_each(add);
            rest.for_each(add);
        });
    }
}
