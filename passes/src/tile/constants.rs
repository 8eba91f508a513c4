//! Cuts the large constants that kernels read as they stand, such as the left side of a product or a learned image.
//!
//! The kernel becomes one for each slice of the constant, and each writes its part of a concatenation. The weights that
//! products pack are cut by lowering instead, and tables are read by row.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use onrush_ir::{Dim, Graph, Op, Value};

use super::sweep::Sweeper;
use super::timeline::{Timeline, bytes};
use super::window::{self, Cursor, Window};
use crate::Settings;
use crate::layout::{Orders, long_axes};

/// The graph with no such constant above [`Settings::largest_weight`], as far as it can be cut. `None` if it has none.
pub(crate) fn cut_constants(graph: &Graph, settings: &Settings) -> Option<Graph> {
    let limit = settings.largest_weight? as f64;
    has_large_constant(graph, limit).then(|| graph.rewrite_nested(&mut |graph| cut(graph, settings, limit)))
}

fn has_large_constant(graph: &Graph, limit: f64) -> bool {
    let mut regions = graph.nodes().flat_map(|(_, node)| node.op.regions());
    !large_constants(graph, graph.nodes().map(|(value, _)| value), limit).is_empty()
        || regions.any(|region| has_large_constant(region, limit))
}

/// Those that some nodes read as they stand, directly or through views.
fn large_constants(graph: &Graph, readers: impl Iterator<Item = Value>, limit: f64) -> BTreeSet<Value> {
    let mut found = BTreeSet::new();
    for node in readers.map(|reader| &graph[reader]).filter(|node| !node.op.is_view()) {
        for (position, operand) in node.operands.iter().copied().enumerate() {
            let is_packed = node.op.multiplies_by(position) && graph.as_constant(operand).is_some();
            let is_table = matches!(node.op, Op::Gather { .. }) && position == 0;
            let operand = graph.beneath_views(operand);
            let is_large = graph.as_constant(operand).is_some() && bytes(graph, operand) > limit;
            found.extend((is_large && !is_packed && !is_table).then_some(operand));
        }
    }
    found
}

fn cut(old: &Graph, settings: &Settings, limit: f64) -> Graph {
    let (timeline, mut sweeper, mut orders) =
        (Timeline::new(old, settings), Sweeper::new(old), Orders::new(settings.layout));
    old.rebuild(|graph, root, new| {
        let event = &timeline.events[*timeline.event_of.get(&root)?];
        let is_given = |value: Value| value != root && timeline.event_of.contains_key(&value);
        let values = window::ancestors(old, root, &is_given);
        let large = large_constants(old, values.iter().copied().filter(|&value| !is_given(value)), limit);
        let largest = large.iter().map(|&constant| bytes(old, constant)).reduce(f64::max)?;

        // The longest axis that runs through all of them allows the finest cuts.
        let sweeps = (0..old.rank(root)).filter_map(|axis| {
            let sweep = sweeper.sweep(root, axis, 1, *values.first()?)?;
            let runs_through = |constant: &Value| {
                let span = sweep.ends.get(constant).filter(|span| span.scale.known().is_some());
                span.is_some_and(|span| span.partitions(&sweep.count, &old.shape(*constant)[span.axis]))
            };
            let count = sweep.count.known()?;
            (sweep.spans.contains_key(&event.anchor) && large.iter().all(runs_through)).then_some((axis, count, sweep))
        });
        let (axis, count, sweep) = sweeps.max_by_key(|&(axis, count, _)| (count, std::cmp::Reverse(axis)))?;
        let most = ((limit / largest * count as f64) as u64).max(1);
        let each = (count as u64).div_ceil((count as u64).div_ceil(most)) as i64;

        let pieces = (0..count).step_by(each as usize).map(|start| {
            let tile = Window { start: start.into(), length: each.min(count - start).into() };
            let (cursors, mut built) = ([Cursor { sweep: &sweep, tile }], HashMap::new());
            for &value in &values {
                let mut starts = vec![Dim::ZERO; old.rank(value)];
                let window = if let Some(weight) = old.as_constant(value).filter(|_| large.contains(&value)) {
                    let span = &sweep.ends[&value];
                    let Window { start, length } = cursors[0].window(span, &old.shape(value)[span.axis]);
                    let [first, end] = [&start, &(&start + length)].map(|dim| dim.constant_term() as usize);
                    starts[span.axis] = start;
                    (graph.constant(weight.slice(span.axis, first..end)), starts)
                } else if is_given(value) {
                    (new[value.index()], starts)
                } else {
                    window::compute(old, value, &cursors, &built, graph)
                };
                built.insert(value, window);
            }
            built[&root].0
        });
        let pieces = pieces.collect_vec();
        let whole = graph.concat(&pieces, axis);
        // Those who read the value may rely on its order in memory.
        let (order, shape) = (&timeline.orders[root], old.shape(root));
        let is_kept = long_axes(&orders.update(graph)[whole], shape).eq(long_axes(order, shape));
        Some(if is_kept {
            whole
        } else {
            graph.add(Op::Arrange { order: order.clone() }, &[whole], old[root].ty.clone())
        })
    })
}
