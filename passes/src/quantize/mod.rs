//! Moves products of quantised tensors onto their 8-bit codes.
//!
//! The importer spells every quantised product as the specification does: `(codes - zero) * scale` on each side, then a
//! `Contract` or a `Conv` in `I32` or `F32`. Where zero points and scales do not vary along the summed axes,
//!
//! ```text
//! sum((a - za) sa (b - zb) sb) = (sum(a b) - za sum(b - zb) - zb sum(a)) sa sb
//! ```
//!
//! which is one exact integer product and an elementwise epilogue. The pass must see the graph before constants are
//! folded, while weights are still codes.

mod coded;
#[cfg(test)]
mod tests;

use coded::Coded;
use onrush_ir::graph::WindowAxis;
use onrush_ir::kernel::Dot;
use onrush_ir::{Binary, DType, Dim, Graph, Op, Reducer, Scalar, Target, Value};

/// The most terms of size 255 x 255 whose sum `I32` holds. A longer float product stays as it is.
const MAX_TERMS: i128 = i32::MAX as i128 / (255 * 255);

pub fn quantize(graph: &Graph, target: &Target) -> Graph {
    // Codes are shifted into the types that the target's dot-product instruction takes.
    let [left, right] = Dot::quad_types(target).unwrap_or([DType::U8, DType::I8]);
    graph.rebuild(|new, value, values| {
        let node = &graph[value];
        let &[lhs, rhs] = node.operands.as_slice() else { return None };
        let summed = match node.op {
            Op::Contract => &graph.shape(lhs)[graph.rank(lhs) - 1..],
            Op::Conv { .. } => &graph.shape(rhs)[1..],
            _ => return None,
        };
        match node.ty.dtype {
            DType::I32 => {}
            DType::F32 if summed.iter().product::<Dim>().range().max <= MAX_TERMS => {}
            _ => return None,
        }
        let a = Coded::find(new, values[lhs.index()], left)?;
        let b = Coded::find(new, values[rhs.index()], right)?;
        let (sums, scales) = match &node.op {
            Op::Conv { groups, axes } => conv(new, a, b, *groups, axes, &node.ty.shape)?,
            _ => contract(new, a, b)?,
        };
        let sums = new.cast(sums, node.ty.dtype);
        let scale = scales.into_iter().flatten().reduce(|a, b| spread(new, Binary::Mul, a, b));
        Some(scale.map_or(sums, |scale| spread(new, Binary::Mul, sums, scale)))
    })
}

/// The sums of the products of the differences from the zero points, and the scales that are still to be applied.
type Product = (Value, [Option<Value>; 2]);

fn contract(graph: &mut Graph, a: Coded, b: Coded) -> Option<Product> {
    let (a_axis, b_axis) = (graph.rank(a.codes) - 1, graph.rank(b.codes) - 2);
    let (a, b) = (a.uniform_along(graph, &[a_axis])?, b.uniform_along(graph, &[b_axis])?);
    let mut columns = graph.shape(b.codes).to_vec();
    columns.splice(b_axis..=b_axis, vec![Dim::ONE; a_axis - b_axis]);

    let mut sums = graph.contract(a.codes, b.codes);
    if let Some(zero) = a.zero {
        let column_sums = b.sum(graph, &[b_axis]);
        let column_sums = graph.reshape(column_sums, &columns);
        sums = subtract_product(graph, sums, zero, column_sums);
    }
    if let Some(zero) = b.zero {
        let row_sums = Coded { zero: None, ..a }.sum(graph, &[a_axis]);
        let zero = reshape_parameter(graph, zero, &columns);
        sums = subtract_product(graph, sums, zero, row_sums);
    }
    Some((sums, [a.scale, b.scale.map(|scale| reshape_parameter(graph, scale, &columns))]))
}

fn conv(graph: &mut Graph, x: Coded, w: Coded, groups: usize, axes: &[WindowAxis], shape: &[Dim]) -> Option<Product> {
    let summed: Vec<usize> = (1..shape.len()).collect();
    let w = w.uniform_along(graph, &summed)?;
    if [x.zero, x.scale].into_iter().flatten().any(|parameter| graph.rank(parameter) > 0) {
        return None;
    }
    let mut channels = vec![Dim::ONE; shape.len()];
    channels[1] = shape[1].clone();

    let (codes, axes) = match x.zero {
        Some(zero) => pad_with(graph, x.codes, zero, axes, shape),
        None => (x.codes, axes.to_vec()),
    };
    let mut sums = graph.conv(codes, w.codes, groups, axes.clone(), shape);
    if let Some(zero) = x.zero {
        let filter_sums = w.sum(graph, &summed);
        let filter_sums = graph.reshape(filter_sums, &channels);
        sums = subtract_product(graph, sums, zero, filter_sums);
    }
    if let Some(zero) = w.zero {
        let window_sums = window_sums(graph, codes, groups, axes, shape);
        let zero = reshape_parameter(graph, zero, &channels);
        sums = subtract_product(graph, sums, zero, window_sums);
    }
    Some((sums, [x.scale, w.scale.map(|scale| reshape_parameter(graph, scale, &channels))]))
}

/// Writes out a convolution's padding, which stands for 0 and so has the zero point as its code.
fn pad_with(graph: &mut Graph, x: Value, zero: Value, axes: &[WindowAxis], result: &[Dim]) -> (Value, Vec<WindowAxis>) {
    let (mut before, mut shape) = (vec![Dim::ZERO; 2], graph.shape(x).to_vec());
    for ((axis, size), positions) in axes.iter().zip(&mut shape[2..]).zip(&result[2..]) {
        let read = (positions - 1) * axis.stride + (&axis.size - 1) * axis.dilation + 1;
        *size = read.max(&*size + &axis.before).max(0);
        before.push(axis.before.clone());
    }
    let fill = graph.cast(zero, graph.dtype(x));
    let axes = axes.iter().map(|axis| WindowAxis { before: Dim::ZERO, ..axis.clone() }).collect();
    (graph.pad(x, &before, &shape, fill), axes)
}

/// For each element of a convolution's result, the sum of the codes that its filter covers.
fn window_sums(graph: &mut Graph, x: Value, groups: usize, axes: Vec<WindowAxis>, result: &[Dim]) -> Value {
    let grouped =
        |shape: &[Dim], members: Dim| [&[shape[0].clone(), Dim::new(groups as i64), members], &shape[2..]].concat();
    let shape = graph.shape(x).to_vec();
    let wide = graph.cast(x, DType::I32);
    let wide = graph.reshape(wide, &grouped(&shape, shape[1].floor_div(groups as i64)));
    let pixels = graph.reduce(Reducer::Sum, wide, &[2]);
    let windows = graph.window(Reducer::Sum, pixels, axes, &grouped(result, Dim::ONE));
    let windows = graph.broadcast(windows, &grouped(result, result[1].floor_div(groups as i64)));
    graph.reshape(windows, result)
}

fn subtract_product(graph: &mut Graph, from: Value, a: Value, b: Value) -> Value {
    let product = spread(graph, Binary::Mul, a, b);
    spread(graph, Binary::Sub, from, product)
}

fn reshape_parameter(graph: &mut Graph, parameter: Value, shape: &[Dim]) -> Value {
    if graph.rank(parameter) == 0 { parameter } else { graph.reshape(parameter, shape) }
}

/// An operation on tensors of rank 0 or of one rank, whose sizes are equal wherever neither is 1.
fn spread(graph: &mut Graph, op: Binary, mut a: Value, mut b: Value) -> Value {
    if graph.rank(a) > 0 && graph.rank(b) > 0 {
        let sizes = graph.shape(a).iter().zip(graph.shape(b));
        let shape: Vec<Dim> = sizes.map(|(a, b)| if *a == 1 { b.clone() } else { a.clone() }).collect();
        (a, b) = (graph.broadcast(a, &shape), graph.broadcast(b, &shape));
    }
    graph.binary(op, a, b)
}

fn int(graph: &mut Graph, dtype: DType, value: i64) -> Value {
    graph.constant(Scalar::int(dtype, value))
}
