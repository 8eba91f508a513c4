//! Convolution, and the pools that take a maximum or an average.

use super::prelude::*;
use super::window::Window;

operators! {
    "AveragePool" => |node| average_pool(node, node.input(0)?),
    "Conv" => conv,
    "GlobalAveragePool" => |node| global_pool(node, Tensor::mean),
    "GlobalLpPool" => |node| global_pool(node, |x, axes| super::normalize::lp_norm(x, node.get("p", 2), |x| x.sum(axes))),
    "GlobalMaxPool" => |node| global_pool(node, Tensor::max_over),
    "MaxPool" => max_pool,
}

/// Convolves as the node's attributes say. Types are as for [`Tensor::conv`].
pub fn convolve<'a>(node: Node<'a>, x: Tensor<'a>, filters: Tensor<'a>) -> Result<Tensor<'a>> {
    let bank = filters.shape();
    let sizes = node.attribute("kernel_shape").map(|sizes: Vec<i64>| onrush_ir::dim::dims(&sizes));
    let window = Window::of(node, x, sizes.as_deref().unwrap_or(bank.get(2..).unwrap_or_default()))?;
    Ok(x.conv(filters, node.get("group", 1), window.axes, &window.positions))
}

pub fn conv(node: Node) -> Result<Tensor> {
    let [x, filters] = node.inputs()?;
    let y = convolve(node, x.widened(), filters.widened())?;
    Ok(biased(y, node.optional(2)).cast(x.dtype()))
}

/// Adds a bias, if there is one, with a value for each channel.
pub fn biased<'a>(y: Tensor<'a>, bias: Option<Tensor<'a>>) -> Tensor<'a> {
    bias.map_or(y, |bias| y + bias.widened().expect_shape(&[y.size(1)], "the bias").along(1, y.rank()))
}

fn global_pool<'a>(node: Node<'a>, pool: impl FnOnce(Tensor<'a>, &[usize]) -> Tensor<'a>) -> Result<Tensor<'a>> {
    super::arithmetic::formula_in_own_type(node, |x| pool(x, &(2..x.rank()).collect_vec()))
}

pub fn average_pool<'a>(node: Node<'a>, x: Tensor<'a>) -> Result<Tensor<'a>> {
    let (builder, window) = (node.builder(), Window::of_pool(node, x)?);
    let total = window.reduce(Reducer::Sum, x.widened());
    let mut count = total.like(1);
    for (axis, taps) in window.axes.iter().enumerate() {
        let (start, end) = match node.get("count_include_pad", false) {
            true => (-&taps.before, x.size(axis + 2) + &window.after[axis]),
            false => (Dim::ZERO, x.size(axis + 2)),
        };
        let last = (&window.positions[axis] - 1) * taps.stride + (&taps.size - 1) * taps.dilation - &taps.before;
        // Taps that `ceil_mode` puts behind the padding count in ONNX's tests, whose windows are dilated, but not in
        // the frameworks that models come from, which have no dilated average.
        let counts_all = taps.dilation > 1 && node.get("count_include_pad", false);
        count = if counts_all || builder.proves(&all([at_most(&start, -&taps.before), below(last, &end)])) {
            count * &taps.size
        } else {
            let at = window.taps(builder, axis);
            count * (at.ge(start) & at.lt(end)).cast(total.dtype()).sum(&[1]).along(axis + 2, x.rank())
        };
    }
    Ok((total / count.settled()).cast(x.dtype()))
}

fn max_pool(node: Node) -> Result<Vec<Tensor>> {
    let x = node.input(0)?;
    let window = Window::of_pool(node, x)?;
    let y = window.reduce(Reducer::Max, x);
    Ok(if node.has_output(1) { vec![y, max_pool_indices(node, &window, x, y)] } else { vec![y] })
}

/// The offset in `x` of the first tap that holds each window's maximum.
fn max_pool_indices<'a>(node: Node<'a>, window: &Window, x: Tensor<'a>, y: Tensor<'a>) -> Tensor<'a> {
    let (builder, shape, rank) = (node.builder(), x.shape(), window.axes.len());
    // Each axis of the input becomes two: the window's position, and the tap.
    let (mut taps, mut is_inside, mut offset) = (x, builder.scalar(DType::Bool, 1), builder.dim(0));
    let tap_axes = (0..rank).map(|axis| 3 + 2 * axis).collect_vec();
    for (axis, length) in shape[2..].iter().enumerate() {
        let at = window.taps(builder, axis);
        taps = taps.take(2 + 2 * axis, at);
        let at = at.unsqueeze(&(2..2 * (rank - axis)).collect_vec());
        (is_inside, offset) = (is_inside & at.ge(0) & at.lt(length), offset * length + at);
    }
    let is_best = is_inside & (taps.eq(y.unsqueeze(&tap_axes)) | taps.is_nan());
    let plane: Dim = shape[2..].iter().product();
    let mut offset = is_best.select(offset, &plane).min_over(&tap_axes).squeeze(&tap_axes);
    if node.get("storage_order", false) {
        let step =
            |(rest, total): (Tensor<'a>, Tensor<'a>), length: &Dim| (rest / length, total * length + rest % length);
        offset = shape[2..].iter().rev().fold((offset, builder.dim(0)), step).1;
    }
    let planes = builder.range(&shape[0] * &shape[1]).reshape(&[&shape[..2], &vec![Dim::ONE; rank]].concat());
    planes * plane + offset
}
