//! The schedules for attention: an online softmax over the keys, which stores no score in global memory.
//!
//! | file | job |
//! |---|---|
//! | `tiled` | many queries: a block takes 64 of them through tiles of keys and values, as FlashAttention-2 does |
//! | `few` | few queries over a long cache, and heads of any size: a block takes one, and reads the cache in place |
//! | `tile` | moves a tile between global and shared memory |
//! | `cores`, `plain` | a tile's two products, on tensor cores or in `F32` |
//! | `softmax` | the running statistics of a query |
//!
//! If the number of queries is dynamic, a kernel holds both schedules.

mod cores;
mod few;
mod plain;
mod softmax;
mod tile;
mod tiled;

use few::Few;
use onrush_ir::kernel::{Attention, Kernel, iterations};
use onrush_ir::{Dim, Gpu};
use tiled::Tiled;

use super::{Call, Schedule, WARP};

const WARPS: usize = 4;
const THREADS: usize = WARPS * WARP;

/// With no more queries than this, most of a tile would be idle, and a block for each uses more of the GPU.
const FEW_QUERIES: i64 = 4;

pub struct AttentionSchedule<'k> {
    attention: &'k Attention,
    few: Few<'k>,
    tiled: Option<Tiled<'k>>,
}

impl<'k> AttentionSchedule<'k> {
    pub fn new(kernel: &Kernel, attention: &'k Attention, gpu: &Gpu) -> Self {
        let tiled = Tiled::new(kernel, attention, gpu).filter(|_| !attention.query.extent().at_most(FEW_QUERIES));
        Self { attention, few: Few::new(kernel, attention), tiled }
    }

    /// Zero if there are few queries.
    fn excess(&self) -> Dim {
        (self.attention.query.extent() - FEW_QUERIES).max(0)
    }
}

impl Schedule for AttentionSchedule<'_> {
    /// The batch, and then parts of the queries and of the columns.
    fn grid(&self) -> Vec<Dim> {
        let few = self.few.grid();
        let tiled = self.tiled.as_ref().map_or(few.clone(), Tiled::grid);
        let parts = few.into_iter().zip(tiled).map(|(few, tiled)| self.excess().if_zero(few, tiled));
        [iterations(&self.attention.batch)].into_iter().chain(parts).collect()
    }

    fn threads(&self) -> usize {
        THREADS
    }

    fn shared_bytes(&self) -> usize {
        self.tiled.as_ref().map_or(0, Tiled::shared_bytes).max(self.few.shared_bytes())
    }

    fn emit(&self, call: &Call) {
        let scope = call.scope.in_iteration(&self.attention.batch, call.block[0]);
        // What one schedule works out must not take registers from the other.
        let own = || Call {
            scope: scope.clone(),
            block: call.block.iter().map(|position| position.pinned()).collect(),
            thread: call.thread.pinned(),
            scratch: call.scratch,
        };
        match &self.tiled {
            Some(tiled) if Dim::ZERO.below(self.excess()) => tiled.emit(&own()),
            Some(tiled) => {
                let has_few = scope.index(&self.excess()).equals(0);
                scope.builder().either(has_few, || self.few.emit(&own()), || tiled.emit(&own()));
            }
            None => self.few.emit(&own()),
        }
    }
}
