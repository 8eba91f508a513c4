//! Finds the values whose last bit matters.
//!
//! `floor(x / 3)` is right for every multiple of 3, and `floor(x * (1 / 3))` is not. So a value must be computed exactly
//! as the model says if it reaches a step function, unless a sum lies between, which may be reordered anyway. The same
//! goes for a mean that is subtracted from its row, where a row of equal elements must leave exactly 0.
//!
//! A comparison with 0, a root and a logarithm hinge only on the sign, which rounding keeps, until an addition lies
//! between: `x / 7 - 3` is 0 for 21, and `x * (1 / 7) - 3` is not.

use onrush_ir::{Binary, Graph, Node, Op, Reducer, ScalarOp, Unary};

pub(super) fn needed(graph: &Graph) -> Vec<bool> {
    let (mut needed, mut sign_matters) = (vec![false; graph.len()], vec![false; graph.len()]);
    let never_negative = never_negative(graph);
    for (value, node) in graph.nodes().rev() {
        if node.op == Op::Map(Binary::Sub.into()) && graph[node.operands[1]].op == Op::Broadcast {
            let mean = graph[node.operands[1]].operands[0];
            needed[mean.index()] |= graph[mean].op == Op::Map(Binary::Div.into());
        }
        let is_sum = matches!(
            node.op,
            Op::Contract | Op::Grouped | Op::Conv { .. } | Op::Attention(_) | Op::Reduce { reducer: Reducer::Sum, .. }
        );
        let is_addition = matches!(node.op, Op::Map(ScalarOp::Binary(Binary::Add | Binary::Sub)));
        let may_cancel = is_addition && !never_negative[value.index()];
        if hinges_on_sign(node) || (sign_matters[value.index()] && !is_sum) {
            node.operands.iter().for_each(|operand| sign_matters[operand.index()] = true);
        }
        if is_step(graph, node) || (may_cancel && sign_matters[value.index()]) || (needed[value.index()] && !is_sum) {
            let floats = node.operands.iter().filter(|&&operand| graph.dtype(operand).is_float());
            floats.for_each(|operand| needed[operand.index()] = true);
        }
    }
    needed
}

/// Squares, exponentials, and their sums and quotients, such as a variance.
fn never_negative(graph: &Graph) -> Vec<bool> {
    let mut found: Vec<bool> = Vec::with_capacity(graph.len());
    for (_, node) in graph.nodes() {
        let of_operands = node.operands.iter().all(|operand| found[operand.index()]);
        found.push(match &node.op {
            Op::Constant(weight) => weight.scalar().is_some_and(|x| x.to_f64() >= 0.0),
            Op::DimValue(_) | Op::Map(ScalarOp::Unary(Unary::Exp | Unary::Abs | Unary::Sqrt)) => true,
            Op::Map(ScalarOp::Binary(Binary::Pow)) => {
                graph.as_splat(node.operands[1]).is_some_and(|x| x.to_f64() == 2.0)
            }
            Op::Map(ScalarOp::Binary(Binary::Mul)) => of_operands || node.operands[0] == node.operands[1],
            Op::Map(ScalarOp::Binary(Binary::Add | Binary::Div) | ScalarOp::Cast(_)) | Op::Reduce { .. } => of_operands,
            op => op.is_view() && of_operands,
        });
    }
    found
}

fn hinges_on_sign(node: &Node) -> bool {
    match node.op {
        Op::Map(ScalarOp::Unary(op)) => matches!(op, Unary::Sqrt | Unary::Log),
        Op::Map(ScalarOp::Binary(op)) => matches!(op, Binary::Less | Binary::LessOrEqual),
        _ => false,
    }
}

fn is_step(graph: &Graph, node: &Node) -> bool {
    let is_zero = |&operand| graph.as_splat(operand).is_some_and(|x| x.to_f64() == 0.0);
    match node.op {
        Op::Map(ScalarOp::Unary(op)) => matches!(op, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Log1p),
        Op::Map(ScalarOp::Cast(to)) => !to.is_float(),
        Op::Map(ScalarOp::Bitcast(_) | ScalarOp::Binary(Binary::Rem)) => true,
        // A test for NaN, or of a sign as in a leaky ReLU, does not hinge on rounding.
        Op::Map(ScalarOp::Binary(Binary::Equal)) => node.operands[0] != node.operands[1],
        Op::Map(ScalarOp::Binary(Binary::Less | Binary::LessOrEqual)) => !node.operands.iter().any(is_zero),
        // Nothing is known of what a region does with a value.
        Op::If(_) | Op::Loop(_) | Op::Collective(..) => true,
        _ => false,
    }
}
