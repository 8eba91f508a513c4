//! Dead channels: that they go, and that nothing changes with them.

use onrush::Weights;
use onrush_ir::dim::known_sizes;
use onrush_ir::{Binary, Op, Reducer, Unary};

use super::convolution::{conv_with, windows};
use super::*;

impl Case {
    /// The shapes of the weights that products and convolutions are left with.
    fn multipliers(&self, outputs: &[Value]) -> Vec<Vec<usize>> {
        let (program, _) = pipeline::optimize(self.model(outputs), &self.options).unwrap();
        let graph = &program.entries[0].1.variants[0].graph;
        let products = graph.nodes().filter(|(_, node)| matches!(node.op, Op::Contract | Op::Conv { .. }));
        products.map(|(_, node)| known_sizes(graph.shape(node.operands[1])).unwrap()).collect()
    }

    fn times(&mut self, x: Value, weight: Weight) -> Value {
        let weight = self.graph.constant(weight);
        self.graph.contract(x, weight)
    }

    /// An operation with a constant for each position of an axis.
    fn along(&mut self, op: Binary, x: Value, axis: usize, keeps: impl Fn(usize) -> bool) -> Value {
        let (shape, mut aligned) = (self.graph.shape(x).to_vec(), vec![1; self.graph.rank(x)]);
        aligned[axis] = shape[axis].known().unwrap() as usize;
        let constants = self.masked(&aligned, |_, at| keeps(at));
        let constants = self.graph.constant(constants);
        let constants = self.graph.broadcast(constants, &shape);
        self.graph.binary(op, x, constants)
    }

    fn activated(&mut self, x: Value, axis: usize) -> Value {
        let biased = self.along(Binary::Add, x, axis, |_| true);
        self.graph.unary(Unary::Tanh, biased)
    }
}

/// Of 128 hidden channels, every fourth has a column of zeros, and the one after it a row of zeros.
fn perceptron(case: &mut Case) -> [Value; 2] {
    let [a, b, _] = sizes();
    let x = case.input(DType::F32, &[a, b, 64.into()]);
    let (up, down) = (case.masked(&[64, 128], |_, at| at % 4 != 0), case.masked(&[128, 70], |_, at| at / 70 % 4 != 1));
    let hidden = case.times(x, up);
    let hidden = case.activated(hidden, 2);
    [case.times(hidden, down), hidden]
}

#[test]
fn zero_rows_and_zero_columns_both_go() {
    for weights in [Weights::Exact, Weights::Int8] {
        let mut case = Case::new(1);
        case.options.weights = weights;
        let [y, _] = perceptron(&mut case);
        assert_eq!(case.multipliers(&[y]), [[64, 64], [64, 70]]);
        let reasons: Vec<String> = case.notes(&[y]).into_iter().map(|note| note.reason).collect();
        assert_eq!(reasons, ["outputs", "inputs"].map(|side| format!("64 of its 128 {side} are constant or unread")));
        case.check("product", &[y], [2, 9, 1]);
    }
}

#[test]
fn channels_stay_if_anything_else_reads_them_or_if_strict() {
    let mut case = Case::new(2);
    let [y, hidden] = perceptron(&mut case);
    let sum = case.graph.reduce(Reducer::Sum, hidden, &[2]);
    for outputs in [[y, hidden], [y, sum]] {
        assert_eq!(case.multipliers(&outputs), [[64, 128], [128, 70]]);
    }
    case.options.strict = true;
    assert_eq!(case.multipliers(&[y]), [[64, 128], [128, 70]]);
}

#[test]
fn a_gate_of_zero_kills_the_other_factor() {
    let mut case = Case::new(3);
    let x = case.input(DType::F32, &[sizes()[0].clone(), 20.into()]);
    let (gate, up) = (case.masked(&[20, 48], |_, at| at % 3 == 0), case.data(DType::F32, &[20, 48]));
    let (gate, up, down) = (case.times(x, gate), case.times(x, up), case.data(DType::F32, &[48, 9]));
    let gate = case.graph.unary(Unary::Tanh, gate);
    let gated = case.graph.binary(Binary::Mul, gate, up);
    let y = case.times(gated, down);
    assert_eq!(case.multipliers(&[y]), [[20, 32], [16, 9]]);
    case.check("product", &[y], [13, 1, 1]);
}

#[test]
fn a_residual_channel_goes_only_if_it_is_dead_on_every_path() {
    let mut case = Case::new(4);
    let x = case.input(DType::F32, &[sizes()[0].clone(), 10.into()]);
    let (first, second) = (case.masked(&[10, 24], |_, at| at % 24 < 8), case.masked(&[24, 24], |_, at| at % 24 < 12));
    let stream = case.times(x, first);
    let stream = case.activated(stream, 1);
    let (branch, last) = (case.times(stream, second), case.data(DType::F32, &[24, 7]));
    let stream = case.graph.binary(Binary::Add, stream, branch);
    let y = case.times(stream, last);
    assert_eq!(case.multipliers(&[y]), [[10, 12], [12, 12], [12, 7]]);
    case.check("product", &[y], [13, 1, 1]);
}

#[test]
fn constant_channels_fold_into_convolutions_even_at_padded_edges() {
    for padding in [0, 1] {
        let mut case = Case::new(5);
        let [a, b, c] = sizes();
        let x = case.input(DType::F32, &[a, 9.into(), b, c]);
        let (first, second) =
            (case.masked(&[32, 9, 3, 3], |_, at| at / 81 % 2 == 0), case.data(DType::F32, &[10, 32, 3, 3]));
        let hidden = conv_with(&mut case, x, first, 1, 1, 2);
        let hidden = case.activated(hidden, 1);
        let y = conv_with(&mut case, hidden, second, 1, 2, padding);
        assert_eq!(case.multipliers(&[y])[..2], [[16, 9, 3, 3], [10, 16, 3, 3]]);
        case.check("product", &[y], [2, 6, 7]);
    }
}

#[test]
fn channels_pass_through_norms_depthwise_convolutions_and_pools() {
    let mut case = Case::new(6);
    let batch = sizes()[0].clone();
    let x = case.input(DType::F32, &[batch.clone(), 9.into(), 8.into(), 8.into()]);
    let (first, depthwise) = (case.data(DType::F32, &[32, 9, 1, 1]), case.data(DType::F32, &[32, 1, 3, 3]));
    let hidden = conv_with(&mut case, x, first, 1, 1, 0);
    let scaled = case.along(Binary::Mul, hidden, 1, |channel| channel % 4 != 0);
    let hidden = conv_with(&mut case, scaled, depthwise, 32, 1, 1);
    let hidden = case.activated(hidden, 1);
    let (axes, space) = windows(case.graph.shape(hidden), &[3, 3], 2, 1);
    let pooled = case.graph.window(Reducer::Max, hidden, axes, &[&[batch.clone(), 32.into()], &space[..]].concat());
    let summed = case.graph.reduce(Reducer::Sum, pooled, &[2, 3]);
    let (flat, last) =
        (case.graph.reshape(summed, &[batch, 32.into()]), case.masked(&[32, 10], |_, at| at / 10 % 4 != 1));
    let y = case.times(flat, last);
    assert_eq!(case.multipliers(&[y]), [&[16, 9, 1, 1][..], &[16, 1, 3, 3], &[16, 10]]);
    case.check("product", &[y], [3, 1, 1]);
}

#[test]
fn a_flattened_channel_takes_a_run_of_rows_with_it() {
    let mut case = Case::new(8);
    let batch = sizes()[0].clone();
    let x = case.input(DType::F32, &[batch.clone(), 9.into(), 2.into(), 3.into()]);
    let (first, last) =
        (case.masked(&[16, 9, 1, 1], |_, at| at / 9 % 4 != 0), case.masked(&[96, 10], |_, at| at / 60 != 1));
    let hidden = conv_with(&mut case, x, first, 1, 1, 0);
    let hidden = case.activated(hidden, 1);
    let flat = case.graph.reshape(hidden, &[batch, 96.into()]);
    let y = case.times(flat, last);
    assert_eq!(case.multipliers(&[y]), [&[11, 9, 1, 1][..], &[66, 10]]);
    case.check("product", &[y], [3, 1, 1]);
}

#[test]
fn a_layer_of_zeros_alone_leaves_its_bias() {
    let mut case = Case::new(7);
    let x = case.input(DType::F32, &[sizes()[0].clone(), 10.into()]);
    let (first, second) = (case.masked(&[10, 40], |_, _| false), case.data(DType::F32, &[40, 7]));
    let hidden = case.times(x, first);
    let hidden = case.activated(hidden, 1);
    let y = case.times(hidden, second);
    assert_eq!(case.multipliers(&[y]), [[10, 2], [2, 7]]);
    case.check("product", &[y], [5, 1, 1]);
}
