//! Builds the graph of one stage: it receives, computes, and then sends.
//!
//! All stages go through the messages in one order, by receiver and then by node, and each keeps those that it has a
//! part in. So none can wait for another that is waiting for it, even if a send blocks until it is received.
//!
//! Whatever effect comes before a stage's work has happened on that stage too. It has run the effect itself if that is
//! not bound, and has been sent the variables that the effect sets if it is.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use onrush_ir::{DType, Graph, Op, Type, Value};

use super::Pipe;
use super::place::Placement;
use crate::layout::Orders;

pub(super) struct Stage<'a> {
    pub graph: Graph,
    old: &'a Graph,
    placement: &'a Placement,
    pipe: Pipe<'a>,
    orders: Orders,
    users: Vec<Vec<Value>>,
    new: HashMap<Value, Value>,
    /// What has been sent to each stage, from this one or to it.
    passed: HashSet<(Value, usize)>,
}

impl<'a> Stage<'a> {
    /// Does all of the stage's work. The outputs are left to the caller.
    pub fn build(old: &'a Graph, placement: &'a Placement, pipe: Pipe<'a>) -> Self {
        let mut orders = Orders::new(true);
        orders.update(old);
        let (graph, new, passed) = Default::default();
        let mut stage = Stage { graph, old, placement, pipe, orders, users: old.users(), new, passed };
        let values = old.nodes().map(|(value, _)| value).collect_vec();
        for run in values.split_inclusive(|value| placement.shared.contains_key(value)) {
            let (&last, others) = run.split_last().expect("a run has a node");
            match placement.shared.get(&last) {
                Some(regions) => {
                    stage.work(others);
                    stage.go_through(last, regions);
                }
                None => stage.work(run),
            }
        }
        stage
    }

    /// Has all stages see the effects among the first so many nodes, so that any value can go to any of them.
    pub fn catch_up(&mut self, nodes: usize) {
        for (effect, _) in self.old.nodes().take(nodes).filter(|(_, node)| node.op.has_effect()) {
            match self.placement.home(effect) {
                Some(home) => (0..home).for_each(|to| self.pass(effect, to)),
                None => drop(self.value(effect)),
            }
        }
    }

    /// Brings a value to some stages, and returns it if this is one of them. All but the last must have caught up.
    pub fn bring(&mut self, value: Value, stages: std::ops::Range<usize>) -> Option<Value> {
        if self.placement.home(value).is_some() {
            stages.clone().for_each(|to| self.pass(value, to));
        }
        stages.contains(&self.pipe.stage).then(|| self.value(value))
    }

    /// The new form of an old value. What it needs of other stages must have been received.
    pub fn value(&mut self, wanted: Value) -> Value {
        let mut pending = vec![wanted];
        while let Some(&value) = pending.last() {
            let node = &self.old[value];
            if self.new.contains_key(&value) {
                pending.pop();
            } else if let Some(&missing) = node.operands.iter().find(|operand| !self.new.contains_key(operand)) {
                pending.push(missing);
            } else {
                debug_assert!(self.placement.home(value).is_none_or(|home| home == self.pipe.stage));
                self.add(value, node.op.clone());
            }
        }
        self.new[&wanted]
    }

    fn add(&mut self, value: Value, op: Op) {
        let node = &self.old[value];
        let operands = node.operands.iter().map(|operand| self.new[operand]).collect_vec();
        self.graph.origin = node.origin.clone();
        self.new.insert(value, self.graph.add(op, &operands, node.ty.clone()));
    }

    /// The stage's share of some nodes. It starts all its receives first, so that no sender waits for it to compute.
    fn work(&mut self, values: &[Value]) {
        let (placement, own) = (self.placement, self.pipe.stage);
        let is_kept = |value: &Value| placement.home(*value).is_some() || self.old[*value].op.has_effect();
        let values = values.iter().copied().filter(is_kept).collect_vec();
        let (earlier, mine) = ([0..own, own..own + 1])
            .map(|stages| {
                values.iter().copied().filter(|&value| stages.contains(&placement.stage(value))).collect_vec()
            })
            .into();
        for value in earlier {
            match placement.home(value) {
                Some(_) => self.offer(value, own),
                None => drop(self.value(value)),
            }
        }
        for &value in &mine {
            self.value(value);
        }
        for to in own + 1..self.pipe.stages() {
            mine.iter().filter(|&&value| placement.home(value).is_some()).for_each(|&value| self.offer(value, to));
        }
    }

    /// Runs this stage's share of a branch or a loop that is cut inside.
    fn go_through(&mut self, value: Value, placements: &[Placement]) {
        let (node, pipe) = (&self.old[value], self.pipe);
        self.catch_up(value.index());
        for &operand in &node.operands {
            self.bring(operand, 0..pipe.stages());
        }
        let mut placements = placements.iter();
        let op = node.op.map_regions(|region| {
            let mut inner = Stage::build(region, placements.next().expect("each region is placed"), pipe);
            inner.catch_up(region.len());
            let outputs = region.outputs.iter().filter_map(|&output| inner.bring(output, 0..pipe.stages()));
            inner.graph.outputs = outputs.collect();
            inner.graph
        });
        self.add(value, op);
    }

    /// Passes a bound node on to a later stage, if that has a use for it.
    fn offer(&mut self, value: Value, to: usize) {
        let is_read = self.users[value.index()].iter().any(|&user| self.placement.home(user) == Some(to));
        if is_read || self.old[value].op.has_effect() {
            self.pass(value, to);
        }
    }

    /// This stage's part, if it has one, in passing a bound tensor to a stage, or the variables of a bound effect.
    fn pass(&mut self, value: Value, to: usize) {
        let (node, from, pipe) = (&self.old[value], self.placement.stage(value), self.pipe);
        if from == to || ![from, to].contains(&pipe.stage) || !self.passed.insert((value, to)) {
            return;
        }
        self.graph.origin = node.origin.clone();
        let (graph, is_sender) = (&mut self.graph, pipe.stage == from);
        for variable in node.op.variables() {
            if is_sender {
                let number = graph.dim_value(&variable.into());
                pipe.send(graph, number, to);
            } else {
                let number = pipe.receive(graph, from, Type::new(DType::I64, []));
                graph.measure(variable.clone(), number);
            }
        }
        if node.op.has_effect() {
            return;
        }
        // Messages are row-major, so a tensor travels with its axes in the order of memory.
        let (order, restored) = self.orders.in_memory(self.old, value);
        if is_sender {
            let stored = graph.transpose(self.new[&value], &order);
            pipe.send(graph, stored, to);
        } else {
            let shape = order.iter().map(|&axis| node.ty.shape[axis].clone()).collect_vec();
            let stored = pipe.receive(graph, from, Type::new(node.ty.dtype, shape));
            self.new.insert(value, graph.transpose(stored, &restored));
        }
    }
}
