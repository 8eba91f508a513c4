//! Operators that stand for a few standard ones. The compiler does its own fusing, so they are taken apart again.

use super::prelude::*;
use crate::ops::activation::{gelu, gelu_tanh, named, swish};
use crate::ops::arithmetic::formula;
use crate::ops::normalize::{standardize, unit_rms};
use crate::ops::{conv, linear};

operators! {
    "SimplifiedLayerNormalization" => simplified_layer_normalization,
    "com.microsoft.BiasGelu" => |node| formula(node, |x| gelu(plus(x, node.optional(1)))),
    "com.microsoft.EmbedLayerNormalization" => embed_layer_normalization,
    "com.microsoft.FastGelu" => |node| formula(node, |x| gelu_tanh(plus(x, node.optional(1)))),
    "com.microsoft.FusedConv" => fused_conv,
    "com.microsoft.FusedGemm" => fused_gemm,
    "com.microsoft.FusedMatMul" => fused_matmul,
    "com.microsoft.Gelu" => |node| formula(node, gelu),
    "com.microsoft.QuickGelu" => |node| formula(node, |x| swish(x, node.get("alpha", 1.702))),
    "com.microsoft.SkipLayerNormalization" => skip_layer_normalization,
    "com.microsoft.SkipSimplifiedLayerNormalization" => skip_simplified_layer_normalization,
    "com.microsoft.TransposeMatMul" => fused_matmul,
}

const EPSILON: f64 = 1e-12;

/// Adds a term, if there is one, that broadcasts to `x`.
fn plus<'a>(x: Tensor<'a>, term: Option<Tensor<'a>>) -> Tensor<'a> {
    term.map_or(x, |term| x + term.widened().broadcast_to(&x.shape()))
}

fn simplified_layer_normalization(node: Node) -> Result<[Tensor; 2]> {
    let [x, scale] = node.inputs()?;
    let axes = (x.axis(node.get("axis", -1))?..x.rank()).collect_vec();
    let [normal, inverse] = unit_rms(x.widened(), &axes, node.get("epsilon", 1e-5));
    Ok([(normal * scale.cast(normal.dtype())).cast(scale.dtype()), inverse.cast(node.get("stash_type", DType::F32))])
}

fn skip_layer_normalization(node: Node) -> Result<[Tensor; 4]> {
    let [x, skip, scale] = node.inputs()?;
    let sum = plus(plus(x.widened(), node.optional(4)), Some(skip));
    let [normal, mean, inverse] = standardize(sum, &[x.axis(-1)?], node.get("epsilon", EPSILON));
    Ok([plus(normal * scale.widened(), node.optional(3)).cast(x.dtype()), mean, inverse, sum.cast(x.dtype())])
}

fn skip_simplified_layer_normalization(node: Node) -> Result<[Tensor; 4]> {
    let [x, skip, scale] = node.inputs()?;
    let sum = plus(plus(x.widened(), node.optional(3)), Some(skip));
    let [normal, inverse] = unit_rms(sum, &[x.axis(-1)?], node.get("epsilon", EPSILON));
    let mean = node.builder().zeros(inverse.dtype(), &inverse.shape());
    Ok([(normal * scale.widened()).cast(x.dtype()), mean, inverse, sum.cast(x.dtype())])
}

fn embed_layer_normalization<'a>(node: Node<'a>) -> Result<[Tensor<'a>; 3]> {
    let (builder, ids, scale) = (node.builder(), node.input(0)?, node.input(5)?);
    let [batch, length] = ids.sizes()?;
    let embed = |table: Tensor<'a>, ids: Tensor<'a>| table.take(0, ids.positions(&table.size(0))).widened();
    let (words, places) = (embed(node.input(2)?, ids), node.input(3)?);
    let places = node.optional(8).map_or_else(|| places.narrow(0, 0, length), |positions| embed(places, positions));
    let segments = node.optional(4).zip(node.optional(1)).map(|(table, segments)| embed(table, segments));
    let sum = plus(plus(words, Some(places)), segments);
    let [normal, ..] = standardize(sum, &[2], node.get("epsilon", EPSILON));
    let lengths = match node.optional(7) {
        Some(mask) => mask.eq(1).cast(DType::I32).sum(&[1]).squeeze(&[1]),
        None => builder.zeros(DType::I32, &[batch]),
    };
    Ok([plus(normal * scale.widened(), node.optional(6)).cast(scale.dtype()), lengths, sum.cast(scale.dtype())])
}

/// Applies the function that the attribute `activation` names.
fn activated<'a>(node: Node<'a>, x: Tensor<'a>, parameters: &[f64]) -> Result<Tensor<'a>> {
    let Some(name) = node.attribute::<&str>("activation") else { return Ok(x) };
    let activation = named(name, &mut parameters.iter().copied(), &mut parameters.iter().copied().skip(1))?;
    Ok(activation(x.widened()).cast(x.dtype()))
}

fn fused_conv(node: Node) -> Result<Tensor> {
    let y = conv::conv(node)?;
    activated(node, node.optional(3).map_or(y, |z| y + z), &node.get("activation_params", vec![]))
}

fn fused_gemm(node: Node) -> Result<Tensor> {
    let parameters = ["activation_alpha", "activation_beta"].into_iter().map_while(|name| node.attribute(name));
    activated(node, linear::gemm(node)?, &parameters.collect_vec())
}

fn fused_matmul<'a>(node: Node<'a>) -> Result<Tensor<'a>> {
    let operand = |x: Tensor<'a>, batch: &str, matrix: &str| {
        let x = if node.get(batch, false) && x.rank() > 2 { x.move_axis(0, x.rank() - 2) } else { x };
        if node.get(matrix, false) && x.rank() > 1 { x.transposed() } else { x }.widened()
    };
    let ([a, b], alpha) = (node.inputs()?, node.get("alpha", 1.0));
    let y = operand(a, "transBatchA", "transA").matmul(operand(b, "transBatchB", "transB"));
    Ok(if alpha == 1.0 { y } else { y * alpha }.cast(a.dtype()))
}
