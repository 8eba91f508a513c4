//! Evaluates an expression over a rectangle, in vectors along its columns, whichever way its operands lie in memory.

use std::ops::Range;

use onrush_ir::Symbol;
use onrush_ir::kernel::{ExprId, Kernel};

use crate::element::{Run, Runs, Scope, scattered_loads};
use crate::mlir::Value;

/// Whether it is better to load vectors along the rows and transpose them in registers than to gather.
pub fn pays_to_transpose(kernel: &Kernel, expr: ExprId, row: &Symbol, column: &Symbol) -> bool {
    let is_long = !row.extent().below(3) && !column.extent().below(3);
    is_long && scattered_loads(kernel, expr, row) < scattered_loads(kernel, expr, column)
}

/// Ranges of two indices. Each starts at a multiple of the lanes, and ends at one or at the index's extent.
pub struct Rectangle<'a, 'b> {
    pub rows: (&'a Symbol, Range<Value<'b>>),
    pub columns: (&'a Symbol, Range<Value<'b>>),
    pub lanes: usize,
    /// Scratch for a square of vectors.
    pub square: Value<'b>,
}

impl<'b> Rectangle<'_, 'b> {
    /// Hands `sink` each row with each run of columns, and the vector there.
    pub fn evaluate(&self, scope: &Scope<'_, 'b>, expr: ExprId, sink: impl Fn(Value<'b>, Run<'b>, Value<'b>)) {
        let (b, lanes) = (scope.builder(), self.lanes);
        let ((row, rows), (column, columns)) = (&self.rows, &self.columns);
        let column_runs = Runs::new(columns.clone(), lanes, column.extent());
        if !pays_to_transpose(scope.kernel(), expr, row, column) {
            return b.for_each(rows.clone(), 1, |at| {
                let scope = scope.with(row, at);
                column_runs.for_each(|run| sink(at, run, scope.across(column, run).value(expr).splat(lanes)));
            });
        }

        let square = self.square.to(scope.kernel().exprs.dtype(expr));
        let count = |run: Run<'b>, end: Value<'b>| {
            if run.active.is_some() { (end - run.first).min(lanes) } else { b.int(lanes) }
        };
        Runs::new(rows.clone(), lanes, row.extent()).for_each_masked(|down| {
            column_runs.for_each_masked(|across| {
                b.for_each(b.int(0)..count(across, columns.end), 1, |lane| {
                    let vector = scope.with(column, across.first + lane).across(row, down).value(expr);
                    square.at(lane * lanes).store(vector.splat(lanes));
                });
                let vectors = b.transpose((0..lanes).map(|lane| square.plus(lane * lanes).load(lanes)).collect());
                if down.active.is_none() {
                    return vectors
                        .into_iter()
                        .enumerate()
                        .for_each(|(lane, vector)| sink(down.first + lane, across, vector));
                }
                vectors.into_iter().enumerate().for_each(|(lane, vector)| square.plus(lane * lanes).store(vector));
                b.for_each(b.int(0)..count(down, rows.end), 1, |lane| {
                    sink(down.first + lane, across, square.at(lane * lanes).load(lanes))
                });
            });
        });
    }
}
