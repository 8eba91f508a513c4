//! What the threads of a GPU's block know of each other, and how they talk.
//!
//! Every thread of a warp must reach an exchange between lanes, and every thread of the block a barrier.

use std::ops::Range;

use onrush_ir::DType;

use super::{Attributes, Builder, Form, Space, Type, Value};

/// The threads that run in step.
pub const WARP: usize = 32;

impl Builder {
    /// The number of this thread in its block, as an `I32`.
    pub fn thread_number(&self) -> Value<'_> {
        self.number("gpu.thread_id")
    }

    /// The number of this block in the grid, as an `I32`.
    pub fn block_number(&self) -> Value<'_> {
        self.number("gpu.block_id")
    }

    fn number(&self, name: &'static str) -> Value<'_> {
        let dimension = vec![("dimension", "#gpu<dim x>".into())];
        let number = self.pure(name, dimension, &[], Type { form: Form::Index, ..Type::INDEX });
        self.pure("arith.index_castui", vec![], &[number], Type::of(DType::I32, 1))
    }

    /// The start of the block's shared memory.
    pub fn shared_memory(&self) -> Value<'_> {
        let ty = Type::pointer_in(Space::Shared, DType::U8);
        self.pure("llvm.mlir.addressof", vec![("global_name", "@shared".into())], &[], ty)
    }

    /// Waits for all threads of the block, and makes what they have written visible.
    pub fn barrier(&self) {
        self.effect("gpu.barrier", vec![], &[], &[]);
    }

    /// An operation with effects whose result is a structure of `count` fields of one type.
    pub(super) fn with_fields(
        &self,
        name: &'static str,
        attributes: Attributes,
        operands: &[Value],
        field: Type,
        count: usize,
    ) -> Vec<Value<'_>> {
        let ty = Type { form: Form::Fields { count, is_half: field.form == Form::Half }, ..field };
        let all = self.effect(name, attributes, operands, &[ty]);
        let extract = |at| self.pure("llvm.extractvalue", vec![("position", format!("array<i64: {at}>"))], &all, field);
        (0..count).map(extract).collect()
    }
}

impl<'b> Value<'b> {
    /// This value in the lane of the warp whose number differs in these bits.
    pub fn exchange(self, bits: usize) -> Self {
        self.shuffled("xor", bits)
    }

    /// This value in the lane that comes so many earlier. The first lanes get their own.
    pub fn of_lane_before(self, distance: usize) -> Self {
        self.shuffled("up", distance)
    }

    /// Combines the lanes whose numbers differ in the powers of two within a range. Each of them gets the result.
    pub fn across_lanes(self, bits: Range<usize>, combine: impl Fn(Self, Self) -> Self) -> Self {
        let bits = (0..WARP.ilog2()).map(|power| 1 << power).filter(|bit| bits.contains(bit));
        bits.fold(self, |value, bit| combine(value, value.exchange(bit)))
    }

    /// The instruction moves 32 bits.
    fn shuffled(self, mode: &str, lane: usize) -> Self {
        let (b, dtype) = (self.builder, self.dtype());
        if self.lanes() > 1 {
            return b.vector(&(0..self.lanes()).map(|at| self.lane(at).shuffled(mode, lane)).collect::<Vec<_>>());
        }
        match (dtype, dtype.size()) {
            (DType::U32, _) => {
                let mode = vec![("mode", format!("#gpu<shuffle_mode {mode}>"))];
                b.effect(
                    "gpu.shuffle",
                    mode,
                    &[self, b.int32(lane), b.int32(WARP)],
                    &[self.ty(), Type::of(DType::Bool, 1)],
                )[0]
            }
            (_, 4 | 8) => self.bitcast(DType::U32).shuffled(mode, lane).bitcast(dtype),
            (DType::Bool | DType::U8 | DType::U16, _) => self.cast(DType::U32).shuffled(mode, lane).cast(dtype),
            (_, size) => self.bitcast([DType::U8, DType::U16][size - 1]).shuffled(mode, lane).bitcast(dtype),
        }
    }

    /// Whether this `Bool` holds in any lane of the warp.
    pub fn in_any_lane(self) -> Self {
        let kind = vec![("kind", "#nvvm<vote_sync_kind any>".into())];
        self.builder.effect("nvvm.vote.sync", kind, &[self.builder.int32(-1), self], &[self.ty()])[0]
    }

    /// Whether this `Bool` holds in any thread of the block. It is a barrier too.
    pub fn in_any_thread(self) -> Self {
        let attributes = super::call("llvm.nvvm.barrier.cta.red.or.aligned.all", 2);
        self.builder.effect("llvm.call_intrinsic", attributes, &[self.builder.int32(0), self], &[self.ty()])[0]
    }
}
