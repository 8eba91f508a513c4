use onrush_ir::dim::dims;
use onrush_ir::graph::Coordinate;
use onrush_ir::{DType, Reducer, Unary};

use super::*;
use crate::sketch::{Handle, assert_equivalent, sketch, work};

fn folded(graph: &Graph, expected: &str) -> Graph {
    let folded = fold(graph);
    assert_eq!(work(&folded), expected);
    assert_equivalent(graph, &folded, 0.0);
    folded
}

fn constant_bytes(graph: &Graph) -> usize {
    graph.nodes().filter_map(|(value, _)| graph.as_constant(value)).map(bytes).sum()
}

fn rows<'a>(table: Handle<'a>, indices: Handle<'a>, width: i64) -> Handle<'a> {
    table.with([indices.broadcast(&[2, width])], |graph, table, [indices]| {
        graph.gather(table, &[Coordinate::Lookup, Coordinate::Axis(1)], &[indices], &dims(&[2, width]))
    })
}

#[test]
fn views_maps_and_sums_of_constants_become_one_constant() {
    let graph = sketch(|s| {
        let joined = s.weight(&[3, 20]).concat(s.weight(&[20, 2]).transpose(&[1, 0]), 0).narrow(0, 1, 4);
        let padded = (joined * s.weight(&[4, 1])).pad(&[1, 0], &[6, 21], 2.0);
        let matrix = (padded - padded.reduce(Reducer::Sum, 0)).softmax(1).reshape(&[9, 14]);
        [s.input(&[2, 9]).dot(matrix)]
    });
    folded(&graph, "contract");
}

#[test]
fn a_large_weight_stays_lazy() {
    let graph = sketch(|s| [s.input(&[1, 90]).dot(s.weight(&[80, 90]).transpose(&[1, 0]) * 2.0)]);
    let folded = folded(&graph, "contract");
    assert!(folded.as_constant(folded[folded.outputs[0]].operands[1]).unwrap().complexity() > 1);
}

#[test]
fn what_repeats_or_counts_is_not_expanded() {
    let graph = sketch(|s| {
        let per_row = (s.weight(&[300, 1]).broadcast(&[300, 300]) + 1.0).unary(Unary::Abs);
        let table = (s.iota(&[300, 1], 0) * s.iota(&[1, 300], 1)).cast(DType::F32);
        [s.input(&[1, 300]) * per_row + table]
    });
    assert_eq!(constant_bytes(&folded(&graph, "reshape reshape mul cast<float32> mul add")), 300 * 4);
}

#[test]
fn a_generated_matrix_is_folded_for_a_product() {
    let graph = sketch(|s| [s.input(&[1, 300]).dot((s.iota(&[300, 1], 0) * s.iota(&[1, 300], 1)).cast(DType::F32))]);
    folded(&graph, "contract");
}

#[test]
fn a_table_that_is_only_gathered_from_stays_narrow() {
    let graph = sketch(|s| {
        let blocks = s.typed_weight(DType::I8, &[600, 4, 32]).cast(DType::F32) * s.weight(&[600, 4, 1]);
        [rows(blocks.reshape(&[600, 128]), s.typed_input(DType::I64, &[2, 1]), 128)]
    });
    let folded = folded(&graph, "reshape gather cast<float32> reshape gather mul");
    assert_eq!(constant_bytes(&folded), 600 * 128 + 600 * 4 * 4);
}

#[test]
fn an_expression_that_doubles_at_each_step_folds_quickly() {
    let graph = sketch(|s| {
        let steps = std::iter::successors(Some(s.weight(&[5000])), |&x| Some((x + x.unary(Unary::Abs)) * 0.5));
        [steps.take(40).last().unwrap()]
    });
    folded(&graph, "");
}
