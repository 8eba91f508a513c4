//! A scan along the innermost axis. A block takes a row in rounds of one element for each thread: shuffles scan each
//! warp, and the totals of the warps and of the rounds before it are added on.

use onrush_ir::kernel::{Expr, ExprId, Kernel, Load, Loops, Source, iterations};
use onrush_ir::{Binary, Dim, ScalarOp, Symbol};

use super::THREADS;
use crate::cuda::call::Array;
use crate::cuda::{Call, Schedule, Shared, WARP};
use crate::mlir::Value;

/// A row that is no longer is left to one thread.
const SHORT: i64 = 8;

pub struct ScanSchedule<'k> {
    rows: &'k [Symbol],
    position: &'k Symbol,
    op: Binary,
    element: ExprId,
    threads: usize,
    totals: Array,
    shared: Shared,
}

impl<'k> ScanSchedule<'k> {
    /// `None` unless each result is the one before it, if there is one, combined with an element.
    pub fn new(kernel: &Kernel, loops: &'k Loops) -> Option<Self> {
        let exprs = &kernel.exprs;
        let ([position], []) = (&loops.ordered[..], &loops.inner[..]) else { return None };
        let Expr::Apply(ScalarOp::Select, choice) = &exprs[kernel.store.value] else { return None };
        let Expr::Apply(ScalarOp::Binary(op), operands) = &exprs[choice[1]] else { return None };
        let Expr::Load(Load { source: Source::Written, guards, .. }) = &exprs[operands[0]] else { return None };
        if guards[..] != [Dim::from(position) - 1] || operands[1] != choice[2] || position.extent().at_most(SHORT) {
            return None;
        }
        let threads = if position.extent().at_most(THREADS as i64 / 2) { WARP } else { THREADS };
        let mut shared = Shared::default();
        let totals = shared.add(kernel.written(), threads / WARP);
        Some(Self { rows: &loops.outer, position, op: *op, element: choice[2], threads, totals, shared })
    }

    /// Combines a value with an earlier one, where there is one.
    fn after<'b>(&self, exists: Value<'b>, earlier: Value<'b>, value: Value<'b>) -> Value<'b> {
        exists.select(earlier.binary(self.op, value), value)
    }
}

impl Schedule for ScanSchedule<'_> {
    fn grid(&self) -> Vec<Dim> {
        vec![iterations(self.rows) * self.position.extent().if_zero(0, 1)]
    }

    fn threads(&self) -> usize {
        self.threads
    }

    fn shared_bytes(&self) -> usize {
        self.shared.bytes
    }

    fn emit(&self, call: &Call) {
        let (b, scope) = (call.scope.builder(), call.scope.in_iteration(self.rows, call.block[0]));
        let (lane, warp, totals) = (call.thread % WARP, call.thread / WARP, call.shared(&self.totals));
        let (end, nothing) = (scope.count(self.position.extent()), b.zero(scope.kernel().written(), 1));
        b.fold(b.zero(end.dtype(), 1)..end, self.threads, &[nothing], |start, carried| {
            let at = start + call.thread.cast(end.dtype());
            // What lies beyond the end comes after every result, so it may be anything.
            let scope = scope.with(self.position, at.min(end - 1));
            let in_warp =
                (0..WARP.ilog2()).map(|power| 1usize << power).fold(scope.value(self.element), |value, step| {
                    self.after(lane.at_least(step), value.of_lane_before(step), value)
                });
            totals.at(warp).store_if(in_warp, Some(lane.equals(WARP - 1)));
            b.barrier();
            let is_later = start.at_least(1);
            let (mut before, mut total) = (carried[0], self.after(is_later, carried[0], totals.load(1)));
            for next in 1..self.threads / WARP {
                before = warp.equals(next).select(total, before);
                total = total.binary(self.op, totals.plus(next).load(1));
            }
            b.barrier();
            b.when(at.below(end), || scope.store_value(self.after(is_later | warp.at_least(1), before, in_warp)));
            vec![total]
        });
    }
}
