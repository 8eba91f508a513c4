//! Each test names the work that must be left, and compares results with the original's in the interpreter.

mod attention;
mod products;
mod scalars;
mod views;

use onrush_ir::Graph;

use super::{ScaledWeights, simplify_graph};
use crate::sketch::{assert_equivalent, work};

const EXACT: f64 = 0.0;
const ROUNDED: f64 = 2e-5;

fn simplify(graph: &Graph) -> Graph {
    simplify_graph(graph, &mut ScaledWeights::default())
}

#[track_caller]
fn check(graph: Graph, expected: &str, tolerance: f64) -> Graph {
    let simplified = simplify(&graph);
    assert_eq!(work(&simplified), expected, "\n{simplified}");
    assert_equivalent(&graph, &simplified, tolerance);
    simplified
}
