//! Tells which gathers pick whole rows of a constant table, so that the rest of it need not be read.

use onrush_ir::graph::Coordinate;
use onrush_ir::{Dim, Graph, Op, Value};

/// A smaller table is read sooner whole than by row.
const LEAST_TABLE: usize = 64 << 10;
/// A shorter row is worth a read of its own only if few are wanted.
const LONG_ROW: usize = 256;

/// Whether a value's first axes list rows of a constant, and its others are those of a row.
fn picks_rows(graph: &Graph, value: Value) -> bool {
    let (node, shape) = (&graph[value], graph.shape(value));
    let (Op::Gather { coordinates }, &[table, index]) = (&node.op, &node.operands[..]) else { return false };
    let Some(first) = (shape.len() + 1).checked_sub(coordinates.len()) else { return false };
    let expected = [Coordinate::Lookup].into_iter().chain((first..shape.len()).map(Coordinate::Axis));
    graph.as_constant(table).is_some()
        && coordinates.iter().copied().eq(expected)
        && shape[first..] == graph.shape(table)[1..]
        && is_uniform(graph, index, first)
}

/// Whether a gather should read its rows from the file when weights are streamed.
pub(crate) fn is_read_by_row(graph: &Graph, value: Value) -> bool {
    let is_worth_it = || {
        let table = graph.as_constant(graph[value].operands[0]).expect("a table is constant");
        let (bytes, leading) = (table.len() * table.dtype().size(), graph.rank(value) + 1 - table.shape().len());
        let count = graph.shape(value)[..leading].iter().product::<Dim>().range().max;
        bytes >= LEAST_TABLE && (bytes / table.shape()[0] >= LONG_ROW || count <= (bytes / LONG_ROW) as i128)
    };
    picks_rows(graph, value) && is_worth_it()
}

/// Whether a value's elements are the same all along its axes from `first` on.
fn is_uniform(graph: &Graph, value: Value, first: usize) -> bool {
    let (node, shape) = (&graph[value], graph.shape(value));
    let inherits = || node.operands.iter().all(|&operand| is_uniform(graph, operand, first));
    shape.iter().skip(first).all(|size| *size == 1)
        || (matches!(node.op, Op::Broadcast | Op::Slice { .. } | Op::Arrange { .. } | Op::Map(_)) && inherits())
}
