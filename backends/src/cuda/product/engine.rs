//! Multiplies one stage: each warp its own part of the tile, or its own slice of the depth.

use itertools::{Itertools, iproduct};
use onrush_ir::kernel::{Rhs, WORD_DEPTH};
use onrush_ir::{DType, Gpu};

use super::epilogue::Sums;
use super::shape::Shape;
use super::slab::Slab;
use super::weights::PANEL;
use super::{WARP, WARPS};
use crate::mlir::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// Multiply-adds. The threads of a warp lie 8 across and 4 down, and each has every 8th column and every 4th row.
    Scalar,
    /// `mma.sync`, on fragments of 16 rows and 8 columns.
    Tensor,
    /// `mma.sp`. Its sparse operand is the left one, so it computes the transpose: 16 columns by 8 rows.
    Sparse,
}

pub struct Engine {
    pub unit: Unit,
    /// The types of the operands in shared memory.
    pub operands: [DType; 2],
    pub sum: DType,
}

/// Where the operands of a stage lie. The positions of a 2:4 matrix come after its values.
#[derive(Clone, Copy)]
pub struct Stage {
    pub lhs: Slab,
    pub rhs: Slab,
}

impl Engine {
    /// Tensor cores take what they multiply exactly, and other floats only if TF32 is allowed.
    pub fn new(stored: [DType; 2], rhs: Rhs, gpu: &Gpu) -> Engine {
        let (unit, operands, sum) = match stored {
            [DType::I8 | DType::U8, _] => (Unit::Tensor, stored, DType::I32),
            [DType::F16, DType::F16] | [DType::BF16, DType::BF16] => {
                (if let Rhs::Paired { .. } = rhs { Unit::Sparse } else { Unit::Tensor }, stored, DType::F32)
            }
            [DType::F16 | DType::BF16 | DType::F32, _] => {
                (if gpu.tf32 { Unit::Tensor } else { Unit::Scalar }, [DType::F32; 2], DType::F32)
            }
            [dtype, _] => (Unit::Scalar, stored, dtype),
        };
        Engine { unit, operands, sum }
    }

    /// The elements after each row of sums that keep a warp's stores in different banks.
    pub fn padding(&self) -> usize {
        if self.unit == Unit::Sparse { 4 } else { 8 }
    }

    pub fn warp<'b>(&self, shape: &Shape, thread: Value<'b>) -> Warp<'_, 'b> {
        let ([rows, columns], warp, per_slice) = (shape.of_warp(), thread / WARP, WARPS / shape.slices);
        let (place, slice) =
            (warp % per_slice, if shape.slices == 1 { thread.builder().int32(0) } else { warp / per_slice });
        let (row, column) = (place / shape.across * rows, place % shape.across * columns);
        Warp {
            engine: self,
            lane: thread % WARP,
            slice,
            row,
            column,
            rows,
            columns,
            chunks: shape.chunks / shape.slices,
        }
    }
}

/// One warp's share of a tile.
pub struct Warp<'e, 'b> {
    engine: &'e Engine,
    lane: Value<'b>,
    slice: Value<'b>,
    row: Value<'b>,
    column: Value<'b>,
    rows: usize,
    columns: usize,
    /// The depth of its slice of a stage.
    chunks: usize,
}

impl<'b> Warp<'_, 'b> {
    pub fn zeros(&self) -> Vec<Value<'b>> {
        vec![self.lane.builder().zero(self.engine.sum, 1); self.rows * self.columns / WARP]
    }

    pub fn multiply(&self, stage: &Stage, slot: Value<'b>, sums: &[Value<'b>]) -> Vec<Value<'b>> {
        let (b, first) = (slot.builder(), self.slice * self.chunks);
        let unrolled = |chunks: usize, step: &dyn Fn(usize, &[Value<'b>]) -> Vec<Value<'b>>| {
            (0..self.chunks).step_by(chunks).fold(sums.to_vec(), |sums, chunk| step(chunk, &sums))
        };
        match self.engine.unit {
            Unit::Scalar => b.fold(b.int32(0)..b.int32(self.chunks), 1, sums, |chunk, sums| {
                self.scalar_step(stage, slot, first + chunk, sums)
            }),
            Unit::Tensor => unrolled(2, &|chunk, sums| self.tensor_step(stage, slot, chunk, sums)),
            Unit::Sparse => unrolled(4, &|chunk, sums| self.sparse_step(stage, slot, first + chunk, sums)),
        }
    }

    fn scalar_step(&self, stage: &Stage, slot: Value<'b>, chunk: Value<'b>, sums: &[Value<'b>]) -> Vec<Value<'b>> {
        let lines = |slab: &Slab, first: Value<'b>, count: usize, step: usize| {
            let line = |further| slab.chunk(slot, first, further, chunk).load(slab.lanes()).elements();
            (0..count).step_by(step).map(line).collect_vec()
        };
        let columns = lines(&stage.rhs, self.column + self.lane % 8, self.columns, 8);
        let rows = lines(&stage.lhs, self.row + self.lane / 8, self.rows, 4);
        let mut sums = sums.to_vec();
        for (row, sums) in rows.iter().zip(sums.chunks_mut(columns.len())) {
            for (step, factor) in row.iter().enumerate() {
                sums.iter_mut().zip(&columns).for_each(|(sum, column)| *sum = factor.mul_add(column[step], *sum));
            }
        }
        sums
    }

    /// Two chunks, from `chunk` on in the warp's slice.
    fn tensor_step(&self, stage: &Stage, slot: Value<'b>, chunk: usize, sums: &[Value<'b>]) -> Vec<Value<'b>> {
        let (b, lane, first) = (slot.builder(), self.lane, self.slice * self.chunks);
        let fragments = |address: Value<'b>, transposed: bool| {
            let rounded = |word: Value<'b>| word.bitcast(DType::F32).to_tf32();
            address
                .load_matrices(transposed)
                .map(|word| if stage.lhs.dtype == DType::F32 { rounded(word) } else { word })
        };
        let rows =
            |further| fragments(stage.lhs.chunk(slot, self.row + lane % 16, further, first + chunk + lane / 16), false);
        let columns = |further: usize| {
            let (rhs, lanes) = (&stage.rhs, stage.rhs.lanes());
            let address = match rhs.is_transposed {
                true => rhs.chunk(
                    slot,
                    first * lanes + lane % 16,
                    chunk * lanes,
                    (self.column + further) / lanes + lane / 16,
                ),
                false => rhs.chunk(slot, self.column + lane % 8 + lane / 16 * 8, further, first + chunk + lane / 8 % 2),
            };
            let [a, b, c, d] = fragments(address, rhs.is_transposed);
            [[a, b], [c, d]]
        };
        let rows = (0..self.rows).step_by(16).map(rows).collect_vec();
        let columns = (0..self.columns).step_by(16).flat_map(columns).collect_vec();
        let products = iproduct!(rows, columns).zip(sums.as_chunks().0);
        products.flat_map(|((row, column), &sums)| b.mma(self.engine.operands, row, column, sums)).collect()
    }

    /// Four chunks of the left operand, and two of the weights.
    fn sparse_step(&self, stage: &Stage, slot: Value<'b>, chunk: Value<'b>, sums: &[Value<'b>]) -> Vec<Value<'b>> {
        let (b, lane, Stage { lhs, rhs }) = (slot.builder(), self.lane, stage);
        let steps = lhs.length() / WORD_DEPTH;
        let own = (self.column / PANEL * steps + chunk / 4) * PANEL + lane / 4;
        let columns = |further: usize| {
            let of_panel =
                |panel: usize| slot.plus(rhs.end()).to(DType::U32).at(own).plus(panel * steps * PANEL).load(1);
            let [upper, lower] =
                [0, 1].map(|half| of_panel(further / PANEL + half) >> (lane % 2 * 16).cast(DType::U32));
            let values = rhs.chunk(slot, self.column + lane % 16, further, chunk / 2 + lane / 16).load_matrices(false);
            (values, (upper & 0xffff) | (lower << 16))
        };
        let rows = |further| lhs.chunk(slot, self.row + lane % 8, further, chunk + lane / 8).load_matrices(false);
        let rows = (0..self.rows).step_by(8).map(rows).collect_vec();
        let columns = (0..self.columns).step_by(16).map(columns).collect_vec();
        let products = iproduct!(rows, columns).zip(sums.as_chunks().0);
        products.flat_map(|((row, column), &sums)| b.sparse_mma(lhs.dtype, column, row, sums)).collect()
    }

    /// Moves this thread's sums to shared memory.
    pub fn put(&self, totals: &[Value<'b>], sums: &Sums<'b>) {
        let (b, lane) = (self.lane.builder(), self.lane);
        // The first sum's place in the warp's part, the size of a fragment, and the places of its runs of sums.
        let (row, column, [height, width], runs): (_, _, _, &[[usize; 2]]) = match self.engine.unit {
            Unit::Scalar => (lane / 8, lane % 8, [4, 8], &[[0, 0]]),
            Unit::Tensor => (lane / 4, lane % 4 * 2, [16, 8], &[[0, 0], [8, 0]]),
            Unit::Sparse => (lane % 4 * 2, lane / 4, [8, 16], &[[0, 0], [1, 0], [0, 8], [1, 8]]),
        };
        let first = sums.at(self.slice, self.row + row, self.column + column);
        let places = iproduct!((0..self.rows).step_by(height), (0..self.columns).step_by(width), runs);
        for ((top, left, [row, column]), run) in places.zip(totals.chunks(height * width / WARP / runs.len())) {
            first.at(sums.pitch * (top + row) + left + *column).store(b.vector(run));
        }
    }
}
