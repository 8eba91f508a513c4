//! What a node costs, in multiply-adds. Only the proportions matter.

use onrush_ir::graph::{Loop, WindowAxis};
use onrush_ir::kernel::instructions;
use onrush_ir::{Condition, Graph, Op, Value, Weight};

use crate::estimate::{Estimator, TYPICAL_SIZE, terms};

/// Reading a byte of weights from memory, which is all that a product of few rows waits for.
const WEIGHT_BYTE: f64 = 4.0;
/// Storing an element, or reading one that an earlier kernel stored.
const ELEMENT: f64 = 8.0;
/// What is left of the work of a 3x3 convolution under Winograd, its transforms included.
const WINOGRAD: f64 = 0.5;

/// Whether a node is a product, a convolution or an attention. An outer product is as cheap as a map.
pub(super) fn is_heavy(graph: &Graph, value: Value) -> bool {
    terms(graph, value).is_some_and(|terms| terms != 1)
}

/// The weights that a node multiplies with, on either side.
pub(super) fn weights(graph: &Graph, value: Value) -> impl Iterator<Item = &Weight> {
    graph[value].operands.iter().filter_map(|&operand| underlying(graph, operand)).filter(|weight| weight.len() > 1)
}

/// The constant that a value is a view of.
pub(super) fn underlying(graph: &Graph, value: Value) -> Option<&Weight> {
    graph.as_constant(graph.beneath_views(value))
}

pub(super) fn bytes(graph: &Graph, value: Value, sizes: &Estimator) -> f64 {
    sizes.product(graph.shape(value)) * graph.dtype(value).size() as f64
}

/// The cost of a node, without its regions.
pub(super) fn work(graph: &Graph, value: Value, sizes: &Estimator) -> f64 {
    let node = &graph[value];
    let elements = sizes.product(&node.ty.shape);
    if let Some(terms) = terms(graph, value) {
        let is_plain = |axis: &WindowAxis| axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
        let saving = match &node.op {
            Op::Conv { groups: 1, axes } if axes.len() == 2 && axes.iter().all(is_plain) => WINOGRAD,
            _ => 1.0,
        };
        let read: usize = weights(graph, value).map(Weight::stored_bytes).sum();
        return elements * (sizes.product([&terms]) * saving + ELEMENT) + read as f64 * WEIGHT_BYTE;
    }
    match &node.op {
        Op::Map(op) => elements * f64::from(instructions(*op)),
        Op::Window { axes, .. } => elements * (sizes.product(axes.iter().map(|axis| &axis.size)) + ELEMENT),
        Op::Reduce { .. } | Op::Scan { .. } | Op::Sort { .. } => sizes.product(graph.shape(node.operands[0])) * ELEMENT,
        Op::Gather { .. } | Op::Scatter { .. } | Op::Concat { .. } | Op::Pad { .. } => elements * ELEMENT,
        _ => 0.0,
    }
}

/// How often a loop is taken to go round.
pub(super) fn rounds(repeat: &Loop, sizes: &Estimator) -> f64 {
    let limit = |condition: &Condition| match condition {
        Condition::AtMost(counter, limit) if counter.known().is_none() => Some(sizes.product([limit])),
        _ => None,
    };
    let all =
        if let Condition::All(parts) = &repeat.condition { parts } else { std::slice::from_ref(&repeat.condition) };
    all.iter().filter_map(limit).fold(TYPICAL_SIZE as f64, f64::min)
}
