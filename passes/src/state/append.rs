//! Turns `present = concat(past, new)` into an update of the memory that holds the past.
//!
//! The state's input and output become tensors with the growing axis first. The input has room for the new part already,
//! and the output is that input with the part written in. The rest of the graph sees both through views:
//!
//! ```text
//! %0: float32[past + new, batch, 64] = input 1
//! %2: float32[past + new, batch, 64] = update_slice [past, 0, 0](%0, %1)    # the output
//! %3: float32[batch, past + new, 64] = transpose [1, 0, 2](%2)              # the present
//! ```
//!
//! No byte of the past is written, so a step that fails leaves the state as it was.

use itertools::Itertools;
use onrush_ir::artifact::State;
use onrush_ir::{Dim, Graph, Model, Op, Type, Value};

use super::pairs::Pair;
use super::{input_value, is_of_inputs};
use crate::axes::inverse;

/// The axis along which every variant appends to the input to make the output, by an amount that no data decides.
pub(super) fn axis(model: &Model, pair: Pair) -> Option<usize> {
    let axes = model.variants.iter().map(|variant| {
        let (graph, present) = (&variant.graph, variant.graph.outputs[pair.output]);
        let Op::Concat { axis } = graph[present].op else { return None };
        let past = input_value(graph, pair.input).filter(|&past| graph[present].operands[0] == past)?;
        let is_plain = graph[present].operands.len() == 2 && graph.shape(present).iter().all(is_of_inputs);
        (is_plain && graph.shape(past)[axis].known().is_none()).then_some(axis)
    });
    axes.collect_vec().into_iter().all_equal_value().ok()?
}

/// The model as it steps, with its states that can be appended to in place.
pub(super) fn in_place(model: &Model, states: &[State]) -> Model {
    let mut model = model.clone();
    model.variants.iter_mut().for_each(|variant| variant.graph = rewrite(&variant.graph, states));
    model
}

/// One state of the old graph.
struct Cache {
    input: usize,
    output: usize,
    past: Value,
    present: Value,
    /// The axes in the order of memory, and the inverse of that.
    stored: Vec<usize>,
    logical: Vec<usize>,
}

fn rewrite(old: &Graph, states: &[State]) -> Graph {
    let caches = states.iter().filter_map(|state| {
        let (axis, present) = (state.appends? as usize, old.outputs[state.output as usize]);
        let stored = [axis].into_iter().chain((0..old.rank(present)).filter(|&other| other != axis)).collect_vec();
        let logical = inverse(&stored);
        let (input, output) = (state.input as usize, state.output as usize);
        Some(Cache { input, output, past: old[present].operands[0], present, stored, logical })
    });
    let caches = caches.collect_vec();
    let room = |graph: &mut Graph, cache: &Cache| {
        let mut shape = cache.stored.iter().map(|&axis| old.shape(cache.past)[axis].clone()).collect_vec();
        shape[0] = old.shape(cache.present)[cache.stored[0]].clone();
        graph.input(cache.input, Type::new(old.dtype(cache.past), shape))
    };
    let length = |cache: &Cache| old.shape(cache.past)[cache.stored[0]].clone();

    let mut updates = vec![];
    let mut graph = old.copy(|graph, value, new| {
        let cache = caches.iter().find(|cache| cache.past == value || cache.present == value)?;
        let room = room(graph, cache);
        let whole = if value == cache.past {
            graph.narrow(room, 0, 0, length(cache))
        } else {
            let part = graph.transpose(new[old[value].operands[1].index()], &cache.stored);
            let mut starts = vec![Dim::ZERO; cache.stored.len()];
            starts[0] = length(cache);
            let update = graph.update_slice(room, part, &starts);
            updates.push((cache.output, update));
            update
        };
        Some(graph.add(Op::Transpose { order: cache.logical.clone() }, &[whole], old[value].ty.clone()))
    });
    updates.into_iter().for_each(|(output, update)| graph.outputs[output] = update);
    graph.pruned()
}
