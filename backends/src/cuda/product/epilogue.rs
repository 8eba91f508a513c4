//! From the sums of a tile to its stored results.
//!
//! The sums change hands in shared memory. That makes the stores coalesced however the sums were spread over the
//! threads, joins the slices of the sum in a fixed order, and lets every shape of tile share one copy of the epilogue.

use onrush_ir::DType;
use onrush_ir::kernel::Product;

use super::shape::Shape;
use super::{CHUNK, THREADS, Work};
use crate::element::{Run, alignment};
use crate::mlir::Value;

/// `[slice, row, column]` in shared memory. The sizes are `I32`s.
pub struct Sums<'b> {
    start: Value<'b>,
    slices: Value<'b>,
    rows: Value<'b>,
    columns: Value<'b>,
    pub pitch: Value<'b>,
}

impl<'b> Sums<'b> {
    /// `size` gives one of the sizes of the tile's shape.
    pub fn new(work: &Work<'_, 'b>, dtype: DType, size: impl Fn(fn(&Shape) -> usize) -> Value<'b>) -> Self {
        Sums {
            start: work.shared.to(dtype),
            slices: size(|shape| shape.slices),
            rows: size(|shape| shape.rows),
            columns: size(|shape| shape.columns),
            pitch: size(|shape| shape.pitch),
        }
    }

    pub fn dtype(&self) -> DType {
        self.start.dtype()
    }

    pub fn at(&self, slice: Value<'b>, row: Value<'b>, column: Value<'b>) -> Value<'b> {
        self.start.at((slice * self.rows + row) * self.pitch + column)
    }

    pub fn finish(&self, work: &Work<'_, 'b>, product: &Product) {
        let (kernel, lanes) = (work.scope.kernel(), (CHUNK / self.dtype().size()).min(4));
        let (scope, column) = (&work.scope, &product.column);
        if alignment(&kernel.exprs, &kernel.store.offset, column, lanes).is_none() {
            return self.store(work, product, 1);
        }
        let is_aligned = scope.stores_aligned(column, column.extent(), lanes);
        scope.builder().either(is_aligned, || self.store(work, product, lanes), || self.store(work, product, 1));
    }

    /// Each thread keeps to so many columns, and goes down the rows.
    fn store(&self, work: &Work<'_, 'b>, product: &Product, lanes: usize) {
        let (b, thread, per_row) = (work.scope.builder(), work.thread.pinned(), self.columns / lanes);
        let (own_row, own_column, step) = (thread / per_row, thread % per_row * lanes, b.int32(THREADS) / per_row);
        let rows = (work.rows.end - work.rows.start).min(self.rows.cast(DType::I64)).cast(DType::I32);
        let column = work.columns.start + own_column.cast(DType::I64);

        // A convolution's results usually lie in one run, and then a row need not be divided into its position. Only
        // an index that may be large anyway can count through them all.
        let is_flat = work.scope.kernel().stores_as_one(&product.rows);
        let flat = product.rows.split_last().filter(|(last, _)| is_flat && !last.extent().at_most(i64::from(i32::MAX)));
        b.when(column.below(work.columns.end) & own_row.below(rows), || {
            let run = Run::aligned(column, lanes);
            let scope = work.scope.across(&product.column, run);
            b.fold_by(own_row..rows, step, &[], |own_row, _| {
                let of_slice = |slice: Value<'b>| self.at(slice, own_row, own_column).load(lanes);
                let sum = b.fold(b.int32(1)..self.slices, 1, &[of_slice(b.int32(0))], |slice, sum| {
                    vec![sum[0] + of_slice(slice)]
                });
                let row = work.rows.start + own_row.cast(DType::I64);
                let scope = match flat {
                    Some((last, outer)) => scope.with_all(outer, &vec![b.int(0); outer.len()]).with(last, row),
                    None => scope.in_iteration(&product.rows, row),
                };
                scope.with_result(sum[0]).store();
                vec![]
            });
        });
    }
}
