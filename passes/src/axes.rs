//! Which part of each operand an op needs for a range of positions along one axis of its result.
//!
//! Whatever computes a part of a value reads this one description: a tile, the last position, a shard.

use itertools::Itertools;
use onrush_ir::graph::{Coordinate, WindowAxis};
use onrush_ir::{Dim, Graph, Op, Value};

/// The axis of an operand that runs with one of the result, and how positions on it follow from the result's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Link {
    pub axis: usize,
    pub follows: Follows,
}

/// What position `i` of the result needs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Follows {
    /// Position `i`.
    Same,
    /// Position `i`, unless the operand turns out to have only one.
    Stretched,
    /// Those of the `reach` positions from `i * stride - before` on that exist.
    Window { stride: i64, before: Dim, reach: Dim },
    /// The `i`th run of so many positions.
    Run(Dim),
    /// Position `i` divided by this.
    Shared(Dim),
}

/// For each operand, its link to this axis of a value, or `None` if all of it is needed. There is no answer at all if
/// computing part of the axis saves nothing, or would take part of a weight that is stored in panels.
pub(crate) fn links(graph: &Graph, value: Value, axis: usize) -> Option<Vec<Option<Link>>> {
    let node = &graph[value];
    let (from, to) = (graph.shape(*node.operands.first()?), &node.ty.shape);
    let same = |axis: usize| Some(Link { axis, follows: Follows::Same });
    let window = |stride: i64, before: Dim, reach: Dim| {
        let is_same = stride == 1 && before == 0 && reach == 1 && from[axis] == to[axis];
        if is_same { same(axis) } else { Some(Link { axis, follows: Follows::Window { stride, before, reach } }) }
    };
    let sliding = |axes: &[WindowAxis]| match (axis + axes.len()).checked_sub(to.len()).map(|at| &axes[at]) {
        Some(along) => window(along.stride, along.before.clone(), (&along.size - 1) * along.dilation + 1),
        None => same(axis),
    };
    let elementwise = |operands: &[Value]| operands.iter().map(|&x| same(axis).filter(|_| graph.rank(x) > 0)).collect();
    Some(match &node.op {
        Op::Map(_) | Op::Arrange { .. } => elementwise(&node.operands),
        Op::Reshape => vec![Some(through_reshape(from, to, axis)?)],
        Op::Transpose { order } => vec![same(order[axis])],
        Op::Broadcast if from[axis] == to[axis] => vec![same(axis)],
        Op::Broadcast if from[axis] == 1 => vec![None],
        Op::Broadcast => vec![Some(Link { axis, follows: Follows::Stretched })],
        Op::Slice { starts, steps } => {
            vec![window(steps[axis].known().filter(|&step| step > 0)?, Dim::ZERO - &starts[axis], Dim::ONE)]
        }
        Op::Pad { before } => vec![window(1, before[axis].clone(), Dim::ONE), None],
        Op::Concat { axis: along } | Op::Scan { axis: along, .. } if *along != axis => elementwise(&node.operands),
        Op::Gather { coordinates } => {
            let shared: Vec<usize> = (0..from.len()).filter(|&at| coordinates[at] == Coordinate::Axis(axis)).collect();
            let data = match shared[..] {
                [] => None,
                [only] if from[only] == to[axis] && graph.as_constant(node.operands[0]).is_none() => same(only),
                _ => return None,
            };
            [vec![data], elementwise(&node.operands[1..])].concat()
        }
        Op::Reduce { axes, .. } if !axes.contains(&axis) => vec![same(axis)],
        Op::Window { axes, .. } => vec![sliding(axes)],
        Op::Sort { .. } if axis + 1 < to.len() => vec![same(axis)],
        Op::Contract => match graph.rank(node.operands[1]) - 2 {
            batch if (batch..to.len() - 1).contains(&axis) => vec![same(axis), None],
            _ if graph.as_constant(node.operands[1]).is_some() => return None,
            batch if axis < batch => vec![same(axis), same(axis)],
            batch => vec![None, same(batch + 1)],
        },
        Op::Conv { axes, .. } if axis != 1 => vec![sliding(axes), None],
        Op::Attention(_) if axis + 1 < to.len() => {
            let is_linked = |operand: usize| axis + 2 < to.len() || !matches!(operand, 1 | 2);
            (0..node.operands.len()).map(|operand| same(axis).filter(|_| is_linked(operand))).collect()
        }
        _ => return None,
    })
}

/// The order of axes that undoes a transposition.
pub(crate) fn inverse(order: &[usize]) -> Vec<usize> {
    (0..order.len()).sorted_by_key(|&position| order[position]).collect()
}

/// An axis survives a reshape if it begins where one of the operand's does, and one's size divides the other's.
fn through_reshape(from: &[Dim], to: &[Dim], axis: usize) -> Option<Link> {
    let before: Dim = to[..axis].iter().product();
    let begins_there = |source: &usize| from[..*source].iter().product::<Dim>() == before;
    let sources: Vec<usize> = (0..from.len()).filter(begins_there).collect();
    if let Some(&source) = sources.iter().find(|&&source| from[source] == to[axis]) {
        return Some(Link { axis: source, follows: Follows::Same });
    }
    let source = *sources.last().filter(|&&source| from[source] != 0 && to[axis] != 0)?;
    let run = from[source].exact_div(&to[axis]).map(Follows::Run);
    Some(Link { axis: source, follows: run.or_else(|| to[axis].exact_div(&from[source]).map(Follows::Shared))? })
}
