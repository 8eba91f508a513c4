use onrush_ir::graph::Coordinate;
use onrush_ir::{Binary, Reducer, Unary};

use super::*;

#[test]
fn padding_that_fills_a_whole_register_reads_nothing() {
    for (dtype, before) in [(DType::F64, 5), (DType::I64, 4), (DType::F32, 9)] {
        let mut case = Case::new(29);
        let [a, ..] = sizes();
        let zero = case.graph.constant(Scalar::zero(dtype));
        let outputs = [1, 2].map(|width| {
            let x = case.input(dtype, &[a.clone(), width.into()]);
            case.graph.pad(x, &onrush_ir::dim::dims(&[2, before]), &[&a + 3, (before + width).into()], zero)
        });
        case.check("copy", &outputs, [9, 1, 1]);
    }
}

#[test]
fn maps_over_broadcasts_slices_pads_and_transpositions() {
    for dtype in [DType::F32, DType::U8, DType::F64] {
        let mut case = Case::new(30);
        let [a, b, c] = sizes();
        let shape = [a.clone(), b.clone(), c.clone()];
        let (x, row) = (case.input(dtype, &shape), case.input(dtype, &[b.clone(), 1.into()]));
        let graph = &mut case.graph;
        let (row, one) = (graph.broadcast(row, &shape), graph.constant(Scalar::int(dtype, 1)));
        let sum = graph.binary(Binary::Add, x, row);
        let odd = graph.slice(
            x,
            &onrush_ir::dim::dims(&[0, 0, 1]),
            &onrush_ir::dim::dims(&[1, 1, 2]),
            &[a.clone(), b.clone(), c.floor_div(2)],
        );
        let padded = graph.pad(x, &onrush_ir::dim::dims(&[0, 1, 3]), &[a, b + 2, c + 4], one);
        let outputs = [graph.transpose(sum, &[2, 0, 1]), odd, padded, graph.concat(&[x, odd, sum], 2)];
        case.check("map", &outputs, [3, 33, 79]);
    }
}

#[test]
fn reductions_along_each_axis() {
    for (dtype, reducer) in [
        (DType::F32, Reducer::Sum),
        (DType::F32, Reducer::Max),
        (DType::I64, Reducer::Product),
        (DType::Bool, Reducer::Min),
    ] {
        let mut case = Case::new(31);
        let x = case.input(dtype, &sizes());
        let outputs = [&[2][..], &[1], &[0, 2], &[0, 1, 2]].map(|axes| case.graph.reduce(reducer, x, axes));
        case.check("reduce", &outputs, [5, 47, 130]);
    }
}

pub fn softmax(graph: &mut Graph, x: Value) -> Value {
    let shape = graph.shape(x).to_vec();
    let against = |graph: &mut Graph, op: Binary, reducer: Reducer, x: Value| {
        let reduced = graph.reduce(reducer, x, &[shape.len() - 1]);
        let spread = graph.broadcast(reduced, &shape);
        graph.binary(op, x, spread)
    };
    let shifted = against(graph, Binary::Sub, Reducer::Max, x);
    let weights = graph.unary(Unary::Exp, shifted);
    against(graph, Binary::Div, Reducer::Sum, weights)
}

#[test]
fn a_softmax_is_one_kernel() {
    let mut case = Case::new(32);
    let x = case.input(DType::F32, &sizes());
    let y = softmax(&mut case.graph, x);
    assert_eq!(case.dispatches(&[y]), ["reduce"]);
    case.check("reduce", &[y], [3, 17, 130]);
}

#[test]
fn gathers_scatters_and_scans() {
    let mut case = Case::new(33);
    let shape = sizes();
    let [x, updates] = [(); 2].map(|()| case.input(DType::I32, &shape));
    let positions = case.input(DType::I64, &shape);
    let graph = &mut case.graph;
    let along = |axis: usize| [0, 1, 2].map(|own| if own == axis { Coordinate::Lookup } else { Coordinate::Axis(own) });
    let outputs = [
        graph.gather(x, &along(2), &[positions], &shape),
        graph.scatter([x, updates], &along(1), &[positions], None),
        graph.scatter([x, updates], &along(2), &[positions], Some(Reducer::Sum)),
        graph.scan(Reducer::Sum, x, 2),
        graph.scan(Reducer::Max, x, 0),
    ];
    case.check("ordered", &outputs, [5, 23, 33]);
}

#[test]
fn a_scatter_is_an_assignment_only_if_its_positions_count() {
    for (positions, kind) in [([2, 3, 4], "copy"), ([2, 4, 3], "ordered"), ([6, 7, 8], "map")] {
        let mut case = Case::new(35);
        let shape = [sizes()[0].clone(), 3.into()];
        let (x, updates) = (case.input(DType::F32, &[shape[0].clone(), 8.into()]), case.input(DType::F32, &shape));
        let positions = Tensor::collect(DType::I64, &[3], positions.map(|at| Scalar::int(DType::I64, at)));
        let positions = case.graph.constant(Weight::new("positions", positions));
        let positions = case.graph.broadcast(positions, &shape);
        let y = case.graph.scatter([x, updates], &[Coordinate::Axis(0), Coordinate::Lookup], &[positions], None);
        assert_eq!(case.dispatches(&[y]).last(), Some(&kind));
        case.check(kind, &[y], [9, 1, 1]);
    }
}

#[test]
fn a_quotient_stays_exact_where_the_sign_of_a_difference_hinges_on_it() {
    let mut case = Case::new(36);
    let x = case.input(DType::F32, &sizes()[..1]);
    let graph = &mut case.graph;
    let [zero, three, seven, ten] = [0.0, 3.0, 7.0, 10.0].map(|value| graph.constant(Scalar::float(DType::F32, value)));
    let (sevenths, capped) = (graph.binary(Binary::Div, x, seven), graph.binary(Binary::Min, x, ten));
    let excess = graph.binary(Binary::Sub, sevenths, three);
    let whole = graph.binary(Binary::Max, x, capped);
    let whole = graph.binary(Binary::Div, whole, seven);
    let rest = graph.binary(Binary::Sub, three, whole);
    let outputs = [graph.binary(Binary::Less, zero, excess), graph.unary(Unary::Sqrt, rest)];
    case.adjust = |feed, _| {
        feed[1] = Tensor::collect(DType::F32, feed[1].shape(), vec![Scalar::float(DType::F32, 21.0); feed[1].len()])
    };
    case.check("map", &outputs, [5, 1, 1]);
}

#[test]
fn sorting_all_ranks_or_the_first_few() {
    let mut case = Case::new(34);
    let [a, _, c] = sizes();
    let (ties, floats) = (case.input(DType::I32, &[a.clone(), c.clone()]), case.input(DType::F32, &[a, c.clone()]));
    let (all, descending) = (case.graph.sort(ties, true), case.graph.sort(floats, false));
    let first = case.graph.narrow(descending, 1, 0, c.min(5));
    let tied = case.graph.sort(ties, false);
    let tied = case.graph.narrow(tied, 1, 0, c.min(11));
    case.check("sort", &[all, first, tied], [7, 1, 130]);
}
