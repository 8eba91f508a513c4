use onrush_ir::graph::Attention;
use onrush_ir::{Binary, Op};

use super::*;

pub fn op(fill: Option<f64>, has_bias: bool, zero_nan: bool) -> Op {
    let float = |value: f64| Scalar::float(DType::F32, value);
    Op::Attention(Attention { has_bias, fill: fill.map(float), zero_nan, ..Attention::scaled(float(0.7)) })
}

pub fn operands(case: &mut Case, depth: i64, width: i64) -> ([Value; 3], [Dim; 4]) {
    widened_operands(case, DType::F32, depth.into(), width.into())
}

/// Four heads of queries over two of keys and values, and the shape of the scores.
pub fn widened_operands(case: &mut Case, dtype: DType, depth: Dim, width: Dim) -> ([Value; 3], [Dim; 4]) {
    let [batch, queries, keys] = sizes();
    let q = case.input(dtype, &[batch.clone(), queries.clone(), 4.into(), depth.clone()]);
    let q = case.graph.transpose(q, &[0, 2, 1, 3]);
    let [k, v] = [depth, width].map(|size| {
        let shape = |heads: &[i64]| {
            [std::slice::from_ref(&batch), &onrush_ir::dim::dims(heads), &[keys.clone(), size.clone()]].concat()
        };
        let shared = case.input(dtype, &shape(&[2, 1]));
        let repeated = case.graph.broadcast(shared, &shape(&[2, 2]));
        case.graph.reshape(repeated, &shape(&[4]))
    });
    ([q, k, v].map(|x| case.graph.cast(x, DType::F32)), [batch, 4.into(), queries, keys])
}

pub fn attend(case: &mut Case, op: Op, operands: &[Value]) -> Value {
    let mut ty = case.graph[operands[0]].ty.clone();
    ty.shape[3] = case.graph.shape(operands[2])[3].clone();
    case.graph.add(op, operands, ty)
}

/// Each query sees the last `width` keys up to its own, counting from the end.
pub fn sliding_window(case: &mut Case, shape: &[Dim; 4], width: i64) -> Value {
    let graph = &mut case.graph;
    let (query, key, past) = (graph.iota(shape, 2), graph.iota(shape, 3), graph.dim_value(&(&shape[3] - &shape[2])));
    let own = graph.binary(Binary::Add, query, past);
    let (age, zero, width) =
        (graph.binary(Binary::Sub, own, key), graph.dim_value(&Dim::ZERO), graph.dim_value(&width.into()));
    let (is_earlier, is_near) = (graph.binary(Binary::LessOrEqual, zero, age), graph.binary(Binary::Less, age, width));
    graph.binary(Binary::And, is_earlier, is_near)
}

#[test]
fn grouped_heads_over_several_blocks_of_keys() {
    for (depth, width) in [(64, 64), (19, 85)] {
        let mut case = Case::new(20);
        let (qkv, _) = operands(&mut case, depth, width);
        let y = attend(&mut case, op(None, false, false), &qkv);
        case.check("attention", &[y], [1, 29, 290]);
    }
}

#[test]
fn masks_give_the_same_whether_or_not_keys_are_skipped() {
    let lowest = f64::from(f32::MIN);
    for (fill, zero_nan, strict) in [
        (f64::NEG_INFINITY, true, false),
        (f64::NEG_INFINITY, false, false),
        (lowest, false, false),
        (lowest, false, true),
    ] {
        let mut case = Case::new(21);
        case.options.strict = strict;
        let ([q, k, v], shape) = operands(&mut case, 8, 8);
        // With more queries than keys, the first ones have no key at all.
        let keep = sliding_window(&mut case, &shape, 70);
        let y = attend(&mut case, op(Some(fill), false, zero_nan), &[q, k, v, keep]);
        case.check("attention", &[y], [1, 53, 290]);
    }
}

#[test]
fn a_padding_bias_that_rules_out_either_end_or_everything() {
    let mut case = Case::new(22);
    let ([q, k, v], shape) = operands(&mut case, 16, 16);
    let padding = case.input(DType::F32, &[shape[0].clone(), 1.into(), 1.into(), shape[3].clone()]);
    let bias = case.graph.broadcast(padding, &shape);
    let y = attend(&mut case, op(None, true, false), &[q, k, v, bias]);
    case.adjust = |feed, _| {
        let keys = feed[4].shape()[3];
        let is_padding = |at: usize| [at % keys < keys * 2 / 3, at % keys > keys / 3, true][at / keys];
        let biased = feed[4]
            .iter()
            .enumerate()
            .map(|(at, x)| if is_padding(at) { Scalar::float(DType::F32, f32::MIN.into()) } else { x });
        feed[4] = Tensor::collect(DType::F32, feed[4].shape(), biased);
    };
    case.check("attention", &[y], [3, 7, 150]);
}

#[test]
fn a_mask_that_is_patched_by_a_scatter_is_never_stored() {
    let mut case = Case::new(24);
    let ([q, k, v], shape) = operands(&mut case, 8, 8);
    let keep = sliding_window(&mut case, &shape, 1000);
    let patch_shape = [shape[0].clone(), shape[1].clone(), shape[2].clone(), shape[3].floor_div(2)];
    let padding = case.input(DType::Bool, &[shape[0].clone(), 1.into(), 1.into(), patch_shape[3].clone()]);
    let graph = &mut case.graph;
    let (patch, one) = (graph.broadcast(padding, &patch_shape), graph.dim_value(&Dim::ONE));
    let mut indices = [0, 1, 2, 3].map(|axis| graph.iota(&patch_shape, axis));
    indices[3] = graph.binary(Binary::Add, indices[3], one);
    let counted = Tensor::collect(DType::I64, &[4, 1, 1], (0..4).map(|head| Scalar::int(DType::I64, head)));
    let heads = graph.constant(Weight::new("heads", counted));
    indices[1] = graph.broadcast(heads, &patch_shape);
    let keep = graph.scatter([keep, patch], &[onrush_ir::graph::Coordinate::Lookup; 4], &indices, None);
    let y = attend(&mut case, op(Some(f64::from(f32::MIN)), false, false), &[q, k, v, keep]);
    assert!(fusion::memory(&case, y, 16384)[0] <= 16 * fusion::memory(&case, y, 1024)[0]);
    case.check("attention", &[y], [2, 29, 70]);
}

#[test]
fn masked_keys_are_skipped_unless_strict() {
    for (strict, queries, mut case) in [false, true]
        .into_iter()
        .flat_map(|strict| [(strict, 5, Case::new(23)), (strict, 5, Case::on_gpu(23)), (strict, 1, Case::on_gpu(23))])
    {
        let _machine = crate::gpu::machine(&case.options.target);
        case.options.strict = strict;
        let ([q, k, v], shape) = operands(&mut case, 8, 8);
        let keep = sliding_window(&mut case, &shape, 10);
        let y = attend(&mut case, op(Some(f64::NEG_INFINITY), false, false), &[q, k, v, keep]);
        let mut feed = case.feed([1, queries, 200]);
        let poisoned =
            feed[3].iter().enumerate().map(|(at, x)| if at == 0 { Scalar::float(DType::F32, f64::NAN) } else { x });
        feed[3] = Tensor::collect(DType::F32, feed[3].shape(), poisoned);
        let found = run(&compile(case.model(&[y]), &case.options), &feed, 1).unwrap();
        assert_eq!(found[0].iter().any(|x| x.to_f64().is_nan()), strict);
    }
}

/// Attends to the keys in three blocks, the last first. Gives the state after two of them, and the result.
fn in_blocks(case: &mut Case, op: Op, operands: &[Value]) -> [Value; 2] {
    let (Op::Attention(options), graph) = (op, &mut case.graph) else { unreachable!() };
    let (keys, width) = (graph.shape(operands[2])[2].clone(), graph.shape(operands[2])[3].clone());
    let bounds = [Dim::ZERO, keys.floor_div(3), keys.floor_div(2), keys];
    let mut states: Vec<Value> = vec![];
    for block in [2, 1, 0] {
        let (start, count) = (&bounds[block], &bounds[block + 1] - &bounds[block]);
        let part = |(at, &x): (usize, &Value)| graph.narrow(x, if at < 2 { 2 } else { 3 }, start, &count);
        let mut parts: Vec<Value> = operands[1..].iter().enumerate().map(part).collect();
        parts.insert(0, operands[0]);
        parts.extend(states.last());
        let mut ty = graph[operands[0]].ty.clone();
        ty.shape[3] = &width + if block > 0 { Attention::STATISTICS } else { 0 };
        states.push(graph.add(
            Op::Attention(Attention { resumes: block < 2, suspends: block > 0, ..options }),
            &parts,
            ty,
        ));
    }
    // Apart, so that a greatest score of -3e38 does not widen the tolerance for the sums.
    [graph.narrow(states[1], 3, 0, width), states[2]]
}

#[test]
fn a_softmax_is_suspended_and_resumed() {
    let lowest = f64::from(f32::MIN);
    let cases = [(DType::F32, 19, f64::NEG_INFINITY, true), (DType::F16, 136, lowest, false)];
    for (seed, (dtype, width, fill, zero_nan)) in (25..).zip(cases) {
        let mut case = Case::new(seed);
        case.targets.drain(..2);
        let ([q, k, v], shape) = widened_operands(&mut case, dtype, 16.into(), width.into());
        // A query has keys in some blocks only, or in none.
        let keep = sliding_window(&mut case, &shape, 30);
        let outputs = in_blocks(&mut case, op(Some(fill), false, zero_nan), &[q, k, v, keep]);
        case.check("attention", &outputs, [1, 70, 100]);
    }
}
