//! Cutting a range of an index into vectors.

use std::ops::Range;

use onrush_ir::Dim;

use crate::mlir::Value;

/// Consecutive values of an index, one in each lane.
#[derive(Clone, Copy)]
pub struct Run<'b> {
    pub first: Value<'b>,
    pub lanes: usize,
    /// The lanes that are within the range, unless all are.
    pub active: Option<Value<'b>>,
    pub(super) is_aligned: bool,
}

impl<'b> Run<'b> {
    pub fn single(value: Value<'b>) -> Self {
        Run::full(value, 1)
    }

    pub fn full(first: Value<'b>, lanes: usize) -> Self {
        Run { first, lanes, active: None, is_aligned: false }
    }

    /// A run that starts at a multiple of its lanes, where [`super::Scope::is_aligned`] holds for all that it accesses.
    pub fn aligned(first: Value<'b>, lanes: usize) -> Self {
        Run { is_aligned: lanes > 1, ..Run::full(first, lanes) }
    }

    /// As many of the lanes as come before `end`.
    pub fn until(first: Value<'b>, end: Value<'b>, lanes: usize) -> Self {
        Run { active: Some((end - first).first_lanes(lanes)), ..Run::full(first, lanes) }
    }

    /// A vector that is `otherwise` in the lanes that are not active.
    pub fn keep(&self, value: Value<'b>, otherwise: Value<'b>) -> Value<'b> {
        self.active.map_or(value, |active| active.select(value, otherwise)).splat(self.lanes)
    }

    pub(super) fn identity(&self) -> [usize; 3] {
        [self.first.identity(), self.lanes, self.active.map_or(usize::MAX, Value::identity)]
    }
}

/// A range of an index, to be covered by vectors.
#[derive(Clone)]
pub struct Runs<'b> {
    range: Range<Value<'b>>,
    lanes: usize,
    /// Whether the last vector may be partly outside the range.
    is_ragged: bool,
}

impl<'b> Runs<'b> {
    /// The range starts at a multiple of `lanes`, and ends at one or at `extent`.
    pub fn new(range: Range<Value<'b>>, lanes: usize, extent: &Dim) -> Self {
        Runs { range, lanes, is_ragged: extent.exact_div(lanes as i64).is_none() }
    }

    /// A loop over whole vectors, then one with a mask if need be.
    pub fn fold(&self, state: &[Value<'b>], body: impl Fn(Run<'b>, &[Value<'b>]) -> Vec<Value<'b>>) -> Vec<Value<'b>> {
        let (b, lanes) = (self.range.start.builder(), self.lanes);
        let Range { start, end } = self.range;
        let whole = if self.is_ragged { end - (end - start) % lanes } else { end };
        let state = b.fold(start..whole, lanes, state, |first, state| body(Run::full(first, lanes), state));
        if !self.is_ragged {
            return state;
        }
        b.choose(whole.below(end), || body(Run::until(whole, end, lanes), &state), || state.clone())
    }

    pub fn for_each(&self, body: impl Fn(Run<'b>)) {
        self.fold(&[], |run, _| {
            body(run);
            vec![]
        });
    }

    /// One loop, with a mask in every round if the last needs one. For bodies that are too large to emit twice.
    pub fn for_each_masked(&self, body: impl FnOnce(Run<'b>)) {
        self.range.start.builder().for_each(self.range.clone(), self.lanes, |first| body(self.at(first)));
    }

    /// The run that starts at a multiple of the lanes within the range.
    pub fn at(&self, first: Value<'b>) -> Run<'b> {
        if self.is_ragged { Run::until(first, self.range.end, self.lanes) } else { Run::full(first, self.lanes) }
    }

    /// The leading part that vectors `factor` times as wide cover exactly, and the rest.
    pub fn widened(&self, factor: usize) -> (Self, Self) {
        let (Range { start, end }, lanes) = (self.range.clone(), self.lanes * factor);
        let cut = end - (end - start) % lanes;
        (Runs { range: start..cut, lanes, is_ragged: false }, Runs { range: cut..end, ..*self })
    }
}
