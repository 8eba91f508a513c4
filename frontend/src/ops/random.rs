//! Random numbers, each a function of a seed, its position, and the rounds of the loops around it.
//!
//! So a run repeats exactly, at any thread count. A node without a seed gets one from its place in the model.

use std::f64::consts::TAU;

use super::prelude::*;

operators! {
    "Bernoulli" => bernoulli,
    "Dropout" => dropout,
    "Multinomial" => multinomial,
    "RandomNormal" => |node| stated_type(node).and_then(|(dtype, shape)| normal(node, dtype, &shape)),
    "RandomNormalLike" => |node| node.input(0).and_then(|x| normal(node, node.get("dtype", x.dtype()), &x.shape())),
    "RandomUniform" => |node| stated_type(node).and_then(|(dtype, shape)| uniform(node, dtype, &shape)),
    "RandomUniformLike" => |node| node.input(0).and_then(|x| uniform(node, node.get("dtype", x.dtype()), &x.shape())),
}

fn stated_type(node: Node) -> Result<(DType, Vec<Dim>)> {
    Ok((node.get("dtype", DType::F32), super::shape::sizes(node.builder().ints(&node.required::<Vec<i64>>("shape")?))?))
}

/// Number `counter` of the SplitMix64 stream that starts at `key`.
fn split_mix<'a>(key: Tensor<'a>, counter: Tensor<'a>) -> Tensor<'a> {
    let word = |bits: u64| Scalar::from_bits(DType::U64, bits);
    let state = (counter.cast(DType::U64) + 1) * word(0x9e37_79b9_7f4a_7c15) + key;
    let state = (state ^ (state >> 30)) * word(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ (state >> 27)) * word(0x94d0_49bb_1331_11eb);
    state ^ (state >> 31)
}

/// The attribute `seed`, for the operators that have it as a float.
fn float_seed(node: Node) -> Option<u64> {
    node.attribute("seed").map(f64::to_bits)
}

/// `N` tensors of numbers in `[0, 1)`, which `dtype` holds exactly. They are `F32`, or `F64` for that type.
fn draw<'a, const N: usize>(node: Node<'a>, seed: Option<u64>, dtype: DType, shape: &[Dim]) -> Result<[Tensor<'a>; N]> {
    let (digits, working) = match dtype {
        DType::BF16 => (8, DType::F32),
        DType::F16 => (11, DType::F32),
        DType::F32 => (24, DType::F32),
        DType::F64 => (53, DType::F64),
        _ => return Err(invalid!("it is not defined for {dtype}")),
    };
    let builder = node.builder();
    let seed = builder.constant(Scalar::from_bits(DType::U64, seed.unwrap_or_else(|| node.identity())));
    let key = builder.rounds().iter().fold(seed, |key, round| split_mix(key, builder.dim(round)));
    let positions = builder.range(shape.iter().product::<Dim>()).reshape(shape);
    Ok(std::array::from_fn(|stream| {
        let bits = split_mix(split_mix(key, builder.dim(stream as i64)).settled(), positions);
        (bits >> (64 - digits)).cast(working) * 0.5_f64.powi(digits as i32)
    }))
}

fn uniform<'a>(node: Node<'a>, dtype: DType, shape: &[Dim]) -> Result<Tensor<'a>> {
    let ([unit], low, high) =
        (draw(node, float_seed(node), dtype, shape)?, node.get("low", 0.0), node.get("high", 1.0));
    Ok((unit * (high - low) + low).cast(dtype))
}

/// By the method of Box and Muller.
fn normal<'a>(node: Node<'a>, dtype: DType, shape: &[Dim]) -> Result<Tensor<'a>> {
    let [radius, angle] = draw(node, float_seed(node), widest(dtype), shape)?;
    let standard = ((1.0 - radius).log() * -2.0).sqrt() * (angle * TAU).cos();
    Ok((standard * node.get("scale", 1.0) + node.get("mean", 0.0)).cast(dtype))
}

fn widest(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

fn bernoulli(node: Node) -> Result<Tensor> {
    let chances = node.input(0)?;
    let [unit] = draw(node, float_seed(node), widest(chances.dtype()), &chances.shape())?;
    Ok(unit.lt(chances.widened()).cast(node.get("dtype", chances.dtype())))
}

fn multinomial(node: Node) -> Result<Tensor> {
    let logits = node.input(0)?.cast(DType::F64);
    let ([batch, classes], samples) =
        (logits.sizes()?, node.builder().size(&node.get("sample_size", 1).into(), "the sample size"));
    let running = (logits - logits.max_over(&[1])).exp().scan(Reducer::Sum, 1).unsqueeze(&[1]);
    let [unit] = draw(node, float_seed(node), DType::F64, &[batch, samples, Dim::ONE])?;
    let passed = running.le(unit * running.narrow(2, classes - 1, 1)).cast(DType::I64);
    Ok(passed.sum(&[2]).squeeze(&[2]).cast(node.get("dtype", DType::I32)))
}

fn dropout(node: Node) -> Result<[Tensor; 2]> {
    let (builder, x) = (node.builder(), node.input(0)?);
    let Some(is_training) = node.optional(2).map(Tensor::only).filter(|flag| flag.uniform() != Some(0.0)) else {
        return Ok([x, builder.full(if node.opset < 10 { x.dtype() } else { DType::Bool }, &x.shape(), 1)]);
    };
    let (wide, seed) = (x.widened(), node.attribute::<i64>("seed").map(|seed| seed as u64));
    let ratio = is_training.select(node.optional(1).map_or(wide.like(0.5), |ratio| ratio.only().cast(wide.dtype())), 0);
    let [unit] = draw(node, seed, wide.dtype(), &x.shape())?;
    let is_kept = unit.ge(ratio);
    Ok([(wide * is_kept.cast(wide.dtype()) / (1.0 - ratio)).cast(x.dtype()), is_kept])
}
