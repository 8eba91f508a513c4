//! The communication that makes a sharded value whole.

use itertools::Itertools;
use onrush_ir::{Dim, Graph, Reducer, Scalar, Type, Value};

use super::family::Shares;
use super::mesh::Team;
use super::parts::{join, shape_of_part, with_axis};
use super::sharding::Cut;

/// What a reducer makes of the tensors of all members, on each of them.
pub(super) fn reduce(graph: &mut Graph, x: Value, reducer: Reducer, team: &Team) -> Value {
    if reducer == Reducer::Sum {
        return graph.all_reduce(x, team.group);
    }
    let shape = graph.shape(x).to_vec();
    // The transports' own maximum and minimum do not keep a NaN. These tensors are results of reductions, and small.
    let row = graph.reshape(x, &[&[Dim::ONE], &shape[..]].concat());
    let rows = graph.all_gather(row, team.group, vec![Dim::ONE; team.size()]);
    let reduced = graph.reduce(reducer, rows, &[0]);
    graph.reshape(reduced, &shape)
}

/// The whole of a split tensor, on each member. `size` is that of the cut's axis.
pub(super) fn gather(graph: &mut Graph, part: Value, cut: &Cut, shares: &Shares, size: &Dim, team: &Team) -> Value {
    let own = graph.shape(part).to_vec();
    let shapes = (0..team.size()).map(|member| shape_of_part(&own, cut, shares, member)).collect_vec();
    let counts = shapes.iter().map(|shape| shape.iter().product::<Dim>()).collect_vec();
    let flat = graph.reshape(part, std::slice::from_ref(&counts[team.index]));
    let all = graph.all_gather(flat, team.group, counts.clone());
    let mut view = |start: Dim, shape: &[Dim]| {
        let elements = graph.narrow(all, 0, start, shape.iter().product::<Dim>());
        graph.reshape(elements, shape)
    };
    if cut.is_plain() && own[..cut.axis].iter().all(|size| *size == 1) {
        return view(Dim::ZERO, &with_axis(&own, cut.axis, std::slice::from_ref(size)));
    }
    let parts = (0..team.size()).map(|member| view(counts[..member].iter().sum(), &shapes[member])).collect_vec();
    join(graph, &parts, cut, shares, size)
}

/// The same on the first member alone, to which the others send their parts.
pub(super) fn gather_on_first(
    graph: &mut Graph,
    part: Value,
    cut: &Cut,
    shares: &Shares,
    size: &Dim,
    team: &Team,
) -> Option<Value> {
    let own = graph.shape(part).to_vec();
    let parts = parts_on_first(graph, part, |member| shape_of_part(&own, cut, shares, member), team)?;
    Some(join(graph, &parts, cut, shares, size))
}

/// The members' tensors, which have these lengths along an axis, joined along it on the first member.
pub(super) fn collect(graph: &mut Graph, x: Value, axis: usize, lengths: &[Dim], team: &Team) -> Option<Value> {
    let own = graph.shape(x).to_vec();
    let parts = parts_on_first(graph, x, |member| with_axis(&own, axis, &lengths[member..=member]), team)?;
    Some(graph.concat(&parts, axis))
}

/// What a rank other than the first yields for an output.
pub(super) fn stand_in(graph: &mut Graph, ty: &Type) -> Value {
    graph.splat(Scalar::zero(ty.dtype), &vec![Dim::ZERO; ty.shape.len()])
}

fn parts_on_first(graph: &mut Graph, own: Value, shape: impl Fn(usize) -> Vec<Dim>, team: &Team) -> Option<Vec<Value>> {
    if team.index != 0 {
        graph.send(own, team.group, 0);
        return None;
    }
    let dtype = graph.dtype(own);
    let others =
        (1..team.size()).map(|member| graph.receive(team.group, member as u32, Type::new(dtype, shape(member))));
    Some([own].into_iter().chain(others).collect())
}
