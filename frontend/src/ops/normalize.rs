//! Normalisation. A variance is the mean square of the centred input, which stays exact when the mean is large.

use onrush_ir::graph::WindowAxis;

use super::arithmetic::formula;
use super::prelude::*;

operators! {
    "BatchNormalization" => batch_normalization,
    "GroupNormalization" => group_normalization,
    "InstanceNormalization" => instance_normalization,
    "LRN" => local_response_normalization,
    "LayerNormalization" => layer_normalization,
    "LpNormalization" => lp_normalization,
    "MeanVarianceNormalization" => mean_variance_normalization,
    "RMSNormalization" => rms_normalization,
}

const EPSILON: f64 = 1e-5_f32 as f64;

/// The mean and the variance over some axes, which stay.
pub fn moments<'a>(x: Tensor<'a>, axes: &[usize]) -> [Tensor<'a>; 2] {
    let mean = x.mean(axes);
    [mean, ((x - mean) * (x - mean)).mean(axes)]
}

/// `x` with mean 0 and variance 1 over some axes, then the mean and the inverse deviation that it had.
pub fn standardize<'a>(x: Tensor<'a>, axes: &[usize], epsilon: f64) -> [Tensor<'a>; 3] {
    let [mean, variance] = moments(x, axes);
    let inverse = 1.0 / (variance + epsilon).sqrt();
    [(x - mean) * inverse, mean, inverse]
}

/// `x` with a mean square of 1 over some axes, then the factor that made it so.
pub fn unit_rms<'a>(x: Tensor<'a>, axes: &[usize], epsilon: f64) -> [Tensor<'a>; 2] {
    let inverse = 1.0 / ((x * x).mean(axes) + epsilon).sqrt();
    [x * inverse, inverse]
}

/// The `p`-norm, where `sum` adds up the elements that belong together.
pub fn lp_norm<'a>(x: Tensor<'a>, p: i64, sum: impl FnOnce(Tensor<'a>) -> Tensor<'a>) -> Tensor<'a> {
    match p {
        1 => sum(x.abs()),
        2 => sum(x * x).sqrt(),
        _ => sum(x.abs().pow(p)).pow(1.0 / p as f64),
    }
}

/// The input in the type of `stash_type` or its own, whichever is more precise.
fn stashed<'a>(node: Node<'a>, x: Tensor<'a>) -> Tensor<'a> {
    if node.get("stash_type", DType::F32) == DType::F64 { x.cast(DType::F64) } else { x.widened() }
}

/// A parameter with one value for each channel of `x`, in its type and ready to broadcast.
fn per_channel<'a>(node: Node<'a>, position: usize, x: Tensor<'a>) -> Result<Tensor<'a>> {
    let channels = if x.rank() < 2 { Dim::ONE } else { x.size(1) };
    let parameter = node.input(position)?.expect_shape(&[channels], &format!("its input {position}"));
    Ok(parameter.cast(x.dtype()).along(1, x.rank()))
}

/// A parameter in the type and shape of `x`.
fn per_element<'a>(parameter: Tensor<'a>, x: Tensor<'a>) -> Tensor<'a> {
    parameter.cast(x.dtype()).broadcast_to(&x.shape())
}

fn layer_normalization(node: Node) -> Result<[Tensor; 3]> {
    let [x, scale] = node.inputs()?;
    let axes = (x.axis(node.get("axis", -1))?..x.rank()).collect_vec();
    let [normal, mean, inverse] = standardize(stashed(node, x), &axes, node.get("epsilon", EPSILON));
    let y = normal * per_element(scale, normal);
    let y = node.optional(2).map_or(y, |bias| y + per_element(bias, y));
    let stash = node.get("stash_type", DType::F32);
    Ok([y.cast(x.dtype()), mean.cast(stash), inverse.cast(stash)])
}

fn rms_normalization(node: Node) -> Result<Tensor> {
    let [x, scale] = node.inputs()?;
    let axes = (x.axis(node.get("axis", -1))?..x.rank()).collect_vec();
    let [normal, _] = unit_rms(stashed(node, x), &axes, node.get("epsilon", EPSILON));
    Ok((normal * per_element(scale, normal)).cast(scale.dtype()))
}

fn instance_normalization(node: Node) -> Result<Tensor> {
    let x = node.input(0)?;
    let [normal, ..] = standardize(x.widened(), &(2..x.rank()).collect_vec(), node.get("epsilon", EPSILON));
    Ok((normal * per_channel(node, 1, normal)? + per_channel(node, 2, normal)?).cast(x.dtype()))
}

fn group_normalization(node: Node) -> Result<Tensor> {
    let (x, groups) = (node.input(0)?, node.required::<i64>("num_groups")?);
    let shape = x.shape();
    ensure!(groups > 0 && shape.len() >= 2, "shape {shape:?} does not divide into {groups} groups of channels");
    require!(
        node.builder(),
        equal(shape[1].modulo(groups), 0),
        "{} channels do not divide into {} groups",
        shape[1],
        groups
    );
    let grouped = [&[shape[0].clone(), groups.into(), shape[1].floor_div(groups)], &shape[2..]].concat();
    let axes = (2..grouped.len()).collect_vec();
    let [normal, ..] = standardize(stashed(node, x).reshape(&grouped), &axes, node.get("epsilon", EPSILON));
    // Before opset 21 the scale and the bias have one value for each group.
    let normal = if node.opset < 21 { normal } else { normal.reshape(&shape) };
    Ok((normal * per_channel(node, 1, normal)? + per_channel(node, 2, normal)?).reshape(&shape).cast(x.dtype()))
}

fn batch_normalization<'a>(node: Node<'a>) -> Result<Vec<Tensor<'a>>> {
    let (dtype, x) = (node.input(0)?.dtype(), node.input(0)?.widened());
    let is_spatial = node.get("spatial", true);
    let parameter = |position| match is_spatial {
        true => per_channel(node, position, x),
        false => Ok(node.input(position)?.cast(x.dtype())),
    };
    let (scale, bias, stored) = (parameter(1)?, parameter(2)?, [parameter(3)?, parameter(4)?]);
    let is_training = if node.opset < 14 { node.has_output(1) } else { node.get("training_mode", false) };
    let axes = (0..x.rank()).filter(|&axis| axis == 0 || is_spatial && axis > 1).collect_vec();
    let [mean, variance] = if is_training { moments(x, &axes) } else { stored };
    let factor = scale / (variance + node.get("epsilon", EPSILON)).sqrt();
    let mut results = vec![((x - mean) * factor + bias).cast(dtype)];
    if is_training {
        let (momentum, like) = (node.get("momentum", f64::from(0.9_f32)), node.input(3)?);
        let running = |old: Tensor<'a>, new: Tensor<'a>| old * momentum + new * (1.0 - momentum);
        let statistics = [running(stored[0], mean), running(stored[1], variance), mean, variance];
        results.extend(statistics.map(|statistic| statistic.reshape(&like.shape()).cast(like.dtype())));
    }
    Ok(results)
}

fn mean_variance_normalization(node: Node) -> Result<Tensor> {
    let mut axes = node.input(0)?.axes(&node.get("axes", vec![0, 2, 3]))?;
    if axes.is_empty() {
        axes.extend(0..node.input(0)?.rank());
    }
    formula(node, |x| {
        let [mean, variance] = moments(x, &axes);
        (x - mean) / (variance.sqrt() + node.get("epsilon", 1e-9))
    })
}

fn lp_normalization(node: Node) -> Result<Tensor> {
    let (axis, p) = (node.input(0)?.axis(node.get("axis", -1))?, node.get("p", 2));
    ensure!(p == 1 || p == 2, "its attribute 'p' is {p}, but must be 1 or 2");
    formula(node, |x| {
        let norm = lp_norm(x, p, |x| x.sum(&[axis]));
        norm.eq(0).select(0, x / norm)
    })
}

fn local_response_normalization(node: Node) -> Result<Tensor> {
    let (size, shape) = (node.required::<i64>("size")?, node.input(0)?.shape());
    ensure!(size > 0 && shape.len() >= 2, "a window of {size} channels does not fit an input of shape {shape:?}");
    let axis = |size: i64| WindowAxis { size: size.into(), stride: 1, dilation: 1, before: ((size - 1) / 2).into() };
    let axes = (1..shape.len()).map(|at| axis(if at == 1 { size } else { 1 })).collect();
    formula(node, |x| {
        let squares = (x * x).window(Reducer::Sum, axes, &shape[1..]);
        x / (squares * (node.get("alpha", 1e-4) / size as f64) + node.get("bias", 1.0)).pow(node.get("beta", 0.75))
    })
}
