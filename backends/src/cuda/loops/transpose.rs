//! Operands that lie the other way in memory go through squares in shared memory, so that a warp both loads and stores
//! neighbouring elements.

use itertools::Itertools;
use onrush_ir::kernel::{Expr, ExprId, Kernel, Loops, iterations};
use onrush_ir::{Dim, Symbol};

use super::THREADS;
use crate::cuda::call::Array;
use crate::cuda::{Call, Schedule, Shared, WARP};
use crate::element::Scope;
use crate::mlir::Value;

/// With a shorter side, most of a square would be idle, and a warp's own accesses are close enough together.
const SHORTEST_SIDE: i64 = 8;

/// These fit the shared memory of any GPU several times over.
const MOST_SQUARES: usize = 4;

pub struct TransposeSchedule<'k> {
    others: Vec<Symbol>,
    /// Operands are loaded along the rows, and results are stored along the columns.
    row: &'k Symbol,
    column: &'k Symbol,
    /// A load, its square, and the pitch of that, which puts the elements of one line into different banks.
    squares: Vec<(ExprId, Array, usize)>,
    shared: Shared,
}

impl<'k> TransposeSchedule<'k> {
    /// `None` if no operand lies the other way.
    pub fn new(kernel: &Kernel, loops: &'k Loops) -> Option<Self> {
        let (exprs, (column, outer)) = (&kernel.exprs, loops.outer.split_last()?);
        let reduces = exprs.iter().any(|(_, expr)| matches!(expr, Expr::Reduce { .. }));
        if reduces || !loops.ordered.is_empty() || !loops.inner.is_empty() || column.extent().below(SHORTEST_SIDE) {
            return None;
        }
        let crossing = |row: &Symbol| {
            let crosses = |offset: &Dim| {
                let is_far = |stride: Dim| !(stride.at_most(1) && Dim::new(-1).at_most(&stride));
                exprs.stride(offset, row).is_some_and(|stride| stride == 1)
                    && exprs.stride(offset, column).is_none_or(is_far)
            };
            let loads = exprs.loads(kernel.store.value).filter(|(_, load)| crosses(&load.offset));
            loads.map(|(id, _)| id).take(MOST_SQUARES).collect_vec()
        };
        let rows = outer.iter().filter(|row| !row.extent().below(SHORTEST_SIDE)).map(|row| (row, crossing(row)));
        let (row, loads) = rows.max_by_key(|(_, loads)| loads.len()).filter(|(_, loads)| !loads.is_empty())?;

        let mut shared = Shared::default();
        let squares = loads.into_iter().map(|id| {
            let pitch = WARP + 4usize.div_ceil(exprs.dtype(id).size());
            (id, shared.add(exprs.dtype(id), WARP * pitch), pitch)
        });
        let others = outer.iter().filter(|&index| index != row).cloned().collect();
        Some(Self { others, row, column, squares: squares.collect(), shared })
    }

    /// Runs the body for each of a thread's elements of the square, with its row and column in that. The lanes of a warp
    /// differ in the row or in the column.
    fn for_elements<'b>(
        &self,
        call: &Call<'_, 'b>,
        lanes_are_rows: bool,
        body: impl FnOnce(&Scope<'_, 'b>, Value<'b>, Value<'b>),
    ) {
        let (b, scope) = (call.scope.builder(), call.scope.in_iteration(&self.others, call.block[0]));
        b.for_each(call.thread / WARP..b.int32(WARP), THREADS / WARP, |line| {
            let (row, column) = if lanes_are_rows { (call.thread % WARP, line) } else { (line, call.thread % WARP) };
            let place = |index: &Symbol, square: Value<'b>, within: Value<'b>| {
                let extent = scope.count(index.extent());
                let at = square.cast(extent.dtype()) * WARP + within.cast(extent.dtype());
                (at, at.below(extent))
            };
            let ((y, has_row), (x, has_column)) =
                (place(self.row, call.block[1], row), place(self.column, call.block[2], column));
            b.when(has_row & has_column, || body(&scope.with(self.row, y).with(self.column, x), row, column));
        });
    }
}

impl Schedule for TransposeSchedule<'_> {
    fn grid(&self) -> Vec<Dim> {
        let squares = |index: &Symbol| index.extent().ceil_div(WARP as i64);
        vec![iterations(&self.others), squares(self.row), squares(self.column)]
    }

    fn threads(&self) -> usize {
        THREADS
    }

    fn shared_bytes(&self) -> usize {
        self.shared.bytes
    }

    fn emit(&self, call: &Call) {
        self.for_elements(call, true, |scope, row, column| {
            for (id, square, pitch) in &self.squares {
                call.shared(square).at(column * *pitch + row).store(scope.value(*id));
            }
        });
        call.scope.builder().barrier();
        self.for_elements(call, false, |scope, row, column| {
            for (id, square, pitch) in &self.squares {
                scope.define(*id, call.shared(square).at(column * *pitch + row).load(1));
            }
            scope.store();
        });
    }
}
