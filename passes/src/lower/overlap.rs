//! Draws the start and the finish of each collective apart, and puts the work that needs neither between them.
//!
//! A start goes right after the steps that it needs. Before a finish, all work goes that is possible without it, as far
//! ahead as the next start. Starts keep their order, which the ranks have agreed on. So a ring's next shift, which needs
//! the last one's result, still comes after the work on the block in hand.
//!
//! Under a budget, the order of kernels has been chosen for its memory. Only the finishes move then.

use std::collections::HashSet;
use std::mem::take;

use onrush_ir::artifact::{BufferId, Collective, CollectiveId, Plan, Step};

use crate::access::Access;

/// Takes a plan in which each buffer has a slot of its own, and each finish follows its start.
pub(super) fn overlap(plan: &mut Plan, keeps_order: bool) {
    if !plan.collectives.is_empty() {
        schedule(&mut plan.steps, &plan.collectives, keeps_order);
    }
}

fn schedule(steps: &mut Vec<Step>, collectives: &[Collective], keeps_order: bool) {
    let mut queue = Queue { done: vec![], pending: vec![], in_flight: vec![] };
    for mut step in take(steps) {
        match &mut step {
            Step::Finish(_) => continue,
            Step::Branch { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|arm| schedule(arm, collectives, keeps_order))
            }
            Step::Loop { body, .. } => schedule(body, collectives, keeps_order),
            // A demand must stay next to the step that it is for. A buffer that is sent should not live for long.
            Step::Load { .. } | Step::Start(_) if keeps_order => queue.finish(|_| true),
            _ => {}
        }
        let mut access = Access::default();
        Step::visit(std::slice::from_ref(&step), &mut |step| {
            let Access { reads, writes } = Access::of(step, collectives);
            access.reads.extend(reads);
            access.writes.extend(writes);
        });
        // What sets or checks a variable holds for all the steps after it, whatever their buffers.
        let is_start = matches!(step, Step::Start(_));
        let moves = is_start || matches!(step, Step::Allocate { .. } | Step::Dispatch(_) | Step::Copy { .. });
        let is_fixed = keeps_order || !moves;
        if is_fixed {
            queue.reach(0);
        }
        queue.pending.push((step, access));
        if is_fixed || is_start {
            queue.reach(queue.pending.len() - 1);
        }
    }
    queue.reach(0);
    queue.finish(|_| true);
    *steps = queue.done;
}

struct Queue {
    done: Vec<Step>,
    /// The steps that have not been placed, in their first order.
    pending: Vec<(Step, Access)>,
    in_flight: Vec<(CollectiveId, Access)>,
}

impl Queue {
    /// Places the pending steps from `first` on, and all that they need.
    fn reach(&mut self, first: usize) {
        let count = self.pending.len() - first;
        loop {
            let (waits, first) = (self.waiting(), self.pending.len().saturating_sub(count));
            if !waits[first..].contains(&true) {
                return self.place((0..waits.len()).map(|position| position >= first).collect());
            }
            let mut earliest = Touched::default();
            earliest.add(&self.pending[waits.iter().position(|&waits| waits).expect("one waits")].1);
            // A buffer is allocated when it is needed, and no sooner.
            let is_work = |(step, _): &(Step, Access)| !matches!(step, Step::Allocate { .. });
            self.place(self.pending.iter().zip(waits).map(|(step, waits)| !waits && is_work(step)).collect());
            self.finish(|access| earliest.conflicts(access));
        }
    }

    /// For each pending step, whether it needs a collective to be finished.
    fn waiting(&self) -> Vec<bool> {
        let mut held = Touched::default();
        self.in_flight.iter().for_each(|(_, access)| held.add(access));
        let waits = self.pending.iter().map(|(_, access)| {
            let waits = held.conflicts(access);
            if waits {
                held.add(access);
            }
            waits
        });
        waits.collect()
    }

    /// Places the chosen steps, and the earlier ones that must come before them.
    fn place(&mut self, mut chosen: Vec<bool>) {
        let mut later = Touched::default();
        for ((_, access), is_chosen) in self.pending.iter().zip(&mut chosen).rev() {
            *is_chosen |= later.conflicts(access);
            if *is_chosen {
                later.add(access);
            }
        }
        let mut chosen = chosen.into_iter();
        for (step, access) in self.pending.extract_if(.., |_| chosen.next() == Some(true)) {
            if let Step::Start(id) = step {
                self.in_flight.push((id, access));
            }
            self.done.push(step);
        }
    }

    fn finish(&mut self, is_needed: impl Fn(&Access) -> bool) {
        let finished = self.in_flight.extract_if(.., |(_, access)| is_needed(access));
        self.done.extend(finished.map(|(id, _)| Step::Finish(id)));
    }
}

/// The buffers of several steps.
#[derive(Default)]
struct Touched {
    read: HashSet<BufferId>,
    written: HashSet<BufferId>,
}

impl Touched {
    fn add(&mut self, access: &Access) {
        self.read.extend(&access.reads);
        self.written.extend(&access.writes);
    }

    /// Whether a step must keep its place relative to these.
    fn conflicts(&self, Access { reads, writes }: &Access) -> bool {
        reads.iter().chain(writes).any(|buffer| self.written.contains(buffer))
            || writes.iter().any(|buffer| self.read.contains(buffer))
    }
}
