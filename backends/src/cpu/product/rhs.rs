//! Panels of the right operand. Weights were packed at compile time, and are widened here if they are narrow.
//! Anything else is packed here, a block at a time.

use std::ops::Range;

use onrush_ir::kernel::{Dot, ExprId, Product, Rhs, iterations};
use onrush_ir::{DType, Dim};

use super::ProductSchedule;
use crate::cpu::register_tile::CACHE_LINE;
use crate::cpu::tiles::Call;
use crate::cpu::transpose::Rectangle;
use crate::element::{Run, Runs, Scope};
use crate::mlir::Value;

/// Where register tiles get a panel. Panels are numbered across the batch.
pub enum Panel<'b> {
    /// Ready to multiply, with step 0 where `start` points, or would.
    Wide {
        start: Value<'b>,
        number: Value<'b>,
    },
    Narrow {
        number: Value<'b>,
    },
}

/// Steps whose 4-bit codes share a lane.
const NIBBLES: usize = 8;

/// About the bytes that memory delivers to one core in the time that it takes to answer.
pub(super) const STREAM_DISTANCE: usize = 4096;

impl ProductSchedule<'_> {
    /// Where a panel's stored weights start, and their bytes per step.
    pub(super) fn weights<'b>(&self, scope: &Scope<'_, 'b>, panel: &Panel<'b>) -> Option<(Value<'b>, usize)> {
        let (Panel::Wide { number, .. } | Panel::Narrow { number }) = *panel;
        let (buffer, elements) = match self.product.rhs {
            Rhs::Packed(buffer) => (scope.buffer(buffer), self.registers.step_size()),
            Rhs::Quantized { codes, bits, .. } => (scope.buffer(codes), self.registers.step_size() * bits / 8),
            Rhs::Lists { .. } | Rhs::Masked { .. } | Rhs::Paired { .. } | Rhs::Computed(_) => return None,
        };
        let start = buffer.at(number * (scope.index(&self.steps.iter().product::<Dim>()) * elements));
        Some((start, elements * buffer.dtype().size()))
    }

    /// Prefetches all the weights a fixed distance after those of one step. A loop with few rows to work on would
    /// otherwise wait for memory, with fewer reads in flight than the processor can have.
    pub(super) fn stream<'b>(&self, scope: &Scope<'_, 'b>, panel: &Panel<'b>, first: Value<'b>, step: usize) {
        let is_in_scratch = self.is_narrow && matches!(panel, Panel::Wide { .. });
        if let Some((start, step_bytes)) = self.weights(scope, panel).filter(|_| !is_in_scratch) {
            let round = start.to(DType::U8).at(first * step_bytes);
            let lines = ((step * step_bytes).next_multiple_of(CACHE_LINE)..(step + 1) * step_bytes).step_by(CACHE_LINE);
            lines.for_each(|line| round.plus(line + STREAM_DISTANCE).prefetch(1));
        }
    }

    /// Steps in a round of a loop that reads narrow weights.
    pub(super) fn narrow_unroll(&self, count: &Dim) -> usize {
        if let Rhs::Quantized { .. } = self.product.rhs {
            NIBBLES
        } else {
            self.registers.unroll(self.product.tile.rows, count)
        }
    }

    /// The vectors of one step, given the first of its round.
    pub(super) fn read<'b>(
        &self,
        scope: &Scope<'_, 'b>,
        panel: &Panel<'b>,
        first: Value<'b>,
        step: usize,
    ) -> Vec<Value<'b>> {
        let number = match *panel {
            Panel::Wide { start, .. } => return self.registers.panel(start)(first, step),
            Panel::Narrow { number } => number,
        };
        let (start, step_bytes) = self.weights(scope, panel).expect("what is narrow is a weight");
        let Rhs::Quantized { scales, zeros, bits, block, .. } = self.product.rhs else {
            return self.registers.panel(start)(first, step);
        };

        let (tile, round) = (self.product.tile, start.at(first * step_bytes));
        let row = (number * scope.index(&self.steps[0]) + first) / block * tile.columns;
        let vector = |column: usize| {
            let code = match bits {
                8 => round.plus(step * step_bytes + column).read(tile.lanes),
                _ => (round.to(DType::I32).plus(column).read(tile.lanes) << (28 - 4 * step)) >> 28,
            };
            let parameter = |buffer: usize| scope.buffer(buffer).at(row).plus(column).read(tile.lanes).cast(DType::F32);
            let code = code.cast(DType::I32).cast(DType::F32);
            zeros.map_or(code, |zeros| code - parameter(zeros)) * parameter(scales)
        };
        (0..tile.columns).step_by(tile.lanes).map(vector).collect()
    }

    /// A panel that is ready for the steps in `depth`, a range of the first loop of the sum.
    pub(super) fn wide_panel<'b>(
        &self,
        call: &Call<'_, 'b>,
        scope: &Scope<'_, 'b>,
        number: Value<'b>,
        column: Value<'b>,
        depth: Range<Value<'b>>,
    ) -> Panel<'b> {
        let (inner, step_size) = (scope.index(&self.inner_steps()), self.registers.step_size());
        let (steps, stored) = (depth.start * inner..depth.end * inner, Panel::Narrow { number });
        let start = call.part(&self.panel).at(steps.start * -(step_size as i64));
        match (self.product.rhs, self.weights(scope, &stored)) {
            (Rhs::Computed(rhs), _) => self.pack(call, scope, rhs, start, column, steps),
            (_, Some((start, _))) if !self.is_narrow => return Panel::Wide { start, number },
            _ => {
                let unroll = if let Rhs::Quantized { .. } = self.product.rhs { NIBBLES } else { 1 };
                scope.builder().for_each(steps, unroll, |first| {
                    for step in 0..unroll {
                        self.stream(scope, &stored, first, step);
                        let row = start.at(first * step_size).plus(step * step_size);
                        self.registers.store(&self.read(scope, &stored, first, step), |_| row);
                    }
                });
            }
        }
        Panel::Wide { start, number }
    }

    fn pack<'b>(
        &self,
        call: &Call<'_, 'b>,
        scope: &Scope<'_, 'b>,
        rhs: ExprId,
        panel: Value<'b>,
        column: Value<'b>,
        steps: Range<Value<'b>>,
    ) {
        let (tile, step_size) = (self.product.tile, self.registers.step_size());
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
    }

    /// One step for a run of columns. The bytes of a step of several elements share a lane.
    fn step<'b>(&self, scope: &Scope<'_, 'b>, rhs: ExprId, step: Value<'b>, run: Run<'b>) -> Value<'b> {
        let Product { depth, column, tile, .. } = self.product;
        let element = |at: Value<'b>| scope.in_iteration(depth, at).across(column, run).value(rhs).splat(run.lanes);
        let lane = match tile.dot {
            Dot::Single | Dot::Chunks => return element(step),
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
