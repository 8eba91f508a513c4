//! Chooses the loops that bring a graph's temporaries within a limit at the least cost.
//!
//! A loop takes the place of a run of events. While it runs, memory holds what the run inherits, all of its last value,
//! and one tile of the others. So the choice is a shortest path along the timeline, on which a step is either an event
//! that fits as it is, or a loop. Costs are in multiply-adds.

use std::collections::HashMap;

use itertools::Itertools;
use onrush_ir::{Graph, Op, Value};

use super::loops::Tiling;
use super::sweep::{Sweep, Sweeper};
use super::timeline::{Timeline, most};
use crate::layout::long_axes;

/// The most events in a loop, and the most by which it may end after one that does not fit. They bound the search.
const LONGEST: usize = 256;
const FURTHEST: usize = 32;
const MOST_AXES: usize = 3;

/// A dispatch, and reading a byte of weights again.
const DISPATCH: f64 = 50_000.0;
const WEIGHT_BYTE: f64 = 4.0;

/// Tiling may add so many times the graph's own work, and so much besides. Beyond that it is of no use to anyone.
const MOST_SLOWDOWN: f64 = 4.0;
const AFFORDABLE: f64 = 1e8;

/// Shorter tiles along the innermost axis would leave vectors half empty.
const SHORTEST_INNERMOST: f64 = 16.0;

pub(super) struct Search<'a> {
    graph: &'a Graph,
    timeline: &'a Timeline,
    sweeper: Sweeper<'a>,
    inherited: Vec<f64>,
    live: Vec<f64>,
    /// By the event that a loop would end with.
    axes: HashMap<usize, Vec<Axis>>,
}

/// A sweep, in numbers.
struct Axis {
    axis: usize,
    count: f64,
    /// The lengths of tile to try, falling.
    tiles: Vec<f64>,
    /// For the root and each event before it, unless a tile needs all of that.
    parts: Vec<Option<Part>>,
}

/// The share of a value in a tile of `t` positions is `t * each + halo`, or all of it.
#[derive(Clone, Copy)]
struct Part {
    each: f64,
    halo: f64,
    /// Whether its kernel can compute just that part.
    is_sound: bool,
}

/// A loop over the events from `first` to `root`: positions in the root's axes, each with the length of its tiles.
#[derive(Clone)]
struct Choice {
    first: usize,
    root: usize,
    tiles: Vec<(usize, f64)>,
}

impl<'a> Search<'a> {
    pub fn new(graph: &'a Graph, timeline: &'a Timeline) -> Self {
        let (inherited, live) = (timeline.inherited(), timeline.live());
        Search { graph, timeline, sweeper: Sweeper::new(graph), inherited, live, axes: HashMap::new() }
    }

    /// The cheapest loops that meet the limit, or else nearly the lowest limit that can be met; and that limit.
    pub fn best(&mut self, limit: f64) -> (Vec<Tiling>, f64) {
        let (mut met, mut choices) = (self.timeline.peak(), vec![]);
        let (mut unmet, mut next) = (limit.max(1.0), limit);
        while next == limit || met > unmet * 1.05 {
            match self.cheapest(next) {
                Some(found) => (met, choices) = (next, found),
                None => unmet = unmet.max(next),
            }
            if met <= unmet {
                break;
            }
            next = (met * unmet).sqrt();
        }
        (choices.iter().map(|choice| self.tiling(choice)).collect(), met)
    }

    fn cheapest(&mut self, limit: f64) -> Option<Vec<Choice>> {
        let events = &self.timeline.events;
        // The least cost of all the events before each, and the loop that they end with.
        let mut best: Vec<(f64, Option<Choice>)> = vec![(0.0, None)];
        let mut crowded = None;
        for (root, event) in events.iter().enumerate() {
            let fits = self.live[root] <= limit;
            let mut here = (if fits { best[root].0 } else { f64::INFINITY }, None);
            crowded = if fits { crowded } else { Some(root) };
            if crowded.is_some_and(|crowded| root - crowded <= FURTHEST) && event.held < limit {
                self.measure(root);
                for tiles in shapes_of_tile(&self.axes[&root]) {
                    self.extend(root, &tiles, limit, &mut |first, bytes, cost| {
                        if bytes <= limit && best[first].0 + cost < here.0 {
                            here = (best[first].0 + cost, Some(Choice { first, root, tiles: tiles.clone() }));
                        }
                    });
                }
            }
            best.push(here);
        }

        let work: f64 = events.iter().map(|event| event.work + event.weight_bytes * WEIGHT_BYTE).sum();
        let (mut end, mut choices) = (events.len(), vec![]);
        (best[end].0 <= work * MOST_SLOWDOWN + AFFORDABLE).then_some(())?;
        while end > 0 {
            let choice = best[end].1.take();
            end = choice.as_ref().map_or(end - 1, |choice| choice.first);
            choices.extend(choice);
        }
        Some(choices)
    }

    /// Grows a loop back from its root for as long as it could fit. `visit` gets each event that joins, and the bytes and
    /// the added cost of the loop that starts there.
    fn extend(&self, root: usize, tiles: &[(usize, f64)], limit: f64, visit: &mut dyn FnMut(usize, f64, f64)) {
        let (events, axes) = (&self.timeline.events, &self.axes[&root]);
        let rounds: f64 = tiles.iter().map(|&(axis, tile)| (axes[axis].count / tile).ceil()).product();
        // These two go back from the root.
        let (mut is_member, mut live) = (Vec::<bool>::new(), Vec::<f64>::new());
        let (mut fixed, mut peak, mut cost) = (events[root].held, 0.0, events[root].bytes * WEIGHT_BYTE);
        for (back, event) in events[..=root].iter().rev().take(LONGEST).enumerate() {
            let parts = || tiles.iter().filter_map(|&(axis, tile)| Some(((*axes[axis].parts.get(back)?)?, tile)));
            let stays_inside =
                || !event.is_output && event.readers.iter().all(|&at| at <= root && is_member[root - at]);
            let joins =
                parts().next().is_some() && parts().all(|(part, _)| part.is_sound) && (back == 0 || stays_inside());
            is_member.push(joins);
            live.push(0.0);
            if !joins {
                // It runs ahead of the loop, and is taken to stay in memory.
                fixed += event.held + event.inner;
                if back == 0 || fixed + peak > limit {
                    return;
                }
                continue;
            }
            let share: f64 = parts().map(|(part, tile)| (tile * part.each + part.halo).min(1.0)).product();
            for bytes in &mut live[root - self.timeline.last_use(root - back).min(root)..] {
                *bytes += event.bytes * share;
                peak = bytes.max(peak);
            }
            if fixed + peak > limit {
                return;
            }
            let again = rounds * (DISPATCH + event.weight_bytes * WEIGHT_BYTE) - event.weight_bytes * WEIGHT_BYTE;
            cost += event.work * (share * rounds - 1.0).max(0.0) + again;
            visit(root - back, self.inherited[root - back] + fixed + peak, cost);
        }
    }

    fn sweep(&mut self, root: usize, axis: usize) -> Option<Sweep> {
        let events = &self.timeline.events;
        let first = self.graph.nodes().next().expect("there is a root").0;
        let floor = root.checked_sub(LONGEST).map_or(first, |before| events[before].value);
        self.sweeper.sweep(events[root].value, axis, 1, floor)
    }

    /// Works out the axes of an event, unless that has been done.
    fn measure(&mut self, root: usize) {
        if self.axes.contains_key(&root) {
            return;
        }
        let (graph, events) = (self.graph, &self.timeline.events[..=root]);
        let shape = graph.shape(events[root].value);
        let order = long_axes(&self.timeline.orders[events[root].value], shape).collect_vec();
        // A copy that changes nothing is there to be stored whole, as a fetch from a file is.
        let orders = &self.timeline.orders;
        let is_copy = |value: Value| {
            matches!(graph[value].op, Op::Arrange { .. }) && orders[value] == orders[graph[value].operands[0]]
        };
        let axes = order.iter().filter_map(|&axis| {
            let count = most(&shape[axis]);
            let shortest = if order.last() == Some(&axis) { SHORTEST_INNERMOST } else { 1.0 };
            let rounds = (1..40).flat_map(|power| [2.0, 3.0].map(|factor| factor * 2.0_f64.powi(power - 1)));
            let tiles = rounds.map(|rounds| (count / rounds).ceil()).dedup();
            let tiles = tiles.filter(|&tile| tile >= shortest && tile < count).collect_vec();
            let spans = tiles.first().and_then(|_| self.sweep(root, axis))?.spans;
            let parts = events.iter().rev().take(LONGEST).map(|event| {
                let span = spans.get(&event.value)?;
                let size = most(&graph.shape(event.value)[span.axis]).max(1.0);
                let (each, halo) =
                    (most(&span.scale) / size, (&span.high - &span.low - &span.scale).range().max as f64);
                Some(Part {
                    each,
                    halo: halo / size,
                    is_sound: spans.contains_key(&event.anchor) && !is_copy(event.value),
                })
            });
            Some(Axis { axis, count, tiles, parts: parts.collect() })
        });
        let axes = axes.collect();
        self.axes.insert(root, axes);
    }

    fn tiling(&mut self, Choice { first, root, tiles }: &Choice) -> Tiling {
        let (events, mut members) = (&self.timeline.events, vec![]);
        self.extend(*root, tiles, f64::INFINITY, &mut |member, _, _| members.push(member));
        let sweep = |&(axis, tile): &(usize, f64)| {
            (self.sweep(*root, self.axes[root][axis].axis).expect("it has been measured"), tile as i64)
        };
        Tiling {
            root: events[*root].value,
            members: members.into_iter().filter(|member| member >= first).map(|member| events[member].value).collect(),
            sweeps: tiles.iter().map(sweep).collect(),
        }
    }
}

/// For each few axes: tiles that cut them all about as finely, and those that take the outermost one by one.
fn shapes_of_tile(axes: &[Axis]) -> Vec<Vec<(usize, f64)>> {
    let mut shapes = vec![];
    for chosen in (1..=MOST_AXES).flat_map(|count| (0..axes.len()).combinations(count)) {
        for rung in 0..chosen.iter().map(|&axis| axes[axis].tiles.len()).max().unwrap_or(0) {
            let tile = |axis: usize, rung: usize| (axis, axes[axis].tiles[rung.min(axes[axis].tiles.len() - 1)]);
            let mut shape = chosen.iter().map(|&axis| tile(axis, rung)).collect_vec();
            shapes.push(shape.clone());
            let finest = tile(chosen[0], usize::MAX);
            if chosen.len() > 1 && std::mem::replace(&mut shape[0], finest) != finest {
                shapes.push(shape);
            }
        }
    }
    shapes
}
