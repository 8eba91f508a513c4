//! Brings a value from one sharding to another.
//!
//! | from | to | by |
//! |---|---|---|
//! | replicated | split | a slice |
//! | split | replicated | an all-gather |
//! | partial | replicated | an all-reduce |
//! | routed | partial | zeroing the rows of other ranks |
//!
//! Any other change is a chain of these. Slices come last, so that no axis is ever split for two kinds.

use itertools::{Itertools, izip};
use onrush_ir::{Binary, Graph, Op, Reducer, Scalar, Type, Value};

use super::Emitter;
use crate::axes::inverse;
use crate::parallel::factors::backward;
use crate::parallel::family::Family;
use crate::parallel::sharding::Sharding::{self, Partial, Replicated, Routed, Split};
use crate::parallel::{exchange, parts};

impl Emitter<'_> {
    /// An old value, whose node has been built, in this sharding for each kind.
    pub(super) fn get(&mut self, value: Value, wanted: &[Sharding]) -> Value {
        let key = (value, wanted.to_vec());
        if let Some(&built) = self.built.get(&key) {
            return built;
        }
        let built = self.view_of_part(value, wanted).unwrap_or_else(|| self.last_change(value, wanted));
        self.built.insert(key, built);
        built
    }

    fn last_change(&mut self, value: Value, wanted: &[Sharding]) -> Value {
        let (found, shape) = (self.splits.result(value), self.splits.graph.shape(value));
        let changed = (0..wanted.len()).filter(|&kind| found[kind] != wanted[kind]);
        let kind = changed.max_by_key(|&kind| wanted[kind].cut().is_some()).expect("the value itself is built");
        let before = match (&found[kind], &wanted[kind]) {
            (_, Split(..) | Routed { .. }) => Replicated,
            (Routed { .. }, Replicated) => Partial(Reducer::Sum),
            (found, _) => found.clone(),
        };
        let mut earlier = wanted.to_vec();
        earlier[kind] = before.clone();
        let x = self.get(value, &earlier);
        match (before, &wanted[kind]) {
            (Replicated, Split(cut, family)) => {
                let shares = self.shares(kind, *family);
                parts::take(&mut self.graph, x, cut, &shares)
            }
            (Replicated, _) => x,
            (Routed { list, experts }, _) => self.own_rows(x, wanted, kind, list, experts),
            (Partial(reducer), _) => {
                let team = self.team(kind);
                self.as_it_lies(value, x, |graph, x, _| exchange::reduce(graph, x, reducer, team))
            }
            (Split(cut, family), _) => {
                let (shares, team) = (self.shares(kind, family), self.team(kind));
                self.as_it_lies(value, x, |graph, x, places| {
                    exchange::gather(graph, x, &cut.on(places[cut.axis]), &shares, &shape[cut.axis], team)
                })
            }
        }
    }

    /// A part of a replicated view, as the view of a part. So a bias or a table is cut before it is stored.
    fn view_of_part(&mut self, value: Value, wanted: &[Sharding]) -> Option<Value> {
        let (old, node) = (self.splits.graph, &self.splits.graph[value]);
        let is_replicated = |value| self.splits.result(value).iter().all(|found| *found == Replicated);
        let is_view = matches!(node.op, Op::Broadcast | Op::Transpose { .. } | Op::Reshape);
        (is_view && is_replicated(value) && is_replicated(node.operands[0])).then_some(())?;
        let of_operand = izip!(&self.splits.kinds, wanted).map(|(rules, sharding)| {
            let Split(cut, family) = sharding else { return Some(Replicated) };
            let (mut way, units) = (backward(old, value, cut)?, rules.families.units(*family));
            way.sizes().all(|size| size.exact_div(units).is_some()).then_some(())?;
            Some(way.operands.remove(0).map_or(Replicated, |cut| Split(cut, *family)))
        });
        let of_operand: Vec<Sharding> = of_operand.collect::<Option<_>>()?;
        of_operand.iter().filter_map(|sharding| Some(sharding.cut()?.axis)).all_unique().then_some(())?;
        let (x, shape) = (self.get(node.operands[0], &of_operand), self.shape(value, wanted));
        Some(self.graph.add(node.op.clone(), &[x], Type::new(node.ty.dtype, shape)))
    }

    /// Zeroes the rows whose experts are on other ranks. The last rank also has the rows that have no expert.
    fn own_rows(&mut self, x: Value, shardings: &[Sharding], kind: usize, list: Value, experts: Family) -> Value {
        let of_list = |sharding: &Sharding| match sharding.cut() {
            Some(cut) if cut.axis == 0 => sharding.clone(),
            _ => Replicated,
        };
        let list = self.get(list, &shardings.iter().map(of_list).collect_vec());
        let (shares, team, graph) = (self.shares(kind, experts), self.team(kind), &mut self.graph);
        let end = &shares.starts[team.index + 1] + i64::from(team.index + 1 == team.size());
        let [start, end] = [&shares.starts[team.index], &end].map(|bound| graph.dim_value(bound));
        let is_own = is_within(graph, list, start, end);
        let shape = graph.shape(x).to_vec();
        let column = shape.iter().enumerate().map(|(axis, size)| if axis == 0 { size.clone() } else { 1.into() });
        let is_own = graph.reshape(is_own, &column.collect_vec());
        let (is_own, zero) = (graph.broadcast(is_own, &shape), graph.constant(Scalar::zero(graph.dtype(x))));
        graph.select(is_own, x, zero)
    }

    /// Communicates an image with its channels last, as the layout pass will store it. `work` gets each axis's place.
    fn as_it_lies(&mut self, value: Value, x: Value, work: impl FnOnce(&mut Graph, Value, &[usize]) -> Value) -> Value {
        let mut order = (0..self.graph.rank(x)).collect_vec();
        if self.images[value.index()] {
            order[1..].rotate_left(1);
        }
        let places = inverse(&order);
        let stored = self.graph.transpose(x, &order);
        let result = work(&mut self.graph, stored, &places);
        self.graph.transpose(result, &places)
    }
}

/// Whether each element is in `start..end`.
pub(super) fn is_within(graph: &mut Graph, x: Value, start: Value, end: Value) -> Value {
    let (after, before) = (graph.binary(Binary::LessOrEqual, start, x), graph.binary(Binary::Less, x, end));
    graph.binary(Binary::And, after, before)
}
