//! Operators that put images together from windows, and the pool that takes a norm.

use super::normalize::lp_norm;
use super::prelude::*;
use super::shape::sizes;
use super::window::{Window, per_axis};

operators! {
    "Col2Im" => col2im,
    "LpPool" => lp_pool,
    "MaxUnpool" => max_unpool,
}

fn col2im(node: Node) -> Result<Tensor> {
    let (builder, [columns, image, block]) = (node.builder(), node.inputs()?);
    let ([batch, depth, _], image, block) = (columns.sizes()?, sizes(image)?, sizes(block)?);
    let planes = [batch, depth.floor_div(block.iter().product::<Dim>().max(1))];
    let empty = builder.zeros(columns.dtype(), &[&planes, &image[..]].concat());
    let (window, rank) = (Window::of(node, empty, &block)?, block.len());
    let places = (0..rank).map(|axis| {
        let taps = window.taps(builder, axis).transposed().unsqueeze(&(1..rank).collect_vec());
        Index::At(taps.with_trailing_axes(rank - 1 - axis))
    });
    let index = [Index::Axis(0), Index::Axis(1)].into_iter().chain(places).collect_vec();
    Ok(empty.scatter(&index, columns.reshape(&[&planes, &block[..], &window.positions].concat()), Some(Reducer::Sum)))
}

fn lp_pool(node: Node) -> Result<Tensor> {
    let (window, p) = (Window::of_pool(node, node.input(0)?)?, node.get("p", 2));
    super::arithmetic::formula(node, |x| lp_norm(x, p, |powers| window.reduce(Reducer::Sum, powers)))
}

fn max_unpool(node: Node) -> Result<Tensor> {
    let (builder, [x, offsets]) = (node.builder(), node.inputs()?);
    let rank = x.rank().saturating_sub(2);
    let (window, strides) = (per_axis(node, "kernel_shape", rank, 1)?, per_axis(node, "strides", rank, 1)?);
    let pads = per_axis(node, "pads", 2 * rank, 0)?;
    let unpooled = (0..rank).map(|at| {
        builder.size(&((x.size(2 + at) - 1) * strides[at] + window[at] - pads[at] - pads[rank + at]), "a size")
    });
    let shape = match node.optional(2) {
        Some(shape) => sizes(shape)?,
        None => [x.size(0), x.size(1)].into_iter().chain(unpooled).collect(),
    };
    let empty = builder.zeros(x.dtype(), &shape).flatten();
    let offsets = offsets.expect_shape(&x.shape(), "the tensor of indices").positions(&empty.count());
    Ok(empty.scatter(&[Index::At(offsets)], x, None).reshape(&shape))
}
