//! Operators on codes, and products with weights of a few bits.

use super::prelude::*;
use crate::ops::activation::leaky_relu;
use crate::ops::cast::decoded;
use crate::ops::conv::average_pool;
use crate::ops::quantize::{
    Codes, integer_matmul, quantize_dynamically, repeat_blocks, requantize, saturate, single, with_channels_first,
};

operators! {
    "com.microsoft.DynamicQuantizeMatMul" => dynamic_quantize_matmul,
    "com.microsoft.GatherBlockQuantized" => gather_block_quantized,
    "com.microsoft.MatMulIntegerToFloat" => matmul_integer_to_float,
    "com.microsoft.MatMulNBits" => matmul_n_bits,
    "com.microsoft.QGemm" => qgemm,
    "com.microsoft.QLinearAdd" => |node| store(node, 6, 0, load(node, 0)? + load(node, 3)?),
    "com.microsoft.QLinearAveragePool" => |node| pool(node, |x| average_pool(node, x)),
    "com.microsoft.QLinearConcat" => qlinear_concat,
    "com.microsoft.QLinearGlobalAveragePool" => |node| pool(node, |x| Ok(x.mean(&(2..x.rank()).collect_vec()))),
    "com.microsoft.QLinearLeakyRelu" => |node| unary(node, |x| Ok(leaky_relu(x, node.get("alpha", 0.01)))),
    "com.microsoft.QLinearMul" => |node| store(node, 6, 0, load(node, 0)? * load(node, 3)?),
    "com.microsoft.QLinearSigmoid" => |node| unary(node, |x| Ok(x.sigmoid())),
    "com.microsoft.QLinearSoftmax" => qlinear_softmax,
    "com.microsoft.QLinearWhere" => |node| store(node, 7, 1, node.input(0)?.select(load(node, 1)?, load(node, 4)?)),
}

/// The values of the input at a position, whose scale and zero point follow it.
fn load(node: Node, position: usize) -> Result<Tensor> {
    let codes = Codes(node.input(position)?, node.optional(position + 2));
    Ok(codes.centred(DType::F32, Tensor::only) * node.input(position + 1)?.only())
}

/// The codes for `y`, by the scale at a position and the zero point after it, in the type of the input at `like`.
fn store<'a>(node: Node<'a>, position: usize, like: usize, y: Tensor<'a>) -> Result<Tensor<'a>> {
    let zero = node.optional(position + 1).map(Tensor::only);
    Ok(saturate(y / node.input(position)?.only(), zero, node.input(like)?.dtype()))
}

fn unary<'a>(node: Node<'a>, operator: impl FnOnce(Tensor<'a>) -> Result<Tensor<'a>>) -> Result<Tensor<'a>> {
    store(node, 3, 0, operator(load(node, 0)?)?)
}

fn pool<'a>(node: Node<'a>, operator: impl FnOnce(Tensor<'a>) -> Result<Tensor<'a>>) -> Result<Tensor<'a>> {
    unary(node, |x| with_channels_first(node, x, operator))
}

fn qlinear_softmax(node: Node) -> Result<Tensor> {
    unary(node, |x| {
        let axis = x.axis(node.get("axis", -1))?;
        let end = if node.required::<i64>("opset")? < 13 { x.rank() } else { axis + 1 };
        Ok(x.softmax(&(axis..end).collect_vec()))
    })
}

fn qlinear_concat(node: Node) -> Result<Tensor> {
    let axis = node.input(2)?.axis(node.required("axis")?)?;
    let parts = (2..node.items().len()).step_by(3).map(|position| store(node, 0, 2, load(node, position)?));
    Ok(node.builder().concat(&parts.collect::<Result<Vec<_>>>()?, axis))
}

fn qgemm<'a>(node: Node<'a>) -> Result<Tensor<'a>> {
    let [a, a_scale, a_zero, b, b_scale, b_zero] = node.inputs()?;
    let turned = |x: Tensor<'a>, name| x.sizes::<2>().map(|_| if node.get(name, false) { x.transposed() } else { x });
    let sums = integer_matmul(Codes(turned(a, "transA")?, Some(a_zero)), Codes(turned(b, "transB")?, Some(b_zero)));
    let sums = node.optional(6).map_or(sums, |c| sums + c.broadcast_to(&sums.shape()));
    let factor = a_scale.only() * node.get("alpha", 1.0) * single(b_scale);
    Ok(match node.optional(7) {
        Some(scale) => requantize(sums, factor / scale.only(), node.input(8)?.only()),
        None => sums.cast(DType::F32) * factor,
    })
}

/// The product of two quantised tensors as floats of the scales' type, plus a bias.
pub fn scaled_matmul<'a>(a: Codes<'a>, b: Codes<'a>, scales: [Tensor<'a>; 2], bias: Option<Tensor<'a>>) -> Tensor<'a> {
    let y = integer_matmul(a, b).cast(DType::F32) * (single(scales[0]).widened() * single(scales[1]).widened());
    bias.map_or(y, |bias| y + bias.widened()).cast(scales[1].dtype())
}

fn matmul_integer_to_float(node: Node) -> Result<Tensor> {
    let [a, b, a_scale, b_scale] = node.inputs()?;
    Ok(scaled_matmul(Codes(a, node.optional(4)), Codes(b, node.optional(5)), [a_scale, b_scale], node.optional(6)))
}

fn dynamic_quantize_matmul(node: Node) -> Result<Tensor> {
    let [a, b, b_scale] = node.inputs()?;
    let [a, a_scale, a_zero] = quantize_dynamically(a);
    Ok(scaled_matmul(Codes(a, Some(a_zero)), Codes(b, node.optional(3)), [a_scale, b_scale], node.optional(4)))
}

/// The attributes `bits` and `block_size`.
fn packing(node: Node, default_block: i64) -> Result<(i64, i64)> {
    let (bits, block) = (node.get("bits", 4), node.get("block_size", default_block));
    if ![2, 4, 8].contains(&bits) {
        return Err(unsupported!("its codes have {bits} bits, and only 2, 4 and 8 are supported"));
    }
    ensure!(block >= 16 && block.count_ones() == 1, "its block size is {block}, but must be a power of 2 from 16 up");
    Ok((bits, block))
}

/// The codes in the bytes along the last axis, low bits first.
fn unpack(bytes: Tensor, bits: i64) -> Tensor {
    if bits == 8 {
        return bytes;
    }
    let shifts = (0..8).step_by(bits as usize).map(|shift| Scalar::int(DType::U8, shift));
    let (rank, shifts) = (bytes.rank().max(1), bytes.builder().table(DType::U8, &[8 / bits as usize], shifts));
    ((bytes.unsqueeze(&[rank]) >> shifts) & ((1 << bits) - 1)).merge_axes(rank - 1..rank + 1)
}

fn matmul_n_bits<'a>(node: Node<'a>) -> Result<Tensor<'a>> {
    let (builder, [a, codes, scales], (bits, block)) = (node.builder(), node.inputs()?, packing(node, 0)?);
    if node.get("weight_prepacked", false) {
        return Err(unsupported!("its weights are prepacked for a GPU"));
    }
    let [depth, width] = [node.required::<i64>("K")?, node.required("N")?].map(|n| builder.size(&n.into(), "a size"));
    let blocks = depth.ceil_div(block);
    let rows = |x: Tensor<'a>, length: Dim| x.reshape(&[width.clone(), length]);
    let spread = |parameter: Tensor<'a>| match node.optional(4) {
        Some(groups) => parameter.cast(DType::F32).take(1, groups.positions(&blocks).narrow(0, 0, &depth)),
        None => repeat_blocks(parameter.cast(DType::F32), 1, block, &depth),
    };
    let zero = match node.optional(3) {
        None => builder.scalar(DType::F32, 1 << (bits - 1)),
        Some(zero) if zero.dtype().is_float() => spread(rows(zero, blocks.clone())),
        Some(zero) => spread(unpack(rows(zero, blocks.ceil_div(8 / bits)), bits).narrow(1, 0, &blocks)),
    };
    let codes = unpack(rows(codes, &blocks * (block / 8 * bits)), bits).narrow(1, 0, &depth);
    let weights = (codes.cast(DType::F32) - zero) * spread(rows(scales, blocks.clone()));
    let y = a.widened().matmul(weights.transposed());
    Ok(node.optional(5).map_or(y, |bias| y + bias.widened()).cast(a.dtype()))
}

/// Only the rows that are picked are decoded, so the table stays small. An index out of range gives zeros.
fn gather_block_quantized<'a>(node: Node<'a>) -> Result<Tensor<'a>> {
    let ([table, indices, scales], (bits, block)) = (node.inputs()?, packing(node, 128)?);
    let (axis, blocked) = (table.axis(node.get("gather_axis", 0))?, table.axis(node.get("quantize_axis", 1))?);
    if blocked <= axis {
        return Err(unsupported!("its attribute 'quantize_axis' must name an axis after 'gather_axis'"));
    }
    let (size, indices, is_packed) = (table.size(axis), indices.cast(DType::I64), table.dtype() == DType::U8);
    let pick = |x: Tensor<'a>| x.take(axis, indices.lt(0).select(indices + &size, indices));
    let decode = |x: Tensor<'a>| if is_packed { unpack(pick(x), bits) } else { decoded(pick(x)) }.cast(DType::F32);
    let (codes, blocked) = (decode(table), blocked + indices.rank() - 1);
    let spread = |parameter| repeat_blocks(parameter, blocked, block, &codes.size(blocked));
    let zero = node.optional(3).map_or(codes.like(i64::from(is_packed) << (bits - 1)), |zero| spread(decode(zero)));
    let y = (codes - zero) * spread(pick(scales).cast(DType::F32));
    let is_inside = (indices.ge(-&size) & indices.lt(&size)).with_trailing_axes(table.rank() - axis - 1);
    Ok(is_inside.select(y, 0).cast(scales.dtype()))
}
