//! Builds one rank's graph from the rules of each node.
//!
//! A node is copied with the sizes of the rank's share (`node`). Its operands are first brought from the sharding that
//! they have to the one that it wants (`convert`), which is the only source of collectives. All ranks of a team take
//! the same decisions in the same order, whatever their shares, so their collectives pair up.

mod convert;
mod node;

use std::collections::HashMap;

use itertools::{Itertools, izip};
use onrush_ir::{Dim, Graph, Op, Value};

use super::exchange;
use super::family::{Family, Shares};
use super::mesh::Team;
use super::parts::shape_of_part;
use super::sharding::Sharding::{self, Replicated, Split};
use super::splits::Splits;

/// A rank's place along one kind.
pub(super) enum Seat {
    In(Team),
    /// These rows of the batch, with nobody to talk to.
    Alone {
        start: Dim,
        rows: Dim,
    },
}

/// Where an output must end up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    Everywhere,
    FirstRank,
    /// Each rank keeps what it has.
    InPlace,
}

/// There is a seat for each kind of the splits.
pub(super) fn emit(splits: &Splits, seats: &[Seat], destination: &dyn Fn(usize) -> Destination) -> Graph {
    let old = splits.graph;
    let mut emitter = Emitter { splits, seats, graph: Graph::default(), built: HashMap::new(), images: images(old) };
    let disagreements = splits.disagreements().into_group_map();
    for (value, node) in old.nodes().filter(|(value, _)| splits.live[value.index()]) {
        emitter.graph.origin = node.origin.clone();
        let operands = splits.demands(value).map(|(x, wanted)| emitter.get(x, &wanted)).collect_vec();
        let built = emitter.node(value, operands);
        emitter.built.insert((value, splits.result(value)), built);
        // Communication begins at once, so that it overlaps what is computed before its result is needed.
        disagreements.get(&value).into_iter().flatten().for_each(|wanted| _ = emitter.get(value, wanted));
    }
    let outputs = old.outputs.iter().enumerate().map(|(index, &value)| emitter.deliver(value, destination(index)));
    emitter.graph.outputs = outputs.collect();
    emitter.graph.pruned()
}

struct Emitter<'a> {
    splits: &'a Splits<'a>,
    seats: &'a [Seat],
    graph: Graph,
    /// By old value, and its sharding for each kind.
    built: HashMap<(Value, Vec<Sharding>), Value>,
    /// Whether each old value is likely to lie with its channels last.
    images: Vec<bool>,
}

impl<'a> Emitter<'a> {
    fn deliver(&mut self, value: Value, destination: Destination) -> Value {
        let (found, ty) = (self.splits.result(value), &self.splits.graph[value].ty);
        self.graph.origin = self.splits.graph[value].origin.clone();
        let kept = |sharding: &Sharding| match destination {
            Destination::Everywhere => false,
            Destination::FirstRank => sharding.cut().is_some(),
            Destination::InPlace => true,
        };
        let wanted =
            found.into_iter().map(|sharding| if kept(&sharding) { sharding } else { Replicated }).collect_vec();
        let own = self.get(value, &wanted);
        if destination != Destination::FirstRank {
            return own;
        }
        let is_spare = |(kind, sharding): (usize, &Sharding)| *sharding == Replicated && self.team(kind).index != 0;
        let mut whole = Some(own).filter(|_| !wanted.iter().enumerate().any(is_spare));
        for (kind, sharding) in wanted.iter().enumerate() {
            if let (Some(part), Split(cut, family)) = (whole, sharding) {
                let (shares, team) = (self.shares(kind, *family), self.team(kind));
                whole = exchange::gather_on_first(&mut self.graph, part, cut, &shares, &ty.shape[cut.axis], team);
            }
        }
        whole.unwrap_or_else(|| exchange::stand_in(&mut self.graph, ty))
    }

    fn team(&self, kind: usize) -> &'a Team {
        let Seat::In(team) = &self.seats[kind] else { unreachable!("rows that are taken alone need no communication") };
        team
    }

    fn shares(&self, kind: usize, family: Family) -> Shares {
        let rules = &self.splits.kinds[kind];
        match &self.seats[kind] {
            Seat::In(team) => rules.families.shares(family, rules.kind, team),
            Seat::Alone { start, rows } => {
                let units = rules.families.units(family).clone();
                Shares { units, starts: vec![start.clone()], lengths: vec![rows.clone()], own: 0 }
            }
        }
    }

    /// The shape of this rank's part of an old value.
    fn shape(&self, value: Value, shardings: &[Sharding]) -> Vec<Dim> {
        izip!(0.., shardings).fold(self.splits.graph.shape(value).to_vec(), |shape, (kind, sharding)| match sharding {
            Split(cut, family) => {
                let shares = self.shares(kind, *family);
                shape_of_part(&shape, cut, &shares, shares.own)
            }
            _ => shape,
        })
    }
}

fn images(graph: &Graph) -> Vec<bool> {
    let mut images = vec![false; graph.len()];
    for (value, node) in graph.nodes() {
        images[value.index()] = match node.op {
            Op::Conv { .. } => true,
            Op::Map(_) | Op::Window { .. } | Op::Pad { .. } | Op::Concat { .. } | Op::Slice { .. } => {
                node.operands.iter().any(|x| images[x.index()])
            }
            _ => false,
        };
    }
    images
}
