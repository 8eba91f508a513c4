//! Walks one graph in order, and emits the steps that compute each stored value.

use std::collections::{HashMap, HashSet};

use onrush_ir::artifact::{BufferId, Step};
use onrush_ir::{Graph, Op, Value};

use super::plan::PlanBuilder;
use super::storage::Storage;
use crate::fusion::{self, Fusion};
use crate::layout::Orders;
use crate::offload::is_read_by_row;

pub(super) struct Region<'r, 'a, 'b> {
    pub plan: &'r mut PlanBuilder<'a, 'b>,
    pub graph: &'r Graph,
    pub orders: Orders,
    pub fusion: Fusion,
    pub users: Vec<Vec<Value>>,
    pub steps: Vec<Step>,
    inputs: Vec<Option<Storage>>,
    pub storage: Vec<Option<Storage>>,
    /// The buffers of the results of each branch, loop and collective.
    pub results: HashMap<Value, Vec<BufferId>>,
    /// The buffers that outputs should be computed in.
    pub destinations: HashMap<Value, BufferId>,
    /// Values that something other than a kernel reads or writes, which need a whole buffer.
    pub escaping: HashSet<Value>,
}

impl<'r, 'a, 'b> Region<'r, 'a, 'b> {
    pub fn new(plan: &'r mut PlanBuilder<'a, 'b>, graph: &'r Graph, inputs: Vec<Option<Storage>>) -> Self {
        let settings = plan.shared.settings;
        let mut orders = Orders::new(settings.layout);
        let fusion = Fusion::new(graph, orders.update(graph), settings);
        let effects = graph.nodes().filter(|(_, node)| node.op.has_effect());
        let by_row = graph.nodes().map(|(value, _)| value).filter(|&it| settings.streams && is_read_by_row(graph, it));
        let operands =
            effects.flat_map(|(effect, node)| (0..node.operands.len()).map(move |position| (effect, position)));
        let handed = operands.filter_map(|(effect, position)| fusion::handed_over(graph, &orders, effect, position));
        let escaping = handed.chain(graph.outputs.iter().copied()).chain(by_row).collect();
        Region {
            plan,
            graph,
            orders,
            fusion,
            users: graph.users(),
            steps: vec![],
            inputs,
            storage: vec![None; graph.len()],
            results: HashMap::new(),
            destinations: HashMap::new(),
            escaping,
        }
    }

    /// The steps that leave each output, row-major, in its buffer, which they allocate.
    pub fn lower_into(mut self, destinations: &[BufferId]) -> Vec<Step> {
        self.destinations = self.graph.outputs.iter().copied().zip(destinations.iter().copied()).collect();
        self.lower();
        for (&output, &destination) in self.graph.outputs.iter().zip(destinations) {
            let source = self.storage(output).buffer;
            if source != destination {
                self.copy(source, destination, &self.graph[output].ty);
            }
        }
        self.steps
    }

    pub fn lower(&mut self) {
        for (value, node) in self.graph.nodes() {
            match &node.op {
                _ if !self.fusion.is_stored(value) => {}
                Op::Constant(_) => {}
                Op::Input(input) => self.storage[value.index()] = self.inputs[*input as usize].clone(),
                Op::Result(index) => {
                    let buffer = self.results[&node.operands[0]][*index as usize];
                    self.storage[value.index()] =
                        Some(Storage { is_owned: true, ..Storage::row_major(buffer, &node.ty.shape) });
                }
                Op::Measure(symbol) => {
                    let (variable, measured) = (self.plan.variable(symbol), node.operands[0]);
                    let step = match &self.graph[measured].op {
                        // The host knows it, and so need not wait for a GPU.
                        Op::DimValue(dim) => Step::Assign(vec![(variable, self.plan.dim(dim))]),
                        _ => Step::Read { variable, from: self.handed_over(value, 0).expect("it is no loop") },
                    };
                    self.steps.push(step);
                }
                Op::Require(requirement) => {
                    self.steps.push(Step::Require(requirement.map(&mut |dim| self.plan.dim(dim))))
                }
                Op::If(branch) => self.branch(value, branch),
                Op::Loop(repeat) => self.repeat(value, repeat),
                Op::Collective(group, collective) => self.collective(value, *group, collective),
                _ => self.compute(value),
            }
        }
    }

    fn compute(&mut self, value: Value) {
        let node = &self.graph[value];
        let anchor = self.fusion.epilogue(value).map_or(value, |epilogue| epilogue.anchor);
        let streams = self.plan.shared.settings.streams;
        match &self.graph[anchor].op {
            Op::Contract => self.contract(value, anchor),
            Op::Gather { .. } if streams && is_read_by_row(self.graph, value) => self.rows(value),
            Op::Grouped if streams => self.groups(value, anchor),
            Op::Grouped => self.grouped(value, anchor, None),
            Op::Conv { groups, axes } if !fusion::is_expression(self.graph, anchor) => {
                match self.winograd_patch(anchor, *groups, axes) {
                    Some(patch) => self.winograd(value, anchor, axes, patch),
                    None => self.convolution(value, anchor, *groups, axes),
                }
            }
            Op::Attention(options) => self.attention(value, anchor, options),
            Op::Concat { axis } => {
                let whole = self.allocate(value);
                for (position, &piece) in node.operands.iter().enumerate() {
                    let part = whole.from(&self.piece_start(value, *axis, position));
                    if self.storage[piece.index()].as_ref() != Some(&part) {
                        self.fill(&part, piece, value);
                    }
                }
            }
            Op::UpdateSlice { starts } if let Some((state, _)) = self.in_spilled_state(node.operands[0]) => {
                self.spill(value, state, starts)
            }
            Op::Arrange { .. } if let Some((state, starts)) = self.in_spilled_state(node.operands[0]) => {
                self.fetch(value, &state, &starts)
            }
            Op::UpdateSlice { starts } => {
                let whole = self.copy_to_update(value);
                self.fill(&whole.from(starts), node.operands[1], value);
            }
            Op::Scatter { coordinates, combine } => {
                let whole = self.copy_to_update(value);
                self.scatter(&whole, value, coordinates, *combine);
            }
            Op::Scan { reducer, axis } => self.scan(value, *reducer, *axis),
            Op::Sort { descending } => self.sort(value, *descending),
            _ => self.expression(value),
        }
    }
}
