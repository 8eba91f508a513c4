//! The sharding of a whole graph: for every kind, and in every region. It is the same on all ranks.

use std::collections::HashMap;

use onrush_ir::{Dim, Graph, Op, Value};

use super::factors::operands;
use super::mesh::Kind;
use super::propagate::{Rules, propagate};
use super::sharding::{Cut, Sharding};
use super::sources::{Use, use_of_weights};

/// What a graph is to be split for.
#[derive(Clone, Default)]
pub(super) struct Goal {
    /// Each kind with its number of ranks. The earlier ones choose their axes first.
    pub kinds: Vec<(Kind, usize)>,
    /// The size of the axis that `data` splits.
    pub batch: Option<Dim>,
    /// Those inputs that are not simply given.
    pub inputs: HashMap<u32, Input>,
    /// How `tensor` has cut weights in the program's other graphs, and into how many units. Any other cut would store
    /// them twice.
    pub precedents: HashMap<Use, (Cut, Dim)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Input {
    /// Every rank has all of it.
    Given,
    /// A state that grows in place. A rank keeps only its share, if it may be split.
    Cache { may_split: bool },
}

impl Goal {
    pub fn input(&self, op: &Op) -> Option<Input> {
        let Op::Input(index) = op else { return None };
        Some(self.inputs.get(index).copied().unwrap_or(Input::Given))
    }
}

pub(super) struct Splits<'a> {
    pub graph: &'a Graph,
    pub live: Vec<bool>,
    /// In the order of the goal's kinds.
    pub kinds: Vec<Rules>,
    /// Values enter and leave a region replicated.
    pub regions: HashMap<Value, Vec<Splits<'a>>>,
}

impl<'a> Splits<'a> {
    pub fn new(graph: &'a Graph, goal: &Goal) -> Self {
        let mut live = vec![false; graph.len()];
        graph.outputs.iter().for_each(|output| live[output.index()] = true);
        for (value, node) in graph.nodes().rev() {
            live[value.index()] |= node.op.has_effect();
            if live[value.index()] {
                operands(graph, value).iter().for_each(|x| live[x.index()] = true);
            }
        }
        let mut kinds = vec![];
        for &kind in &goal.kinds {
            kinds.push(propagate(graph, &live, kind, goal, &kinds));
        }
        let regions = graph.nodes().filter(|(_, node)| !node.op.regions().is_empty()).map(|(value, node)| {
            // Gathering the rows at the end of every round would cost far more than splitting them saves.
            let batch = goal.batch.clone().filter(|_| !matches!(node.op, Op::Loop(_)));
            let inner = Goal { inputs: HashMap::new(), batch, ..goal.clone() };
            (value, node.op.regions().into_iter().map(|region| Splits::new(region, &inner)).collect())
        });
        Splits { graph, live, kinds, regions: regions.collect() }
    }

    /// How a value comes out of its node, for each kind.
    pub fn result(&self, value: Value) -> Vec<Sharding> {
        self.kinds.iter().map(|rules| rules.nodes[value.index()].result.clone()).collect()
    }

    /// Each operand of a node, and how the node wants it.
    pub fn demands(&self, value: Value) -> impl Iterator<Item = (Value, Vec<Sharding>)> {
        let wanted =
            move |at: usize| self.kinds.iter().map(|rules| rules.nodes[value.index()].operands[at].clone()).collect();
        operands(self.graph, value).into_iter().enumerate().map(move |(at, x)| (x, wanted(at)))
    }

    /// The operands that some node wants in a way that takes communication, and that way.
    pub fn disagreements(&self) -> impl Iterator<Item = (Value, Vec<Sharding>)> {
        let live = self.graph.nodes().map(|(value, _)| value).filter(|value| self.live[value.index()]);
        live.flat_map(|value| self.demands(value)).filter(|(x, wanted)| {
            self.result(*x).iter().zip(wanted).any(|(found, wanted)| found != wanted && *found != Sharding::Replicated)
        })
    }

    /// Notes how the weights are cut for which nothing is noted yet.
    pub fn set_precedents(&self, precedents: &mut HashMap<Use, (Cut, Dim)>) {
        let Some(rules) = self.kinds.iter().find(|rules| rules.kind == Kind::Tensor) else { return };
        for ((value, _), rule) in self.graph.nodes().zip(&rules.nodes) {
            if let Some((at, used)) = use_of_weights(self.graph, value)
                && let Sharding::Split(cut, family) = &rule.operands[at]
            {
                precedents.entry(used).or_insert_with(|| (cut.clone(), rules.families.units(*family).clone()));
            }
            self.regions.get(&value).into_iter().flatten().for_each(|region| region.set_precedents(precedents));
        }
    }

    /// Whether a kind gives the ranks different work anywhere.
    pub fn divides(&self, kind: Kind) -> bool {
        let mut rules = self.kinds.iter().filter(|rules| rules.kind == kind).flat_map(|rules| &rules.nodes);
        rules.any(|rule| rule.result != Sharding::Replicated)
            || self.regions.values().flatten().any(|it| it.divides(kind))
    }
}
