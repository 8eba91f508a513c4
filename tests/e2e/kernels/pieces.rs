//! Weights that are cut into pieces give the bits of the whole.

use onrush::Weights;
use onrush_ir::dim::dims;
use onrush_ir::{Binary, Unary};

use super::convolution::conv;
use super::*;
use crate::limits::Limits;

/// Cuts the weights of the one kernel of this kind in `y`. All pieces but the first and the last must share their code.
fn check(case: &mut Case, y: Value, kind: &str, limit: usize, sizes: [i64; 3]) {
    let (model, limits) = (case.model(&[y]), Limits { weight: Some(limit as u64), ..Limits::default() });
    let (whole, cut) = (case.lowered(&[y]), limits.lower(model.clone(), &case.options).1);
    let (before, after) = (weight_sizes(&whole), weight_sizes(&cut));
    assert!(before.iter().any(|&size| size > 2 * limit));
    assert!(after.iter().all(|&size| size <= limit), "{after:?}");
    assert_eq!(after.iter().sum::<usize>(), before.iter().sum::<usize>());
    let products = cut.kernels.iter().filter(|kernel| kernel.kind() == kind).count();
    assert!((1..=3).contains(&products) && cut.kernels.len() - products == whole.kernels.len() - 1, "{products}");

    let feed = case.feed(sizes);
    let found = run(&limits.load(model.clone(), &case.options), &feed, 2).unwrap();
    assert!(found == run(&compile(model, &case.options), &feed, 2).unwrap());
}

/// A bias along one axis, a residual and an activation.
fn epilogue(case: &mut Case, y: Value, axis: usize) -> Value {
    let shape = case.graph.shape(y).to_vec();
    let mut line = vec![1; shape.len() - axis];
    line[0] = shape[axis].known().unwrap() as usize;
    let (bias, residual) = (case.weight(DType::F32, &line), case.input(DType::F32, &shape));
    let bias = case.graph.broadcast(bias, &shape);
    let y = [bias, residual].into_iter().fold(y, |y, term| case.graph.binary(Binary::Add, y, term));
    case.graph.unary(Unary::Abs, y)
}

#[test]
fn products_by_columns_in_every_encoding() {
    for (weights, limit) in [(Weights::Exact, 20_000), (Weights::BF16, 9_000), (Weights::Int4, 3_000)] {
        let mut case = Case::new(1);
        case.options.weights = weights;
        let (x, matrix) =
            (case.input(DType::F32, &[sizes()[0].clone(), 64.into()]), case.weight(DType::F32, &[64, 333]));
        let y = case.graph.contract(x, matrix);
        let y = epilogue(&mut case, y, 1);
        check(&mut case, y, "product", limit, [9, 1, 1]);
    }
}

#[test]
fn batches_of_matrices_by_batch_and_then_by_columns() {
    for limit in [25_000, 8_000] {
        let mut case = Case::new(2);
        let (x, matrices) = (case.input(DType::F32, &dims(&[5, 7, 30])), case.weight(DType::F32, &[5, 30, 100]));
        let y = case.graph.contract(x, matrices);
        let y = epilogue(&mut case, y, 2);
        check(&mut case, y, "product", limit, [1, 1, 1]);
    }
}

#[test]
fn convolutions_by_groups_and_by_filters() {
    for (groups, stride, kind, limit) in
        [(1, 2, "product", 40_000), (5, 1, "product", 50_000), (1, 1, "winograd", 160_000)]
    {
        let mut case = Case::new(3);
        let x = case.input(DType::F32, &dims(&[1, 16 * groups as i64 * (1 + i64::from(kind == "winograd")), 24, 21]));
        let channels = case.graph.shape(x)[1].known().unwrap() as usize / groups;
        let y = conv(&mut case, x, [200, channels, 3, 3], groups, stride, 1);
        let y = epilogue(&mut case, y, 1);
        check(&mut case, y, kind, limit, [1, 1, 1]);
    }
}

#[test]
fn the_left_side_of_a_product_by_rows() {
    let mut case = Case::new(4);
    let (matrix, batch) = (case.weight(DType::F32, &[301, 40]), sizes()[0].clone());
    let x = case.input(DType::F32, &[batch.clone(), 40.into(), 19.into()]);
    let matrices = case.graph.broadcast(matrix, &[batch, 301.into(), 40.into()]);
    let y = case.graph.contract(matrices, x);
    let y = epilogue(&mut case, y, 2);
    check(&mut case, y, "product", 10_000, [3, 1, 1]);
}

#[test]
fn a_constant_that_is_added() {
    let mut case = Case::new(5);
    let (image, x) = (case.weight(DType::F32, &[50, 70]), case.input(DType::F32, &dims(&[50, 70])));
    let y = case.graph.binary(Binary::Add, x, image);
    check(&mut case, y, "map", 3_000, [1, 1, 1]);
}
