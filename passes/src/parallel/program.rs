//! Splits every entry of a program alike, so that they can share weights and caches.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use onrush_ir::artifact::{MAIN_ENTRY, StartSize, State};
use onrush_ir::{Dim, Extent, Model, Variant};

use super::batch;
use super::emit::{Destination, Seat, emit};
use super::mesh::{Kind, Mesh};
use super::sharding::{Cut, Sharding};
use super::splits::{Goal, Input, Splits};
use crate::Program;

pub(super) struct SplitProgram<'a> {
    program: &'a Program,
    mesh: &'a Mesh,
    kinds: Vec<Kind>,
    /// By entry and variant.
    pub graphs: Vec<Vec<Splits<'a>>>,
}

impl<'a> SplitProgram<'a> {
    pub fn new(program: &'a Program, mesh: &'a Mesh, kinds: &[Kind]) -> Self {
        let caches = program.states.iter().filter(|state| state.appends.is_some()).collect_vec();
        let may_split = |state: &State| program.entries[0].1.inputs[state.input as usize].default.is_none();
        let mut kept: HashMap<u32, Input> =
            caches.iter().map(|state| (state.input, Input::Cache { may_split: may_split(state) })).collect();
        loop {
            let mut goal =
                Goal { kinds: kinds.iter().map(|&kind| (kind, mesh.count(kind))).collect(), ..Goal::default() };
            let graphs = program.entries.iter().map(|(name, model)| {
                goal.inputs = if *name == MAIN_ENTRY { HashMap::new() } else { kept.clone() };
                let split = |variant: &'a Variant| {
                    goal.batch = batch::size(&variant.graph);
                    let splits = Splits::new(&variant.graph, &goal);
                    splits.set_precedents(&mut goal.precedents);
                    splits
                };
                model.variants.iter().map(split).collect()
            });
            let split = SplitProgram { program, mesh, kinds: kinds.to_vec(), graphs: graphs.collect() };
            // A cache outlives the call, so one that the graphs would split in different ways stays whole.
            let disputed = caches.iter().filter(|state| !split.cuts_of(state).all_equal()).collect_vec();
            if disputed.is_empty() {
                return split;
            }
            kept.extend(disputed.iter().map(|state| (state.input, Input::Cache { may_split: false })));
        }
    }

    /// Whether a kind gives the ranks different work anywhere.
    pub fn divides(&self, kind: Kind) -> bool {
        self.graphs.iter().flatten().any(|splits| splits.divides(kind))
    }

    pub fn of_rank(&self, rank: usize) -> Program {
        let seats = self.kinds.iter().map(|&kind| Seat::In(self.mesh.team(kind, rank))).collect_vec();
        let entries = izip!(&self.program.entries, &self.graphs).map(|((name, model), graphs)| {
            let destination = |output: usize| match self.program.states.iter().find(|it| it.output as usize == output) {
                Some(State { appends: None, .. }) => Destination::Everywhere,
                Some(_) if *name != MAIN_ENTRY => Destination::InPlace,
                _ => Destination::FirstRank,
            };
            let variants = izip!(&model.variants, graphs).map(|(variant, splits)| Variant {
                guards: variant.guards.clone(),
                graph: emit(splits, &seats, &destination),
            });
            let Model { info, inputs, outputs, .. } = model;
            let (info, inputs, outputs) = (info.clone(), inputs.clone(), outputs.clone());
            (*name, Model { info, inputs, outputs, variants: variants.collect() })
        });
        let Program { states, decoder, sparsity, .. } = self.program;
        let (states, decoder, sparsity) = (states.clone(), decoder.clone(), sparsity.clone());
        let mut program = Program { entries: entries.collect(), states, decoder, sparsity };
        self.shrink_caches(&mut program);
        program
    }

    /// Gives the ports and the first value of each split cache the size that the rank's graphs have for it.
    fn shrink_caches(&self, program: &mut Program) {
        for state in &mut program.states {
            let Some((growing, (cut, _))) = state.appends.and_then(|axis| Some((axis, self.cuts_of(state).next()??)))
            else {
                continue;
            };
            // The graphs have the growing axis first.
            let axis = if cut.axis <= growing as usize { cut.axis - 1 } else { cut.axis };
            for (_, model) in &mut program.entries[1..] {
                let graph = &model.variants[0].graph;
                let size = graph.shape(graph.outputs[state.output as usize])[cut.axis].constant_term();
                model.inputs[state.input as usize].shape[axis] = Extent::exactly(size);
                state.start[axis] = StartSize::Fixed(size);
            }
        }
    }

    /// How each graph that keeps a cache splits it, and into how many units.
    fn cuts_of(&self, state: &State) -> impl Iterator<Item = Option<(Cut, Dim)>> + use<'_, 'a> {
        let output = state.output as usize;
        self.graphs[1..].iter().flatten().map(move |splits| {
            izip!(splits.result(splits.graph.outputs[output]), &splits.kinds).find_map(|(sharding, rules)| {
                match sharding {
                    Sharding::Split(cut, family) => Some((cut, rules.families.units(family).clone())),
                    _ => None,
                }
            })
        })
    }
}
