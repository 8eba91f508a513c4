//! Lists the heavy ops of a graph in order, with what each costs and what a cut before it would send.

use std::collections::HashMap;

use onrush_ir::{Graph, Op, Value, Weight};

use super::cost;
use crate::estimate::Estimator;

/// A smaller table may as well be on every stage that looks something up in it.
const LARGE_TABLE: usize = 1 << 20;

/// Tells the same heavy op in all the variants and entries of a model: it is the one so many places after, or at, a use
/// of this weight.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key(Option<Weight>, usize);

/// A heavy op, or a branch or a loop that holds some.
pub(super) struct Unit {
    pub value: Value,
    /// With that of the light ops up to the next unit.
    pub cost: f64,
    /// The fewest bytes that are live anywhere between the unit before and this one.
    pub crossing: f64,
    /// That of an op.
    key: Option<Key>,
    /// The units in each region.
    pub regions: Vec<Vec<Unit>>,
}

impl Unit {
    /// Those of all the heavy ops that it is or holds.
    pub fn keys(&self) -> Vec<&Key> {
        self.key.iter().chain(self.regions.iter().flatten().flat_map(Unit::keys)).collect()
    }
}

pub(super) fn survey(graph: &Graph) -> Vec<Unit> {
    Surveyor::default().units(graph, 1.0, &Estimator::default())
}

pub(super) fn total(units: &[Unit]) -> f64 {
    units.iter().map(|unit| unit.cost).sum()
}

/// For each value, whether it is *bound* to one stage, from which others must have it sent. The rest follow cheaply from
/// the inputs, which every stage has. `decide` may overrule that for a node.
pub(super) fn bound(graph: &Graph, decide: impl Fn(Value) -> Option<bool>) -> Vec<bool> {
    let mut bound: Vec<bool> = Vec::with_capacity(graph.len());
    for (value, node) in graph.nodes() {
        let is_large = |table: &Weight| table.stored_bytes() >= LARGE_TABLE;
        let looks_up =
            matches!(node.op, Op::Gather { .. }) && cost::underlying(graph, node.operands[0]).is_some_and(is_large);
        bound.push(decide(value).unwrap_or(looks_up || node.operands.iter().any(|operand| bound[operand.index()])));
    }
    bound
}

/// Hands out keys.
#[derive(Clone, Default)]
struct Surveyor {
    latest: Option<Weight>,
    counts: HashMap<Option<Weight>, usize>,
}

impl Surveyor {
    /// The units of a graph that runs so many times.
    fn units(&mut self, graph: &Graph, times: f64, sizes: &Estimator) -> Vec<Unit> {
        let mut units: Vec<Unit> = vec![];
        for (value, node) in graph.nodes() {
            let regions = self.regions(&node.op, times, sizes);
            let key = cost::is_heavy(graph, value).then(|| self.key(cost::weights(graph, value).next()));
            if key.is_some() || regions.iter().any(|region| !region.is_empty()) {
                let cost = regions.iter().map(|region| total(region)).fold(0.0, f64::max);
                units.push(Unit { value, cost, crossing: 0.0, key, regions });
            }
            if let Some(unit) = units.last_mut() {
                unit.cost += cost::work(graph, value, sizes) * times;
            }
        }
        let live = live_bytes(graph, &units, sizes);
        for next in 1..units.len() {
            let between = &live[units[next - 1].value.index()..units[next].value.index()];
            // Nothing can be cut between an effect and its results, where nothing seems to be live yet.
            let results = graph.nodes().skip(units[next - 1].value.index() + 1);
            let results = results.take_while(|(_, node)| matches!(node.op, Op::Result(_))).count();
            units[next].crossing = between[results..].iter().copied().fold(f64::INFINITY, f64::min) * times;
        }
        units
    }

    fn regions(&mut self, op: &Op, times: f64, sizes: &Estimator) -> Vec<Vec<Unit>> {
        match op {
            // Where the arms do the same work in different ways, their keys agree.
            Op::If(branch) => {
                let otherwise = self.clone().units(&branch.otherwise, times, sizes);
                vec![self.units(&branch.then, times, sizes), otherwise]
            }
            Op::Loop(repeat) => vec![self.units(&repeat.body, times * cost::rounds(repeat, sizes), sizes)],
            _ => vec![],
        }
    }

    fn key(&mut self, weight: Option<&Weight>) -> Key {
        self.latest = weight.cloned().or(self.latest.take());
        let count = self.counts.entry(self.latest.clone()).or_default();
        *count += 1;
        Key(self.latest.clone(), *count)
    }
}

/// For each node, the bytes of the bound values up to it that a later one reads.
fn live_bytes(graph: &Graph, units: &[Unit], sizes: &Estimator) -> Vec<f64> {
    let bound = bound(graph, |value| units.binary_search_by_key(&value, |unit| unit.value).is_ok().then_some(true));
    let mut changes = vec![0.0; graph.len()];
    for ((value, _), users) in graph.nodes().zip(graph.users()).filter(|((value, _), _)| bound[value.index()]) {
        if let Some(last) = users.last() {
            let bytes = cost::bytes(graph, value, sizes);
            changes[value.index()] += bytes;
            changes[last.index()] -= bytes;
        }
    }
    let running = changes.into_iter().scan(0.0, |live: &mut f64, change| {
        *live += change;
        Some(live.max(0.0))
    });
    running.collect()
}
