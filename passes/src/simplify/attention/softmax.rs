//! Matches a softmax over the last axis, and the guard that some exporters put after it.

use onrush_ir::{Binary, Op, Reducer, ScalarOp, Unary, Value};

use super::Matcher;

impl Matcher<'_> {
    /// The input of the softmax that gives these weights, and whether they have 0 in place of NaN.
    pub fn weights(&mut self, weights: Value) -> Option<(Value, bool)> {
        let Some([mut condition, mut kept, mut replacement]) = self.map(ScalarOp::Select, weights) else {
            return Some((self.softmax(weights)?, false));
        };
        if let Some([negated]) = self.map(Unary::Not, condition) {
            (condition, kept, replacement) = (negated, replacement, kept);
        }
        let [a, b] = self.map(Binary::Equal, condition)?;
        let is_guard = a == b && self.source(a) == self.source(kept) && self.number(replacement) == Some(0.0);
        Some((self.softmax(kept).filter(|_| is_guard)?, true))
    }

    fn softmax(&mut self, weights: Value) -> Option<Value> {
        let [powers, total] = self.map(Binary::Div, weights)?;
        let [shifted] = self.map(Unary::Exp, powers)?;
        let [scores, greatest] = self.map(Binary::Sub, shifted)?;
        (self.is_over_rows(Reducer::Sum, total, powers) && self.is_over_rows(Reducer::Max, greatest, scores))
            .then_some(scores)
    }

    /// Whether each element of `value` is the reduction of its row of `of`.
    pub fn is_over_rows(&mut self, reducer: Reducer, value: Value, of: Value) -> bool {
        let Some(last) = self.old.rank(of).checked_sub(1) else { return false };
        let reduced = self.operands(&Op::Broadcast, value);
        let input = reduced.and_then(|[reduced]| self.operands(&Op::Reduce { reducer, axes: vec![last] }, reduced));
        // What lies beneath the softmax may well have other uses.
        let mut beneath = Matcher { passed: Default::default(), ..*self };
        let matcher = if reducer == Reducer::Max { &mut beneath } else { self };
        input.is_some_and(|[input]| {
            matcher.old.shape(input) == matcher.old.shape(of) && matcher.source(input) == matcher.source(of)
        })
    }
}
