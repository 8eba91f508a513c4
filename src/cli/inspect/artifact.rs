//! Describes an artifact: its interface, and which of the model's nodes each kernel computes.

use std::fmt;

use onrush_artifact::{Artifact, Extent, MAIN_ENTRY, Manifest, Plan, Port, SparsityNote, Step};
use serde::Serialize;

use super::budget::BudgetDescription;
use super::parts::Parts;
use super::{PortDescription, write_ports};
use crate::cli::format::{bytes, count, host_steps, table};

#[derive(Serialize)]
pub struct Description<'a> {
    kind: &'static str,
    compiler: &'a str,
    producer: &'a str,
    bytes: u64,
    #[serde(flatten)]
    parts: Parts<'a>,
    inputs: Vec<PortDescription>,
    outputs: Vec<PortDescription>,
    states: Vec<State<'a>>,
    attachments: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    budget: Option<BudgetDescription<'a>>,
    sparsity: &'a [SparsityNote],
    #[serde(skip_serializing_if = "Option::is_none")]
    host_steps: Option<Vec<String>>,
    plans: Vec<PlanDescription<'a>>,
}

#[derive(Serialize)]
struct State<'a> {
    input: &'a str,
    output: &'a str,
    in_place: bool,
}

#[derive(Serialize)]
struct PlanDescription<'a> {
    target: &'a str,
    /// How many assumptions about the inputs' sizes select the plan.
    guards: usize,
    dispatches: Vec<Dispatch<'a>>,
}

#[derive(Serialize)]
struct Dispatch<'a> {
    kernel: &'a str,
    nodes: &'a [String],
    /// How many branches and loops lie around it.
    depth: usize,
}

impl<'a> Description<'a> {
    /// Lists all the parts, and describes the first.
    pub fn of(parts: &'a [Artifact]) -> Self {
        let (manifest, file) = (parts[0].manifest(), parts[0].container());
        let main = || manifest.entries.iter().filter(|entry| entry.name == MAIN_ENTRY);
        let states = main().flat_map(|entry| {
            manifest.states.iter().map(|state| State {
                input: &entry.inputs[state.input as usize].name,
                output: &entry.outputs[state.output as usize].name,
                in_place: state.appends.is_some(),
            })
        });
        Self {
            kind: "artifact",
            compiler: &manifest.compiler,
            producer: &manifest.model.producer,
            bytes: file.size(),
            parts: Parts::of(parts),
            inputs: main().flat_map(|entry| &entry.inputs).map(describe).collect(),
            outputs: main().flat_map(|entry| &entry.outputs).map(describe).collect(),
            states: states.collect(),
            attachments: &file.index().attachments,
            budget: manifest.budget.as_ref().map(|budget| BudgetDescription::of(manifest, budget)),
            sparsity: &manifest.sparsity,
            host_steps: manifest.target.is_cuda().then(|| onrush::pipeline::host_steps(manifest)),
            plans: main().flat_map(|entry| &entry.plans).map(|plan| PlanDescription::of(plan, manifest)).collect(),
        }
    }
}

impl<'a> PlanDescription<'a> {
    fn of(plan: &'a Plan, manifest: &'a Manifest) -> Self {
        let target = &manifest.target;
        let mut dispatches = Vec::new();
        visit(&plan.steps, 0, &mut |dispatch, depth| {
            dispatches.push(Dispatch {
                kernel: &target.kernels[dispatch.kernel.index()].name,
                nodes: &dispatch.nodes,
                depth,
            });
        });
        Self { target: &target.name, guards: plan.guards.len(), dispatches }
    }
}

fn describe(port: &Port) -> PortDescription {
    let shape: Vec<_> = port.shape.iter().map(Extent::to_string).collect();
    let r#type = format!("{}[{}]", port.dtype, shape.join(", "));
    PortDescription { name: port.name.clone(), r#type, optional: port.has_default() }
}

fn visit<'a>(steps: &'a [Step], depth: usize, found: &mut impl FnMut(&'a onrush_artifact::Dispatch, usize)) {
    for step in steps {
        match step {
            Step::Dispatch(dispatch) => found(dispatch, depth),
            Step::Branch { then, otherwise, .. } => {
                visit(then, depth + 1, found);
                visit(otherwise, depth + 1, found);
            }
            Step::Loop { body, .. } => visit(body, depth + 1, found),
            _ => {}
        }
    }
}

impl fmt::Display for Description<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "artifact of {}, of which {} are weights, by {}",
            bytes(self.bytes),
            bytes(self.parts.weight_bytes),
            self.compiler
        )?;
        write!(f, "{}", self.parts)?;
        if let Some(nodes) = &self.host_steps {
            writeln!(f, "{}", if nodes.is_empty() { "no host steps".into() } else { host_steps(nodes) })?;
        }
        write_ports(f, "inputs", &self.inputs)?;
        write_ports(f, "outputs", &self.outputs)?;
        if !self.states.is_empty() {
            let how = |state: &State| if state.in_place { "grows in place" } else { "replaced by each step" };
            let rows =
                self.states.iter().map(|it| [it.input.to_owned(), format!("from {}", it.output), how(it).into()]);
            write!(f, "\nstates\n{}", table(b"<<<", rows))?;
        }
        if !self.attachments.is_empty() {
            writeln!(f, "\nattached: {}", self.attachments.join(", "))?;
        }
        self.budget.iter().try_for_each(|budget| write!(f, "{budget}"))?;
        if !self.sparsity.is_empty() {
            let rows = self.sparsity.iter().cloned().map(|note| {
                let share = format!("{:.1}%", 100.0 * note.zeros as f64 / note.elements as f64);
                [note.weight, share, note.pattern, note.choice, note.reason]
            });
            write!(f, "\nweights with many zeros, and how they are stored\n{}", table(b"<><<<", rows))?;
        }

        let Some((first, others)) = self.plans.split_first() else { return Ok(()) };
        writeln!(f, "\n{}, with the nodes that each computes", count(first.dispatches.len(), "dispatch"))?;
        let rows = first.dispatches.iter().map(|step| ["  ".repeat(step.depth) + step.kernel, step.nodes.join(", ")]);
        f.write_str(&table(b"<<", rows))?;
        for plan in others {
            let dispatches = count(plan.dispatches.len(), "dispatch");
            writeln!(
                f,
                "\nA plan of {dispatches} serves other sizes of inputs on {}; --json lists them.",
                plan.target
            )?;
        }
        Ok(())
    }
}
