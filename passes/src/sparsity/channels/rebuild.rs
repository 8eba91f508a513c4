//! Copies a graph without its dead channels.

use itertools::{Itertools, izip};
use onrush_ir::graph::WindowAxis;
use onrush_ir::{Binary, DType, Dim, Graph, Op, Scalar, Value, Weight};

use super::Cuts;
use super::web::{Multiplier, depthwise_filters};

pub(super) fn without_channels(old: &Graph, cuts: &Cuts) -> Graph {
    old.rebuild(|graph, value, new| {
        let (node, own, folded) = (&old[value], cuts.values.get(&value), cuts.folded.get(&value));
        if own.is_none() && folded.is_none() {
            return None;
        }
        let (mut op, mut ty) = (node.op.clone(), node.ty.clone());
        let mut operands = node.operands.iter().map(|operand| new[operand.index()]).collect_vec();
        own.iter().for_each(|(axis, kept)| ty.shape[*axis] = Dim::new(kept.len() as i64));

        if let Some(multiplier) = Multiplier::of(old, value) {
            let Multiplier { weight, column_axis, depth_axis, .. } = multiplier;
            let columns = own.map_or(weight.clone(), |(_, kept)| weight.pick(column_axis, kept));
            let rows = cuts.values.get(&node.operands[0]).filter(|_| folded.is_some());
            operands[1] = graph.constant(rows.map_or(columns.clone(), |(_, kept)| columns.pick(depth_axis, kept)));
            let product = graph.add(op, &operands, ty);
            let constants = folded.filter(|constants| constants.iter().any(|&constant| constant != 0.0));
            return Some(constants.map_or(product, |constants| {
                with_constant_channels(graph, product, &Multiplier { weight: &columns, ..multiplier }, constants)
            }));
        }

        let (axis, kept) = own.expect("only multipliers are sinks");
        if let (Some(filters), Op::Conv { groups, .. }) = (depthwise_filters(old, value), &mut op) {
            (operands[1], *groups) = (graph.constant(filters.pick(0, kept)), kept.len());
        } else if let Op::Map(_) = op {
            let is_side = |&operand: &Value| !cuts.values.contains_key(&operand) && old.rank(operand) > 0;
            for (_, operand) in izip!(&node.operands, &mut operands).filter(|(operand, _)| is_side(operand)) {
                let repeated = if graph[*operand].op == Op::Broadcast { graph[*operand].operands[0] } else { *operand };
                let varying = graph.as_constant(repeated).filter(|weight| weight.shape()[*axis] > 1);
                let picked = varying.map(|weight| weight.pick(*axis, kept)).map(|weight| graph.constant(weight));
                *operand = graph.broadcast(picked.unwrap_or(repeated), &ty.shape);
            }
        }
        Some(graph.add(op, &operands, ty))
    })
}

/// Adds to a product what some constant channels would have. `whole` has the weights for those too.
fn with_constant_channels(graph: &mut Graph, product: Value, whole: &Multiplier, constants: &[f64]) -> Value {
    let Multiplier { weight, depth_axis, column_axis, result_axis } = *whole;
    let order = (0..weight.shape().len()).filter(|&axis| axis != depth_axis).chain([depth_axis]).collect_vec();
    let sums = weight.transpose(&order).combine(&[constants.to_vec()], DType::F64);
    let (node, columns) = (graph[product].clone(), weight.shape()[column_axis]);
    let (mut from, mut shape) = (graph.shape(node.operands[0]).to_vec(), node.ty.shape.clone());
    let stored = |x: Weight| Weight::new(weight.name(), x.to_tensor());

    let addend = match node.op {
        // Near the edges some taps see padding instead of the constants, so the bias is a convolution of ones.
        Op::Conv { axes, .. } if !izip!(&axes, &from[2..], &shape[2..]).all(stays_inside) => {
            (from[0], from[1], shape[0]) = (Dim::ONE, Dim::ONE, Dim::ONE);
            let filters = sums.cast(DType::F32).reshape(&[&[columns, 1], &weight.shape()[2..]].concat());
            let (ones, filters) = (graph.splat(Scalar::int(DType::F32, 1), &from), graph.constant(stored(filters)));
            graph.conv(ones, filters, 1, axes, &shape)
        }
        _ => {
            let (taps, mut aligned) = (sums.len() / columns, vec![1; shape.len()]);
            aligned[result_axis] = columns;
            let bias = stored(sums).reshape(&[columns, taps]).combine(&[vec![1.0; taps]], DType::F32);
            graph.constant(stored(bias.reshape(&aligned)))
        }
    };
    let addend = graph.broadcast(addend, &node.ty.shape);
    graph.binary(Binary::Add, product, addend)
}

fn stays_inside((window, size, count): (&WindowAxis, &Dim, &Dim)) -> bool {
    window.before == 0 && ((count - 1) * window.stride + (&window.size - 1) * window.dilation).below(size)
}
