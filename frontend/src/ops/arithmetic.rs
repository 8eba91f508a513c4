//! Elementwise arithmetic, comparisons and logic.

use std::f64::consts::LN_2;

use onrush_ir::{Binary, Unary};

use super::prelude::*;

operators! {
    "Abs" => |node| unary(node, Unary::Abs),
    "Acos" => |node| formula(node, |x| ((1.0 - x) / (1.0 + x)).sqrt().atan() * 2.0),
    "Acosh" => |node| formula(node, acosh),
    "Add" => |node| binary(node, Binary::Add),
    "And" => |node| binary(node, Binary::And),
    "Asin" => |node| formula(node, |x| (x / ((1.0 - x) * (1.0 + x)).sqrt()).atan()),
    "Asinh" => |node| formula(node, asinh),
    "Atan" => |node| unary(node, Unary::Atan),
    "Atanh" => |node| formula(node, |x| with_sign_of(x, (x.abs() * 2.0 / (1.0 - x.abs())).log1p() * 0.5)),
    "BitShift" => |node| binary(node, node.choice("direction", &[("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)])?),
    "BitwiseAnd" => |node| binary(node, Binary::And),
    "BitwiseNot" => |node| unary(node, Unary::Not),
    "BitwiseOr" => |node| binary(node, Binary::Or),
    "BitwiseXor" => |node| binary(node, Binary::Xor),
    "Ceil" => |node| rounding(node, Unary::Ceil),
    "Clip" => clip,
    "Cos" => |node| unary(node, Unary::Cos),
    "Cosh" => |node| formula(node, cosh),
    "Div" => |node| binary(node, Binary::Div),
    "Equal" => |node| binary(node, Binary::Equal),
    "Erf" => |node| formula(node, Tensor::erf),
    "Exp" => |node| unary(node, Unary::Exp),
    "Expm1" => |node| unary(node, Unary::Expm1),
    "Floor" => |node| rounding(node, Unary::Floor),
    "Greater" => |node| node.inputs().map(|[a, b]| a.gt(b)),
    "GreaterOrEqual" => |node| node.inputs().map(|[a, b]| a.ge(b)),
    "IsInf" => is_inf,
    "IsNaN" => |node| Ok(super::cast::decoded(node.input(0)?).is_nan()),
    "Less" => |node| binary(node, Binary::Less),
    "LessOrEqual" => |node| binary(node, Binary::LessOrEqual),
    "Log" => |node| Ok(node.input(0)?.log()),
    "Log1p" => |node| unary(node, Unary::Log1p),
    "Max" => |node| fold(node, Binary::Max),
    "Mean" => mean,
    "Min" => |node| fold(node, Binary::Min),
    "Mod" => modulo,
    "Mul" => |node| binary(node, Binary::Mul),
    "Neg" => |node| unary(node, Unary::Neg),
    "Not" => |node| unary(node, Unary::Not),
    "Or" => |node| binary(node, Binary::Or),
    "Pow" => pow,
    "Reciprocal" => |node| Ok(1.0 / node.input(0)?),
    "Round" => |node| rounding(node, Unary::Round),
    "Sign" => |node| formula_in_own_type(node, sign),
    "Sin" => |node| unary(node, Unary::Sin),
    "Sinh" => |node| formula(node, sinh),
    "Sqrt" => |node| unary(node, Unary::Sqrt),
    "Sub" => |node| binary(node, Binary::Sub),
    "Sum" => |node| fold(node, Binary::Add),
    "Tan" => |node| formula(node, |x| x.sin() / x.cos()),
    "Tanh" => |node| unary(node, Unary::Tanh),
    "Where" => |node| node.inputs().map(|[condition, x, y]| condition.select(x, y)),
    "Xor" => |node| binary(node, Binary::Xor),
}

fn unary(node: Node, op: Unary) -> Result<Tensor> {
    Ok(node.input(0)?.unary(op))
}

fn binary(node: Node, op: Binary) -> Result<Tensor> {
    node.inputs().map(|[a, b]| a.binary(op, b))
}

fn fold(node: Node, op: Binary) -> Result<Tensor> {
    let inputs = node.all_inputs()?;
    Ok(inputs[1..].iter().fold(inputs[0], |total, &next| total.binary(op, next)))
}

fn rounding(node: Node, op: Unary) -> Result<Tensor> {
    let x = node.input(0)?;
    Ok(if x.dtype().is_integer() { x } else { x.unary(op) })
}

/// A function of the first input, computed in `F32` or `F64` and converted to the input's type.
pub fn formula<'a>(node: Node<'a>, function: impl FnOnce(Tensor<'a>) -> Tensor<'a>) -> Result<Tensor<'a>> {
    formula_in_own_type(node, |x| function(if x.dtype().is_integer() { x.cast(DType::F64) } else { x }))
}

/// As [`formula`], but integers stay integers.
pub fn formula_in_own_type<'a>(node: Node<'a>, function: impl FnOnce(Tensor<'a>) -> Tensor<'a>) -> Result<Tensor<'a>> {
    let x = node.input(0)?;
    Ok(function(x.widened()).cast(x.dtype()))
}

fn mean(node: Node) -> Result<Tensor> {
    let inputs = node.all_inputs()?;
    let total = inputs[1..].iter().fold(inputs[0].widened(), |total, next| total + next.widened());
    Ok((total / inputs.len() as i64).cast(inputs[0].dtype()))
}

fn clip(node: Node) -> Result<Tensor> {
    let x = node.input(0)?;
    let bound = |position: usize, name: &str| {
        node.optional(position).map(Tensor::only).or_else(|| Some(x.like(node.attribute::<f64>(name)?)))
    };
    let raised = bound(1, "min").map_or(x, |min| x.max(min));
    Ok(bound(2, "max").map_or(raised, |max| raised.min(max)))
}

fn modulo(node: Node) -> Result<Tensor> {
    let [a, b] = node.inputs()?;
    let (dtype, b) = (a.dtype(), b.widened());
    let rest = a.widened() % b;
    if node.get("fmod", false) || dtype.is_unsigned() {
        return Ok(rest.cast(dtype));
    }
    // The result takes the divisor's sign, also when it is zero.
    let moved = (rest.ne(0) & (rest.lt(0) ^ b.lt(0))).select(rest + b, rest);
    Ok(if dtype.is_float() { rest.eq(0).select(b.lt(0).select(b.like(-0.0), 0.0), moved).cast(dtype) } else { moved })
}

fn pow(node: Node) -> Result<Tensor> {
    let [base, exponent] = node.inputs()?;
    let (dtype, other) = (base.dtype(), exponent.dtype());
    let working = match () {
        _ if dtype == other || dtype.is_integer() && other.is_integer() && dtype.size() >= other.size() => dtype,
        _ if dtype.is_integer() && other.is_integer() => DType::I64,
        _ if dtype.is_integer() || other == DType::F64 => DType::F64,
        _ => base.widened().dtype(),
    };
    Ok(base.cast(working).pow(exponent.cast(working).settled()).cast(dtype))
}

fn is_inf(node: Node) -> Result<Tensor> {
    let x = super::cast::decoded(node.input(0)?);
    ensure!(x.dtype().is_float(), "it is not defined for {}", x.dtype());
    Ok(match (node.get("detect_positive", true), node.get("detect_negative", true)) {
        (true, true) => x.abs().eq(f64::INFINITY),
        (true, false) => x.eq(f64::INFINITY),
        (false, true) => x.eq(f64::NEG_INFINITY),
        (false, false) => node.builder().zeros(DType::Bool, &x.shape()),
    })
}

/// NaN and zero are their own signs.
fn sign(x: Tensor) -> Tensor {
    x.gt(0).select(1, x.lt(0).select(-1, x))
}

/// An odd function of `x`, given its value for the magnitude.
fn with_sign_of<'a>(x: Tensor<'a>, magnitude: Tensor<'a>) -> Tensor<'a> {
    x.eq(0).select(x, x.lt(0).select(-magnitude, magnitude))
}

/// `exp(|x|) / 2`, which is finite for a little longer than the exponential.
fn half_exp(x: Tensor) -> Tensor {
    let root = (x.abs() * 0.5).exp();
    root * 0.5 * root
}

fn cosh(x: Tensor) -> Tensor {
    half_exp(x) + 0.25 / half_exp(x)
}

fn sinh(x: Tensor) -> Tensor {
    let grown = x.abs().expm1();
    with_sign_of(x, x.abs().lt(20.0).select((grown + grown / (grown + 1.0)) * 0.5, half_exp(x)))
}

/// From here on 1 is nothing beside a square, which may overflow.
const LARGE: f64 = 1e9;

fn asinh(x: Tensor) -> Tensor {
    let (size, square) = (x.abs(), x * x);
    let moderate = (size + square / ((square + 1.0).sqrt() + 1.0)).log1p();
    with_sign_of(x, size.lt(LARGE).select(moderate, size.log() + LN_2))
}

fn acosh(x: Tensor) -> Tensor {
    let excess = x - 1.0;
    x.lt(LARGE).select((excess + excess.sqrt() * (x + 1.0).sqrt()).log1p(), x.log() + LN_2)
}
