//! Recurrent networks. The inputs of all steps are multiplied at once, so a step has only the product with the state.

use super::activation::{Activation, named};
use super::microsoft::quantized::scaled_matmul;
use super::prelude::*;
use super::quantize::{Codes, quantize_dynamically};

operators! {
    "GRU" => gru,
    "LSTM" => |node| lstm(node, |direction| float_weights(node, direction)),
    "RNN" => rnn,
    "com.microsoft.DynamicQuantizeLSTM" => |node| lstm(node, |direction| quantized_weights(node, direction)),
}

/// As [`Builder::repeat`], but with no loop for a single step, as streaming models take.
pub fn recur<'a>(
    steps: &Dim,
    state: &[Tensor<'a>],
    rows: usize,
    mut step: impl FnMut(&Dim, &[Tensor<'a>]) -> Result<Round<'a>>,
) -> Result<Vec<Tensor<'a>>> {
    let builder = state[0].builder();
    match steps.known() {
        Some(0) => {
            // The step is built in a region that nothing uses, for the types of its rows.
            let round = builder.inside(builder.fork()[0], || step(steps, state))?;
            let rows =
                round.rows.iter().map(|row| builder.zeros(row.dtype(), &[vec![Dim::ZERO], row.shape()].concat()));
            Ok(state.iter().copied().chain(rows).collect())
        }
        Some(1) => {
            let round = step(&Dim::ZERO, state)?;
            Ok(round.state.into_iter().chain(round.rows.iter().map(|row| row.unsqueeze(&[0]))).collect())
        }
        _ => builder.repeat(steps, state, rows, step),
    }
}

/// A matrix with a column for each unit of each gate, and its scale and zero point if it is quantised.
#[derive(Clone, Copy)]
struct Weights<'a>(Tensor<'a>, Option<[Tensor<'a>; 2]>);

impl<'a> Weights<'a> {
    fn apply(self, x: Tensor<'a>) -> Tensor<'a> {
        let Some([scale, zero]) = self.1 else { return x.matmul(self.0) };
        let [x, x_scale, x_zero] = quantize_dynamically(x);
        scaled_matmul(Codes(x, Some(x_zero)), Codes(self.0, Some(zero)), [x_scale, scale], None)
    }
}

/// The weights of the input and of the state.
fn float_weights(node: Node, direction: i64) -> Result<[Weights; 2]> {
    let [_, w, r] = node.inputs()?;
    Ok([w, r].map(|matrix| Weights(matrix.at(0, direction).widened().transposed(), None)))
}

fn quantized_weights(node: Node, direction: i64) -> Result<[Weights; 2]> {
    let own = |position| node.input(position).map(|all| all.at(0, direction));
    Ok([Weights(own(1)?, Some([own(8)?, own(9)?])), Weights(own(2)?, Some([own(10)?, own(11)?]))])
}

/// One direction of a network.
struct Layer<'a> {
    direction: i64,
    hidden: Dim,
    /// The inputs times their weights, as `[steps, batch, gates * hidden]`.
    projected: Tensor<'a>,
    recurrence: Weights<'a>,
    /// Those of the input and of the state.
    biases: [Tensor<'a>; 2],
    activations: Vec<Activation>,
    clip: Option<f64>,
}

impl<'a> Layer<'a> {
    /// The columns of some gates.
    fn gates(&self, x: Tensor<'a>, first: i64, count: i64) -> Tensor<'a> {
        x.narrow(x.rank().max(1) - 1, &self.hidden * first, &self.hidden * count)
    }

    fn activate(&self, function: usize, x: Tensor<'a>) -> Tensor<'a> {
        self.activations[function](self.clip.map_or(x, |clip| x.clamp(-clip, clip)))
    }
}

/// What tells the kinds of network apart.
struct Kind {
    gates: i64,
    states: usize,
    activations: &'static [&'static str],
}

/// Runs each direction. `bias` gives what is added to the projected inputs, and `cell` turns one step of those and the
/// states into the next states.
fn network<'a>(
    node: Node<'a>,
    kind: Kind,
    weights: impl Fn(i64) -> Result<[Weights<'a>; 2]>,
    bias: impl Fn(&Layer<'a>) -> Tensor<'a>,
    cell: impl Fn(&Layer<'a>, Tensor<'a>, &[Tensor<'a>]) -> Vec<Tensor<'a>>,
) -> Result<Vec<Tensor<'a>>> {
    let (builder, dtype, batch_axis) =
        (node.builder(), node.input(0)?.dtype(), usize::from(!node.get("layout", false)));
    let x = node.input(0)?.widened().move_axis(batch_axis, 1);
    let [steps, batch, _] = x.sizes()?;
    let directions: &[bool] = node
        .choice("direction", &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])])?;
    let lengths = node
        .optional(4)
        .map(|lengths| lengths.cast(DType::I64).expect_shape(std::slice::from_ref(&batch), "the lengths").along(0, 2));
    lengths.inspect(|lengths| (lengths.ge(0) & lengths.le(&steps)).require_all("a sequence length is out of range"));

    let names = node.get("activations", kind.activations.repeat(directions.len()));
    ensure!(names.len() >= kind.activations.len() * directions.len(), "it has too few activations");
    let [mut alphas, mut betas] =
        ["activation_alpha", "activation_beta"].map(|name| node.get::<Vec<f64>>(name, vec![]).into_iter());
    let mut activations = names.into_iter().map(|name| named(name, &mut alphas, &mut betas));

    let mut results = vec![vec![]; 1 + kind.states];
    for (direction, &is_reversed) in (0..).zip(directions) {
        let [input, recurrence] = weights(direction)?;
        let [hidden, _] = recurrence.0.sizes()?;
        let (width, shape) = (&hidden * kind.gates, [batch.clone(), hidden.clone()]);
        let biases =
            node.optional(3).map_or(builder.zeros(x.dtype(), &[&width * 2]), |all| all.at(0, direction).widened());
        let layer = Layer {
            direction,
            hidden,
            projected: input
                .apply(x)
                .expect_shape(&[steps.clone(), batch.clone(), width.clone()], "the weighted input"),
            recurrence,
            biases: [0, 1].map(|half| biases.narrow(0, &width * half, &width)),
            activations: activations.by_ref().take(kind.activations.len()).try_collect()?,
            clip: node.attribute("clip"),
        };
        let initial = (0..kind.states).map(|state| match node.optional(5 + state) {
            Some(all) => all.at(1 - batch_axis, direction).widened().expect_shape(&shape, "an initial state"),
            None => builder.zeros(x.dtype(), &shape),
        });
        let projected = layer.projected + bias(&layer);
        let mut last = recur(&steps, &initial.collect_vec(), 1, |round, state| {
            let step = if is_reversed { &steps - 1 - round } else { round.clone() };
            let next = cell(&layer, projected.stride(0, &step, 1, 1).squeeze(&[0]), state);
            let Some(is_live) = lengths.map(|lengths| lengths.gt(step)) else {
                return Ok(Round::new(next.clone(), vec![next[0]]));
            };
            let kept = next.iter().zip(state).map(|(&next, &old)| is_live.select(next, old));
            Ok(Round::new(kept.collect(), vec![is_live.select(next[0], 0)]))
        })?;
        let all = last.pop().expect("the rows follow the states");
        results[0].push(if is_reversed { all.reverse(0) } else { all });
        for (result, state) in results[1..].iter_mut().zip(last) {
            result.push(lengths.map_or(state, |lengths| lengths.gt(0).select(state, 0)));
        }
    }
    let all = builder.stack(&results[0], 1).move_axis(2, 2 * batch_axis);
    let last = results[1..].iter().map(|states| builder.stack(states, 1 - batch_axis));
    Ok([all].into_iter().chain(last).map(|result| result.cast(dtype)).collect())
}

fn both_biases<'a>(layer: &Layer<'a>) -> Tensor<'a> {
    layer.biases[0] + layer.biases[1]
}

fn rnn(node: Node) -> Result<Vec<Tensor>> {
    let kind = Kind { gates: 1, states: 1, activations: &["Tanh"] };
    network(
        node,
        kind,
        |direction| float_weights(node, direction),
        both_biases,
        |layer, x, state| vec![layer.activate(0, layer.recurrence.apply(state[0]) + x)],
    )
}

fn gru<'a>(node: Node<'a>) -> Result<Vec<Tensor<'a>>> {
    let kind = Kind { gates: 3, states: 1, activations: &["Sigmoid", "Tanh"] };
    let resets_last = node.get("linear_before_reset", false);
    let bias = |layer: &Layer<'a>| if resets_last { layer.biases[0] } else { both_biases(layer) };
    network(
        node,
        kind,
        |direction| float_weights(node, direction),
        bias,
        |layer, x, state| {
            let (h, r) = (state[0], layer.recurrence.0);
            let recurred = if resets_last { h.matmul(r) + layer.biases[1] } else { h.matmul(layer.gates(r, 0, 2)) };
            let [update, reset] =
                [0, 1].map(|at| layer.activate(0, layer.gates(recurred, at, 1) + layer.gates(x, at, 1)));
            let past = if resets_last {
                reset * layer.gates(recurred, 2, 1)
            } else {
                (reset * h).matmul(layer.gates(r, 2, 1))
            };
            vec![(1.0 - update) * layer.activate(1, past + layer.gates(x, 2, 1)) + update * h]
        },
    )
}

fn lstm<'a>(node: Node<'a>, weights: impl Fn(i64) -> Result<[Weights<'a>; 2]>) -> Result<Vec<Tensor<'a>>> {
    let kind = Kind { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"] };
    network(node, kind, weights, both_biases, |layer, x, state| {
        let sums = layer.recurrence.apply(state[0]) + x;
        let gate = |at: i64, cell: Tensor<'a>| {
            let peephole = node.optional(7).map(|all| layer.gates(all.at(0, layer.direction).widened(), at, 1));
            let sum = layer.gates(sums, at, 1);
            layer.activate(0, peephole.map_or(sum, |peephole| sum + peephole * cell))
        };
        let input = gate(0, state[1]);
        let forget = if node.get("input_forget", false) { 1.0 - input } else { gate(2, state[1]) };
        let cell = forget * state[1] + input * layer.activate(1, layer.gates(sums, 3, 1));
        vec![gate(1, cell) * layer.activations[2](cell), cell]
    })
}
