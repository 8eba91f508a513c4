//! Weights with many zeros. Each case states what must become of its weight on every processor.

use onrush::{Pass, Weights};
use onrush_ir::Binary;
use onrush_ir::artifact::SparsityNote;

use super::convolution::conv_with;
use super::*;
use crate::limits::Limits;

/// Rows for each width of slot, in whole and ragged blocks.
const ROWS: &[usize] = &[1, 2, 3, 4, 7, 9, 16, 20, 32, 33, 45, 66];

impl Case {
    /// A random weight, with zeros wherever `keeps` turns down a row-major offset.
    pub(super) fn masked(&mut self, shape: &[usize], mut keeps: impl FnMut(&mut Rng, usize) -> bool) -> Weight {
        let dense = random(&mut self.rng, DType::F32, shape);
        let zero = Scalar::zero(DType::F32);
        let elements = dense.iter().enumerate().map(|(at, x)| if keeps(&mut self.rng, at) { x } else { zero });
        Weight::new("w", Tensor::collect(DType::F32, shape, elements))
    }

    pub(super) fn thinned(&mut self, shape: &[usize], density: f64) -> Weight {
        self.masked(shape, |rng, _| rng.f64() < density)
    }

    pub(super) fn notes(&self, outputs: &[Value]) -> Vec<SparsityNote> {
        pipeline::optimize(self.model(outputs), &self.options).unwrap().0.sparsity
    }

    /// `max(x . weight + bias, residual)`.
    fn layer(&mut self, rows: &[Dim], weight: Weight) -> Value {
        let [from, to] = [0, 1].map(|axis| [rows, &[Dim::new(weight.shape()[axis] as i64)]].concat());
        let (x, residual) = (self.input(DType::F32, &from), self.input(DType::F32, &to));
        let (bias, graph) = (self.weight(DType::F32, &weight.shape()[1..]), &mut self.graph);
        let (weight, bias) = (graph.constant(weight), graph.broadcast(bias, &to));
        let product = graph.contract(x, weight);
        let biased = graph.binary(Binary::Add, product, bias);
        graph.binary(Binary::Max, biased, residual)
    }

    fn check_sparse(&mut self, pattern: &str, y: Value, largest: [i64; 3]) {
        for target in cpus() {
            self.options.target = target;
            let notes = self.notes(&[y]);
            assert_eq!((&notes[0].pattern[..], &notes[0].choice[..]), (pattern, "sparse"), "{notes:?}");
        }
        self.check("sparse", &[y], largest);
    }

    fn stored_bytes(&self, y: Value) -> usize {
        self.lowered(&[y]).weights.iter().map(Weight::stored_bytes).sum()
    }
}

/// Zeros in blocks of `side` squared, of which one in so many is kept.
fn in_blocks(case: &mut Case, shape: [usize; 2], side: usize, one_in: u64) -> Weight {
    let block = |at: usize| (at / shape[1] / side * 1000 + at % shape[1] / side) as u64;
    case.masked(&shape, |_, at| Rng::with_seed(block(at)).u64(..one_in) == 0)
}

#[test]
fn unstructured_zeros_in_ragged_blocks_and_panels() {
    let mut case = Case::new(1);
    let (weight, [a, b, _]) = (case.thinned(&[403, 270], 0.04), sizes());
    let y = case.layer(&[a, b], weight);
    case.check_sparse("unstructured", y, [3, 23, 1]);
}

#[test]
fn every_number_of_rows_gives_the_dense_result() {
    for is_blocked in [false, true] {
        let mut case = Case::new(2);
        let weight = if is_blocked { in_blocks(&mut case, [256, 200], 8, 12) } else { case.thinned(&[256, 200], 0.04) };
        let y = case.layer(&sizes()[..1], weight);
        let mut options = case.options.clone();
        options.disabled.push(Pass::Sparsity);
        let dense = compile(case.model(&[y]), &options);
        for target in cpus() {
            case.options.target = target;
            assert_eq!(case.dispatches(&[y]), ["sparse"]);
            let sparse = compile(case.model(&[y]), &case.options);
            for &rows in ROWS {
                let feed = case.feed([rows as i64, 1, 1]);
                let [found, expected] = [&sparse, &dense].map(|model| run(model, &feed, 3).unwrap().remove(0));
                assert_close(&found, &expected, 1e-5, &format!("{rows} rows for {:?}", case.options.target));
            }
        }
    }
}

#[test]
fn two_of_four_with_many_rows() {
    let mut case = Case::new(3);
    let pair = |at: usize| Rng::with_seed((at / 320 / 4 * 320 + at % 320) as u64).usize(..6);
    let weight = case.masked(&[384, 320], |_, at| [3, 5, 6, 9, 10, 12][pair(at)] >> (at / 320 % 4) & 1 == 1);
    let y = case.layer(&[64.into()], weight);
    case.check_sparse("2:4", y, [1, 1, 1]);
}

#[test]
fn blocks_share_their_lists() {
    let mut case = Case::new(4);
    let weight = in_blocks(&mut case, [300, 204], 16, 10);
    let y = case.layer(&sizes()[..1], weight);
    case.check_sparse("16x16 blocks", y, [41, 1, 1]);
}

#[test]
fn sparse_and_narrow_weights_combine() {
    let mut before = usize::MAX;
    for weights in [Weights::Exact, Weights::F16, Weights::BF16, Weights::Int8, Weights::Int4] {
        let mut case = Case::new(5);
        case.options.weights = weights;
        let weight = case.thinned(&[288, 250], 0.025);
        let y = case.layer(&sizes()[..1], weight);
        let bytes = case.stored_bytes(y);
        case.options.disabled.push(Pass::Sparsity);
        assert!(bytes < case.stored_bytes(y) / 2, "{weights} takes {bytes} bytes");
        assert!(bytes <= before || weights == Weights::Int8, "{weights} takes {bytes} bytes, up from {before}");
        (before, case.options.disabled) = (bytes, vec![]);
        case.check_sparse("unstructured", y, [35, 1, 1]);
    }
}

#[test]
fn codes_with_zero_points_in_blocks() {
    let mut case = Case::new(6);
    let with = |op: Binary, a: Weight, b: Weight| Weight::map(op.into(), &[a, b]);
    let all = |value: i32| Weight::from(Scalar::int(DType::F32, value)).broadcast(&[192, 200]);
    let spread = |parts: Weight| parts.view(&[12, 16, 200], 0, &[200, 0, 1]).reshape(&[192, 200]);
    let whole = |x: Weight| with(Binary::Mul, x, all(60)).cast(DType::I8).cast(DType::F32);
    let zeros = with(Binary::Add, whole(spread(case.data(DType::F32, &[12, 200]))), all(128));
    let codes = with(Binary::Add, whole(in_blocks(&mut case, [192, 200], 8, 12)), zeros.clone()).cast(DType::U8);
    let centred = with(Binary::Sub, codes.cast(DType::F32), zeros);
    let weight = with(Binary::Mul, centred, spread(case.data(DType::F32, &[12, 200])));
    let y = case.layer(&sizes()[..1], weight);
    assert!(case.lowered(&[y]).kernels[0].to_string().contains("shared lists of int8"));
    case.check_sparse("8x8 blocks", y, [35, 1, 1]);
}

#[test]
fn pointwise_convolutions_with_strides_and_padding() {
    for (stride, padding, weights) in [(1, 0, Weights::Exact), (2, 1, Weights::F16)] {
        let mut case = Case::new(7);
        case.options.weights = weights;
        let [a, b, c] = sizes();
        let (x, filters) = (case.input(DType::F32, &[a, 200.into(), b, c]), case.thinned(&[250, 200, 1, 1], 0.02));
        let y = conv_with(&mut case, x, filters, 1, stride, padding);
        case.check_sparse("unstructured", y, [2, 5, 7]);
    }
}

#[test]
fn a_computed_left_operand_whose_sum_is_two_loops() {
    let mut case = Case::new(8);
    let rows = sizes()[0].clone();
    let (x, weight) = (case.input(DType::F32, &[10.into(), rows.clone(), 25.into()]), case.thinned(&[250, 256], 0.04));
    let graph = &mut case.graph;
    let (heads, weight) = (graph.transpose(x, &[1, 0, 2]), graph.constant(weight));
    let joined = graph.reshape(heads, &[rows, 250.into()]);
    let squared = graph.binary(Binary::Mul, joined, joined);
    let y = graph.contract(squared, weight);
    case.check_sparse("unstructured", y, [37, 1, 1]);
}

#[test]
fn the_verdict_follows_the_zeros_and_the_rows() {
    let choice = |density: f64, rows: Dim| {
        let mut case = Case::new(9);
        case.options.target = "x86-64-v3".parse().unwrap();
        let weight = case.thinned(&[512, 512], density);
        let y = case.layer(&[rows], weight);
        case.notes(&[y]).pop().map(|note| note.choice)
    };
    let any = || sizes()[0].clone();
    assert_eq!(choice(0.9, any()), None);
    assert_eq!(choice(0.4, any()).unwrap(), "dense");
    assert_eq!(choice(0.4, 128.into()).unwrap(), "sparse");
    assert_eq!(choice(0.1, any()).unwrap(), "sparse");
}

#[test]
fn a_skipped_zero_hides_an_infinity_unless_strict() {
    let mut case = Case::new(10);
    // The first row of the weight is zero, but for a 1 in the first column.
    let first = Tensor::collect(DType::F32, &[1, 256], (0..256).map(|at| Scalar::int(DType::F32, i32::from(at == 0))));
    let weight = Weight::concat(&[Weight::new("w", first), case.thinned(&[255, 256], 0.04)], 0);
    let (x, weight) = (case.input(DType::F32, &[sizes()[0].clone(), 256.into()]), case.graph.constant(weight));
    let y = case.graph.contract(x, weight);
    for strict in [false, true] {
        case.options.strict = strict;
        let model = compile(case.model(&[y]), &case.options);
        for rows in [1, 40] {
            let mut feed = case.feed([rows, 1, 1]);
            let elements = [Scalar::float(DType::F32, f64::INFINITY)].into_iter().chain(feed[1].iter().skip(1));
            feed[1] = Tensor::collect(DType::F32, feed[1].shape(), elements);
            let found: Vec<f32> = run(&model, &feed, 1).unwrap()[0].floats().collect();
            assert_eq!(found[0], f32::INFINITY);
            assert!(found[1..256].iter().all(|y| if strict { y.is_nan() } else { y.is_finite() }));
            assert!(found[256..].iter().all(|y| y.is_finite()));
        }
    }
    assert_eq!(case.notes(&[y])[0].reason, "--strict forbids skipping zeros");
}

#[test]
fn a_weight_that_is_not_finite_stays_dense() {
    let mut case = Case::new(11);
    let nans = Weight::from(Scalar::float(DType::F32, f64::NAN)).broadcast(&[255, 1]);
    let weight = Weight::concat(&[case.thinned(&[255, 255], 0.02), nans], 1);
    let y = case.layer(&sizes()[..1], weight);
    assert_eq!(case.notes(&[y])[0].reason, "it holds a NaN or an infinity");
}

#[test]
fn pieces_fit_their_limit_and_change_no_bit() {
    let mut case = Case::new(12);
    let weight = case.thinned(&[256, 600], 0.05);
    let y = case.layer(&sizes()[..1], weight);
    let (whole, feed) = (compile(case.model(&[y]), &case.options), case.feed([35, 1, 1]));
    for limit in [20_000, 5_000] {
        let (limits, folder) =
            (Limits { weight: Some(limit as u64), ..Limits::default() }, tempfile::tempdir().unwrap());
        let weights = limits.lower(case.model(&[y]), &case.options).1.weights;
        assert!(weights.iter().all(|weight| weight.stored_bytes() <= limit), "{weights:?}");
        limits.compile(case.model(&[y]), &folder.path().join("model.rush"), &case.options).unwrap();
        let pieces = runtime::Model::load(folder.path().join("model.rush")).unwrap();
        assert!(run(&pieces, &feed, 2).unwrap() == run(&whole, &feed, 2).unwrap());
    }
}

#[test]
fn sparse_kernels_compile_for_every_processor() {
    let mut case = Case::new(13);
    case.options.weights = Weights::F16;
    let weight = case.thinned(&[256, 256], 0.02);
    let y = case.layer(&sizes()[..1], weight);
    for name in ["x86-64-v2", "x86-64-v4", "aarch64"] {
        case.options.target = name.parse().unwrap();
        assert_eq!(case.dispatches(&[y]), ["sparse"]);
        let folder = tempfile::tempdir().unwrap();
        pipeline::compile(case.model(&[y]), &folder.path().join("model.rush"), &case.options).unwrap();
    }
}
