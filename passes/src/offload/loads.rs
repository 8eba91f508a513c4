//! Places the loads and the waits.
//!
//! Each list of steps is scheduled by itself: a load, its wait and its uses lie in one list, so a loop reads its weights
//! in each round and a branch only those of the arm that is taken. Loads keep the order of their uses, which is that of
//! the file.

use std::cmp::Reverse;

use itertools::Itertools;
use onrush_ir::artifact::{Buffer, BufferId, Demand, Place, Plan, SlotId, Step, WeightId};

use crate::memory::first_fit;

/// The weight in a place and its size, if it is streamed.
type Streamed<'a> = dyn Fn(Place) -> Option<(WeightId, u64)> + 'a;

pub(super) fn insert(plan: &mut Plan, streamed: &Streamed, window: u64) {
    let weights: Vec<_> = plan.buffers.iter().map(|buffer| streamed(buffer.place)).collect();
    // Each load gets a buffer of its own. What is left must not pin its weight.
    for (buffer, _) in plan.buffers.iter_mut().zip(&weights).filter(|(_, weight)| weight.is_some()) {
        (buffer.place, plan.staging_slots) = (Place::Staging(SlotId(0)), 1);
    }
    let mut steps = std::mem::take(&mut plan.steps);
    Scheduler { plan, is_taken: vec![false; weights.len()], weights, window }.schedule(&mut steps);
    plan.steps = steps;
}

struct Scheduler<'a> {
    plan: &'a mut Plan,
    /// By the buffer that stood for the weight.
    weights: Vec<Option<(WeightId, u64)>>,
    /// Whether a load has taken that buffer.
    is_taken: Vec<bool>,
    window: u64,
}

/// The time that a weight spends in a staging slot, by positions in a list of steps.
struct Stay {
    buffer: BufferId,
    size: u64,
    when: Option<Demand>,
    /// The load goes before this step. At first it is the earliest that the load could go.
    start: usize,
    uses: Vec<usize>,
}

impl Stay {
    fn end(&self) -> usize {
        self.uses[self.uses.len() - 1]
    }
}

impl Scheduler<'_> {
    /// Returns whether there is a load among the steps, at any depth.
    fn schedule(&mut self, steps: &mut Vec<Step>) -> bool {
        let demands = take_demands(steps);
        let (mut stays, nests_loads) = self.stays(steps, &demands);
        self.hoist(&mut stays, steps.len());

        let by_size = (0..stays.len()).sorted_by_key(|&stay| Reverse(stays[stay].size)).collect_vec();
        let slots = first_fit(by_size.iter().map(|&stay| stays[stay].start..=stays[stay].end()));
        let (mut loads, mut waits) = (vec![vec![]; steps.len()], vec![vec![]; steps.len()]);
        for (stay, slot) in by_size.into_iter().zip(slots).sorted() {
            let Stay { buffer: old, when, start, ref uses, .. } = stays[stay];
            let (buffer, (weight, _)) = (self.staged(old, slot), self.weights[old.index()].expect("it is streamed"));
            loads[start].push(Step::Load { buffer, weight, when });
            waits[uses[0]].push(Step::Wait { buffer });
            for &user in uses {
                reads(&mut steps[user]).into_iter().filter(|read| **read == old).for_each(|read| *read = buffer);
            }
        }
        let around = loads.into_iter().zip(waits).zip(std::mem::take(steps));
        steps.extend(around.flat_map(|((loads, waits), step)| loads.into_iter().chain(waits).chain([step])));
        nests_loads || !stays.is_empty()
    }

    /// In the order of their first uses. Also schedules the nested steps, and tells whether those have loads.
    fn stays(&mut self, steps: &mut [Step], demands: &[Option<Demand>]) -> (Vec<Stay>, bool) {
        // Nested loads have all the slots to themselves, so no stay reaches across them.
        let (mut stays, mut barrier) = (Vec::<Stay>::new(), 0);
        for (position, &when) in demands.iter().enumerate() {
            let nested = match &mut steps[position] {
                Step::Branch { then, otherwise, .. } => self.schedule(then) | self.schedule(otherwise),
                Step::Loop { body, .. } => self.schedule(body),
                _ => false,
            };
            barrier = if nested { position + 1 } else { barrier };
            let known = |demand: Demand| steps[..position].iter().rposition(|step| may_write(step, demand.counts));
            let start = when.and_then(known).map_or(0, |written| written + 1).max(barrier);

            for buffer in reads(&mut steps[position]).into_iter().map(|read| *read).unique() {
                let Some((_, size)) = self.weights[buffer.index()] else { continue };
                // A weight stays for its next use if all that is loaded in between fits beside it.
                let mut between = 0;
                let mut recent = stays.iter_mut().rev().take_while(|stay| {
                    between += if stay.buffer == buffer || stay.end() == position { 0 } else { stay.size };
                    stay.end() >= barrier && (between == 0 || between + size <= self.window)
                });
                match recent.find(|stay| stay.buffer == buffer && stay.when == when) {
                    Some(stay) => stay.uses.push(position),
                    None => stays.push(Stay { buffer, size, when, start, uses: vec![position] }),
                }
            }
        }
        (stays, barrier > 0)
    }

    /// Starts each load as early as the window allows, and no earlier than the one before it.
    fn hoist(&self, stays: &mut [Stay], steps: usize) {
        let mut staged = vec![0; steps];
        for stay in &*stays {
            staged[stay.uses[0]..=stay.end()].iter_mut().for_each(|bytes| *bytes += stay.size);
        }
        let mut previous = 0;
        for stay in stays {
            let earliest = stay.start.max(previous);
            stay.start = stay.uses[0];
            while stay.start > earliest && staged[stay.start - 1] + stay.size <= self.window {
                stay.start -= 1;
                staged[stay.start] += stay.size;
            }
            previous = stay.start;
        }
    }

    fn staged(&mut self, old: BufferId, slot: usize) -> BufferId {
        let staged = Buffer { place: Place::Staging(SlotId(slot as u32)), ..self.plan.buffers[old.index()] };
        self.plan.staging_slots = self.plan.staging_slots.max(slot as u32 + 1);
        if std::mem::replace(&mut self.is_taken[old.index()], true) {
            self.plan.buffers.push(staged);
            return BufferId(self.plan.buffers.len() as u32 - 1);
        }
        self.plan.buffers[old.index()] = staged;
        old
    }
}

/// Removes the loads by which lowering says that the next step reads its weights only on demand. Returns the demand of
/// each step that is left.
fn take_demands(steps: &mut Vec<Step>) -> Vec<Option<Demand>> {
    let (mut demands, mut next) = (vec![], None);
    steps.retain(|step| {
        match step {
            Step::Load { when, .. } => next = *when,
            _ => demands.push(next.take()),
        }
        !matches!(step, Step::Load { .. })
    });
    demands
}

/// The buffers that a step reads itself, among which may be weights.
fn reads(step: &mut Step) -> Vec<&mut BufferId> {
    match step {
        Step::Dispatch(dispatch) => dispatch.reads.iter_mut().collect(),
        Step::Copy { from, .. } | Step::Read { from, .. } => vec![from],
        Step::Rows(rows) => vec![&mut rows.indices],
        Step::Spill(slab) => vec![&mut slab.buffer],
        Step::Allocate { .. } | Step::Assign(_) | Step::Require(_) | Step::Load { .. } | Step::Wait { .. } => vec![],
        Step::Fetch(_) | Step::Start(_) | Step::Finish(_) | Step::Branch { .. } | Step::Loop { .. } => vec![],
    }
}

fn may_write(step: &Step, buffer: BufferId) -> bool {
    match step {
        Step::Dispatch(dispatch) => dispatch.writes.contains(&buffer),
        Step::Allocate { buffer: to, .. } | Step::Copy { to, .. } => *to == buffer,
        Step::Read { .. } | Step::Assign(_) | Step::Require(_) => false,
        _ => true,
    }
}
