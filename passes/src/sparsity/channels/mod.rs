//! Removes dead channels, with the work that feeds them.
//!
//! Channels run from the columns of some products, through ops that keep them apart, into the sums of others: a
//! [`Web`]. A channel is dead if each of those sums multiplies it by zeros alone, or gets a constant from it, as it does
//! from a column of zeros and its bias. What the constants would have added becomes a bias of that sum.

mod constants;
mod rebuild;
mod web;

use std::collections::{HashMap, HashSet};

use itertools::{Itertools, izip};
use onrush_ir::artifact::SparsityNote;
use onrush_ir::{Graph, Model, Value, Weight};
use web::{Multiplier, Web};

use super::census::sample;
use super::{floats, note};
use crate::encode::{ROUNDED_BLOCK, is_quantized};

/// What changes in a graph.
#[derive(Default)]
struct Cuts {
    /// For each value that loses channels, their axis, and those that stay.
    values: HashMap<Value, (usize, Vec<usize>)>,
    /// For each product whose sum loses channels, the constant that each of those was. The others have 0.
    folded: HashMap<Value, Vec<f64>>,
}

/// The model's constants must have been folded. `is_rounded` tells whether its weights will be, in blocks.
pub fn remove_dead_channels(model: &mut Model, is_rounded: bool) -> Vec<SparsityNote> {
    let mut finder = Finder { is_rounded, empty: HashMap::new(), notes: vec![] };
    for variant in &mut model.variants {
        variant.graph = variant.graph.rewrite_nested(&mut |graph| {
            let mut graph = graph.clone();
            // Removing a product's columns may leave it rows of zeros, and the other way round.
            while let Some(cuts) = finder.cuts(&graph) {
                graph = rebuild::without_channels(&graph, &cuts);
            }
            graph
        });
    }
    finder.notes
}

struct Finder {
    is_rounded: bool,
    /// By weight and axis. Variants share their weights.
    empty: HashMap<(Weight, usize), Vec<bool>>,
    notes: Vec<SparsityNote>,
}

impl Finder {
    fn cuts(&mut self, graph: &Graph) -> Option<Cuts> {
        let (users, mut seen, mut cuts) = (graph.users(), HashSet::new(), Cuts::default());
        for (value, _) in graph.nodes() {
            if let Some(source) = Multiplier::of(graph, value).filter(|_| !seen.contains(&value))
                && let Some(web) = Web::around(graph, &users, value, source.result_axis, &mut seen)
                && web.axes.keys().all(|member| !cuts.values.contains_key(member))
            {
                self.cut(graph, &web, &mut cuts);
            }
        }
        (!cuts.values.is_empty()).then_some(cuts)
    }

    fn cut(&mut self, graph: &Graph, web: &Web, cuts: &mut Cuts) {
        let constants = constants::of_members(graph, web, &mut |weight, axis| self.empty(weight, axis));
        let sinks = web.sinks.iter().filter_map(|&sink| Multiplier::of(graph, sink)).collect_vec();
        let (mut is_kept, mut inputs) = (vec![false; web.channels], vec![]);
        for (&value, sink) in web.sinks.iter().zip(&sinks) {
            let empty = self.empty(sink.weight, sink.depth_axis);
            let unread = empty.chunks(empty.len() / web.channels).map(|run| !run.contains(&false));
            let known = izip!(unread, &constants[&graph[value].operands[0]]);
            let known = known.map(|(is_unread, constant)| match is_unread {
                true => Some(0.0),
                false => constant.map(|constant| constant.to_f64()).filter(|constant| constant.is_finite()),
            });
            inputs.push(known.collect_vec());
            izip!(&mut is_kept, &inputs[inputs.len() - 1]).for_each(|(is_kept, known)| *is_kept |= known.is_none());
        }
        self.round_up(&mut is_kept);
        let kept = is_kept.iter().positions(|&is_kept| is_kept).collect_vec();
        // Taking rows out of a quantised matrix would break up the blocks that share a scale.
        if kept.len() == web.channels || sinks.iter().any(|sink| is_quantized(sink.weight)) {
            return;
        }

        let sources = web.axes.keys().filter_map(|&member| Multiplier::of(graph, member));
        let ends =
            sources.map(|source| (source.weight, "outputs")).chain(sinks.iter().map(|sink| (sink.weight, "inputs")));
        for (weight, side) in ends {
            let (all, dead) = (web.channels, web.channels - kept.len());
            let reason = format!("{dead} of its {all} {side} are constant or unread");
            let note = note(weight, weight.len() / all * dead, "dead channels", "removed", reason);
            self.notes.extend((!self.notes.contains(&note)).then_some(note));
        }
        let run = |member: Value| {
            graph.shape(member)[web.axes[&member]].known().map_or(1, |size| size as usize / web.channels)
        };
        for (&sink, inputs) in web.sinks.iter().zip(inputs) {
            let folded = izip!(inputs, &is_kept).map(|(known, &is_kept)| known.filter(|_| !is_kept).unwrap_or(0.0));
            let run = run(graph[sink].operands[0]);
            cuts.folded.insert(sink, folded.flat_map(|constant| std::iter::repeat_n(constant, run)).collect());
        }
        for (&member, &axis) in &web.axes {
            let run = run(member);
            cuts.values
                .insert(member, (axis, kept.iter().flat_map(|channel| channel * run..(channel + 1) * run).collect()));
        }
    }

    /// Keeps a few dead channels where that leaves whole vectors, and whole blocks for rounding.
    fn round_up(&self, is_kept: &mut [bool]) {
        let live = is_kept.iter().filter(|&&is_kept| is_kept).count();
        let unit = match self.is_rounded && is_kept.len().is_multiple_of(ROUNDED_BLOCK) {
            true => ROUNDED_BLOCK,
            false => 1 << (live / 8).clamp(1, 16).ilog2(),
        };
        let spare = live.max(2).next_multiple_of(unit) - live;
        is_kept.iter_mut().filter(|is_kept| !**is_kept).take(spare).for_each(|is_kept| *is_kept = true);
    }

    /// For each position of an axis, whether all the elements there are zero. A sample settles that for most weights.
    fn empty(&mut self, weight: &Weight, axis: usize) -> Vec<bool> {
        let find = || {
            let (size, rest) = (weight.shape()[axis], weight.len() / weight.shape()[axis]);
            let order = [axis].into_iter().chain((0..weight.shape().len()).filter(|&other| other != axis));
            let lines = weight.transpose(&order.collect_vec()).reshape(&[size, rest]);
            let are_empty = |lines: &Weight| {
                floats(lines).chunks(lines.shape()[1]).map(|line| line.iter().all(|&x| x == 0.0)).collect_vec()
            };
            let mut is_empty = are_empty(&sample(&lines, 1));
            // Each look goes twice as far along the lines that may still be empty.
            let (mut start, mut length) = (0, 64);
            while start < rest && is_empty.contains(&true) {
                let part = lines.slice(1, start..rest.min(start + length));
                for (top, run) in (0..).step_by(64).zip(is_empty.chunks_mut(64)).filter(|(_, run)| run.contains(&true))
                {
                    let found = are_empty(&part.slice(0, top..top + run.len()));
                    izip!(run, found).for_each(|(is_empty, found)| *is_empty &= found);
                }
                (start, length) = (start + length, (2 * length).min(1 << 14));
            }
            is_empty
        };
        self.empty.entry((weight.clone(), axis)).or_insert_with(find).clone()
    }
}
