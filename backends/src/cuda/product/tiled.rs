//! The sum of a tile whose operands go through shared memory, a stage of the depth at a time.
//!
//! ```text
//! start the first stages
//! for each stage
//!     wait for it, and for all threads to leave the one before
//!     start a later stage in that one's place       `cp.async`, or loads into registers
//!     multiply
//!     put away what was loaded into registers       widened, or spread out if it is sparse
//! ```

use onrush_ir::DType;

use super::engine::{Stage, Unit};
use super::epilogue::Sums;
use super::shape::Shape;
use super::slab::Slab;
use super::weights::positions_bytes;
use super::{CHUNK, ProductSchedule, Right, Work};
use crate::mlir::Value;

/// What a block may take, so that two fit the multiprocessors with the least shared memory.
const SHARED_BYTES: usize = 48 << 10;
const MOST_SLOTS: usize = 4;

/// Brings an operand to shared memory. A stage is given as its first position in the sum, and the address of its slot.
pub trait Feed<'b> {
    /// Starts what needs no registers until it is done.
    fn start(&self, _depth: Value<'b>, _slot: Value<'b>) {}

    /// Starts the loads that tell `fetch` where to read. They run a stage ahead of it, so that it need not wait.
    fn locate(&self, _depth: Value<'b>) -> Vec<Value<'b>> {
        vec![]
    }

    /// Starts loads into registers.
    fn fetch(&self, _depth: Value<'b>, _located: &[Value<'b>]) -> Vec<Vec<Value<'b>>> {
        vec![]
    }

    fn deposit(&self, _fetched: &[Vec<Value<'b>>], _slot: Value<'b>) {}
}

pub struct Pipeline<'s, 'k> {
    schedule: &'s ProductSchedule<'k>,
    shape: &'s Shape,
    stage: Stage,
    stage_bytes: usize,
    /// How many stages shared memory holds.
    slots: usize,
}

impl<'s, 'k> Pipeline<'s, 'k> {
    pub fn new(schedule: &'s ProductSchedule<'k>, shape: &'s Shape) -> Self {
        let (engine, chunks) = (&schedule.engine, shape.chunks);
        let lhs = Slab { start: 0, lines: shape.rows, chunks, dtype: engine.operands[0], is_transposed: false };
        let mut rhs = Slab { start: lhs.end(), lines: shape.columns, dtype: engine.operands[1], ..lhs };
        let mut positions = 0;
        match &schedule.rhs {
            _ if engine.unit == Unit::Sparse => {
                (rhs.chunks, positions) = (chunks / 2, positions_bytes(shape.columns, lhs.length()));
            }
            // `ldmatrix` can transpose half floats, so those are copied as they lie.
            Right::Computed(operand)
                if engine.unit == Unit::Tensor && rhs.dtype.size() == 2 && operand.lies_across() =>
            {
                rhs = Slab { lines: lhs.length(), chunks: shape.columns * 2 / CHUNK, is_transposed: true, ..rhs };
            }
            _ => {}
        }
        let stage_bytes = rhs.end() + positions;
        let slots = (SHARED_BYTES.max(shape.sums() * engine.sum.size()) / stage_bytes).clamp(2, MOST_SLOTS);
        Pipeline { schedule, shape, stage: Stage { lhs, rhs }, stage_bytes, slots }
    }

    pub fn shared_bytes(&self) -> usize {
        self.slots * self.stage_bytes
    }

    pub fn sum<'b>(&self, work: &Work<'_, 'b>, sums: &Sums<'b>) {
        let (b, Stage { lhs, rhs }, ahead) = (work.scope.builder(), self.stage, self.slots - 1);
        let feeds = [
            self.schedule.lhs.feed(work, work.rows.clone(), lhs),
            match &self.schedule.rhs {
                Right::Weights(weights) => weights.feed(work, &self.schedule.engine, rhs),
                Right::Computed(operand) => operand.feed(work, work.columns.clone(), rhs),
            },
        ];
        let stages = work.depth.div_ceil(lhs.length()).cast(DType::I32);
        let depth = |stage: Value<'b>| stage.cast(work.depth.dtype()) * lhs.length();
        let slot = |stage: Value<'b>| work.shared.at(stage % self.slots * self.stage_bytes);
        let start = |stage: Value<'b>| feeds.iter().for_each(|feed| feed.start(depth(stage), slot(stage)));

        // Only weights go through registers. Past the end, their last stage comes again, which spares a branch.
        let (weights, held) = (&feeds[1], |stage: Value<'b>| depth(stage.min(stages - 1)));

        let warp = self.schedule.engine.warp(self.shape, work.thread);
        let sum = || {
            b.for_each_rolled(ahead, 1, |stage| {
                b.when(stage.below(stages), || {
                    let stage = stage.pinned();
                    start(stage);
                    weights.deposit(&weights.fetch(depth(stage), &weights.locate(depth(stage))), slot(stage));
                });
                b.commit_copies();
            });
            let (zeros, located) = (warp.zeros(), weights.locate(held(b.int32(ahead)).pinned()));
            let mut totals = b.fold(b.int32(0)..stages, 1, &[&zeros[..], &located].concat(), |stage, state| {
                let ((so_far, located), later) = (state.split_at(zeros.len()), stage + ahead);
                b.await_copies(ahead - 1);
                b.barrier();
                b.when(later.below(stages), || start(later.pinned()));
                b.commit_copies();
                let (fetched, located) = (weights.fetch(held(later), located), weights.locate(held(later + 1)));
                let so_far = warp.multiply(&self.stage, slot(stage), so_far);
                weights.deposit(&fetched, slot(later));
                [so_far, located].concat()
            });
            totals.truncate(zeros.len());
            totals
        };
        let totals = b.choose(stages.at_least(1), sum, || warp.zeros());
        b.barrier();
        warp.put(&totals, sums);
    }
}
