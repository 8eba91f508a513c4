//! Finds the values that share a set of channels.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use onrush_ir::{DType, Dim, Graph, Op, Value, Weight};

/// A product, or a convolution of one group, with a constant.
pub(super) struct Multiplier<'g> {
    pub weight: &'g Weight,
    /// The axes of the weight for the channels that come in, and for those that go out.
    pub depth_axis: usize,
    pub column_axis: usize,
    /// The axis of the channels in the operand, and in the result.
    pub result_axis: usize,
}

impl<'g> Multiplier<'g> {
    pub fn of(graph: &'g Graph, value: Value) -> Option<Self> {
        let weight = float_weight(graph, value)?;
        match graph[value].op {
            Op::Contract if weight.shape().len() == 2 => {
                Some(Multiplier { weight, depth_axis: 0, column_axis: 1, result_axis: graph.rank(value) - 1 })
            }
            Op::Conv { groups: 1, .. } => Some(Multiplier { weight, depth_axis: 1, column_axis: 0, result_axis: 1 }),
            _ => None,
        }
    }
}

fn float_weight(graph: &Graph, value: Value) -> Option<&Weight> {
    graph
        .as_constant(*graph[value].operands.get(1)?)
        .filter(|weight| weight.dtype() == DType::F32 && !weight.is_empty())
}

/// The filters of a convolution that makes each channel from the same one alone.
pub(super) fn depthwise_filters(graph: &Graph, value: Value) -> Option<&Weight> {
    let Op::Conv { groups: groups @ 2.., .. } = graph[value].op else { return None };
    float_weight(graph, value).filter(|filters| filters.shape()[..2] == [groups, 1])
}

/// Values in which channel `c` depends on channel `c` of other members alone, or on column `c` of a weight. Nothing
/// reads them but each other and the sinks.
pub(super) struct Web {
    pub channels: usize,
    /// Each member, with the axis of its channels. In an image that is flattened for a product, each is a run of it.
    pub axes: BTreeMap<Value, usize>,
    /// The multipliers that sum over the channels.
    pub sinks: BTreeSet<Value>,
}

impl Web {
    /// `None` if the channels mix or escape anywhere. Either way, the members that were reached are added to `seen`.
    pub fn around(
        graph: &Graph,
        users: &[Vec<Value>],
        start: Value,
        axis: usize,
        seen: &mut HashSet<Value>,
    ) -> Option<Web> {
        let channels = graph.shape(start)[axis].known()? as usize;
        let (mut web, mut pending) =
            (Web { channels, axes: BTreeMap::new(), sinks: BTreeSet::new() }, vec![(start, axis)]);
        while let Some((value, axis)) = pending.pop() {
            if let Some(known) = web.axes.insert(value, axis) {
                (known == axis).then_some(())?;
                continue;
            }
            seen.insert(value);
            (graph.shape(value)[axis] == channels as i64 && !graph.outputs.contains(&value)).then_some(())?;
            pending.extend(carriers(graph, value, axis)?);
            for &user in &users[value.index()] {
                if Multiplier::of(graph, user).is_some_and(|sink| sink.result_axis == axis) {
                    web.sinks.insert(user);
                    continue;
                }
                if flattens(graph, user, axis) {
                    let is_sink =
                        |&next: &Value| graph[next].op == Op::Contract && Multiplier::of(graph, next).is_some();
                    (users[user.index()].iter().all(is_sink) && !graph.outputs.contains(&user)).then_some(())?;
                    web.axes.insert(user, graph.rank(user) - 1);
                    web.sinks.extend(&users[user.index()]);
                    continue;
                }
                let carries =
                    |&along: &usize| carriers(graph, user, along).is_some_and(|all| all.contains(&(value, axis)));
                pending.push((user, (0..graph.rank(user)).find(carries)?));
            }
        }
        Some(web)
    }
}

/// Whether a value joins an axis of its operand with all the later ones, which hold several elements.
fn flattens(graph: &Graph, value: Value, axis: usize) -> bool {
    let from = &graph.shape(graph[value].operands[0]);
    graph[value].op == Op::Reshape && {
        let joined = from[axis..].iter().product::<Dim>();
        joined.known().is_some_and(|size| size > 0)
            && joined != from[axis]
            && graph.shape(value).last() == Some(&joined)
    }
}

/// Whether an operand of a member is free to have fewer channels for that member alone: a constant, or the same for
/// every channel.
fn is_side_operand(graph: &Graph, value: Value, axis: usize) -> bool {
    let is_repeated = |x: Value| graph.as_constant(x).is_some() || graph.shape(x)[axis] == 1;
    match graph[value].op {
        Op::Broadcast => is_repeated(graph[value].operands[0]),
        _ => graph.rank(value) == 0 || graph.as_constant(value).is_some(),
    }
}

/// The operands that an axis of a value comes from, position by position, each with its own axis. `None` if the op
/// mixes or moves the positions.
fn carriers(graph: &Graph, value: Value, axis: usize) -> Option<Vec<(Value, usize)>> {
    if let Some(source) = Multiplier::of(graph, value) {
        return (axis == source.result_axis).then(Vec::new);
    }
    let (node, shape) = (&graph[value], graph.shape(value));
    let from = graph.shape(*node.operands.first()?);
    let along = match &node.op {
        Op::Map(_) => {
            let operands = node.operands.iter().filter(|&&operand| !is_side_operand(graph, operand, axis));
            return Some(operands.map(|&operand| (operand, axis)).collect());
        }
        Op::Reshape => {
            let after = |shape: &[Dim], axis: usize| shape[axis + 1..].iter().product::<Dim>();
            (0..from.len()).find(|&old| from[old] == shape[axis] && after(from, old) == after(shape, axis))?
        }
        Op::Transpose { order } => order[axis],
        Op::Broadcast => axis,
        Op::Slice { starts, steps } if starts[axis] == 0 && steps[axis] == 1 => axis,
        Op::Pad { before } if before[axis] == 0 => axis,
        Op::Reduce { axes, .. } if !axes.contains(&axis) => axis,
        Op::Window { axes, .. } if axis < shape.len() - axes.len() => axis,
        Op::Conv { .. } if axis == 1 && depthwise_filters(graph, value).is_some() => axis,
        _ => return None,
    };
    (from[along] == shape[axis]).then(|| vec![(node.operands[0], along)])
}
