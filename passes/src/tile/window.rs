//! Builds the nodes that compute one tile.
//!
//! Each new value is a *window* of an old one. Its size does not depend on where the tile is, so one kernel serves every
//! tile: at the edge of a tensor, a window slides inwards rather than shrink. It then holds elements that nothing wants,
//! which may be computed from padding in place of data. Every element that is wanted finds its operands, and finds
//! padding only where the old graph did.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use onrush_ir::{Dim, Graph, Op, Scalar, Value};

use super::sweep::{Span, Sweep};
use crate::axes::{Follows, links};

/// A range of positions.
#[derive(Clone)]
pub(super) struct Window {
    pub start: Dim,
    pub length: Dim,
}

/// Where a tile lies along one sweep.
pub(super) struct Cursor<'a> {
    pub sweep: &'a Sweep,
    pub tile: Window,
}

impl Cursor<'_> {
    /// The window that covers a span, on an axis of this size.
    pub fn window(&self, span: &Span, size: &Dim) -> Window {
        let start = &span.scale * &self.tile.start + &span.low;
        let length = (&self.tile.length - 1) * &span.scale + &span.high - &span.low;
        if span.partitions(&self.sweep.count, size) {
            return Window { start, length };
        }
        let length = length.min(size).max(0);
        Window { start: start.min(size - &length).max(0), length }
    }
}

/// A new value, and the index in the old one at which it starts.
pub(super) type Built = (Value, Vec<Dim>);

/// The values that `root` is computed from, in order, as far back as those that are given.
pub(super) fn ancestors(old: &Graph, root: Value, is_given: &dyn Fn(Value) -> bool) -> BTreeSet<Value> {
    let (mut found, mut pending) = (BTreeSet::from([root]), vec![root]);
    while let Some(value) = pending.pop() {
        pending.extend(old[value].operands.iter().filter(|&&operand| !is_given(value) && found.insert(operand)));
    }
    found
}

/// Adds the window of a value that the tile needs, given those of its operands.
pub(super) fn compute(
    old: &Graph,
    value: Value,
    cursors: &[Cursor],
    built: &HashMap<Value, Built>,
    graph: &mut Graph,
) -> Built {
    let node = &old[value];
    let (mut op, mut ty) = (node.op.clone(), node.ty.clone());
    let mut operands = node.operands.iter().map(|operand| built[operand].0).collect_vec();
    let mut starts = vec![Dim::ZERO; ty.shape.len()];
    graph.origin = node.origin.clone();
    for cursor in cursors {
        let Some(span) = cursor.sweep.spans.get(&value) else { continue };
        let own = cursor.window(span, &node.ty.shape[span.axis]);
        let links = links(old, value, span.axis).expect("a value with a span has links");
        for ((link, source), operand) in links.iter().zip(&node.operands).zip(&mut operands) {
            let Some(link) = link else { continue };
            let (axis, available) = (link.axis, &built[source].1[link.axis]);
            if let Follows::Window { stride, before, .. } = &link.follows {
                let before = before + available - &own.start * *stride;
                let is_whole = graph.shape(*operand)[axis] == old.shape(*source)[axis];
                *operand = shift(graph, &mut op, *operand, axis, before, (!is_whole).then_some(&own.length));
            } else {
                let needed = span.through(link).expect("the sweep has been through it");
                let Window { start, length } = cursor.window(&needed, &old.shape(*source)[axis]);
                *operand = graph.narrow(*operand, axis, start - available, length);
            }
        }
        (starts[span.axis], ty.shape[span.axis]) = (own.start, own.length);
    }
    (graph.add(op, &operands, ty), starts)
}

/// Makes an op's first position along an axis read its operand from `before` positions before the start. `unsure` is the
/// length of the result if the operand may end too soon for it. Returns the operand to use.
fn shift(graph: &mut Graph, op: &mut Op, operand: Value, axis: usize, before: Dim, unsure: Option<&Dim>) -> Value {
    let rank = graph.rank(operand);
    match (op, unsure) {
        (Op::Conv { axes, .. } | Op::Window { axes, .. }, _) => {
            let at = axis + axes.len() - rank;
            axes[at].before = before;
        }
        (Op::Pad { before: amounts }, _) => amounts[axis] = before,
        (Op::Slice { starts, .. }, None) => starts[axis] = Dim::ZERO - before,
        // Unlike the others, a slice does not check its bounds.
        (Op::Slice { starts, steps }, Some(length)) => {
            let (mut amounts, mut shape) = (vec![Dim::ZERO; rank], graph.shape(operand).to_vec());
            (starts[axis], amounts[axis], shape[axis]) = (Dim::ZERO, before, ((length - 1) * &steps[axis] + 1).max(0));
            let zero = graph.constant(Scalar::zero(graph.dtype(operand)));
            return graph.pad(operand, &amounts, &shape, zero);
        }
        (op, _) => unreachable!("{} has no window", op.name()),
    }
    operand
}
