//! Pipeline parallelism: cuts a program into stages that pass their results on, with several micro-batches in flight.
//!
//! | file | job |
//! |---|---|
//! | `cost`, `survey` | the heavy ops of a graph, what they cost, and the bytes that are live between them |
//! | `balance` | deals them out to the stages, once for all the graphs of a model |
//! | `place` | the stage of every other node, by minimum cuts |
//! | `caches` | the stage of each cache |
//! | `emit` | the graph of one stage, with its messages |
//! | `batches` | the loop over micro-batches around that graph |
//!
//! The last stage has the first rank, so that the outputs arise where they are wanted.

mod balance;
mod batches;
mod caches;
mod cost;
mod emit;
mod place;
mod survey;
#[cfg(test)]
mod tests;

use std::ops::Range;

use balance::Layers;
use caches::Caches;
use emit::Stage;
use itertools::Itertools;
use onrush_ir::artifact::{GENERATE_ENTRY, MAIN_ENTRY, State};
use onrush_ir::{Dim, Graph, Type, Value};
use place::Placement;
use survey::survey;

use super::mesh::{Kind, Mesh, Team};
use super::{batch, exchange};
use crate::Program;

/// The program of one rank: its stage, for its replica's share of the batch.
pub(super) fn stage(program: &Program, mesh: &Mesh, rank: usize) -> Result<Program, String> {
    let [stages, replicas] = &[Kind::Pipeline, Kind::Data].map(|kind| mesh.team(kind, rank));
    let pipe = Pipe::new(stages);
    let layers = balance(program, pipe)?;
    let caches = Caches::settle(program, &layers);
    let cutter =
        Cutter { pipe, replicas, layers: &layers, states: &program.states, wants_many_rows: mesh.wants_many_rows };

    let (mut own, mut is_batch_split) = (program.clone(), false);
    for (name, model) in &mut own.entries {
        let caches = (*name != MAIN_ENTRY && !caches.is_empty()).then_some(&caches);
        for variant in &mut model.variants {
            let batched = if caches.is_none() { batches::build(&variant.graph, &cutter) } else { None };
            is_batch_split |= batched.is_some();
            variant.graph = batched.unwrap_or_else(|| cutter.at_once(&variant.graph, caches)).pruned();
        }
    }
    if replicas.size() > 1 && !is_batch_split {
        let cause = "in a pipeline, the model must compute each row of its batch apart, with no loop or branch";
        return Err(format!("data={} has nothing to split: {cause}", replicas.size()));
    }
    caches.empty_others(&mut own, pipe.stage);
    Ok(own)
}

/// Balances the graph that matters most: one step of generating, or else one row of the batch.
fn balance(program: &Program, pipe: Pipe) -> Result<Layers, String> {
    let generating = program.entries.iter().find(|(name, _)| *name == GENERATE_ENTRY);
    let graph = &generating.unwrap_or(&program.entries[0]).1.variants[0].graph;
    let row = batch::part(graph, Dim::ZERO, Dim::ONE).map(|(row, _)| row);
    let speeds = (0..pipe.stages()).map(|stage| pipe.team.share(pipe.member(stage) as usize)).collect_vec();
    Layers::balance(&survey(row.as_ref().unwrap_or(graph)), &speeds).map_err(|found| {
        let advice = if found > 1 { "use at most that many stages" } else { "use another kind of sharding" };
        let need = "each stage needs a product, a convolution or an attention";
        format!("pipeline={} has too little to split: {need}, and the model has {found}; {advice}", pipe.stages())
    })
}

/// The stages, as one of them sees them.
#[derive(Clone, Copy)]
struct Pipe<'a> {
    team: &'a Team,
    stage: usize,
}

impl<'a> Pipe<'a> {
    fn new(team: &'a Team) -> Self {
        Pipe { team, stage: team.size() - 1 - team.index }
    }

    fn stages(self) -> usize {
        self.team.size()
    }

    fn member(self, stage: usize) -> u32 {
        (self.stages() - 1 - stage) as u32
    }

    fn send(self, graph: &mut Graph, x: Value, to: usize) {
        graph.send(x, self.team.group, self.member(to));
    }

    fn receive(self, graph: &mut Graph, from: usize, ty: Type) -> Value {
        graph.receive(self.team.group, self.member(from), ty)
    }
}

/// What all the graphs of a rank are cut by.
struct Cutter<'a> {
    pipe: Pipe<'a>,
    replicas: &'a Team,
    layers: &'a Layers,
    states: &'a [State],
    wants_many_rows: bool,
}

impl Cutter<'_> {
    fn place(&self, graph: &Graph) -> Placement {
        Placement::new(graph, &survey(graph), self.layers, Default::default())
    }

    fn state(&self, output: usize) -> Option<&State> {
        self.states.iter().find(|state| state.output as usize == output)
    }

    /// Whether an output replaces a state, which every rank keeps.
    fn is_kept(&self, output: usize) -> bool {
        self.state(output).is_some_and(|state| state.appends.is_none())
    }

    /// The stages that want an output.
    fn recipients(&self, output: usize) -> Range<usize> {
        let stages = self.pipe.stages();
        if self.is_kept(output) { 0..stages } else { stages - 1..stages }
    }

    /// The stage's graph without micro-batches. Each replica then does the same work.
    fn at_once(&self, old: &Graph, caches: Option<&Caches>) -> Graph {
        let placement = caches.map_or_else(|| self.place(old), |caches| caches.place(old, self.layers));
        let mut stage = Stage::build(old, &placement, self.pipe);
        if (0..old.outputs.len()).any(|output| self.is_kept(output)) {
            stage.catch_up(old.len());
        }
        for (output, &value) in old.outputs.iter().enumerate() {
            let result = match caches.zip(self.state(output).filter(|state| state.appends.is_some())) {
                Some((caches, state)) if caches.is_on(state, self.pipe.stage) => stage.value(value),
                Some((caches, state)) => caches.lengthen(&mut stage.graph, old, state),
                None => {
                    let whole = stage.bring(value, self.recipients(output));
                    let whole = whole.filter(|_| self.replicas.index == 0 || self.is_kept(output));
                    whole.unwrap_or_else(|| exchange::stand_in(&mut stage.graph, &old[value].ty))
                }
            };
            stage.graph.outputs.push(result);
        }
        stage.graph
    }
}
