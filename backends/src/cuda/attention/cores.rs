//! A tile's products on tensor cores. A thread holds two queries, and two of every eight keys or columns. The scores come
//! out as the next product wants its left operand, so the weights never leave the registers.

use std::ops::Range;

use itertools::Itertools;
use onrush_ir::DType;

use super::softmax::Running;
use super::tiled::{Engine, Tiles, warp_and_lane};
use crate::cuda::{ACCESS_BYTES, Call};
use crate::mlir::Value;

pub struct Cores {
    /// Of the operands. `F32` ones are rounded to TF32.
    dtype: DType,
    /// Each weight is the sum of so many numbers of that type.
    terms: usize,
}

impl Cores {
    /// Weights are rounded to half floats only if the results will be as well. Otherwise they keep 22 bits or more.
    pub fn new(dtype: DType, written: DType) -> Self {
        let terms = match dtype {
            DType::F16 if written != dtype => 2,
            DType::BF16 if written != dtype => 3,
            _ => 1,
        };
        Cores { dtype, terms }
    }

    /// The elements in a line of a fragment. One instruction sums over two.
    fn line(&self) -> usize {
        ACCESS_BYTES / self.dtype.size()
    }

    fn fragments<'b>(&self, lines: Value<'b>) -> [Value<'b>; 4] {
        let words = lines.load_matrices(false);
        if self.dtype == DType::F32 { words.map(|word| word.bitcast(DType::F32).to_tf32()) } else { words }
    }

    /// Adds a product to one group of 8 columns in the thread's two rows.
    fn multiply<'b>(
        &self,
        lhs: [Value<'b>; 4],
        rhs: [Value<'b>; 2],
        [upper, lower]: [&mut Vec<Value<'b>>; 2],
        group: usize,
    ) {
        let at = 2 * group;
        [upper[at], upper[at + 1], lower[at], lower[at + 1]] =
            lhs[0].builder().mma([self.dtype; 2], lhs, rhs, [upper[at], upper[at + 1], lower[at], lower[at + 1]]);
    }
}

impl Engine for Cores {
    fn places<'b>(&self, call: &Call<'_, 'b>, tiles: &Tiles) -> [Vec<Value<'b>>; 2] {
        let (top, lane) = warp_and_lane(call);
        let keys = (0..tiles.keys.rows).step_by(8).flat_map(|group| [0, 1].map(|next| lane % 4 * 2 + (group + next)));
        [vec![top + lane / 4, top + lane / 4 + 8], keys.collect()]
    }

    fn sharing(&self) -> Range<usize> {
        1..4
    }

    fn products<'b>(&self, call: &Call<'_, 'b>, Tiles { queries, keys, .. }: &Tiles) -> Vec<Vec<Value<'b>>> {
        let ((top, lane), line) = (warp_and_lane(call), self.line());
        let query_lines = queries.at(call, top + lane % 16, lane / 16 * line);
        let key_lines = keys.at(call, lane / 16 * 8 + lane % 8, lane / 8 % 2 * line);
        let [mut upper, mut lower] = [(); 2].map(|()| vec![call.scope.builder().zero(DType::F32, 1); keys.rows / 4]);
        for at in (0..keys.columns).step_by(2 * line) {
            let lhs = self.fragments(query_lines.plus(at));
            for pair in 0..keys.rows / 16 {
                let rhs = self.fragments(key_lines.plus(pair * 16 * keys.pitch + at));
                self.multiply(lhs, [rhs[0], rhs[1]], [&mut upper, &mut lower], 2 * pair);
                self.multiply(lhs, [rhs[2], rhs[3]], [&mut upper, &mut lower], 2 * pair + 1);
            }
        }
        vec![upper, lower]
    }

    /// The fragments of the left operand, four for each instruction.
    fn hand_over<'b>(&self, call: &Call<'_, 'b>, _: &Tiles, weights: Vec<Vec<Value<'b>>>) -> Vec<Value<'b>> {
        let terms = |weights: &[Value<'b>]| {
            if self.dtype == DType::F32 {
                return vec![weights[0].to_tf32()];
            }
            let rest = |rest: &Value<'b>| Some(*rest - rest.cast(self.dtype).cast(DType::F32));
            let rests = std::iter::successors(Some(call.scope.builder().vector(weights)), rest);
            rests.take(self.terms).map(|rest| rest.cast(self.dtype).bitcast(DType::U32)).collect()
        };
        let [upper, lower] = [0, 1].map(|row| weights[row].chunks(4 / self.dtype.size()).map(terms));
        let words: Vec<Vec<Value>> = upper.zip(lower).flat_map(|(upper, lower)| [upper, lower]).collect();
        let step = |four: &[Vec<Value<'b>>]| {
            (0..self.terms).cartesian_product(four).map(|(term, word)| word[term]).collect_vec()
        };
        words.chunks(4).flat_map(step).collect()
    }

    fn add<'b>(
        &self,
        call: &Call<'_, 'b>,
        Tiles { values, .. }: &Tiles,
        weights: &[Value<'b>],
        rows: &mut [Running<'b>],
    ) {
        let ((_, lane), [upper, lower]) = (warp_and_lane(call), rows) else { unreachable!("a thread has two queries") };
        for (step, terms) in weights.as_chunks::<4>().0.chunks(self.terms).enumerate() {
            for pair in 0..values.columns / 16 {
                let corner = step * 2 * self.line() * values.pitch + pair * 16;
                let rhs = match self.dtype {
                    // The instruction gives a thread steps `t` and `t + 4` of the sum. These are the keys that it has.
                    DType::F32 => [0, values.pitch, 8, values.pitch + 8]
                        .map(|offset| values.at(call, lane % 4 * 2, lane / 4).plus(corner + offset).load(1).to_tf32()),
                    _ => values.at(call, lane % 16, lane / 16 * 8).plus(corner).load_matrices(true),
                };
                for &lhs in terms {
                    self.multiply(lhs, [rhs[0], rhs[1]], [&mut upper.sums, &mut lower.sums], 2 * pair);
                    self.multiply(lhs, [rhs[2], rhs[3]], [&mut upper.sums, &mut lower.sums], 2 * pair + 1);
                }
            }
        }
    }

    fn run(&self) -> usize {
        2
    }
}
