//! A plan as a graph of the steps that do work.

use std::collections::HashMap;

use onrush::cluster::{Cost, Ledger};
use onrush_artifact::{BufferId, Manifest, Place, Plan, Port, Step as PlanStep, WeightId};
use serde::Serialize;

use super::memory::{Lives, Memory};

#[derive(Default, Serialize)]
pub struct Step<'a> {
    /// `input`, `kernel`, `move`, `collective` or `output`.
    pub kind: &'static str,
    pub name: &'a str,
    pub nodes: &'a [String],
    /// The type of a port, or the group of a collective.
    detail: String,
    /// The steps that it reads from.
    after: Vec<usize>,
    weights: Vec<WeightId>,
    #[serde(flatten)]
    pub cost: Cost,
}

/// The inputs, the steps in the order of the plan's text, and the outputs; and the memory at each.
pub fn list<'a>(manifest: &'a Manifest, ledger: &Ledger<'a>) -> (Vec<Step<'a>>, Memory) {
    let &Ledger { entry, plan, .. } = ledger;
    let port = |kind, (port, shape): (&'a Port, &Vec<i64>)| Step {
        kind,
        name: &port.name,
        detail: format!("{}{shape:?}", port.dtype),
        ..Step::default()
    };
    let writers = plan.buffers.iter().map(|buffer| match buffer.place {
        Place::Input(input) => vec![input as usize],
        Place::State(state) => vec![manifest.states[state as usize].input as usize],
        _ => Vec::new(),
    });
    let mut list = List {
        manifest,
        plan,
        costs: ledger.costs.clone().into_iter(),
        steps: entry.inputs.iter().zip(&ledger.input_shapes).map(|input| port("input", input)).collect(),
        writers: writers.collect(),
        staged: HashMap::new(),
        lives: Lives::new(plan),
    };
    list.walk(&plan.steps);

    for (index, output) in (0..).zip(entry.outputs.iter().zip(&ledger.output_shapes)) {
        let state = manifest.states.iter().position(|state| state.output == index).map(|it| Place::State(it as u32));
        let buffers = plan.buffers.iter().map(|buffer| buffer.place).zip(&list.writers);
        let holding = buffers.filter(|&(place, _)| place == Place::Output(index) || Some(place) == state);
        list.steps
            .push(Step { after: holding.flat_map(|(_, writers)| writers.clone()).collect(), ..port("output", output) });
    }
    let memory = list.lives.by_step(list.steps.len(), &ledger.buffer_bytes);
    (list.steps, memory)
}

struct List<'a> {
    manifest: &'a Manifest,
    plan: &'a Plan,
    /// Of the plan's steps that are still to come.
    costs: std::vec::IntoIter<Cost>,
    steps: Vec<Step<'a>>,
    /// By buffer, the steps that its contents come from.
    writers: Vec<Vec<usize>>,
    staged: HashMap<BufferId, WeightId>,
    lives: Lives<'a>,
}

impl<'a> List<'a> {
    /// Goes through the text once, both arms of each branch included.
    fn walk(&mut self, steps: &'a [PlanStep]) {
        for step in steps {
            let (now, cost) = (self.steps.len(), self.costs.next().unwrap_or_default());
            let moving = |name| Step { kind: "move", name, cost, ..Step::default() };
            match step {
                PlanStep::Dispatch(dispatch) => {
                    let name = &self.manifest.target.kernels[dispatch.kernel.index()].name;
                    let kernel = Step { kind: "kernel", nodes: &dispatch.nodes, ..moving(name) };
                    self.add(kernel, &dispatch.reads, &dispatch.writes);
                }
                PlanStep::Copy { from, to, .. } => self.add(moving("copy"), &[*from], &[*to]),
                PlanStep::Rows(rows) => {
                    self.add(Step { weights: vec![rows.table], ..moving("rows") }, &[rows.indices], &[rows.to])
                }
                PlanStep::Spill(slab) => self.add(moving("spill"), &[slab.buffer], &[slab.state]),
                PlanStep::Fetch(slab) => self.add(moving("fetch"), &[slab.state], &[slab.buffer]),
                PlanStep::Start(id) => {
                    let collective = &self.plan.collectives[id.index()];
                    let (exchange, detail) = (&collective.exchange, collective.group.to_string());
                    let nodes = if collective.node.is_empty() { &[] } else { std::slice::from_ref(&collective.node) };
                    let listed = Step { kind: "collective", nodes, detail, ..moving(exchange.name()) };
                    self.add(listed, exchange.source().as_slice(), exchange.destination().as_slice());
                }
                PlanStep::Finish(id) => {
                    let buffers = self.plan.collectives[id.index()].exchange.buffers();
                    buffers.for_each(|buffer| self.lives.touch(buffer, now.saturating_sub(1)));
                }
                PlanStep::Load { buffer, weight, .. } => {
                    self.staged.insert(*buffer, *weight);
                    self.lives.touch(*buffer, now);
                }
                PlanStep::Allocate { buffer, .. } => self.lives.touch(*buffer, now),
                PlanStep::Branch { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|it| self.walk(it)),
                PlanStep::Loop { body, .. } => {
                    self.walk(body);
                    self.lives.repeat(now..self.steps.len());
                }
                PlanStep::Read { .. } | PlanStep::Wait { .. } | PlanStep::Assign(_) | PlanStep::Require(_) => {}
            }
        }
    }

    fn add(&mut self, mut step: Step<'a>, reads: &[BufferId], writes: &[BufferId]) {
        let position = self.steps.len();
        for buffer in reads {
            step.after.extend(&self.writers[buffer.index()]);
            step.weights.extend(match self.plan.buffers[buffer.index()].place {
                Place::Weight(weight) => Some(weight),
                _ => self.staged.get(buffer).copied(),
            });
        }
        for buffer in writes {
            // Otherwise it may be one piece of several.
            if reads.contains(buffer) {
                self.writers[buffer.index()].clear();
            }
            self.writers[buffer.index()].push(position);
        }
        reads.iter().chain(writes).for_each(|&buffer| self.lives.touch(buffer, position));
        self.steps.push(step);
    }
}
