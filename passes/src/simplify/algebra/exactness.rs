//! Finds the values whose last bit matters.
//!
//! `floor(x / 3)` is right for every multiple of 3, and `floor(x * (1 / 3))` is not. So a value must be computed exactly
//! as the model says if it reaches a step function, unless a sum lies between, which may be reordered anyway. The same
//! goes for a mean that is subtracted from its row, where a row of equal elements must leave exactly 0.

use onrush_ir::{Binary, Graph, Node, Op, Reducer, ScalarOp, Unary};

pub(super) fn needed(graph: &Graph) -> Vec<bool> {
    let mut needed = vec![false; graph.len()];
    for (value, node) in graph.nodes().rev() {
        if node.op == Op::Map(Binary::Sub.into()) && graph[node.operands[1]].op == Op::Broadcast {
            let mean = graph[node.operands[1]].operands[0];
            needed[mean.index()] |= graph[mean].op == Op::Map(Binary::Div.into());
        }
        let is_sum = matches!(
            node.op,
            Op::Contract | Op::Conv { .. } | Op::Attention(_) | Op::Reduce { reducer: Reducer::Sum, .. }
        );
        if is_step(graph, node) || (needed[value.index()] && !is_sum) {
            let floats = node.operands.iter().filter(|&&operand| graph.dtype(operand).is_float());
            floats.for_each(|operand| needed[operand.index()] = true);
        }
    }
    needed
}

fn is_step(graph: &Graph, node: &Node) -> bool {
    let is_zero = |&operand| graph.as_splat(operand).is_some_and(|x| x.to_f64() == 0.0);
    match node.op {
        Op::Map(ScalarOp::Unary(op)) => matches!(op, Unary::Floor | Unary::Ceil | Unary::Round),
        Op::Map(ScalarOp::Cast(to)) => !to.is_float(),
        Op::Map(ScalarOp::Bitcast(_) | ScalarOp::Binary(Binary::Rem)) => true,
        // A test for NaN, or of a sign as in a leaky ReLU, does not hinge on rounding.
        Op::Map(ScalarOp::Binary(Binary::Equal)) => node.operands[0] != node.operands[1],
        Op::Map(ScalarOp::Binary(Binary::Less | Binary::LessOrEqual)) => !node.operands.iter().any(is_zero),
        // Nothing is known of what a region does with a value.
        Op::If(_) | Op::Loop(_) => true,
        _ => false,
    }
}
