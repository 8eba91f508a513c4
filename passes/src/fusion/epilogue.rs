//! Finds the elementwise work that can be done on a product's results before they are stored.
//!
//! A kernel stores one tensor, so an epilogue ends at a node through which every use of the product flows: one of its
//! post-dominators.

use std::collections::{BTreeSet, HashMap};

use onrush_ir::{Graph, Op, Value};
use petgraph::algo::dominators::simple_fast;
use petgraph::graph::{DiGraph, NodeIndex};

use super::is_expression;

/// Bounds the code that is repeated in each variant of a register tile.
const MOST_MEMBERS: usize = 48;

pub(crate) struct Epilogue {
    /// A product, a convolution or an attention.
    pub anchor: Value,
    /// The maps and reshapes that follow it, in order. The last is the one that is stored.
    pub members: Vec<Value>,
}

fn is_anchor(graph: &Graph, value: Value) -> bool {
    matches!(graph[value].op, Op::Contract | Op::Grouped | Op::Conv { .. } | Op::Attention(_))
        && !is_expression(graph, value)
}

/// The epilogue of each anchor, by the value that its kernel stores. Without `fuse`, they are all empty.
pub(super) fn find(graph: &Graph, fuse: bool) -> HashMap<Value, Epilogue> {
    let users = graph.users();
    let values: Vec<Value> = graph.nodes().map(|(value, _)| value).collect();
    let (flow, exit) = reversed_flow(graph, &users);
    let post_dominators = simple_fast(&flow, exit);
    let next = |value: Value| values.get(post_dominators.immediate_dominator(NodeIndex::new(value.index()))?.index());

    let awaited = last_collectives(graph);
    let mut taken = vec![false; graph.len()];
    let mut epilogues = HashMap::new();
    for &anchor in values.iter().filter(|&&value| is_anchor(graph, value)) {
        let elements = graph[anchor].ty.elements();
        // A reshape of a convolution's or an attention's result is rarely contiguous in the order of its stores.
        let fits = |member: &Value| {
            let suits = graph[*member].op != Op::Reshape || matches!(graph[anchor].op, Op::Contract | Op::Grouped);
            // A product can be computed while a collective is in flight, unless its epilogue needs the result.
            let waits = awaited[member.index()] > awaited[anchor.index()];
            suits && !waits && !taken[member.index()] && graph[*member].ty.elements() == elements
        };
        let (mut end, mut members) = (anchor, vec![]);
        while fuse
            && let Some(&further) = next(end)
            && let Some(more) = between(&users, end, further, MOST_MEMBERS - members.len())
            && more.iter().all(fits)
        {
            members.extend(more);
            end = further;
        }
        members.iter().for_each(|member| taken[member.index()] = true);
        epilogues.insert(end, Epilogue { anchor, members });
    }
    epilogues
}

/// For each value, the last collective whose result it needs.
fn last_collectives(graph: &Graph) -> Vec<Option<Value>> {
    let mut last: Vec<Option<Value>> = Vec::with_capacity(graph.len());
    for (value, node) in graph.nodes() {
        let own = matches!(node.op, Op::Collective(..)).then_some(value);
        last.push(own.or_else(|| node.operands.iter().filter_map(|operand| last[operand.index()]).max()));
    }
    last
}

/// Edges from each user back to its operand, as long as an epilogue could follow them. The rest come from the exit.
fn reversed_flow(graph: &Graph, users: &[Vec<Value>]) -> (DiGraph<(), ()>, NodeIndex) {
    let mut flow = DiGraph::new();
    let nodes: Vec<NodeIndex> = (0..=graph.len()).map(|_| flow.add_node(())).collect();
    let exit = nodes[graph.len()];
    let outputs: BTreeSet<Value> = graph.outputs.iter().copied().collect();
    let is_elementwise = |value: &Value| matches!(graph[*value].op, Op::Map(_) | Op::Reshape);
    for (value, _) in graph.nodes() {
        let users = &users[value.index()];
        let stays = (1..=MOST_MEMBERS).contains(&users.len()) && users.iter().all(is_elementwise);
        if stays && !outputs.contains(&value) && (is_elementwise(&value) || is_anchor(graph, value)) {
            flow.extend_with_edges(users.iter().map(|user| (nodes[user.index()], nodes[value.index()])));
        } else {
            flow.add_edge(exit, nodes[value.index()], ());
        }
    }
    (flow, exit)
}

/// The nodes after `start` up to its post-dominator `end`, unless there are more than `limit`.
fn between(users: &[Vec<Value>], start: Value, end: Value, limit: usize) -> Option<BTreeSet<Value>> {
    let (mut found, mut pending) = (BTreeSet::from([end]), vec![start]);
    while let Some(value) = pending.pop().filter(|_| found.len() <= limit) {
        pending.extend(users[value.index()].iter().filter(|&&user| found.insert(user)));
    }
    (found.len() <= limit).then_some(found)
}
