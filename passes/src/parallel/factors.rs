//! What a split of one axis means for the rest of a node.
//!
//! A factor is one loop of an op, as a letter is of an einsum: the axes that run together, and whether the result keeps
//! them. Most come from [`links`]. Those added here are the ones that only ranks split: sums, and axes of weights.

use itertools::Itertools;
use onrush_ir::graph::Coordinate;
use onrush_ir::{Dim, Graph, Op, Reducer, Value};

use super::sharding::Cut;
use crate::axes::{Follows, Link, links};
use crate::experts::routing_list;

/// The operands that matter to sharding. A grouped product has its routing list in place of the tables made from it.
pub(super) fn operands(graph: &Graph, value: Value) -> Vec<Value> {
    let all = &graph[value].operands;
    match routing_list(graph, value) {
        Some(list) => [&[all[0], list], &all[Op::FIRST_MATRIX..]].concat(),
        None => all.clone(),
    }
}

/// One way for each rank to compute a part of a node by itself.
#[derive(Clone, Debug)]
pub(super) struct Way {
    /// How each operand must be split, if at all.
    pub operands: Vec<Option<Cut>>,
    pub result: Yield,
    /// What the units must divide, besides the runs of the cuts.
    pub groups: Option<Dim>,
}

#[derive(Clone, Debug)]
pub(super) enum Yield {
    Split(Cut),
    Partial(Reducer),
}

impl Way {
    /// Every size that the units must divide.
    pub fn sizes(&self) -> impl Iterator<Item = &Dim> {
        self.operands.iter().flatten().chain(self.cut()).flat_map(|cut| &cut.runs).chain(&self.groups)
    }

    pub fn cut(&self) -> Option<&Cut> {
        match &self.result {
            Yield::Split(cut) => Some(cut),
            Yield::Partial(_) => None,
        }
    }
}

/// The way that takes an operand as it is split.
pub(super) fn forward(graph: &Graph, value: Value, operand: usize, cut: &Cut) -> Option<Way> {
    let node = &graph[value];
    let unary = |result: Cut| Way { operands: vec![Some(cut.clone())], result: Yield::Split(result), groups: None };
    if node.op == Op::Reshape {
        return cut.reshaped(graph.shape(node.operands[0]), &node.ty.shape).map(unary);
    }
    if let Some((from, to)) = sliced_range(graph, value, cut.axis) {
        let edges = cut.edges().filter(|edges| edges.contains(&from) && edges.contains(&to))?;
        let inside = edges.into_iter().filter(|edge| (from..=to).contains(edge)).map(|edge| edge - from);
        return Some(unary(Cut::between(cut.axis, &inside.collect_vec())));
    }
    let mut all = (0..node.ty.shape.len()).filter_map(|axis| kept(graph, value, axis)).chain(summed(graph, value));
    all.find(|factor| factor.operands[operand] == Some(cut.axis))?.way(graph, value, cut)
}

/// The way that gives a result that is split so.
pub(super) fn backward(graph: &Graph, value: Value, cut: &Cut) -> Option<Way> {
    let node = &graph[value];
    let unary = |operand: Cut| Way { operands: vec![Some(operand)], result: Yield::Split(cut.clone()), groups: None };
    if node.op == Op::Reshape {
        return cut.reshaped(&node.ty.shape, graph.shape(node.operands[0])).map(unary);
    }
    if let Some((from, _)) = sliced_range(graph, value, cut.axis) {
        let size = graph.shape(node.operands[0])[cut.axis].known()?;
        let edges = [0].into_iter().chain(cut.edges()?.into_iter().map(|edge| from + edge)).chain([size]);
        return Some(unary(Cut::between(cut.axis, &edges.dedup().collect_vec())));
    }
    kept(graph, value, cut.axis)?.way(graph, value, cut)
}

/// The positions that a slice takes along an axis, if they are a known range and not all.
pub(super) fn sliced_range(graph: &Graph, value: Value, axis: usize) -> Option<(i64, i64)> {
    let Op::Slice { starts, steps } = &graph[value].op else { return None };
    let (from, length) = (starts[axis].known()?, graph.shape(value)[axis].known()?);
    let is_part = steps[axis] == 1 && length > 0 && graph.shape(graph[value].operands[0])[axis] != length;
    is_part.then_some((from, from + length))
}

struct Factor {
    /// The axis of each operand.
    operands: Vec<Option<usize>>,
    /// The axis of the result, or else what reduces the factor away.
    result: Result<usize, Reducer>,
    /// If this is set the axes differ in size, and each is made of so many groups.
    groups: Option<Dim>,
}

impl Factor {
    fn way(self, graph: &Graph, value: Value, cut: &Cut) -> Option<Way> {
        let looks_up = matches!(graph[value].op, Op::Gather { .. }) && self.result.is_err();
        if (self.groups.is_some() || looks_up) && !cut.is_plain() {
            return None;
        }
        let on = |x: Value, axis: usize| match self.groups {
            Some(_) => Cut::plain(axis, &graph.shape(x)[axis]),
            None => cut.on(axis),
        };
        let cuts = operands(graph, value).into_iter().zip(&self.operands).map(|(x, axis)| Some(on(x, (*axis)?)));
        let result = self.result.map_or_else(Yield::Partial, |axis| Yield::Split(on(value, axis)));
        Some(Way { operands: cuts.collect(), result, groups: self.groups })
    }
}

/// The axes that run with one of the result, position by position.
fn kept(graph: &Graph, value: Value, axis: usize) -> Option<Factor> {
    let node = &graph[value];
    let size = |operand: usize, axis: usize| &graph.shape(node.operands[operand])[axis];
    let mut groups = None;
    let operands = match &node.op {
        Op::Contract if axis + 1 == node.ty.shape.len() => vec![None, Some(graph.rank(node.operands[1]) - 1)],
        Op::Contract => vec![Some(axis), (axis + 2 < graph.rank(node.operands[1])).then_some(axis)],
        Op::Grouped if axis == 0 => grouped(graph, value, [Some(0), Some(0), None])?,
        Op::Grouped => grouped(graph, value, [None, None, Some(1)])?,
        Op::Conv { groups: 1, .. } if axis == 1 => vec![None, Some(0)],
        Op::Conv { groups: count, .. } if axis == 1 => {
            groups = Some(Dim::new(*count as i64));
            vec![Some(1), Some(0)]
        }
        Op::UpdateSlice { starts } if starts[axis] == 0 && size(0, axis) == size(1, axis) => vec![Some(axis); 2],
        Op::Scatter { coordinates, .. } => {
            let Coordinate::Axis(other) = coordinates[axis] else { return None };
            let is_alone = coordinates.iter().filter(|&&it| it == coordinates[axis]).count() == 1;
            (is_alone && size(0, axis) == size(1, other)).then_some(())?;
            (0..node.operands.len()).map(|operand| Some(if operand == 0 { axis } else { other })).collect()
        }
        _ => {
            let same = |link: Option<Link>| match link {
                Some(Link { axis, follows }) => (follows == Follows::Same).then_some(Some(axis)),
                None => Some(None),
            };
            links(graph, value, axis)?.into_iter().map(same).collect::<Option<_>>()?
        }
    };
    Some(Factor { operands, result: Ok(axis), groups })
}

/// The axes that the op reduces away. A lookup is a sum too: the ranks that lack an element give zero.
fn summed(graph: &Graph, value: Value) -> Vec<Factor> {
    let node = &graph[value];
    let factor = |reducer, operands| Factor { operands, result: Err(reducer), groups: None };
    let rank = |operand: usize| graph.rank(node.operands[operand]);
    match &node.op {
        Op::Contract => vec![factor(Reducer::Sum, vec![Some(rank(0) - 1), Some(rank(1) - 2)])],
        Op::Grouped => {
            Vec::from_iter(grouped(graph, value, [Some(1), None, Some(0)]).map(|it| factor(Reducer::Sum, it)))
        }
        Op::Conv { groups: 1, .. } => vec![factor(Reducer::Sum, vec![Some(1), Some(1)])],
        Op::Reduce { reducer, axes } => axes.iter().map(|&axis| factor(*reducer, vec![Some(axis)])).collect(),
        Op::Gather { coordinates } if !node.ty.dtype.is_storage_only() => {
            let is_known = |&axis: &usize| graph.shape(node.operands[0])[axis].known().is_some();
            let axes = coordinates.iter().positions(|&it| it == Coordinate::Lookup).filter(is_known);
            let of_data = |axis| (0..node.operands.len()).map(|operand| (operand == 0).then_some(axis)).collect();
            axes.map(|axis| factor(Reducer::Sum, of_data(axis))).collect()
        }
        _ => vec![],
    }
}

/// The axes of a grouped product's operands, given those of its left side, its list and each matrix.
fn grouped(graph: &Graph, value: Value, [lhs, list, matrix]: [Option<usize>; 3]) -> Option<Vec<Option<usize>>> {
    routing_list(graph, value)?;
    Some([vec![lhs, list], vec![matrix; graph[value].operands.len() - Op::FIRST_MATRIX]].concat())
}
