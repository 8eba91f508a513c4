//! Finds the channels of a web that are the same at every position and for every input.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use onrush_ir::graph::WindowAxis;
use onrush_ir::{Binary, DType, Dim, Graph, Op, Reducer, Scalar, Value, Weight};

use super::web::{Multiplier, Web, depthwise_filters};

/// For each channel, its constant if it has one.
type Constants = Vec<Option<Scalar>>;

/// `empty` tells which positions of an axis of a weight hold zeros alone.
pub(super) fn of_members(
    graph: &Graph,
    web: &Web,
    empty: &mut dyn FnMut(&Weight, usize) -> Vec<bool>,
) -> HashMap<Value, Constants> {
    let mut known: HashMap<Value, Constants> = HashMap::new();
    let zero = |is_zero: bool| is_zero.then(|| Scalar::zero(DType::F32));
    for (&value, &axis) in &web.axes {
        let node = &graph[value];
        let constants = if let Some(source) = Multiplier::of(graph, value) {
            empty(source.weight, source.column_axis).into_iter().map(zero).collect()
        } else if let Some(filters) = depthwise_filters(graph, value) {
            let inputs = izip!(empty(filters, 0), &known[&node.operands[0]]);
            inputs.map(|(is_empty, input)| zero(is_empty || input.is_some_and(is_zero))).collect()
        } else if let Op::Map(op) = node.op {
            let of =
                |operand| known.get(operand).cloned().unwrap_or_else(|| of_side(graph, *operand, axis, web.channels));
            let operands = node.operands.iter().map(of).collect_vec();
            let result = |channel: usize| {
                let elements = operands.iter().map(|operand| operand[channel]).collect_vec();
                let all: Option<Vec<Scalar>> = elements.iter().copied().collect();
                let vanishes = op == Binary::Mul.into() && elements.into_iter().flatten().any(is_zero);
                all.map(|all| op.evaluate(&all)).or(vanishes.then(|| Scalar::zero(node.ty.dtype)))
            };
            (0..web.channels).map(result).collect()
        } else {
            known[&node.operands[0]].iter().map(|&input| through(graph, value, input?)).collect()
        };
        known.insert(value, constants);
    }
    known
}

fn is_zero(element: Scalar) -> bool {
    element.to_f64() == 0.0
}

fn of_side(graph: &Graph, operand: Value, axis: usize, channels: usize) -> Constants {
    let repeated = if graph[operand].op == Op::Broadcast { graph[operand].operands[0] } else { operand };
    match (graph.as_splat(operand), graph.as_constant(repeated)) {
        (None, Some(weight)) if weight.shape()[axis] == weight.len() => weight.to_tensor().iter().map(Some).collect(),
        (splat, _) => vec![splat; channels],
    }
}

/// What an op of one operand makes of a channel that is this constant.
fn through(graph: &Graph, value: Value, input: Scalar) -> Option<Scalar> {
    let (node, from) = (&graph[value], graph.shape(graph[value].operands[0]));
    match &node.op {
        Op::Pad { .. } => graph.as_splat(node.operands[1]).filter(|&fill| fill == input),
        Op::Reduce { reducer: Reducer::Sum, .. } | Op::Window { reducer: Reducer::Sum, .. } if is_zero(input) => {
            Some(input)
        }
        Op::Reduce { reducer, axes } => {
            let count = axes.iter().map(|&axis| &from[axis]).product::<Dim>();
            match reducer {
                Reducer::Min | Reducer::Max => Dim::ZERO.below(&count).then_some(input),
                Reducer::Sum if input.dtype().is_float() => {
                    Some(Scalar::float(input.dtype(), input.to_f64() * count.known()? as f64))
                }
                _ => None,
            }
        }
        Op::Window { reducer: Reducer::Min | Reducer::Max, axes } => {
            // A window that lies in the padding alone gives the reducer's identity.
            let touches = |(window, size, count): (&WindowAxis, &Dim, &Dim)| {
                let last_start = (count - 1) * window.stride - &window.before;
                window.dilation == 1 && window.before.below(&window.size) && last_start.below(size)
            };
            izip!(axes.iter().rev(), from.iter().rev(), node.ty.shape.iter().rev()).all(touches).then_some(input)
        }
        op => op.is_view().then_some(input),
    }
}
