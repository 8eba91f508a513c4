//! The memory plan: buffers that are never live together share a slot.
//!
//! Sizes are symbolic, so there are no offsets to choose. A slot is as large as the largest buffer that a run puts in
//! it. Buffers are placed from the largest down, each in the first slot that is free for its whole life, which keeps
//! buffers of like size together and the total close to the peak of live values.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use onrush_ir::artifact::{BufferId, Collective, DimId, DimValues, Place, Plan, Port, SlotId, Step, VariableId};

use crate::access::Access;
use crate::estimate::TYPICAL_SIZE;

/// Reassigns the slots of a plan in which each buffer has its own.
pub fn share_slots(plan: &mut Plan, inputs: &[Port]) {
    let mut lives =
        Lives { collectives: &plan.collectives, lives: vec![None; plan.buffers.len()], clock: 0, loops: vec![] };
    lives.walk(&plan.steps);

    let mut dims = DimValues::default();
    let typical = |input: usize, axis: usize| {
        let extent = &inputs[input].shape[axis];
        TYPICAL_SIZE.clamp(extent.min, extent.max)
    };
    dims.start(plan, typical, |_| true);
    (0..plan.variables).for_each(|variable| dims.set(VariableId(variable), TYPICAL_SIZE));

    let temporary = |buffer: usize| matches!(plan.buffers[buffer].place, Place::Slot(_));
    let lives = lives.lives.into_iter().enumerate().filter(|(buffer, _)| temporary(*buffer));
    let mut lives: Vec<(usize, Life)> =
        lives.map(|(buffer, life)| (buffer, life.expect("buffers are allocated"))).collect();
    lives.sort_by_cached_key(|(_, life)| Reverse(dims.get(plan, life.bytes)));

    let slots = first_fit(lives.iter().map(|(_, life)| life.steps.clone()));
    for ((buffer, _), &slot) in lives.iter().zip(&slots) {
        plan.buffers[*buffer].place = Place::Slot(SlotId(slot as u32));
    }
    plan.slots = slots.iter().max().map_or(0, |last| *last as u32 + 1);
}

/// For each life in turn, the first slot that is free for all of it.
pub(crate) fn first_fit(lives: impl Iterator<Item = RangeInclusive<usize>>) -> Vec<usize> {
    // For each slot, the end of each life in it by its start.
    let mut slots: Vec<BTreeMap<usize, usize>> = vec![];
    let place = |steps: RangeInclusive<usize>| {
        let is_free = |slot: &BTreeMap<usize, usize>| {
            slot.range(..=steps.end()).next_back().is_none_or(|(_, end)| end < steps.start())
        };
        let slot = slots.iter().position(is_free).unwrap_or(slots.len());
        if slot == slots.len() {
            slots.push(BTreeMap::new());
        }
        slots[slot].insert(*steps.start(), *steps.end());
        slot
    };
    lives.map(place).collect()
}

#[derive(Clone)]
struct Life {
    steps: RangeInclusive<usize>,
    bytes: DimId,
}

/// Numbers the steps in the order of the text, and finds the span of each buffer.
struct Lives<'a> {
    collectives: &'a [Collective],
    lives: Vec<Option<Life>>,
    clock: usize,
    /// For each loop around the step in hand, when it began and the buffers from before it that it uses.
    loops: Vec<(usize, Vec<BufferId>)>,
}

impl Lives<'_> {
    fn walk(&mut self, steps: &[Step]) {
        for step in steps {
            self.clock += 1;
            match step {
                Step::Allocate { buffer, bytes } => {
                    self.lives[buffer.index()].get_or_insert(Life { steps: self.clock..=self.clock, bytes: *bytes });
                }
                Step::Branch { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|arm| self.walk(arm)),
                Step::Loop { body, .. } => {
                    self.loops.push((self.clock, vec![]));
                    self.walk(body);
                    // The next round needs them again.
                    let (_, outer) = self.loops.pop().expect("it was pushed");
                    outer.into_iter().for_each(|buffer| self.touch(buffer));
                }
                _ => {}
            }
            Access::of(step, self.collectives).buffers().for_each(|buffer| self.touch(buffer));
        }
    }

    fn touch(&mut self, buffer: BufferId) {
        let Some(life) = &mut self.lives[buffer.index()] else { return };
        life.steps = *life.steps.start()..=self.clock;
        if let Some((_, outer)) = self.loops.last_mut().filter(|(start, _)| life.steps.start() < start) {
            outer.push(buffer);
        }
    }
}
