//! What fusion and the memory plan make of whole layers.

use onrush::Pass;
use onrush_artifact::{DimValues, Place, Step};
use onrush_ir::{Binary, Reducer, Unary};

use super::*;

fn linear(case: &mut Case, x: Value, columns: usize) -> Value {
    let depth = case.graph.shape(x)[2].known().unwrap() as usize;
    let scale = Weight::from(Scalar::float(DType::F32, 0.1)).broadcast(&[depth, columns]);
    let w = Weight::map(Binary::Mul.into(), &[case.data(DType::F32, &[depth, columns]), scale]);
    let (w, bias) = (case.graph.constant(w), case.weight(DType::F32, &[columns]));
    let product = case.graph.contract(x, w);
    spread(&mut case.graph, Binary::Add, product, bias)
}

fn spread(graph: &mut Graph, op: Binary, x: Value, smaller: Value) -> Value {
    let shape = graph.shape(x).to_vec();
    let other = graph.broadcast(smaller, &shape);
    graph.binary(op, x, other)
}

fn add_and_normalize(graph: &mut Graph, a: Value, b: Value) -> Value {
    let (x, count) = (graph.binary(Binary::Add, a, b), graph.constant(Scalar::float(DType::F32, 64.0)));
    let mean = |graph: &mut Graph, x: Value| {
        let sum = graph.reduce(Reducer::Sum, x, &[2]);
        graph.binary(Binary::Div, sum, count)
    };
    let centre = mean(graph, x);
    let centred = spread(graph, Binary::Sub, x, centre);
    let squares = graph.binary(Binary::Mul, centred, centred);
    let variance = mean(graph, squares);
    let deviation = graph.unary(Unary::Sqrt, variance);
    spread(graph, Binary::Div, centred, deviation)
}

/// As an exporter spells it, with four heads of 16.
fn encoder_layer(case: &mut Case, x: Value, mask: Value) -> Value {
    let [batch, tokens, _] = sizes();
    let [q, k, v] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|order| {
        let projected = linear(case, x, 64);
        let heads = case.graph.reshape(projected, &[batch.clone(), tokens.clone(), 4.into(), 16.into()]);
        case.graph.transpose(heads, &order)
    });
    let graph = &mut case.graph;
    let (products, four) = (graph.contract(q, k), graph.constant(Scalar::float(DType::F32, 4.0)));
    let scores = graph.binary(Binary::Div, products, four);
    let masked = spread(graph, Binary::Add, scores, mask);
    let weights = loops::softmax(graph, masked);
    let mixed = graph.contract(weights, v);
    let mixed = graph.transpose(mixed, &[0, 2, 1, 3]);
    let mixed = graph.reshape(mixed, &[batch, tokens, 64.into()]);
    let attended = linear(case, mixed, 64);
    let x = add_and_normalize(&mut case.graph, attended, x);
    let wide = linear(case, x, 256);
    let gate = case.graph.unary(Unary::Erf, wide);
    let activated = case.graph.binary(Binary::Mul, wide, gate);
    let narrow = linear(case, activated, 64);
    add_and_normalize(&mut case.graph, narrow, x)
}

fn encoder(layers: usize) -> (Case, Value) {
    let mut case = Case::new(40);
    let [batch, tokens, _] = sizes();
    let (x, mask) = (
        case.input(DType::F32, &[batch.clone(), tokens.clone(), 64.into()]),
        case.input(DType::F32, &[batch, 1.into(), 1.into(), tokens]),
    );
    let y = (0..layers).fold(x, |x, _| encoder_layer(&mut case, x, mask));
    (case, y)
}

/// The bytes of all slots, the most that is live at once, and the largest scratch, for one sequence of this length.
pub fn memory(case: &Case, y: Value, tokens: i64) -> [i64; 3] {
    let lowered = case.lowered(&[y]);
    let plan = &lowered.entries[0].plans[0];
    let mut dims = DimValues::default();
    dims.start(plan, |_, axis| [1, tokens, tokens][axis], |_| true);
    let (mut slots, mut lives, mut scratch) = (vec![0; plan.slots as usize], vec![(0, 0..0); plan.buffers.len()], 0);
    for (at, step) in plan.steps.iter().enumerate() {
        match step {
            Step::Allocate { buffer, bytes } if let Place::Slot(slot) = plan.buffers[buffer.index()].place => {
                lives[buffer.index()] = (dims.get(plan, *bytes), at..at + 1);
                slots[slot.index()] = slots[slot.index()].max(dims.get(plan, *bytes));
            }
            Step::Dispatch(dispatch) => {
                dispatch.reads.iter().chain(&dispatch.writes).for_each(|buffer| lives[buffer.index()].1.end = at + 1);
                scratch = scratch.max(dims.get(plan, dispatch.scratch));
            }
            _ => {}
        }
    }
    let live = |at: usize| lives.iter().filter(|(_, life)| life.contains(&at)).map(|(bytes, _)| bytes).sum();
    [slots.iter().sum(), (0..plan.steps.len()).map(live).max().unwrap(), scratch]
}

#[test]
fn an_encoder_layer_is_seven_dispatches() {
    let (case, y) = encoder(1);
    assert_eq!(case.dispatches(&[y]), ["product", "attention", "product", "reduce", "product", "product", "reduce"]);
}

#[test]
fn an_encoder_is_right_with_each_pass_off() {
    for (disabled, kind) in
        [(vec![], "attention"), (vec![Pass::Simplify], "reduce"), (vec![Pass::Layout, Pass::Fusion], "map")]
    {
        let (mut case, y) = encoder(2);
        case.options.disabled = disabled;
        case.check(kind, &[y], [2, 29, 1]);
    }
}

#[test]
fn memory_is_linear_in_the_tokens_and_close_to_what_is_live() {
    let (case, y) = encoder(6);
    let ([slots, live, scratch], [long_slots, _, long_scratch]) = (memory(&case, y, 1024), memory(&case, y, 16384));
    assert!(slots <= live * 5 / 4, "{slots} bytes of slots for {live} that are live");
    assert!(long_slots <= 16 * slots && long_scratch <= 16 * scratch);
}

#[test]
fn every_kernel_of_an_encoder_has_tiles_for_many_cores() {
    let (case, y) = encoder(1);
    let lowered = case.lowered(&[y]);
    let (plan, mut dims) = (&lowered.entries[0].plans[0], DimValues::default());
    dims.start(plan, |_, axis| [1, 512, 1][axis], |_| true);
    let tiles =
        |step: &Step| if let Step::Dispatch(dispatch) = step { Some(dims.get(plan, dispatch.tiles)) } else { None };
    assert!(plan.steps.iter().filter_map(tiles).min().unwrap() >= 64);
}

#[test]
fn layers_share_their_kernels() {
    let kernels = |layers: usize| {
        let (case, y) = encoder(layers);
        case.lowered(&[y]).kernels.len()
    };
    assert_eq!(kernels(12), kernels(2));
}

#[test]
fn kernels_that_differ_in_a_constant_or_a_start_are_shared() {
    let mut case = Case::new(42);
    let x = case.input(DType::F32, &[sizes()[0].clone(), 1.into(), 160.into()]);
    let step = |step: i64| {
        let part = case.graph.narrow(x, 2, 8 * step, 8);
        let (projected, bound) =
            (linear(&mut case, part, 5), case.graph.constant(Scalar::float(DType::F32, step as f64 / 30.0)));
        case.graph.binary(Binary::Max, projected, bound)
    };
    let pieces: Vec<Value> = (0..20).map(step).collect();
    let y = case.graph.concat(&pieces, 2);
    assert!(case.lowered(&[y]).kernels.len() <= 3);
    case.check("product", &[y], [7, 1, 1]);
}

#[test]
fn products_write_straight_into_a_concatenation() {
    let mut case = Case::new(41);
    let [a, b, _] = sizes();
    let (x, other) =
        (case.input(DType::F32, &[a.clone(), b.clone(), 24.into()]), case.input(DType::F32, &[a, b, 9.into()]));
    let pieces = [linear(&mut case, x, 20), linear(&mut case, other, 33)];
    let y = case.graph.concat(&pieces, 2);
    assert_eq!(case.dispatches(&[y]), ["product", "product"]);
    case.check("product", &[y], [2, 13, 1]);
}
