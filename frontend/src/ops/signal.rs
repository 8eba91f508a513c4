//! Spectra, windows and mel filters.

use std::f64::consts::TAU;

use super::fourier::transform;
use super::prelude::*;

operators! {
    "BlackmanWindow" => |node| cosine_window(node, &[0.42, -0.5, 0.08]),
    "DFT" => dft,
    "HammingWindow" => hamming_window,
    "HannWindow" => |node| cosine_window(node, &[0.5, -0.5]),
    "MelWeightMatrix" => mel_weight_matrix,
    "STFT" => stft,
}

/// The first input, whose last axis holds a real part and perhaps an imaginary one.
fn signal(node: Node) -> Result<Tensor> {
    let x = node.input(0)?;
    let parts = x.size(x.axis(-1)?);
    ensure!(x.dtype().is_float(), "its signal is {}, but must hold floats", x.dtype());
    require!(
        node.builder(),
        all([at_most(1, &parts), at_most(&parts, 2)]),
        "the last axis of shape {} must be 1 or 2",
        x.shape()
    );
    node.builder().check()?;
    Ok(x.widened())
}

/// An input that gives a length.
fn length(node: Node, position: usize, what: &str) -> Result<Option<Dim>> {
    let Some(length) = node.optional(position).map(Tensor::to_dim).transpose()? else { return Ok(None) };
    require!(node.builder(), at_most(1, &length), "{} is {}, but must be positive", what, length);
    Ok(Some(node.builder().size(&length, what).max(1)))
}

fn dft(node: Node) -> Result<Tensor> {
    let (builder, x) = (node.builder(), signal(node)?);
    let axis = if node.opset < 20 {
        node.get("axis", 1)
    } else {
        node.constant_ints(2)?.and_then(|axis| axis.first().copied()).unwrap_or(-2)
    };
    let (axis, last) = (x.axis(axis)?, x.axis(-2)?);
    ensure!(axis <= last, "it cannot transform the last axis, which holds the parts of complex numbers");
    let (is_inverse, is_one_sided, x) =
        (node.get("inverse", false), node.get("onesided", false), x.move_axis(axis, last));
    let natural = if is_inverse && is_one_sided { ((x.size(last) - 1) * 2).max(0) } else { x.size(last) };
    let length = length(node, 1, "the length of the transform")?.unwrap_or(natural);
    let (half, fitted) = (length.floor_div(2) + 1, |size: &Dim| x.pad_axis(last, 0, size - x.size(last), 0));
    let y = match (is_inverse, is_one_sided) {
        (false, true) => transform(fitted(&length), &half, -1.0)?,
        (false, false) => transform(fitted(&length), &length, -1.0)?,
        (true, false) => transform(fitted(&length), &length, 1.0)? / &length,
        (true, true) => {
            // The missing bins are conjugates of the others, and add the same to the real part.
            let bins = builder.range(&half).unsqueeze(&[1]);
            let doubled = (bins.eq(0) | (bins * 2).eq(&length)).select(fitted(&half), fitted(&half) * 2);
            transform(doubled.pad_axis(last, 0, &length - &half, 0), &length, 1.0)?.narrow(last + 1, 0, 1) / &length
        }
    };
    Ok(y.move_axis(last, axis).cast(node.input(0)?.dtype()))
}

fn stft(node: Node) -> Result<Tensor> {
    // Exporters leave out the last axis of a real signal.
    let x = if node.input(0)?.rank() == 2 { node.input(0)?.widened().unsqueeze(&[2]) } else { signal(node)? };
    let (builder, [_, samples, _], window) = (node.builder(), x.sizes()?, node.optional(2));
    let step = length(node, 1, "the frame step")?.ok_or_else(|| invalid!("its frame step is missing"))?;
    let size = length(node, 3, "the frame length")?.or(window.map(Tensor::count)).unwrap_or(samples.clone());
    require!(builder, at_most(&size, &samples), "a signal of {} samples is shorter than a frame of {}", samples, size);
    let starts = builder.range((samples - &size).max(0).floor_div(&step) + 1) * step;
    let frames = x.take(1, starts.unsqueeze(&[1]) + builder.range(&size));
    let window = window.map(|window| window.widened().expect_shape(std::slice::from_ref(&size), "the window"));
    let frames = window.map_or(frames, |window| frames * window.unsqueeze(&[1]));
    let bins = if node.get("onesided", true) { size.floor_div(2) + 1 } else { size };
    Ok(transform(frames, &bins, -1.0)?.cast(node.input(0)?.dtype()))
}

fn hamming_window(node: Node) -> Result<Tensor> {
    let [alpha, beta] =
        if node.opset < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [node.get("alpha", 0.54), node.get("beta", 0.46)] };
    cosine_window(node, &[alpha, -beta])
}

/// The sum of `coefficients[k] * cos(k * phase)`, over one turn of the phase.
fn cosine_window<'a>(node: Node<'a>, coefficients: &[f64]) -> Result<Tensor<'a>> {
    let size = node.builder().size(&node.input(0)?.to_dim()?, "its size");
    let period = if node.get("periodic", true) { size.clone() } else { (&size - 1).max(1) };
    let phase = node.builder().range(size).cast(DType::F64) * TAU / period;
    let window = (1..)
        .zip(&coefficients[1..])
        .fold(phase.like(coefficients[0]), |sum, (k, &c): (i64, _)| sum + (phase * k).cos() * c);
    Ok(window.cast(node.get("output_datatype", DType::F32)))
}

fn mel_weight_matrix(node: Node) -> Result<Tensor> {
    let (builder, [filters, length, rate, low, high]) = (node.builder(), node.inputs()?);
    let (filters, length) =
        (builder.size(&filters.to_dim()?, "the number of filters"), builder.size(&length.to_dim()?, "the length"));
    let [rate, low, high] = [rate, low, high].map(|hertz| hertz.only().cast(DType::F64));
    // The edges of the triangles are evenly spaced in mel, whose unit cancels.
    let [low, high] = [low, high].map(|hertz| (hertz / 700).log1p());
    let mels = builder.range(&filters + 2).cast(DType::F64) * ((high - low) / (&filters + 2)) + low;
    let edges = (mels.expm1() * 700 * (&length + 1) / rate).floor();
    let [left, centre, right] = [0, 1, 2].map(|offset| edges.narrow(0, offset, &filters));
    let bins = builder.range(length.floor_div(2) + 1).cast(DType::F64).unsqueeze(&[1]);
    let slope = bins.lt(centre).select((bins - left) / (centre - left), (right - bins) / (right - centre));
    Ok(bins.eq(centre).select(1, slope.max(0)).cast(node.get("output_datatype", DType::F32)))
}
