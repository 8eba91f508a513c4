//! Which nodes of a graph matter, and in what order.

use std::collections::{HashMap, HashSet};

use crate::error::{Quoted, Result};
use crate::file::proto::{GraphProto, NodeProto};

/// The nodes that `wanted` depends on. They keep the file's order, except that each comes after those it reads from.
pub fn schedule<'m>(nodes: &'m [NodeProto], wanted: &[&str]) -> Result<Vec<&'m NodeProto>> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if let Some(other) = producers.insert(name.as_str(), index) {
                return Err(invalid!("{} is computed twice, by {} and by {node}", Quoted(name), nodes[other]));
            }
        }
    }
    let producers_of = |names: &[&str]| names.iter().filter_map(|name| producers.get(name).copied()).collect();
    let mut sources: Vec<Vec<usize>> = nodes.iter().map(|node| producers_of(&reads(node))).collect();

    let (mut is_live, mut pending) = (vec![false; nodes.len()], producers_of(wanted));
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut is_live[index], true) {
            pending.extend(&sources[index]);
        }
    }

    let (mut is_entered, mut is_placed) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    let (mut order, mut path) = (vec![], vec![]);
    for root in (0..nodes.len()).filter(|&index| is_live[index]) {
        path.push(root);
        while let Some(&index) = path.last() {
            is_entered[index] = true;
            match sources[index].pop() {
                Some(source) if is_placed[source] => {}
                Some(source) if is_entered[source] => {
                    let (node, other) = (&nodes[index], &nodes[source]);
                    return Err(invalid!("the graph has a cycle: {node} reads from {other}, which depends on it"));
                }
                Some(source) => path.push(source),
                None => {
                    if !std::mem::replace(&mut is_placed[index], true) {
                        order.push(&nodes[index]);
                    }
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}

/// The names that a node reads, itself or in its graphs.
pub fn reads(node: &NodeProto) -> Vec<&str> {
    node.input.iter().map(String::as_str).chain(node.graphs().flat_map(free_names)).collect()
}

/// The names that a graph takes from those around it.
fn free_names(graph: &GraphProto) -> Vec<&str> {
    let computed = graph.node.iter().flat_map(|node| &node.output);
    let own = graph.input.iter().map(|input| &input.name).chain(computed).map(String::as_str);
    let mut seen: HashSet<&str> = own.chain(graph.initializer_names()).collect();
    let read = graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|output| output.name.as_str()));
    read.filter(|name| seen.insert(name)).collect()
}
