//! The schedule for attention: an online softmax over blocks of keys, in memory that is linear in their number.
//!
//! ```text
//! for each batch                          pack the keys, transposed, and the values
//!     for each block of queries           the grid of tiles; find the keys that the mask leaves
//!         for each block of those keys
//!             scores = queries . keys
//!             weights = exp(scores - the greatest score so far); scale down what is summed so far
//!             sums += weights . values
//!         store sums / total of the weights
//! ```

mod in_place;
mod packed;

use std::ops::Range;

use onrush_ir::kernel::{Attention, Softmax, Tile, iterations};
use onrush_ir::{Cpu, DType, Dim, Scalar, Symbol};

use super::Schedule;
use super::register_tile::RegisterTile;
use super::tiles::{Call, Part, Scratch, rounded_up};
use crate::element::{Run, Runs, Scope, softmax};
use crate::mlir::Value;

/// A multiple of the usual heights of register tiles. The scores of a block then take half of a small L1 cache.
const BLOCK_QUERIES: usize = 24;
const BLOCK_KEYS: usize = 256;

/// Up to so many queries, as in decoding, packing the keys and values would cost more than using them.
const FEW_QUERIES: usize = 2;

pub struct AttentionSchedule<'k> {
    attention: &'k Attention,
    /// For the scores, and for the sums.
    by_keys: RegisterTile,
    by_values: RegisterTile,
    lanes: usize,
    block_keys: usize,
    scratch: Scratch,
    /// Panels, as a product has them.
    keys: Part,
    values: Part,
    /// These have a row for each query of a block. The last two have one vector in a row.
    queries: Matrix,
    scores: Matrix,
    sums: Matrix,
    greatest: Matrix,
    totals: Matrix,
    square: Part,
}

struct Matrix {
    part: Part,
    pitch: Dim,
}

impl Matrix {
    fn row<'b>(&self, call: &Call<'_, 'b>, row: Value<'b>) -> Value<'b> {
        call.part(&self.part).at(row * call.scope.index(&self.pitch))
    }

    fn rows<'b>(&self, call: &Call<'_, 'b>, top: Value<'b>, count: usize) -> Vec<Value<'b>> {
        (0..count).map(|row| self.row(call, top).at(call.scope.index(&self.pitch) * row)).collect()
    }
}

/// One block of queries.
struct Block<'c, 'f, 'b> {
    call: &'c Call<'f, 'b>,
    scope: Scope<'f, 'b>,
    first: Value<'b>,
    count: Value<'b>,
}

impl<'f, 'b> Block<'_, 'f, 'b> {
    fn rows(&self) -> Range<Value<'b>> {
        self.scope.builder().int(0)..self.count
    }

    fn for_rows(&self, query: &Symbol, body: impl FnOnce(Value<'b>, &Scope<'f, 'b>)) {
        self.scope.builder().for_each(self.rows(), 1, |row| body(row, &self.scope.with(query, self.first + row)));
    }
}

/// The greater of two floats, or the first if the second is NaN. A NaN score still makes its own weight NaN.
fn greater<'b>(so_far: Value<'b>, other: Value<'b>) -> Value<'b> {
    so_far.below(other).select(other, so_far)
}

impl<'k> AttentionSchedule<'k> {
    pub fn new(attention: &'k Attention, target: &Cpu) -> Self {
        let registers = |columns: &Symbol| {
            RegisterTile::new(Tile::for_cpu(target, [DType::F32; 2], columns.extent()), DType::F32, target)
        };
        let (by_keys, by_values) = (registers(&attention.key), registers(&attention.column));
        let (lanes, block_keys) = (by_keys.tile.lanes, BLOCK_KEYS.next_multiple_of(by_keys.tile.columns));
        let (key_count, depth) = (attention.key.extent(), attention.depth.extent());
        let width = rounded_up(attention.column.extent(), by_values.tile.columns);

        let mut scratch = Scratch::new();
        let square = scratch.add(DType::F32, (lanes * lanes) as i64);
        let mut matrix = |pitch: Dim| Matrix { part: scratch.add(DType::F32, &pitch * BLOCK_QUERIES as i64), pitch };
        // The extra vector keeps the rows of scores from falling into the same few sets of the cache.
        let [scores, greatest, totals] = [block_keys + lanes, lanes, lanes].map(|pitch| matrix(Dim::new(pitch as i64)));
        let [queries, sums] = [rounded_up(depth, lanes), width.clone()].map(matrix);
        let keys = scratch.add(DType::F32, rounded_up(key_count, by_keys.tile.columns) * depth);
        let values = scratch.add(DType::F32, width * key_count);
        Self {
            attention,
            by_keys,
            by_values,
            lanes,
            block_keys,
            scratch,
            keys,
            values,
            queries,
            scores,
            sums,
            greatest,
            totals,
            square,
        }
    }

    fn start(&self, block: &Block) {
        let (b, call, lanes) = (block.scope.builder(), block.call, self.lanes);
        let Attention { query, depth, column, q, earlier, .. } = self.attention;
        block.for_rows(query, |row, scope| {
            Runs::new(b.int(0)..scope.extent(depth), lanes, depth.extent()).for_each(|run| {
                self.queries.row(call, row).at(run.first).store(scope.across(depth, run).value(*q).splat(lanes));
            });
            let zero = b.zero(DType::F32, lanes);
            b.for_each(b.int(0)..scope.index(&self.sums.pitch), lanes, |at| {
                self.sums.row(call, row).at(at).store(zero)
            });
            self.greatest.row(call, row).store(b.constant(Scalar::lowest(DType::F32)).splat(lanes));
            self.totals.row(call, row).store(zero);
            if let Some(Softmax { sum, greatest, total }) = *earlier {
                Runs::new(b.int(0)..scope.extent(column), lanes, column.extent()).for_each(|run| {
                    self.sums.row(call, row).at(run.first).store(run.keep(scope.across(column, run).value(sum), zero));
                });
                self.greatest.row(call, row).store(scope.value(greatest).splat(lanes));
                self.totals.row(call, row).store(scope.value(total));
            }
        });
    }

    /// The keys outside of which every weight is zero. It starts on a panel. A query that has no key, here or earlier,
    /// needs them all, because what it gives then depends on how they are masked.
    fn live_keys<'b>(&self, block: &Block<'_, '_, 'b>) -> Range<Value<'b>> {
        let (b, lanes, Attention { query, key, .. }) = (block.scope.builder(), self.lanes, self.attention);
        let (zero, end) = (b.int(0), block.scope.extent(key));
        let Some(ruled_out) = self.attention.ruled_out else { return zero..end };
        let is_alike = self.attention.earlier.is_none() && !block.scope.kernel().exprs.depends_on(ruled_out, query);
        let bounds = b.fold(if is_alike { zero..b.int(1) } else { block.rows() }, 1, &[end, zero], |row, so_far| {
            let scope = block.scope.with(query, block.first + row);
            // Moves by whole vectors until one has a key that counts, or there is none left.
            let search = |start: Value<'b>, step: i64| {
                let is_dead = |state: &[Value<'b>]| {
                    let has_none = || {
                        let run = Runs::new(zero..end, lanes, key.extent()).at(state[0]);
                        vec![!run.keep(!scope.across(key, run).value(ruled_out), b.bool(false)).any()]
                    };
                    b.choose(state[0].at_least(0) & state[0].below(end), has_none, || vec![b.bool(false)])[0]
                };
                b.repeat_while(&[start], is_dead, |state| vec![state[0] + step])[0]
            };
            let (first, last) =
                (search(zero, lanes as i64), search((end.div_ceil(lanes) - 1) * lanes, -(lanes as i64)));
            let has_key = first.below(end) | softmax::had_key(&scope, self.attention);
            vec![has_key.select(first, 0).min(so_far[0]), has_key.select(last + lanes, end).max(so_far[1])]
        });
        bounds[0] - bounds[0] % self.by_keys.tile.columns..bounds[1].min(end)
    }

    /// Turns the scores into weights. The two loops over the rows keep the long chains of one row from stalling them.
    fn weigh<'b>(&self, block: &Block<'_, '_, 'b>, keys: Range<Value<'b>>) {
        let (b, call, lanes) = (block.scope.builder(), block.call, self.lanes);
        let Attention { query, key, score, .. } = self.attention;
        let lowest = b.constant(Scalar::lowest(DType::F32));
        // With no finite score yet, subtracting 0 gives weights of 0 rather than NaN.
        let finite = |greatest: Value<'b>| lowest.below(greatest).select(greatest, 0);
        block.for_rows(query, |row, scope| {
            let before = self.greatest.row(call, row).load(lanes);
            let greatest = Runs::new(keys.clone(), lanes, key.extent()).fold(&[before], |run, so_far| {
                let address = self.scores.row(call, row).at(run.first - keys.start);
                let scores = run.keep(scope.across(key, run).with_result(address.load(lanes)).value(*score), lowest);
                address.store(scores);
                vec![greater(so_far[0], scores)]
            });
            let greatest = greatest[0].fold_to(1, greater).splat(lanes);
            self.greatest.row(call, row).store(greatest);
            b.when(lowest.below(before.shuffle(before, [0])), || {
                let scale = (before - greatest).pinned().exp_nonpositive();
                let rescale = |address: Value<'b>| address.store(address.load(lanes) * scale);
                rescale(self.totals.row(call, row));
                b.for_each(b.int(0)..scope.index(&self.sums.pitch), lanes, |at| {
                    rescale(self.sums.row(call, row).at(at))
                });
            });
        });
        block.for_rows(query, |row, _| {
            let (greatest, total) = (finite(self.greatest.row(call, row).load(lanes)), self.totals.row(call, row));
            let sum = b.fold(b.int(0)..keys.end - keys.start, lanes, &[total.load(lanes)], |at, so_far| {
                let address = self.scores.row(call, row).at(at);
                let weights = (address.load(lanes) - greatest).exp_nonpositive();
                address.store(weights);
                vec![so_far[0] + weights]
            });
            total.store(sum[0]);
        });
    }

    /// Starts a row's sums again with every weight 0, which still leaves NaN for a value that is not finite.
    fn sum_with_zero_weights<'b>(&self, scope: &Scope<'_, 'b>, sums: Value<'b>) {
        let (b, lanes, Attention { key, column, v, earlier, .. }) = (scope.builder(), self.lanes, self.attention);
        let zero = b.zero(DType::F32, lanes);
        Runs::new(b.int(0)..scope.extent(column), lanes, column.extent()).for_each(|run| {
            let start = earlier
                .as_ref()
                .map_or(zero, |earlier| scope.across(column, run).value(earlier.sum).splat(lanes) * zero);
            let sum = b.fold(b.int(0)..scope.extent(key), 1, &[start], |at, sum| {
                vec![sum[0] + scope.with(key, at).across(column, run).value(*v).splat(lanes) * zero]
            });
            sums.at(run.first).store(sum[0]);
        });
    }

    fn finish<'b>(&self, block: &Block<'_, '_, 'b>) {
        let (b, call, lanes) = (block.scope.builder(), block.call, self.lanes);
        let Attention { query, column, zero_nan, .. } = self.attention;
        block.for_rows(query, |row, scope| {
            let total = self.totals.row(call, row).load(lanes).fold_to(1, |a, b| a + b);
            if *zero_nan {
                b.when(!total.equals(total), || self.sum_with_zero_weights(scope, self.sums.row(call, row)));
            }
            let scale = softmax::scale(scope, self.attention, total);
            Runs::new(b.int(0)..scope.extent(column), lanes, column.extent()).for_each(|run: Run<'b>| {
                let result = self.sums.row(call, row).at(run.first).load(lanes) * scale;
                scope.across(self.attention.stored_column(), run).with_result(result).store();
            });
            softmax::store_statistics(scope, self.attention, [self.greatest.row(call, row).load(1), total]);
        });
    }
}

impl Schedule for AttentionSchedule<'_> {
    fn grid(&self) -> Vec<Dim> {
        vec![iterations(&self.attention.batch), self.attention.query.extent().ceil_div(BLOCK_QUERIES as i64)]
    }

    fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    fn emit(&self, call: &Call) {
        let (b, Attention { batch, query, .. }) = (call.scope.builder(), self.attention);
        let has_few = call.scope.extent(query).below(FEW_QUERIES + 1);
        call.for_stretches(&self.grid(), |stretch| {
            let scope = call.scope.in_iteration(batch, stretch.outer[0]);
            b.when(!has_few, || self.pack(call, &scope));
            b.for_each(stretch.along, 1, |number| {
                let first = number * BLOCK_QUERIES;
                let block = Block {
                    call,
                    scope: scope.clone(),
                    first,
                    count: (scope.extent(query) - first).min(BLOCK_QUERIES),
                };
                self.start(&block);
                let live = self.live_keys(&block);
                b.for_each(live.clone(), self.block_keys, |start| {
                    let keys = || start..(start + self.block_keys).min(live.end);
                    b.either(has_few, || self.score_in_place(&block, keys()), || self.multiply_by_keys(&block, keys()));
                    self.weigh(&block, keys());
                    b.either(has_few, || self.sum_in_place(&block, keys()), || self.multiply_by_values(&block, keys()));
                });
                self.finish(&block);
            });
        });
    }
}
