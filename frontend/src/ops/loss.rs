//! Classification losses.

use super::prelude::*;

operators! {
    "NegativeLogLikelihoodLoss" => |node| likelihood_loss(node, node.input(0)?.widened()),
    "SoftmaxCrossEntropyLoss" => softmax_cross_entropy_loss,
}

fn softmax_cross_entropy_loss(node: Node) -> Result<[Tensor; 2]> {
    let scores = node.input(0)?;
    let logs = scores.widened().log_softmax(&[1]);
    Ok([likelihood_loss(node, logs)?, logs.cast(scores.dtype())])
}

/// `logs` holds the logarithm of each class's probability along axis 1.
fn likelihood_loss<'a>(node: Node<'a>, logs: Tensor<'a>) -> Result<Tensor<'a>> {
    let (builder, classes) = (node.builder(), logs.size(1));
    let shape = logs.shape().into_iter().enumerate().filter(|(axis, _)| *axis != 1).map(|(_, size)| size).collect_vec();
    let labels = node.input(1)?.cast(DType::I64).expect_shape(&shape, "the tensor of labels");
    let counts = node
        .attribute::<i64>("ignore_index")
        .map_or(builder.full(DType::Bool, &shape, 1), |ignored| labels.ne(ignored));
    (!counts | (labels.ge(0) & labels.lt(&classes))).require_all("a label is not one of the classes");
    let weights = node
        .optional(2)
        .map(|weights| weights.widened().expect_shape(&[classes], "the list of weights").take(0, labels));
    let weights = counts.select(weights.unwrap_or(logs.like(1)), 0);
    let losses = counts.select(-logs.take_along(1, labels.unsqueeze(&[1])).squeeze(&[1]) * weights, 0);
    let total = losses.reduce_all(Reducer::Sum);
    let choices = [("mean", total / weights.reduce_all(Reducer::Sum)), ("sum", total), ("none", losses)];
    Ok(node.choice("reduction", &choices)?.cast(node.input(0)?.dtype()))
}
