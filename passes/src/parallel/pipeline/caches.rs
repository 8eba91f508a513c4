//! Keeps each cache that grows in place on one stage, the same in every graph that steps.
//!
//! On the other stages it has width 0. Its length still grows there, since their masks and positions follow from it.

use std::collections::HashMap;

use onrush_ir::artifact::{MAIN_ENTRY, StartSize, State};
use onrush_ir::{Dim, Extent, Graph, Op, Scalar, Type, Value};

use super::balance::Layers;
use super::place::Placement;
use super::survey::survey;
use crate::Program;

pub(super) struct Caches {
    /// By input.
    caches: HashMap<u32, Cache>,
}

struct Cache {
    home: Option<usize>,
    /// The axis that is emptied on other stages, as the model numbers them. Where no size is fixed, they hold zeros.
    emptied: Option<usize>,
}

impl Caches {
    /// Finds each cache a home. One that some graph cannot update so early moves to a later stage for all.
    pub fn settle(program: &Program, layers: &Layers) -> Caches {
        let caches = program.states.iter().filter(|state| state.appends.is_some()).map(|state| {
            let shape = &program.entries[0].1.inputs[state.input as usize].shape;
            (state.input, Cache { home: None, emptied: shape.iter().rposition(|extent| extent.fixed().is_some()) })
        });
        let (mut caches, mut has_moved) = (Caches { caches: caches.collect() }, true);
        let stepping = program.entries.iter().filter(|(name, _)| *name != MAIN_ENTRY);
        while std::mem::take(&mut has_moved) {
            for graph in stepping.clone().flat_map(|(_, model)| &model.variants).map(|variant| &variant.graph) {
                let placement = caches.place(graph, layers);
                for (reader, input) in caches.readers(graph) {
                    let (cache, stage) = (caches.caches.get_mut(&input).expect("a cache"), placement.stage(reader));
                    has_moved |= cache.home < Some(stage);
                    cache.home = cache.home.max(Some(stage));
                }
            }
        }
        caches
    }

    /// Places a graph that steps.
    pub fn place(&self, graph: &Graph, layers: &Layers) -> Placement {
        let tied = self.readers(graph).into_iter().map(|(reader, input)| (reader, self.caches[&input].home));
        Placement::new(graph, &survey(graph), layers, tied.collect())
    }

    /// The nodes that update a cache or take its past, each with the cache's input.
    fn readers(&self, graph: &Graph) -> Vec<(Value, u32)> {
        let reader = |(value, node): (Value, &onrush_ir::Node)| match graph[*node.operands.first()?].op {
            Op::Input(input) if self.caches.contains_key(&input) => Some((value, input)),
            _ => None,
        };
        graph.nodes().filter_map(reader).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.caches.is_empty()
    }

    pub fn is_on(&self, state: &State, stage: usize) -> bool {
        self.caches[&state.input].home == Some(stage)
    }

    /// Adds what stands for the update of a cache on a stage that does not hold it.
    pub fn lengthen(&self, graph: &mut Graph, old: &Graph, state: &State) -> Value {
        let update = &old[old.outputs[state.output as usize]];
        let emptied = |value: Value| {
            let mut shape = old.shape(value).to_vec();
            // In the graph, the growing axis has moved to the front.
            if let Some((axis, grows)) = self.caches[&state.input].emptied.zip(state.appends) {
                shape[axis + usize::from(axis < grows as usize)] = Dim::ZERO;
            }
            Type::new(old.dtype(value), shape)
        };
        let (room, part) = (emptied(update.operands[0]), emptied(update.operands[1]));
        graph.origin = update.origin.clone();
        let operands =
            [graph.input(state.input as usize, room.clone()), graph.splat(Scalar::zero(part.dtype), &part.shape)];
        graph.add(update.op.clone(), &operands, room)
    }

    /// Empties the ports and the first values of the caches that a stage does not hold.
    pub fn empty_others(&self, program: &mut Program, stage: usize) {
        for state in program.states.iter_mut().filter(|state| state.appends.is_some() && !self.is_on(state, stage)) {
            let Some(axis) = self.caches[&state.input].emptied else { continue };
            state.start[axis] = StartSize::Fixed(0);
            for (_, model) in program.entries.iter_mut().filter(|(name, _)| *name != MAIN_ENTRY) {
                let port = &mut model.inputs[state.input as usize];
                port.shape[axis] = Extent::exactly(0);
                port.default = port.default.take().map(|default| default.slice(axis, 0..0));
            }
        }
    }
}
