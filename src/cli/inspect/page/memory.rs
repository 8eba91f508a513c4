//! The bytes that are live at each step of a plan.

use std::ops::Range;

use onrush_artifact::{BufferId, Place, Plan};
use serde::Serialize;

/// Each list has an element for each step.
#[derive(Serialize)]
pub struct Memory {
    activations: Vec<u64>,
    /// Outputs, and the states that grow in place.
    results: Vec<u64>,
    /// Weights, from their load to their last use.
    staging: Vec<u64>,
    /// What the activations' slots take, each as large as its largest buffer.
    arena_bytes: u64,
    /// What they would take if none shared a slot.
    unshared_bytes: u64,
}

/// By buffer.
pub struct Lives<'a> {
    plan: &'a Plan,
    steps: Vec<Option<Range<usize>>>,
}

impl<'a> Lives<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, steps: vec![None; plan.buffers.len()] }
    }

    pub fn touch(&mut self, buffer: BufferId, step: usize) {
        let life = self.steps[buffer.index()].get_or_insert(step..step);
        life.end = life.end.max(step + 1);
    }

    /// What a loop uses from before it, the next round needs again.
    pub fn repeat(&mut self, body: Range<usize>) {
        let outer = self.steps.iter_mut().flatten().filter(|life| life.start < body.start && life.end > body.start);
        outer.for_each(|life| life.end = life.end.max(body.end));
    }

    /// `sizes` has the bytes of each buffer.
    pub fn by_step(&self, steps: usize, sizes: &[u64]) -> Memory {
        let [mut activations, mut results, mut staging] = [(); 3].map(|()| vec![0_u64; steps]);
        let (mut slots, mut unshared_bytes) = (vec![0; self.plan.slots as usize], 0_u64);
        for ((buffer, life), &bytes) in self.plan.buffers.iter().zip(&self.steps).zip(sizes) {
            let Some(Range { start, end }) = *life else { continue };
            let live = match buffer.place {
                Place::Slot(slot) => {
                    slots[slot.index()] = bytes.max(slots[slot.index()]);
                    unshared_bytes = unshared_bytes.saturating_add(bytes);
                    &mut activations[start.min(steps)..end.min(steps)]
                }
                Place::Output(_) => &mut results[start.min(steps)..],
                Place::State(_) => &mut results[..],
                Place::Staging(_) => &mut staging[start.min(steps)..end.min(steps)],
                Place::Input(_) | Place::Weight(_) => continue,
            };
            live.iter_mut().for_each(|total| *total = total.saturating_add(bytes));
        }
        let arena_bytes = slots.into_iter().fold(0, u64::saturating_add);
        Memory { activations, results, staging, arena_bytes, unshared_bytes }
    }
}
