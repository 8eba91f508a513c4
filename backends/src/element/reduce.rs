//! Reductions inside an expression.

use std::ops::Range;

use onrush_ir::kernel::{Expr, ExprId, Kernel, iterations};
use onrush_ir::{Binary, Reducer, ScalarOp, Symbol};

use super::{Runs, Scope, scattered_loads};
use crate::mlir::Value;

/// A window of up to 5x5 is written out, so that the addresses and guards of its taps leave the loop over channels.
const MOST_UNROLLED: i64 = 25;

/// The most floats that one lane adds up in a row.
const TERMS_PER_BLOCK: i64 = 64;

/// Independent accumulators that hide the latency of the combining instruction.
const ACCUMULATORS: usize = 4;

/// Whether a loop around an expression should leave the lanes to a reduction in it, which reads memory more in order.
pub fn is_better_scalar(kernel: &Kernel, root: ExprId, index: &Symbol) -> bool {
    let inside = kernel.exprs.reachable([root]).into_iter().filter(|&id| kernel.exprs.depends_on(id, index));
    inside.into_iter().any(|id| {
        let Expr::Reduce { over, body, .. } = &kernel.exprs[id] else { return false };
        over.last().filter(|own| !own.extent().below(8)).is_some_and(|own| {
            let (along_own, along_outer) = (scattered_loads(kernel, *body, own), scattered_loads(kernel, *body, index));
            along_own < along_outer
                || (along_own == along_outer && index.extent().below(4))
                || is_better_scalar(kernel, *body, index)
        })
    })
}

impl<'b> Scope<'_, 'b> {
    /// If the result is a vector, each lane reduces by itself. Otherwise the lanes share the innermost loop.
    pub(super) fn reduce(&self, id: ExprId, reducer: Reducer, over: &[Symbol], body: ExprId) -> Value<'b> {
        let (b, exprs) = (self.builder(), &self.kernel().exprs);
        let identity = b.constant(reducer.identity(exprs.dtype(id)));
        let run = self.run_among(exprs.free_indices(id));
        match over.split_last() {
            Some((last, outer))
                if run.is_none()
                    && self.frame.lanes > 1
                    && !last.extent().below(4)
                    && !is_better_scalar(self.kernel(), body, last) =>
            {
                self.across_lanes(reducer, outer, last, body, identity)
            }
            _ => {
                let is_short =
                    |start: &usize| iterations(&over[*start..]).known().is_some_and(|count| count <= MOST_UNROLLED);
                let (looped, unrolled) = over.split_at((0..=over.len()).find(is_short).expect("no loops are few"));
                let start = identity.splat(run.map_or(1, |(_, run)| run.lanes));
                let is_rounded = reducer == Reducer::Sum && exprs.dtype(id).is_float();
                let step = |scope: &Self, so_far| scope.unrolled(reducer, unrolled, body, so_far);
                if is_rounded && !iterations(looped).at_most(TERMS_PER_BLOCK) {
                    return self.sum_in_blocks(looped, start, &step);
                }
                self.fold_nest(looped, &[start], &|scope, so_far| vec![step(scope, so_far[0])])[0]
            }
        }
    }

    /// Gives each loop, and each block of a long one, a sum of its own, so that rounding errors do not pile up.
    fn sum_in_blocks(
        &self,
        nest: &[Symbol],
        zero: Value<'b>,
        add: &dyn Fn(&Self, Value<'b>) -> Value<'b>,
    ) -> Value<'b> {
        let (b, index, inner) = (self.builder(), &nest[0], &nest[1..]);
        let terms = |range: Range<Value<'b>>| {
            b.fold(range, 1, &[zero], |at, sum| {
                let scope = self.with(index, at);
                vec![if inner.is_empty() {
                    add(&scope, sum[0])
                } else {
                    sum[0] + scope.sum_in_blocks(inner, zero, add)
                }]
            })[0]
        };
        let end = self.extent(index);
        if index.extent().at_most(TERMS_PER_BLOCK) {
            return terms(b.int(0)..end);
        }
        b.fold(b.int(0)..end, TERMS_PER_BLOCK as usize, &[zero], |start, sum| {
            vec![sum[0] + terms(start..(start + TERMS_PER_BLOCK).min(end))]
        })[0]
    }

    fn unrolled(&self, reducer: Reducer, nest: &[Symbol], body: ExprId, so_far: Value<'b>) -> Value<'b> {
        let Some((index, inner)) = nest.split_first() else { return self.accumulate(reducer, so_far, body) };
        let step = |so_far, value| self.with(index, self.builder().int(value)).unrolled(reducer, inner, body, so_far);
        (0..index.extent().known().unwrap_or(0)).fold(so_far, step)
    }

    fn across_lanes(
        &self,
        reducer: Reducer,
        outer: &[Symbol],
        last: &Symbol,
        body: ExprId,
        identity: Value<'b>,
    ) -> Value<'b> {
        let b = self.builder();
        let fitting = last.extent().known().map_or(usize::MAX, |extent| (extent as usize).next_power_of_two());
        let lanes = self.frame.lanes.min(fitting);
        let (wide, rest) = Runs::new(b.int(0)..self.extent(last), lanes, last.extent()).widened(ACCUMULATORS);
        let sums =
            self.fold_nest(outer, &[identity.splat(lanes * ACCUMULATORS), identity.splat(lanes)], &|scope, sums| {
                let pass = |runs: &Runs<'b>, so_far: Value<'b>| {
                    runs.fold(&[so_far], |run, so_far| {
                        vec![run.keep(scope.across(last, run).accumulate(reducer, so_far[0], body), so_far[0])]
                    })[0]
                };
                vec![pass(&wide, sums[0]), pass(&rest, sums[1])]
            });
        let combine = |a: Value<'b>, b: Value<'b>| a.binary(reducer.binary(), b);
        combine(sums[0].fold_to(lanes, combine), sums[1]).fold_to(1, combine)
    }

    fn accumulate(&self, reducer: Reducer, so_far: Value<'b>, body: ExprId) -> Value<'b> {
        match (reducer, &self.kernel().exprs[body]) {
            (Reducer::Sum, Expr::Apply(ScalarOp::Binary(Binary::Mul), factors)) => {
                self.value(factors[0]).mul_add(self.value(factors[1]), so_far)
            }
            _ => so_far.binary(reducer.binary(), self.value(body)),
        }
    }
}
