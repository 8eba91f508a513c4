//! Panels of the right operand. Weights were packed at compile time; anything else is packed here, a block at a time.

use std::ops::Range;

use onrush_ir::kernel::{Dot, ExprId, Product, Rhs, iterations};
use onrush_ir::{DType, Dim};

use super::ProductSchedule;
use crate::cpu::tiles::Call;
use crate::cpu::transpose::Rectangle;
use crate::element::{Run, Runs, Scope};
use crate::mlir::Value;

impl ProductSchedule<'_> {
    /// Where step 0 of a panel would be. Only the steps in `depth`, a range of the first loop, are there for sure.
    /// Panels are numbered across the batch.
    pub(super) fn panel<'b>(
        &self,
        call: &Call<'_, 'b>,
        scope: &Scope<'_, 'b>,
        number: Value<'b>,
        column: Value<'b>,
        depth: Range<Value<'b>>,
    ) -> Value<'b> {
        let (Product { tile, .. }, step_size) = (self.product, self.registers.step_size());
        let rhs = match self.product.rhs {
            Rhs::Packed(buffer) => {
                return scope
                    .buffer(buffer)
                    .at(number * (scope.index(&self.steps.iter().product::<Dim>()) * step_size));
            }
            Rhs::Computed(rhs) => rhs,
        };
        let inner = scope.index(&self.inner_steps());
        let steps = depth.start * inner..depth.end * inner;
        let panel = call.part(&self.panel).at(steps.start * -(step_size as i64));
        let columns = column..(column + tile.columns).min(scope.extent(&self.product.column));
        let store = |step: Value<'b>, run: Run<'b>, vector: Value<'b>| {
            panel.at(step * step_size + (run.first - column) * tile.dot.steps()).store(vector);
        };

        match &self.product.depth[..] {
            [index] if tile.dot == Dot::Single => {
                let (columns, square) = ((&self.product.column, columns), call.part(&self.square));
                Rectangle { rows: (index, steps), columns, lanes: tile.lanes, square }.evaluate(scope, rhs, store);
            }
            _ => scope.builder().for_each(steps, 1, |step| {
                let runs = Runs::new(columns, tile.lanes, self.product.column.extent());
                runs.for_each(|run| store(step, run, self.step(scope, rhs, step, run)));
            }),
        }
        panel
    }

    /// One step for a run of columns. The bytes of a step of several elements share a lane.
    fn step<'b>(&self, scope: &Scope<'_, 'b>, rhs: ExprId, step: Value<'b>, run: Run<'b>) -> Value<'b> {
        let Product { depth, column, tile, .. } = self.product;
        let element = |at: Value<'b>| scope.in_iteration(depth, at).across(column, run).value(rhs).splat(run.lanes);
        let lane = match tile.dot {
            Dot::Single => return element(step),
            Dot::Pairs => DType::U16,
            Dot::Quads => DType::U32,
        };
        let end = scope.index(&iterations(depth));
        let byte = |position: usize| {
            let at = step * tile.dot.steps() + position;
            at.below(end).select(element(at.min(end - 1)), 0).bitcast(DType::U8).cast(lane) << (8 * position)
        };
        (1..tile.dot.steps()).fold(byte(0), |bytes, position| bytes | byte(position))
    }
}
