//! Moves the states that grow in place to a file, and has their readers fetch them a head at a time (HeadInfer).
//!
//! Kernels cannot reach a spilled state. It is written only by its update, whose new rows are a stored value, and read
//! only by an `Arrange` of it or of a slice of it. Lowering makes those two into spill and fetch steps. A kernel that
//! reads a whole fetched cache is then tiled along the axes that it shares with the cache. Heads are independent, so
//! no bit of the result changes.

use std::collections::HashMap;

use itertools::Itertools;
use onrush_ir::artifact::{MAIN_ENTRY, State};
use onrush_ir::{Dim, Graph, Op, Value};

use super::loops::{self, Tiling};
use super::sweep::{Span, Sweeper};
use super::timeline::Timeline;
use crate::{Program, Settings};

/// Spills every state that grows in place.
pub fn spill(program: &mut Program, settings: &Settings) {
    let mut strips = HashMap::new();
    for (_, model) in program.entries.iter_mut().filter(|(name, _)| *name != MAIN_ENTRY) {
        for variant in &mut model.variants {
            let graph = with_fetches(&variant.graph, &program.states);
            let timeline = Timeline::new(&graph, settings);
            let tilings = by_heads(&graph, &timeline, &program.states, &mut strips);
            variant.graph = loops::apply(&graph, &timeline, &tilings, &mut graph.first_free_variable());
        }
    }
    for state in program.states.iter_mut().filter(|state| state.appends.is_some()) {
        state.spills = Some(strips.get(&state.input).copied().unwrap_or(u32::MAX));
    }
}

/// The input of the state that a value is, before or after its update.
fn state_of(graph: &Graph, value: Value, states: &[State]) -> Option<u32> {
    let room = if let Op::UpdateSlice { .. } = graph[value].op { graph[value].operands[0] } else { value };
    let Op::Input(input) = graph[room].op else { return None };
    states.iter().any(|state| state.input == input && state.appends.is_some()).then_some(input)
}

fn with_fetches(old: &Graph, states: &[State]) -> Graph {
    let stored = |graph: &mut Graph, x: Value| {
        graph.add(Op::Arrange { order: (0..graph.rank(x)).collect() }, &[x], graph[x].ty.clone())
    };
    old.rebuild(|graph, value, new| {
        let node = &old[value];
        let is_state = |operand: &Value| state_of(old, *operand, states).is_some();
        node.operands.iter().find(|operand| is_state(operand))?;
        let mut operands = node.operands.iter().map(|operand| new[operand.index()]).collect_vec();
        // The past is a slice of the input, whose new rows have not been written.
        if let (Op::Slice { .. }, Op::Input(_)) = (&node.op, &old[node.operands[0]].op) {
            let past = graph.add(node.op.clone(), &operands, node.ty.clone());
            return Some(stored(graph, past));
        }
        for (position, operand) in operands.iter_mut().enumerate() {
            if if is_state(&value) { position == 1 } else { is_state(&node.operands[position]) } {
                *operand = stored(graph, *operand);
            }
        }
        Some(graph.add(node.op.clone(), &operands, node.ty.clone()))
    })
}

/// A loop for each kernel that can read its caches in parts. `strips` gets the bytes of a row of such a part, by input.
fn by_heads(graph: &Graph, timeline: &Timeline, states: &[State], strips: &mut HashMap<u32, u32>) -> Vec<Tiling> {
    let fetched = |value: Value| match graph[value].op {
        Op::Arrange { .. } => Some((value, state_of(graph, graph[value].operands[0], states)?)),
        _ => None,
    };
    let mut sweeper = Sweeper::new(graph);
    let tilings = timeline.events.iter().filter_map(|event| {
        let caches = event.reads.iter().filter_map(|&read| fetched(timeline.events[read].value)).collect_vec();
        let (root, floor) = (event.value, caches.iter().map(|&(cache, _)| cache).min()?);
        let mut rows = caches.iter().map(|&(cache, _)| graph.shape(cache).to_vec()).collect_vec();
        let mut sweeps = vec![];
        for (axis, size) in graph.shape(root).iter().enumerate().filter(|(_, size)| !size.at_most(1)) {
            // Heads that share their keys go together.
            let found = (1..=size.known().unwrap_or(2) / 2).find_map(|unit| {
                let sweep = sweeper.sweep(root, axis, unit, floor).filter(|it| it.spans.contains_key(&event.anchor))?;
                let narrowed = caches.iter().zip(&rows).map(|((cache, _), row)| narrowed(row, sweep.spans.get(cache)?));
                Some((narrowed.collect::<Option<Vec<_>>>()?, sweep))
            });
            if let Some((narrowed, sweep)) = found {
                rows = narrowed;
                sweeps.push((sweep, 1));
            }
        }
        for (&(cache, input), row) in caches.iter().zip(&rows) {
            let bytes = (row[1..].iter().product::<Dim>() * graph.dtype(cache).size() as i64).known();
            if let Some(bytes) = bytes.and_then(|bytes| u32::try_from(bytes).ok()).filter(|&bytes| bytes > 0) {
                strips.entry(input).and_modify(|strip| *strip = bytes.min(*strip)).or_insert(bytes);
            }
        }
        let members = caches.iter().map(|&(cache, _)| cache).chain([root]).collect();
        (!sweeps.is_empty()).then_some(Tiling { root, members, sweeps })
    });
    tilings.collect()
}

/// The shape of a cache once one more axis is cut, if what is left is one run of several elements in each row.
fn narrowed(shape: &[Dim], span: &Span) -> Option<Vec<Dim>> {
    let mut part = shape.to_vec();
    part[span.axis] = span.scale.clone();
    let is_one_run = span.axis > 0 && shape[1..span.axis].iter().all(|size| size.at_most(1));
    let is_worth_it = !part[1..].iter().product::<Dim>().at_most(1);
    let has_no_halo = span.low == 0 && span.high == span.scale;
    (is_one_run && is_worth_it && has_no_halo).then_some(part)
}
