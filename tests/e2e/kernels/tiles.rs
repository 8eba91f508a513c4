//! Graphs that are reordered and tiled to fit a limit, against the interpreter.

use onrush_ir::dim::dims;
use onrush_ir::graph::{If, WindowAxis};
use onrush_ir::{Binary, Condition, Op, Reducer, Unary};

use super::*;
use crate::limits::{Limits, arena, bound, loops};

/// Asks for a share of the memory that the graph takes at the first sizes, which are the bounds, and compares the results
/// at all of them. Returns the share that it got, and the number of loops.
fn check(case: &mut Case, outputs: &[Value], share: f64, runs: &[[i64; 3]]) -> (f64, usize) {
    let model = bound(&case.model(outputs), runs[0]);
    let before = arena(&Limits::default().lower(model.clone(), &case.options).1) as f64;
    let limits = Limits { activations: Some((before * share) as u64), ..Limits::default() };
    let (program, lowered) = limits.lower(model.clone(), &case.options);
    let (found, context) = ((arena(&lowered) as f64 / before, loops(&lowered)), program.entries[0].1.to_string());

    let compiled = limits.load(model.clone(), &case.options);
    for &sizes in runs {
        let feed = case.feed(sizes);
        let (found, expected) = (run(&compiled, &feed, 2).unwrap(), interpreted(&model, &feed).unwrap());
        assert_all_close(&found, &expected, case.tolerance, &format!("sizes {sizes:?}\n{context}"));
    }
    found
}

fn dense(case: &mut Case, x: Value, columns: usize) -> Value {
    let depth = case.graph.shape(x).last().unwrap().known().unwrap() as usize;
    let matrix = case.weight(DType::F32, &[depth, columns]);
    case.graph.contract(x, matrix)
}

/// With the rows of all the samples in one matrix, as some exporters have them.
fn feed_forward(case: &mut Case, x: Value) -> Value {
    let shape = case.graph.shape(x).to_vec();
    let rows = case.graph.reshape(x, &[&shape[0] * &shape[1], shape[2].clone()]);
    let hidden = dense(case, rows, 256);
    let hidden = case.graph.unary(Unary::Tanh, hidden);
    let y = dense(case, hidden, shape[2].known().unwrap() as usize);
    let y = case.graph.reshape(y, &shape);
    case.graph.binary(Binary::Add, x, y)
}

#[test]
fn by_batch() {
    let mut case = Case::new(1);
    let [a, b, _] = sizes();
    let x = case.input(DType::F32, &[a, b, 8.into()]);
    // A running sum ties the positions of a sample together.
    let wide = dense(&mut case, x, 200);
    let running = case.graph.scan(Reducer::Sum, wide, 1);
    let narrow = dense(&mut case, running, 8);
    let y = feed_forward(&mut case, narrow);
    case.tolerance = 1e-3;
    let (share, loops) = check(&mut case, &[y], 0.25, &[[16, 9, 1], [7, 4, 1], [1, 9, 1], [0, 3, 1], [5, 0, 1]]);
    // A slot is as large as the largest tile in it, so the slots take more than is ever live.
    assert!(share < 0.35 && loops > 0, "{share} with {loops} loops");
}

#[test]
fn through_sizes_that_may_turn_out_to_be_one() {
    let mut case = Case::new(6);
    let [a, b, _] = sizes();
    let (x, long) = (case.input(DType::F32, &[a.clone(), 8.into()]), case.input(DType::F32, &dims(&[50, 8])));
    // Its one row is not where a tile's rows are in what it is sliced from.
    let long = dense(&mut case, long, 8);
    let sliced = case.graph.narrow(long, 0, 3, &b);
    let [left, right] = [x, sliced].map(|side| {
        let wide = dense(&mut case, side, 300);
        case.graph.broadcast(wide, &[a.broadcast(&b), 300.into()])
    });
    let sum = case.graph.binary(Binary::Max, left, right);
    let y = dense(&mut case, sum, 4);
    case.tolerance = 1e-4;
    let (share, loops) = check(&mut case, &[y], 0.2, &[[40, 40, 1], [1, 33, 1], [29, 1, 1], [1, 1, 1], [0, 1, 1]]);
    assert!(share < 0.3 && loops > 0, "{share} with {loops} loops");
}

#[test]
fn by_sequence_through_causal_attention_and_a_feed_forward_block() {
    let mut case = Case::new(2);
    let length = sizes()[0].clone();
    let [x, k, v] = [8, 64, 64].map(|width| case.input(DType::F32, &[1.into(), length.clone(), width.into()]));
    let q = dense(&mut case, x, 64);
    let (graph, square) = (&mut case.graph, [1.into(), length.clone(), length.clone()]);
    let [query, key] = [1, 2].map(|axis| graph.iota(&square, axis));
    let hidden = graph.binary(Binary::Less, query, key);
    let keep = graph.unary(Unary::Not, hidden);
    let op = super::attention::op(Some(f64::NEG_INFINITY), false, false);
    let attended = graph.add(op, &[q, k, v, keep], graph[q].ty.clone());
    let y = dense(&mut case, attended, 8);
    let y = feed_forward(&mut case, y);
    case.tolerance = 1e-4;
    let (share, loops) = check(&mut case, &[y], 0.1, &[[150, 1, 1], [67, 1, 1], [2, 1, 1], [0, 1, 1]]);
    assert!(share < 0.13 && loops > 0, "{share} with {loops} loops");
}

#[test]
fn inside_a_branch() {
    let (mut case, ty) = (Case::new(3), Type::new(DType::F32, [1.into(), sizes()[0].clone(), 8.into()]));
    let [mut then, mut otherwise] = [(); 2].map(|()| Graph::default());
    std::mem::swap(&mut case.graph, &mut then);
    let x = case.graph.input(0, ty.clone());
    case.graph.outputs = vec![feed_forward(&mut case, x)];
    std::mem::swap(&mut case.graph, &mut then);
    otherwise.outputs = vec![otherwise.input(0, ty.clone())];
    let condition = Condition::AtMost(2.into(), sizes()[1].clone());
    let op = Op::If(Box::new(If { condition, then: then.into(), otherwise: otherwise.into(), variables: vec![] }));
    let x = case.input(DType::F32, &ty.shape);
    let branch = case.graph.add(op, &[x], Type::nothing());
    let y = case.graph.add(Op::Result(0), &[branch], ty);
    let (share, loops) = check(&mut case, &[y], 0.25, &[[100, 2, 1], [31, 1, 1]]);
    assert!(share < 0.3 && loops == 1, "{share} with {loops} loops");
}

#[test]
fn a_better_order_needs_no_loop() {
    let mut case = Case::new(4);
    // It would merge the products.
    case.options.disabled = vec![onrush::Pass::Simplify];
    let x = case.input(DType::F32, &dims(&[20, 8]));
    let wide: Vec<Value> = (0..6).map(|step| dense(&mut case, x, 300 + step)).collect();
    let wide: Vec<Value> = wide.into_iter().map(|x| case.graph.scan(Reducer::Max, x, 0)).collect();
    let outputs: Vec<Value> = wide.into_iter().map(|x| dense(&mut case, x, 4)).collect();
    let (share, loops) = check(&mut case, &outputs, 0.4, &[[1, 1, 1]]);
    assert!(share < 0.4 && loops == 0, "{share} with {loops} loops");
}

/// One layer of a convolutional network, of a random kind.
fn layer(case: &mut Case, x: Value) -> Value {
    let shape = case.graph.shape(x).to_vec();
    let (channels, kind) = (shape[1].known().unwrap() as usize, case.rng.u8(..7));
    let (mut axes, mut result) = (vec![], shape.clone());
    for side in &mut result[2..] {
        let (size, dilation) = (case.rng.i64(1..=3), 1 + i64::from(case.rng.u8(..4) == 0));
        let (stride, reach) = (1 + i64::from(case.rng.u8(..5) == 0), (size - 1) * dilation + 1);
        let [before, after] = [(); 2].map(|()| case.rng.i64(0..reach));
        *side = ((&*side + before + after - reach).floor_div(stride) + 1).max(0);
        axes.push(WindowAxis { size: size.into(), stride, dilation, before: before.into() });
    }
    let taps = [0, 1].map(|axis| axes[axis].size.known().unwrap() as usize);
    let y = match kind {
        0 | 1 => {
            let groups = if kind == 0 { 1 } else { channels };
            let filters = case.weight(DType::F32, &[channels, channels / groups, taps[0], taps[1]]);
            case.graph.conv(x, filters, groups, axes, &result)
        }
        2 => case.graph.window(Reducer::Sum, x, axes, &result),
        3 => {
            let fill = case.graph.constant(Scalar::float(DType::F32, 0.5));
            (result[2], result[3]) = (&shape[2] + 3, &shape[3] + 1);
            case.graph.pad(x, &dims(&[0, 0, 2, 0]), &result, fill)
        }
        4 => {
            (result[2], result[3]) = (shape[2].floor_div(2), (&shape[3] - 3).max(0));
            case.graph.slice(x, &dims(&[0, 0, 1, 2]), &dims(&[1, 1, 2, 1]), &result)
        }
        5 => {
            let inner = convolution::conv(case, x, [channels, channels, 3, 3], 1, 1, 1);
            case.graph.binary(Binary::Add, x, inner)
        }
        _ => {
            let sides = [(1, 0), (3, 1)]
                .map(|(size, pad)| convolution::conv(case, x, [channels / 2, channels, size, size], 1, 1, pad));
            case.graph.concat(&sides, 1)
        }
    };
    let scale = case.graph.constant(Scalar::float(DType::F32, 0.3));
    case.graph.binary(Binary::Mul, y, scale)
}

#[test]
fn patch_by_patch_through_random_networks() {
    let seeds = crate::limits::seeds(0..8);
    let shares = seeds.clone().map(|seed| {
        let mut case = Case::new(seed);
        let shape = if seed % 2 == 0 {
            dims(&[1, 3, 37, 30])
        } else {
            vec![sizes()[0].clone(), 3.into(), sizes()[1].clone(), sizes()[2].clone()]
        };
        let x = case.input(DType::F32, &shape);
        let first = convolution::conv(&mut case, x, [if seed % 4 == 0 { 16 } else { 6 }, 3, 3, 3], 1, 1, 1);
        let last = (0..3).fold(first, |x, _| layer(&mut case, x));
        let channels = case.graph.shape(last)[1].known().unwrap() as usize;
        let y = convolution::conv(&mut case, last, [5, channels, 1, 1], 1, 1, 0);
        case.tolerance = 1e-4;
        let runs: &[[i64; 3]] =
            if seed % 2 == 0 { &[[1, 1, 1]] } else { &[[1, 40, 33], [1, 19, 30], [1, 5, 2], [0, 9, 9]] };
        check(&mut case, &[y], [0.3, 0.1, 0.0][seed as usize % 3], runs).0
    });
    let shares: Vec<f64> = shares.collect();
    assert!(shares.iter().filter(|&&share| share < 0.4).count() * 10 >= seeds.count() * 8, "{shares:?}");
}
