use onrush_ir::Binary;
use onrush_ir::graph::Coordinate;

use super::*;

#[test]
fn packed_weights_with_an_epilogue() {
    for seed in 0..3 {
        let mut case = Case::new(seed);
        let ([a, b, _], depth, columns) = (sizes(), case.awkward() * [1, 4, 11][seed as usize], case.awkward());
        let shape = [a.clone(), b.clone(), columns.into()];
        let (x, residual) = (case.input(DType::F32, &[a, b, depth.into()]), case.input(DType::F32, &shape));
        let (w, bias) = (
            case.weight(DType::F32, &[depth as usize, columns as usize]),
            case.weight(DType::F32, &[columns as usize]),
        );
        let graph = &mut case.graph;
        let (product, bias) = (graph.contract(x, w), graph.broadcast(bias, &shape));
        let biased = graph.binary(Binary::Add, product, bias);
        let y = graph.binary(Binary::Max, biased, residual);
        case.check("product", &[y], [3, 97, 1]);
    }
}

#[test]
fn both_operands_computed_with_every_size_dynamic() {
    for (dtype, transposed) in [(DType::F32, false), (DType::F32, true), (DType::F64, false), (DType::I32, true)] {
        let mut case = Case::new(4);
        let [a, b, c] = sizes();
        let x = case.input(dtype, &[2.into(), a, b.clone()]);
        let w = case.input(dtype, &if transposed { [2.into(), c, b] } else { [2.into(), b, c] });
        let w = case.graph.transpose(w, &if transposed { [0, 2, 1] } else { [0, 1, 2] });
        let y = case.graph.contract(x, w);
        case.check("product", &[y], [25, 130, 79]);
    }
}

#[test]
fn bytes_multiply_exactly_whatever_their_signs() {
    for (left, right, depth) in [(DType::U8, DType::I8, 260), (DType::U8, DType::I8, 67), (DType::I8, DType::U8, 33)] {
        let mut case = Case::new(5);
        let [a, b, c] = sizes();
        let (x, w) = (case.input(left, &[a.clone(), depth.into()]), case.weight(right, &[depth as usize, 70]));
        let (p, q) = (case.input(left, &[a, b.clone()]), case.input(right, &[b, c]));
        let outputs = [case.graph.contract(x, w), case.graph.contract(p, q)];
        case.check("product", &outputs, [17, 47, 65]);
    }
}

#[test]
fn the_largest_bytes_do_not_saturate() {
    let mut case = Case::new(6);
    let x = case.input(DType::U8, &[sizes()[0].clone(), 64.into()]);
    let w = case.graph.constant(Weight::from(Scalar::int(DType::I8, -128)).broadcast(&[64, 16]));
    let y = case.graph.contract(x, w);
    case.adjust = |feed, _| feed[1] = Tensor::new(DType::U8, feed[1].shape(), vec![255; feed[1].len()]);
    case.check("product", &[y], [7, 1, 1]);
}

/// A table that is also the matrix of a product, as tied embeddings are.
fn tied(case: &mut Case, matrix: Weight) -> [Value; 2] {
    let (rows, depth) = (sizes()[0].clone(), Dim::new(matrix.shape()[0] as i64));
    let (ids, shape) = (case.input(DType::I64, &[rows.clone(), 1.into()]), [rows, depth]);
    let graph = &mut case.graph;
    let (table, head, ids) =
        (graph.constant(matrix.transposed()), graph.constant(matrix), graph.broadcast(ids, &shape));
    let embedded = graph.gather(table, &[Coordinate::Lookup, Coordinate::Axis(1)], &[ids], &shape);
    [embedded, graph.contract(embedded, head)]
}

#[test]
fn narrow_weights_are_stored_once_and_widened() {
    for (weights, bits) in BITS_OF_FORMS {
        let mut case = Case::new(7);
        case.options.weights = weights;
        let matrix = case.data(DType::F32, &[288, 190]);
        let outputs = tied(&mut case, matrix);
        let stored = case.weight_bytes(&outputs) as f64 * 8.0 / (288.0 * 190.0);
        assert!((bits..bits * 1.02).contains(&stored), "{weights} takes {stored} bits");
        case.check("product", &outputs, [19, 1, 1]);
    }
}

#[test]
fn weights_that_are_narrow_already_lose_nothing() {
    let mut case = Case::new(8);
    let spread =
        |case: &mut Case| case.data(DType::F32, &[4, 128]).view(&[4, 16, 128], 0, &[128, 0, 1]).reshape(&[64, 128]);
    let fifteen = Weight::from(Scalar::int(DType::U8, 15)).broadcast(&[64, 128]);
    let codes = Weight::map(Binary::And.into(), &[case.data(DType::U8, &[64, 128]), fifteen]).cast(DType::F32);
    let centred = Weight::map(Binary::Sub.into(), &[codes, spread(&mut case)]);
    let quantized = Weight::map(Binary::Mul.into(), &[centred, spread(&mut case)]);
    let half = case.data(DType::BF16, &[64, 128]).cast(DType::F32);
    let outputs = [tied(&mut case, quantized), tied(&mut case, half)].concat();
    assert!(case.weight_bytes(&outputs) <= 64 * 128 * 33 / 10);
    case.check("product", &outputs, [9, 1, 1]);
}
