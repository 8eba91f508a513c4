//! The order in memory of each value's axes, should the value be stored.

use std::ops::Index;

use itertools::Itertools;
use onrush_ir::graph::Coordinate;
use onrush_ir::{Dim, Graph, Op, Value};

use crate::axes::inverse;

/// For each value of a graph, its axes from the outermost to the innermost.
///
/// A convolution wants its channels innermost. Every other op keeps what its operand has, so that it reads and writes
/// memory in step, and a transposition is free.
pub(crate) struct Orders {
    propagate: bool,
    orders: Vec<Vec<usize>>,
}

impl Orders {
    /// Without `propagate`, everything is row-major.
    pub fn new(propagate: bool) -> Orders {
        Orders { propagate, orders: vec![] }
    }

    /// Takes in the nodes that were added to the graph since the last call.
    pub fn update(&mut self, graph: &Graph) -> &mut Orders {
        for (value, _) in graph.nodes().skip(self.orders.len()) {
            let order = self.propagate.then(|| self.inherited(graph, value)).flatten();
            self.orders.push(order.unwrap_or_else(|| (0..graph.rank(value)).collect()));
        }
        self
    }

    pub fn is_row_major(&self, graph: &Graph, value: Value) -> bool {
        long_axes(&self[value], graph.shape(value)).is_sorted()
    }

    /// The transposition that makes a value row-major without moving it, and the inverse of that.
    pub fn in_memory(&self, graph: &Graph, value: Value) -> (Vec<usize>, Vec<usize>) {
        let order =
            if self.is_row_major(graph, value) { (0..graph.rank(value)).collect() } else { self[value].clone() };
        let restored = inverse(&order);
        (order, restored)
    }

    /// Whether neighbours along this axis are neighbours in memory.
    pub fn is_innermost(&self, graph: &Graph, value: Value, axis: usize) -> bool {
        graph.shape(value)[axis] == 1 || long_axes(&self[value], graph.shape(value)).last() == Some(axis)
    }

    fn inherited(&self, graph: &Graph, value: Value) -> Option<Vec<usize>> {
        let node = &graph[value];
        let first = || self[node.operands[0]].clone();
        match &node.op {
            Op::Conv { .. } => Some(channels_last(graph.rank(value))),
            Op::Arrange { order } => Some(order.clone()),
            Op::Transpose { order } => {
                first().iter().map(|axis| order.iter().position(|source| source == axis)).collect()
            }
            Op::Reshape => Some(reshaped(&first(), graph.shape(node.operands[0]), graph.shape(value))),
            Op::Map(_) | Op::Concat { .. } => {
                let whole = |operand: &Value| graph.rank(*operand) > 0 && graph[*operand].op != Op::Broadcast;
                let has_whole = node.operands.iter().any(whole);
                let mut candidates = node.operands.iter().filter(|operand| whole(operand) || !has_whole);
                candidates.find(|&&operand| !self.is_row_major(graph, operand)).map(|&operand| self[operand].clone())
            }
            Op::Gather { coordinates } => {
                let stays = |(axis, coordinate): (usize, &Coordinate)| match coordinate {
                    Coordinate::Axis(source) => *source == axis,
                    Coordinate::Lookup => true,
                };
                (coordinates.len() == graph.rank(value) && coordinates.iter().enumerate().all(stays)).then(first)
            }
            Op::Attention(_) => Some(first()).filter(|order| order.last() == Some(&(order.len() - 1))),
            Op::Broadcast | Op::Slice { .. } | Op::Pad { .. } | Op::Scatter { .. } | Op::UpdateSlice { .. } => {
                Some(first())
            }
            Op::Reduce { .. } | Op::Window { .. } | Op::Scan { .. } => Some(first()),
            Op::Input(_) | Op::Constant(_) | Op::Iota | Op::DimValue(_) | Op::Sort { .. } => None,
            Op::Contract | Op::Grouped => None,
            Op::Measure(_) | Op::Require(_) | Op::If(_) | Op::Loop(_) | Op::Collective(..) | Op::Result(_) => None,
        }
    }
}

impl Index<Value> for Orders {
    type Output = Vec<usize>;

    fn index(&self, value: Value) -> &Vec<usize> {
        &self.orders[value.index()]
    }
}

/// The order that moves axis 1 to the inside.
pub(crate) fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// Leaves out the axes of size 1, whose place makes no difference.
pub(crate) fn long_axes(order: &[usize], shape: &[Dim]) -> impl Iterator<Item = usize> {
    order.iter().copied().filter(|&axis| shape[axis] != 1)
}

/// A reshape maps runs of axes to runs of axes. Each new run goes where the innermost axis of its old run was.
fn reshaped(order: &[usize], from: &[Dim], to: &[Dim]) -> Vec<usize> {
    if long_axes(order, from).is_sorted() {
        return (0..to.len()).collect();
    }
    let products = |shape: &[Dim]| -> Vec<Dim> { (1..=shape.len()).map(|end| shape[..end].iter().product()).collect() };
    let (old, new) = (products(from), products(to));
    let (mut old_start, mut new_start) = (0, 0);
    let mut depth = vec![0; to.len()];
    while new_start < to.len() {
        // A run takes the axes of size 1 that follow it.
        let end = |start: usize| Some((old.iter().rposition(|product| *product == new[start])?, start));
        let (old_end, new_end) = (new_start..to.len()).find_map(end).unwrap_or((from.len() - 1, to.len() - 1));
        let new_end = new.iter().rposition(|product| *product == new[new_end]).unwrap_or(new_end);
        let in_run = |axis: &usize| (old_start..=old_end).contains(axis) && from[*axis] != 1;
        depth[new_start..=new_end].fill(order.iter().rposition(in_run).unwrap_or(0));
        (old_start, new_start) = (old_end + 1, new_end + 1);
    }
    (0..to.len()).sorted_by_key(|&axis| depth[axis]).collect()
}

#[cfg(test)]
mod tests {
    use onrush_ir::dim::dims;

    use super::*;

    #[test]
    fn a_reshape_keeps_the_channels_innermost_where_it_can() {
        let after = |to: &[i64]| reshaped(&channels_last(4), &dims(&[2, 6, 4, 5]), &dims(to));
        assert_eq!(after(&[2, 6, 20]), [0, 2, 1]);
        assert_eq!(after(&[2, 3, 2, 4, 5]), [0, 3, 4, 1, 2]);
        assert_eq!(after(&[2, 6, 4, 1, 5, 1]), [0, 2, 3, 4, 5, 1]);
        assert_eq!(after(&[1, 2, 120]), [0, 1, 2]);
    }
}
