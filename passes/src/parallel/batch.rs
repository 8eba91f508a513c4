//! The batch, and the part of a graph that computes some of its rows.

use onrush_ir::{Dim, Graph, Op};

use super::emit::{Destination, Seat, emit};
use super::mesh::Kind;
use super::sharding::Sharding::{Replicated, Split};
use super::splits::{Goal, Splits};

/// The first axis of the first input that is more than a single number, unless that axis is fixed at one row.
pub(super) fn size(graph: &Graph) -> Option<Dim> {
    let inputs = graph.nodes().filter_map(|(_, node)| match node.op {
        Op::Input(index) if node.ty.elements() != 1 => Some((index, node.ty.shape.first()?)),
        _ => None,
    });
    inputs.min_by_key(|(index, _)| *index).map(|(_, size)| size.clone()).filter(|size| size.range().max > 1)
}

/// The graph that computes some rows of the batch from the whole inputs, and the axis of each output that has them.
/// An output that has no such axis is whole. There is no such graph if rows depend on each other.
pub(super) fn part(graph: &Graph, start: Dim, rows: Dim) -> Option<(Graph, Vec<Option<usize>>)> {
    let batch = size(graph)?;
    let splits =
        Splits::new(graph, &Goal { kinds: vec![(Kind::Data, 1)], batch: Some(batch.clone()), ..Goal::default() });
    let axes = graph.outputs.iter().map(|&output| match &splits.result(output)[0] {
        Replicated => Some(None),
        Split(cut, family) => {
            let is_by_row = cut.is_plain() && cut.runs[0] == batch && *splits.kinds[0].families.units(*family) == batch;
            is_by_row.then_some(Some(cut.axis))
        }
        _ => None,
    });
    let axes: Vec<Option<usize>> = axes.collect::<Option<_>>()?;
    let is_apart = splits.regions.is_empty() && splits.disagreements().next().is_none();
    (is_apart && axes.iter().flatten().next().is_some())
        .then(|| (emit(&splits, &[Seat::Alone { start, rows }], &|_| Destination::InPlace), axes))
}
