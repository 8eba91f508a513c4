//! The most memory that each entry can take. Sums saturate, so a size with no bound gives a total that no budget meets.

use serde::Serialize;

use super::{Bounds, Budget, Memory};
use crate::format::{HUGE_PAGE, PAGE};
use crate::{
    DEVICE_ALIGNMENT, Entry, GENERATE_ENTRY, MAIN_ENTRY, Manifest, Place, Plan, Port, Step, WEIGHT_SLACK, WeightId,
};

/// A read that bypasses the file cache covers whole blocks of this size, in the file and in memory.
pub const READ_ALIGNMENT: u64 = 4096;

/// How often an input may be in memory while it is read: as a file, as decoded, and as a tensor.
const COPIES_OF_AN_INPUT: u64 = 3;

/// What the plans of a manifest need, with one thread and no resident weights but the pinned ones.
#[derive(Clone, Debug)]
pub struct Footprint {
    /// By entry, then by plan.
    pub layouts: Vec<Vec<Layout>>,
    /// By entry. One that has no plans takes nothing.
    pub entries: Vec<Breakdown>,
    /// By weight.
    pub is_pinned: Vec<bool>,
}

/// Where one plan's slots lie. Each table has the start of every slot, and then the end of the last.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub arena: Vec<u64>,
    pub staging: Vec<u64>,
    /// For each thread, or on a GPU for all tiles.
    pub scratch: u64,
    /// The most that each input, each output and each state that grows in place takes.
    pub inputs: Vec<u64>,
    pub outputs: Vec<u64>,
    pub states: Vec<u64>,
}

/// The most bytes that one entry takes, by purpose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Breakdown {
    pub program: u64,
    pub manifest: u64,
    pub code: u64,
    pub tokenizer: u64,
    pub inputs: u64,
    pub outputs: u64,
    pub state: u64,
    pub arena: u64,
    /// Stacks and scratch.
    pub threads: u64,
    pub staging: u64,
    /// Those that stay in memory.
    pub weights: u64,
    /// What reading the inputs or the tokenizer takes besides. That is over before the first run needs its memory.
    pub starting: u64,
}

impl Breakdown {
    /// What is in memory during a run, by name.
    pub fn parts(&self) -> [(&'static str, u64); 11] {
        [
            ("program and libraries", self.program),
            ("manifest", self.manifest),
            ("code", self.code),
            ("tokenizer", self.tokenizer),
            ("inputs", self.inputs),
            ("outputs", self.outputs),
            ("state", self.state),
            ("activations", self.arena),
            ("stacks and scratch", self.threads),
            ("staging", self.staging),
            ("resident weights", self.weights),
        ]
    }

    pub fn running(&self) -> u64 {
        sum(self.parts().map(|(_, bytes)| bytes))
    }

    pub fn peak(&self) -> u64 {
        let starting = sum([self.program, self.manifest, self.code, self.tokenizer, self.inputs, self.starting]);
        self.running().max(starting)
    }
}

impl Footprint {
    /// The manifest's ids must be in range.
    pub fn new(manifest: &Manifest, budget: &Budget) -> Self {
        let of_entry =
            |entry: &Entry| entry.plans.iter().map(|plan| Layout::new(manifest, entry, plan, budget.memory)).collect();
        let layouts: Vec<Vec<Layout>> = manifest.entries.iter().map(of_entry).collect();

        let mut is_pinned = vec![false; manifest.weights.len()];
        for entry in manifest.entries.iter().filter(|entry| !entry.plans.is_empty()) {
            let named = entry.plans.iter().flat_map(|plan| &plan.buffers).filter_map(|buffer| match buffer.place {
                Place::Weight(weight) => Some(weight),
                _ => None,
            });
            let defaults = entry.inputs.iter().filter_map(|port| Some(port.default.as_ref()?.weight));
            named.chain(defaults).for_each(|weight| is_pinned[weight.index()] = true);
        }
        let pinned = (0..).zip(&is_pinned).filter(|(_, is_pinned)| **is_pinned);
        let weights = sum(pinned.map(|(id, _)| manifest.resident_size(WeightId(id))).chain([WEIGHT_SLACK + PAGE]));

        let breakdown = |(entry, layouts): (&Entry, &Vec<Layout>)| match layouts.is_empty() {
            true => Breakdown::default(),
            false => Breakdown { weights, ..breakdown(manifest, budget, entry, layouts) },
        };
        let entries = manifest.entries.iter().zip(&layouts).map(breakdown).collect();
        Self { layouts, entries, is_pinned }
    }

    /// The least budget that every entry fits in.
    pub fn peak(&self) -> u64 {
        self.entries.iter().map(Breakdown::peak).max().unwrap_or(0)
    }
}

impl Manifest {
    /// The room that a weight takes among the resident ones.
    pub fn resident_size(&self, weight: WeightId) -> u64 {
        round_up(self.weights[weight.index()].size, DEVICE_ALIGNMENT)
    }
}

fn breakdown(manifest: &Manifest, budget: &Budget, entry: &Entry, layouts: &[Layout]) -> Breakdown {
    let most = |part: &dyn Fn(&Layout) -> u64| layouts.iter().map(part).max().unwrap_or(0);
    let region = |bytes: u64| if bytes == 0 { 0 } else { round_up(bytes, PAGE) };
    let allocated = |bytes: u64| region(bytes).saturating_add(region(bytes.min(1)));
    let (overhead, generates) = (budget.overhead, entry.name == GENERATE_ENTRY);
    let if_generating = |bytes: u64| if generates { bytes } else { 0 };

    let is_in_place = |input: u32| {
        entry.name != MAIN_ENTRY && manifest.states.iter().any(|state| state.input == input && state.appends.is_some())
    };
    let given = (0..entry.inputs.len()).filter(|&input| !is_in_place(input as u32));
    let inputs = sum(given.map(|input| most(&|layout| layout.inputs[input])));
    let reading = if budget.memory == Memory::Host { inputs.saturating_mul(COPIES_OF_AN_INPUT - 1) } else { 0 };
    Breakdown {
        program: sum([overhead.program, if_generating(overhead.generator)]),
        manifest: overhead.manifest,
        code: overhead.code,
        tokenizer: if_generating(overhead.tokenizer),
        inputs,
        outputs: most(&|layout| sum(layout.outputs.iter().copied())),
        state: sum((0..manifest.states.len()).map(|state| allocated(most(&|layout| layout.states[state])))),
        arena: region(most(&Layout::arena_size)),
        threads: sum([overhead.stack, region(most(&|layout| layout.scratch))]),
        staging: region(most(&Layout::staging_size)),
        weights: 0,
        starting: if generates { overhead.tokenizer_peak.saturating_sub(overhead.tokenizer) } else { reading },
    }
}

impl Layout {
    fn new(manifest: &Manifest, entry: &Entry, plan: &Plan, memory: Memory) -> Self {
        let bounds = Bounds::new(plan, &entry.inputs);
        let (mut slots, mut staging) = (vec![0; plan.slots as usize], vec![0; plan.staging_slots as usize]);
        let (mut outputs, mut states, mut scratch) = (vec![0; entry.outputs.len()], vec![0; manifest.states.len()], 0);
        Step::visit(&plan.steps, &mut |step| {
            let (room, bytes) = match *step {
                Step::Allocate { buffer, bytes } => match plan.buffers[buffer.index()].place {
                    Place::Slot(slot) => (&mut slots[slot.index()], bounds.most(bytes)),
                    Place::Output(output) => (&mut outputs[output as usize], bounds.most(bytes)),
                    Place::State(state) => (&mut states[state as usize], bounds.most(bytes)),
                    Place::Input(_) | Place::Weight(_) | Place::Staging(_) => return,
                },
                Step::Load { buffer, weight, .. } => match plan.buffers[buffer.index()].place {
                    Place::Staging(slot) => (&mut staging[slot.index()], manifest.weights[weight.index()].size),
                    _ => return,
                },
                Step::Dispatch(ref dispatch) => {
                    let copies = if memory == Memory::Device { bounds.most(dispatch.tiles) } else { 1 };
                    (&mut scratch, bounds.most(dispatch.scratch).saturating_mul(copies))
                }
                _ => return,
            };
            *room = bytes.max(*room);
        });
        // The bounds of the past and of the new tokens would add up to more than a generator ever lets a cache hold.
        if let Some(decoder) = manifest.decoder.as_ref().filter(|_| entry.name == GENERATE_ENTRY) {
            for (bytes, state) in states.iter_mut().zip(&manifest.states) {
                let mut longest = entry.inputs[state.input as usize].clone();
                state.appends.into_iter().for_each(|axis| longest.shape[axis as usize].max = decoder.longest);
                *bytes = most_bytes(&longest).min(*bytes);
            }
        }
        // A weight lies in its slot as it does in the blocks of the file, and so may reach into one more.
        let in_blocks = |bytes: u64| round_up(bytes, READ_ALIGNMENT).saturating_add(READ_ALIGNMENT);
        Self {
            arena: starts(slots.into_iter().map(|bytes| round_up(bytes.max(1), DEVICE_ALIGNMENT))),
            staging: starts(staging.into_iter().map(in_blocks)),
            scratch: round_up(scratch, DEVICE_ALIGNMENT),
            inputs: entry.inputs.iter().map(|port| tensor(most_bytes(port), memory)).collect(),
            outputs: outputs.into_iter().map(|bytes| tensor(bytes, memory)).collect(),
            states,
        }
    }

    pub fn arena_size(&self) -> u64 {
        self.arena.last().copied().unwrap_or(0)
    }

    /// With the slack that kernels may read past a weight.
    pub fn staging_size(&self) -> u64 {
        self.staging.last().filter(|&&end| end > 0).map_or(0, |end| end.saturating_add(WEIGHT_SLACK))
    }
}

fn most_bytes(port: &Port) -> u64 {
    port.shape.iter().fold(port.dtype.size() as u64, |bytes, extent| bytes.saturating_mul(extent.max.max(0) as u64))
}

/// What a tensor that is allocated by itself takes. On the host it has room to grow by a quarter, which costs nothing
/// unless a huge page covers it.
fn tensor(bytes: u64, memory: Memory) -> u64 {
    match memory {
        Memory::Device => round_up(bytes.max(1), DEVICE_ALIGNMENT),
        Memory::Host if bytes < HUGE_PAGE / 4 * 3 => bytes + 2 * PAGE.min(bytes.max(DEVICE_ALIGNMENT)),
        Memory::Host => round_up(bytes, HUGE_PAGE).min(bytes.saturating_add(bytes / 4)).saturating_add(2 * PAGE),
    }
}

fn starts(sizes: impl Iterator<Item = u64>) -> Vec<u64> {
    let ends = sizes.scan(0_u64, |end, size| {
        *end = end.saturating_add(size);
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

fn round_up(bytes: u64, unit: u64) -> u64 {
    bytes.checked_next_multiple_of(unit).unwrap_or(u64::MAX)
}

fn sum(sizes: impl IntoIterator<Item = u64>) -> u64 {
    sizes.into_iter().fold(0, u64::saturating_add)
}
