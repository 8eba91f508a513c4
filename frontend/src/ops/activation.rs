//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use super::arithmetic::{formula, formula_in_own_type};
use super::prelude::*;
use crate::error::Quoted;

operators! {
    "Celu" => celu,
    "Elu" => |node| formula(node, |x| elu(x, node.get("alpha", 1.0))),
    "GeGLU" => |node| gated(node, gelu_form(node)?),
    "Gelu" => |node| formula(node, gelu_form(node)?),
    "HardSigmoid" => |node| formula(node, |x| hard_sigmoid(x, node.get("alpha", 0.2), node.get("beta", 0.5))),
    "HardSwish" => |node| formula(node, |x| x * hard_sigmoid(x, 1.0 / 6.0, 0.5)),
    "Hardmax" => hardmax,
    "LeakyRelu" => |node| formula(node, |x| leaky_relu(x, node.get("alpha", 0.01))),
    "LogSoftmax" => |node| softmax_axes(node).and_then(|axes| formula(node, |x| x.log_softmax(&axes))),
    "Mish" => |node| formula(node, |x| x * softplus(x).tanh()),
    "PRelu" => |node| node.inputs().map(|[x, slope]| x.lt(0).select(x * slope.broadcast_to(&x.shape()), x)),
    "Relu" => |node| Ok(node.input(0)?.max(0)),
    "Selu" => |node| formula(node, |x| elu(x, node.get("alpha", 1.673_263_192_176_818_8)) * node.get("gamma", 1.050_701_022_148_132_3)),
    "Shrink" => shrink,
    "Sigmoid" => |node| formula(node, Tensor::sigmoid),
    "Softmax" => softmax,
    "Softplus" => |node| formula(node, softplus),
    "Softsign" => |node| formula(node, softsign),
    "SwiGLU" => |node| gated(node, |x| swish(x, node.get("alpha", 1.0))),
    "Swish" => |node| formula(node, |x| swish(x, node.get("alpha", 1.0))),
    "ThresholdedRelu" => |node| formula(node, |x| x.gt(node.get("alpha", 1.0)).select(x, 0)),
}

pub type Activation = Box<dyn for<'a> Fn(Tensor<'a>) -> Tensor<'a>>;

/// The function that an attribute names, in any case. It takes the parameters that it has from the lists.
pub fn named(
    name: &str,
    alphas: &mut dyn Iterator<Item = f64>,
    betas: &mut dyn Iterator<Item = f64>,
) -> Result<Activation> {
    type Formula = for<'a> fn(Tensor<'a>, f64, f64) -> Tensor<'a>;
    let (defaults, formula): (&[f64], Formula) = match name.to_ascii_lowercase().as_str() {
        "affine" => (&[1.0, 0.0], |x, alpha, beta| x * alpha + beta),
        "clip" => (&[f64::NEG_INFINITY, f64::INFINITY], |x, low, high| x.clamp(low, high)),
        "elu" => (&[1.0], |x, alpha, _| elu(x, alpha)),
        "hardsigmoid" => (&[0.2, 0.5], hard_sigmoid),
        "leakyrelu" => (&[0.01], |x, alpha, _| leaky_relu(x, alpha)),
        "relu" => (&[], |x, _, _| x.max(0)),
        "scaledtanh" => (&[1.0, 1.0], |x, alpha, beta| (x * beta).tanh() * alpha),
        "sigmoid" => (&[], |x, _, _| x.sigmoid()),
        "softplus" => (&[], |x, _, _| softplus(x)),
        "softsign" => (&[], |x, _, _| softsign(x)),
        "tanh" => (&[], |x, _, _| x.tanh()),
        "thresholdedrelu" => (&[1.0], |x, alpha, _| x.gt(alpha).select(x, 0)),
        _ => return Err(unsupported!("its activation {} is not supported", Quoted(name))),
    };
    let alpha = defaults.first().map_or(0.0, |&default| alphas.next().unwrap_or(default));
    let beta = defaults.get(1).map_or(0.0, |&default| betas.next().unwrap_or(default));
    Ok(Box::new(move |x| formula(x, alpha, beta)))
}

fn elu(x: Tensor, alpha: f64) -> Tensor {
    x.lt(0).select(x.expm1() * alpha, x)
}

pub fn leaky_relu(x: Tensor, alpha: f64) -> Tensor {
    x.lt(0).select(x * alpha, x)
}

fn softsign(x: Tensor) -> Tensor {
    x / (x.abs() + 1.0)
}

fn celu(node: Node) -> Result<Tensor> {
    let alpha = node.get("alpha", 1.0);
    formula(node, |x| x.max(0) + ((x / alpha).expm1() * alpha).min(0))
}

fn hard_sigmoid(x: Tensor, alpha: f64, beta: f64) -> Tensor {
    (x * alpha + beta).clamp(0, 1)
}

/// `log(1 + exp(x))`, without overflow.
fn softplus(x: Tensor) -> Tensor {
    x.max(0) + (-x.abs()).exp().log1p()
}

pub fn swish(x: Tensor, alpha: f64) -> Tensor {
    x * if alpha == 1.0 { x } else { x * alpha }.sigmoid()
}

pub fn gelu(x: Tensor) -> Tensor {
    x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1.0)
}

pub fn gelu_tanh(x: Tensor) -> Tensor {
    x * 0.5 * (((x + x * x * x * 0.044715) * (2.0 / PI).sqrt()).tanh() + 1.0)
}

fn gelu_form(node: Node) -> Result<fn(Tensor) -> Tensor> {
    node.choice("approximate", &[("none", gelu as fn(Tensor) -> Tensor), ("tanh", gelu_tanh)])
}

/// The activation of the first input, times the second.
fn gated<'a>(node: Node<'a>, activation: impl FnOnce(Tensor<'a>) -> Tensor<'a>) -> Result<Tensor<'a>> {
    let linear = node.input(1)?.widened();
    formula(node, |gate| activation(gate) * linear.expect_shape(&gate.shape(), "its second input"))
}

fn shrink(node: Node) -> Result<Tensor> {
    let (bias, limit) = (node.get("bias", 0.0), node.get("lambd", 0.5));
    formula(node, |x| x.lt(-limit).select(x + bias, x.gt(limit).select(x - bias, 0)))
}

/// Before opset 13 the input counts as a matrix, whose rows are all the axes from `axis` on.
fn softmax_axes(node: Node) -> Result<Vec<usize>> {
    let x = node.input(0)?;
    Ok(if node.opset < 13 {
        (x.axis(node.get("axis", 1))?..x.rank()).collect()
    } else {
        vec![x.axis(node.get("axis", -1))?]
    })
}

fn softmax(node: Node) -> Result<Tensor> {
    let (x, axes) = (node.input(0)?, softmax_axes(node)?);
    // ONNX defines this by steps that each round, and tests `F16` to about one unit in the last place. The steps stay
    // wide where their sum could overflow.
    let is_short = axes.iter().map(|&axis| x.size(axis)).product::<Dim>().at_most(1 << 15);
    if x.dtype() == DType::F16 && is_short { Ok(x.softmax(&axes)) } else { formula(node, |x| x.softmax(&axes)) }
}

fn hardmax(node: Node) -> Result<Tensor> {
    let (axes, shape) = (softmax_axes(node)?, node.input(0)?.shape());
    let (first, end) = (axes[0], axes[0] + axes.len());
    let merged = [&shape[..first], &[shape[first..end].iter().product()], &shape[end..]].concat();
    formula_in_own_type(node, |x| {
        let best = super::reduce::position_of(Reducer::Max, x.reshape(&merged), first, false);
        node.builder().iota(&merged, first).eq(best).cast(x.dtype()).reshape(&shape)
    })
}
