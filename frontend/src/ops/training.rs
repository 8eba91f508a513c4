//! The optimiser steps of the domain `ai.onnx.preview.training`.

use super::prelude::*;

operators! {
    "ai.onnx.preview.training.Adagrad" => adagrad,
    "ai.onnx.preview.training.Adam" => adam,
    "ai.onnx.preview.training.Momentum" => momentum,
}

/// Applies `update` to each tensor that is optimised. It gets the rate, the step's number, and the tensor with its
/// regularised gradient and its state. The node lists inputs and outputs by role, not by tensor.
fn step<'a, const INPUTS: usize, const OUTPUTS: usize>(
    node: Node<'a>,
    update: impl Fn(Tensor<'a>, Tensor<'a>, [Tensor<'a>; INPUTS]) -> [Tensor<'a>; OUTPUTS],
) -> Result<Vec<Tensor<'a>>> {
    let ([rate, number], all) = (node.inputs()?, node.all_inputs()?);
    let (inputs, count) = (&all[2..], (all.len() - 2) / INPUTS);
    ensure!(inputs.len() == count * INPUTS, "it needs {INPUTS} inputs for each tensor that it optimises");
    let results = (0..count).map(|tensor| {
        let mut own: [Tensor; INPUTS] = std::array::from_fn(|role| inputs[role * count + tensor]);
        own[1] = own[0] * node.get("norm_coefficient", 0.0) + own[1];
        update(rate.only().cast(own[0].dtype()), number.only().cast(own[0].dtype()), own)
    });
    let results = results.collect_vec();
    Ok((0..OUTPUTS).flat_map(|role| results.iter().map(move |outputs| outputs[role])).collect())
}

fn adagrad(node: Node) -> Result<Vec<Tensor>> {
    step(node, |rate, number, [x, gradient, squares]| {
        let (rate, squares) = (rate / (number * node.get("decay_factor", 0.0) + 1.0), squares + gradient * gradient);
        [x - rate * gradient / (squares.sqrt() + node.get("epsilon", 1e-6)), squares]
    })
}

fn adam(node: Node) -> Result<Vec<Tensor>> {
    let (alpha, beta) = (node.get("alpha", 0.9), node.get("beta", 0.999));
    step(node, |rate, number, [x, gradient, velocity, squares]| {
        let velocity = velocity * alpha + gradient * (1.0 - alpha);
        let squares = squares * beta + gradient * gradient * (1.0 - beta);
        let correction = (1.0 - x.like(beta).pow(number)).sqrt() / (1.0 - x.like(alpha).pow(number));
        let rate = number.gt(0).select(rate * correction, rate);
        let moved = x - rate * velocity / (squares.sqrt() + node.get("epsilon", 1e-6));
        [moved * (1.0 - node.get("norm_coefficient_post", 0.0)), velocity, squares]
    })
}

fn momentum(node: Node) -> Result<Vec<Tensor>> {
    let (alpha, beta): (f64, f64) = (node.required("alpha")?, node.required("beta")?);
    let looks_ahead = node.choice("mode", &[("standard", false), ("nesterov", true)])?;
    step(node, |rate, number, [x, gradient, velocity]| {
        let velocity = velocity * alpha + number.gt(0).select(gradient * beta, gradient);
        [x - rate * if looks_ahead { gradient + velocity * alpha } else { velocity }, velocity]
    })
}
