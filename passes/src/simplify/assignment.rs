//! Recognises a scatter that assigns to a slice, which is how exporters write `x[..., a:b] = y`.
//!
//! They spell out every position of the slice in an index tensor that is several times the size of the data. When each
//! coordinate is a start plus the position along one axis of the updates, no two updates collide and no index is needed.
//! A mask that is patched in this way stays an expression, and is never stored.

use onrush_ir::graph::Coordinate;
use onrush_ir::{Binary, DType, Dim, Graph, Op, Scalar, ScalarOp, Symbol, Value, Weight};

use crate::fusion::{Position, reads};
use crate::layout::Orders;

/// Bounds the nodes that are followed for one coordinate.
const FUEL: usize = 64;

pub(super) fn recognise(old: &Graph) -> Graph {
    let mut orders = Orders::new(false);
    orders.update(old);
    old.rebuild(|graph, value, new| {
        let node = &old[value];
        let Op::Scatter { coordinates, combine: None } = &node.op else { return None };
        let (starts, lengths) = slice_of(old, &orders, value, coordinates)?;
        let (data, shape) = (new[node.operands[0].index()], &node.ty.shape);
        let updates = graph.reshape(new[node.operands[1].index()], &lengths);

        let fits =
            |axis: usize| Dim::ZERO.at_most(&starts[axis]) && (&starts[axis] + &lengths[axis]).at_most(&shape[axis]);
        let is_in_memory = matches!(graph[data].op, Op::Input(_) | Op::Result(_) | Op::UpdateSlice { .. });
        if lengths == *shape && starts.iter().all(|start| *start == 0) {
            return Some(updates);
        } else if is_in_memory && (0..shape.len()).all(fits) {
            return Some(graph.update_slice(data, updates, &starts));
        }
        // Padding crops what is out of range, as a scatter drops it.
        let placed = |x: Value, dtype: DType, graph: &mut Graph| {
            let zero = graph.constant(Scalar::zero(dtype));
            graph.pad(x, &starts, shape, zero)
        };
        let all = graph.splat(Scalar::bool(true), &lengths);
        let (is_assigned, updates) = (placed(all, DType::Bool, graph), placed(updates, node.ty.dtype, graph));
        Some(graph.select(is_assigned, updates, data))
    })
}

/// The start and the length along each axis of the data, if the updates fill such a box in their own order.
fn slice_of(
    graph: &Graph,
    orders: &Orders,
    scatter: Value,
    coordinates: &[Coordinate],
) -> Option<(Vec<Dim>, Vec<Dim>)> {
    let operands = &graph[scatter].operands;
    let indices: Vec<Symbol> = (0..).zip(graph.shape(operands[1])).map(|(id, size)| Symbol::index(id, size)).collect();
    let at = Position::of(&indices);
    let (mut unused, mut lookups) = (indices.iter().filter(|index| *index.extent() != 1), operands[2..].iter());
    let mut along = |coordinate: &Coordinate| {
        let position = match coordinate {
            Coordinate::Axis(axis) => at.index[*axis].clone(),
            Coordinate::Lookup => formula(graph, orders, *lookups.next()?, &at, &mut { FUEL })?,
        };
        if !position.has_index() {
            return Some((position, Dim::ONE));
        }
        let index = unused.next()?;
        Some((position - index, index.extent().clone())).filter(|(start, _)| !start.has_index())
    };
    let slice = coordinates.iter().map(&mut along).collect::<Option<_>>()?;
    unused.next().is_none().then_some(slice)
}

/// An element of an `I64` tensor, if its position alone decides it.
fn formula(graph: &Graph, orders: &Orders, value: Value, at: &Position, fuel: &mut usize) -> Option<Dim> {
    *fuel = fuel.checked_sub(1)?;
    let op = &graph[value].op;
    match op {
        Op::Iota => return Some(at.index[0].clone()),
        Op::DimValue(dim) => return Some(dim.clone()),
        Op::Constant(weight) => return progression(weight, &at.index),
        Op::Concat { .. } | Op::Map(ScalarOp::Binary(Binary::Add | Binary::Sub)) => {}
        _ if op.is_view() => {}
        _ => return None,
    }
    let found = reads(graph, orders, value, at, &mut |_| unreachable!("none of these reduces")).reads;
    let operands = found
        .iter()
        .map(|read| read.conditions.is_empty().then(|| formula(graph, orders, read.operand, &read.at, fuel))?);
    match (op, &operands.collect::<Option<Vec<Dim>>>()?[..]) {
        (Op::Map(ScalarOp::Binary(Binary::Add)), [a, b]) => Some(a + b),
        (Op::Map(_), [a, b]) => Some(a - b),
        (_, [only]) => Some(only.clone()),
        _ => None,
    }
}

/// An element of a constant, if over the axes whose position is open it stays the same, or counts along one of them.
fn progression(weight: &Weight, index: &[Dim]) -> Option<Dim> {
    let strides = weight.strides();
    let open: Vec<usize> = (0..index.len()).filter(|&axis| index[axis].known().is_none()).collect();
    let start = index
        .iter()
        .zip(&strides)
        .map(|(position, &stride)| position.known().unwrap_or(0) as usize * stride as usize)
        .sum();
    let (shape, steps): (Vec<usize>, Vec<isize>) =
        open.iter().map(|&axis| (weight.shape()[axis], strides[axis])).unzip();
    let part = (start < weight.len()).then(|| weight.view(&shape, start, &steps))?;

    let (first, places) = (part.get(0).to_i128(), part.strides());
    let counting = (0..open.len()).find(|&axis| shape[axis] > 1 && part.get(places[axis] as usize).to_i128() != first);
    let expected = |at: usize| first + counting.map_or(0, |axis| at / places[axis] as usize % shape[axis]) as i128;
    let mut offsets = 0..;
    let holds = part
        .chunks()
        .all(|chunk| chunk.iter().zip(&mut offsets).all(|(element, at)| element.to_i128() == expected(at)));
    holds.then(|| counting.map_or(Dim::ZERO, |axis| index[open[axis]].clone()) + first as i64)
}
