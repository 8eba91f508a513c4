//! Quantisation. Products are spelled on the differences from the zero points, and the `quantize` pass moves them onto
//! the codes themselves.

use super::cast::{convert, decoded};
use super::conv::convolve;
use super::prelude::*;

operators! {
    "ConvInteger" => |node| node.inputs().and_then(|[x, w]| integer_conv(node, Codes(x, node.optional(2)), Codes(w, node.optional(3)))),
    "DequantizeLinear" => dequantize_linear,
    "DynamicQuantizeLinear" => |node| node.input(0).map(quantize_dynamically),
    "MatMulInteger" => |node| node.inputs().map(|[a, b]| integer_matmul(Codes(a, node.optional(2)), Codes(b, node.optional(3)))),
    "QLinearConv" => qlinear_conv,
    "QLinearMatMul" => qlinear_matmul,
    "QuantizeLinear" => quantize_linear,
    "com.microsoft.DequantizeLinear" => dequantize_linear,
    "com.microsoft.QLinearConv" => qlinear_conv,
    "com.microsoft.QuantizeLinear" => quantize_linear,
}

/// Quantised values and their zero point.
#[derive(Clone, Copy)]
pub struct Codes<'a>(pub Tensor<'a>, pub Option<Tensor<'a>>);

impl<'a> Codes<'a> {
    /// The differences from the zero point, which `align` makes ready to broadcast.
    pub fn centred(self, dtype: DType, align: impl FnOnce(Tensor<'a>) -> Tensor<'a>) -> Tensor<'a> {
        let codes = decoded(self.0).cast(dtype);
        let zero = self.1.map(|zero| decoded(zero).cast(dtype)).filter(|zero| zero.uniform() != Some(0.0));
        match zero {
            Some(zero) if zero.count() == 1 => codes - zero.only(),
            Some(zero) => codes - align(zero).broadcast_to(&codes.shape()),
            None => codes,
        }
    }
}

/// The codes nearest to `steps` above the zero point, or the nearest that the type has.
pub fn saturate<'a>(steps: Tensor<'a>, zero: Option<Tensor<'a>>, dtype: DType) -> Tensor<'a> {
    /// Adding this to a small `F32` rounds it to an integer, and leaves that in the low bits.
    const ROUNDER: f64 = (3 << 22) as f64;
    let steps = steps.cast(DType::F32);
    let zero = zero.map_or(steps.like(0), |zero| decoded(zero).cast(DType::F32));
    let count = 1 << dtype.bits().min(16);
    let least = if dtype.is_signed() || matches!(dtype, DType::I4 | DType::I2) { -count / 2 } else { 0 };
    let clamped = steps.clamp(least - zero, (least + count - 1) - zero);
    convert((clamped + ROUNDER).bitcast(DType::I32) + zero.cast(DType::I32), dtype, true)
}

/// Gives each position along an axis of `length` the parameter of its block.
pub fn repeat_blocks<'a>(parameter: Tensor<'a>, axis: usize, block: i64, length: &Dim) -> Tensor<'a> {
    let mut shape = parameter.unsqueeze(&[axis + 1]).shape();
    if let Some(size) = shape.get_mut(axis + 1) {
        *size = length.max(1).known().map_or(block, |length| block.min(length)).into();
    }
    parameter.unsqueeze(&[axis + 1]).broadcast_to(&shape).merge_axes(axis..axis + 2).narrow(axis, 0, length)
}

/// A scale or a zero point for the whole of `x`, for each position along an axis, or for each block, ready to broadcast.
fn spread<'a>(node: Node<'a>, parameter: Tensor<'a>, x: Tensor<'a>) -> Result<Tensor<'a>> {
    if parameter.count() == 1 {
        return Ok(parameter.only());
    }
    let (axis, block) = (x.axis(node.get("axis", 1))?, node.get("block_size", 0));
    ensure!(block >= 0, "its attribute 'block_size' is {block}, which is negative");
    if block == 0 {
        let [_] = parameter.sizes()?;
        return Ok(parameter.along(axis, x.rank()).broadcast_to(&x.shape()));
    }
    let mut blocks = x.shape();
    blocks[axis] = blocks[axis].ceil_div(block);
    Ok(repeat_blocks(parameter.expect_shape(&blocks, "a parameter of the blocks"), axis, block, &x.size(axis)))
}

/// A type that an attribute names, unless it is left out or 0.
fn stated_type(node: Node, name: &str) -> Option<DType> {
    (node.get(name, 0) != 0).then(|| node.attribute(name))?
}

fn quantize_linear(node: Node) -> Result<Tensor> {
    use DType::*;
    let ([x, scale], zero) = (node.inputs()?, node.optional(2));
    let dtype = zero.map(Tensor::dtype).or(stated_type(node, "output_dtype")).unwrap_or(U8);
    let precision = stated_type(node, "precision").unwrap_or(if scale.dtype() == x.dtype() && x.dtype() != I32 {
        x.dtype()
    } else {
        F32
    });
    let steps = x.cast(precision) / spread(node, decoded(scale).cast(precision), x)?;
    let zero = zero.filter(|&zero| decoded(zero).uniform() != Some(0.0));
    let zero = zero.map(|zero| spread(node, decoded(zero), x)).transpose()?;
    match dtype {
        I8 | U8 | I16 | U16 | I4 | U4 | I2 | U2 => Ok(saturate(steps, zero, dtype)),
        F8E4M3Fn | F8E4M3Fnuz | F8E5M2 | F8E5M2Fnuz | F4E2M1 => {
            Ok(convert(zero.map_or(steps, |zero| steps.widened() + zero), dtype, node.get("saturate", true)))
        }
        _ => Err(unsupported!("it cannot quantise to {dtype}")),
    }
}

fn dequantize_linear(node: Node) -> Result<Tensor> {
    let [x, scale] = node.inputs()?;
    let zero = node.optional(2).filter(|&zero| decoded(zero).uniform() != Some(0.0));
    let zero = zero.map(|zero| spread(node, decoded(zero).cast(DType::F32), x)).transpose()?;
    let y = Codes(x, zero).centred(DType::F32, |zero| zero) * spread(node, decoded(scale).cast(DType::F32), x)?;
    Ok(y.cast(stated_type(node, "output_dtype").unwrap_or(decoded(scale).dtype())))
}

/// The `U8` codes, the scale and the zero point that span the values of `x` and 0.
pub fn quantize_dynamically(x: Tensor) -> [Tensor; 3] {
    let (low, high) = (x.reduce_all(Reducer::Min).min(0), x.reduce_all(Reducer::Max).max(0));
    let scale = high.eq(low).select(1, (high - low) / 255);
    let zero = saturate(-low / scale, None, DType::U8);
    [saturate(x / scale, Some(zero), DType::U8), scale, zero]
}

/// A parameter of a left operand, of which a list has one for each row.
pub fn per_row(parameter: Tensor) -> Tensor {
    if parameter.rank() == 1 && parameter.count() != 1 { parameter.unsqueeze(&[1]) } else { single(parameter) }
}

/// A parameter with rank 0 if it is one value.
pub fn single(parameter: Tensor) -> Tensor {
    if parameter.count() == 1 { parameter.only() } else { parameter }
}

pub fn integer_matmul<'a>(a: Codes<'a>, b: Codes<'a>) -> Tensor<'a> {
    a.centred(DType::I32, per_row).matmul(b.centred(DType::I32, |zero| zero))
}

fn integer_conv<'a>(node: Node<'a>, x: Codes<'a>, w: Codes<'a>) -> Result<Tensor<'a>> {
    convolve(node, x.centred(DType::I32, Tensor::only), w.centred(DType::I32, |zero| zero.along(0, w.0.rank())))
}

/// Multiplies exact sums by a factor, and gives the codes for the products.
pub fn requantize<'a>(sums: Tensor<'a>, factor: Tensor<'a>, zero: Tensor<'a>) -> Tensor<'a> {
    saturate(sums.cast(DType::F32) * factor.cast(DType::F32), Some(single(zero)), zero.dtype())
}

fn qlinear_matmul(node: Node) -> Result<Tensor> {
    let [a, a_scale, a_zero, b, b_scale, b_zero, scale, zero] = node.inputs()?;
    let sums = integer_matmul(Codes(a, Some(a_zero)), Codes(b, Some(b_zero)));
    Ok(requantize(
        sums,
        per_row(a_scale).widened() * single(b_scale).widened() / per_row(scale).widened(),
        per_row(zero),
    ))
}

/// Runs an operator on `[n, channels, space..]`, though the node's attribute `channels_last` may say otherwise of `x`.
pub fn with_channels_first<'a>(
    node: Node<'a>,
    x: Tensor<'a>,
    operator: impl FnOnce(Tensor<'a>) -> Result<Tensor<'a>>,
) -> Result<Tensor<'a>> {
    let channels = if node.get("channels_last", false) { x.axis(-1)? } else { 1 };
    Ok(operator(x.move_axis(channels, 1))?.move_axis(1, channels))
}

fn qlinear_conv(node: Node) -> Result<Tensor> {
    let [x, x_scale, x_zero, w, w_scale, w_zero, scale, zero] = node.inputs()?;
    with_channels_first(node, x, |x| {
        let sums = integer_conv(node, Codes(x, Some(x_zero)), Codes(w, Some(w_zero)))?;
        let sums = node.optional(8).map_or(sums, |bias| sums + bias.along(1, x.rank()).broadcast_to(&sums.shape()));
        Ok(requantize(sums, (x_scale.only() * w_scale / scale.only()).along(1, x.rank()), zero.only()))
    })
}
