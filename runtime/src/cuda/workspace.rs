//! What a session keeps on a GPU, and how it hands work to it.

use onrush_artifact::{DEVICE_ALIGNMENT, Dispatch, Layout, Manifest, SlotId};

use super::arena::Arena;
use super::checks::{CELL, MAX_OUTSTANDING};
use super::handles::{Address, Event, Stream};
use super::link::{Destination, Link};
use super::memory::Memory;
use super::peers;
use super::program::Program;
use super::queue::{Location, Queue};
use super::streaming::Stage;
use crate::Error;
use crate::execute::Run;
use crate::inputs::Source;
use crate::state::{Contents, Held};

#[derive(Debug)]
pub(crate) struct Workspace {
    /// For kernels.
    pub(super) stream: Stream,
    pub(super) link: Link,
    pub(super) queue: Queue,
    pub(super) arena: Arena,
    pub(super) regions: Regions,
    /// For each state that a step replaces, where its next value is computed. The two swap when the step succeeds.
    pub(super) spares: Vec<Memory>,
    /// The inputs that the queue needs and the device does not have yet.
    pub(super) unsent: Vec<usize>,
    pub(super) stages: Vec<Stage>,
}

/// Numbers the regions of the arena: the scratch, the cells of the checks, the inputs, the outputs, the slots, then
/// the staging slots.
#[derive(Clone, Copy, Debug)]
pub(super) struct Regions {
    inputs: usize,
    outputs: usize,
    slots: u32,
}

impl Regions {
    pub const SCRATCH: usize = 0;
    pub const CELLS: usize = 1;

    pub fn input(self, input: usize) -> usize {
        2 + input
    }

    pub fn output(self, output: usize) -> usize {
        self.input(self.inputs) + output
    }

    pub fn slot(self, slot: SlotId) -> usize {
        self.output(self.outputs) + slot.index()
    }

    pub fn staging(self, slot: SlotId) -> usize {
        self.slot(SlotId(self.slots)) + slot.index()
    }
}

/// What a profile says of one command, but for its time.
pub(super) struct Cost<'a> {
    /// None for a copy.
    pub dispatch: Option<&'a Dispatch>,
    pub flops: u64,
    pub bytes: u64,
}

impl Workspace {
    pub(super) fn new(program: &Program, manifest: &Manifest) -> Result<Self, Error> {
        let entries = || manifest.entries.iter();
        let plans = || entries().flat_map(|entry| &entry.plans);
        let regions = Regions {
            inputs: entries().map(|entry| entry.inputs.len()).max().unwrap_or(0),
            outputs: entries().map(|entry| entry.outputs.len()).max().unwrap_or(0),
            slots: plans().map(|plan| plan.slots).max().unwrap_or(0),
        };
        let stages = plans().map(|plan| plan.staging_slots).max().unwrap_or(0);
        Ok(Self {
            stream: Stream::new(&program.context)?,
            link: Link::new(&program.context)?,
            queue: Queue::default(),
            arena: Arena::new(regions.staging(SlotId(stages))),
            regions,
            spares: manifest.states.iter().map(|_| Memory::default()).collect(),
            unsent: Vec::new(),
            stages: (0..stages).map(|_| Event::new(&program.context).map(Stage::new)).collect::<Result<_, _>>()?,
        })
    }

    /// Prepares for a run, whose plan has this layout under a budget.
    pub(super) fn begin(&mut self, run: &mut Run, layout: Option<&Layout>) -> Result<(), Error> {
        self.arena.begin();
        if let Some(layout) = layout {
            self.arena.fix(&self.capacities(run, layout), &self.stream)?;
        }
        for (state, held) in run.held.iter_mut().enumerate() {
            if let Contents::Host(_) = held.contents {
                let (bytes, mut memory) = (held.bytes()?, Memory::default());
                let room = layout.map_or(0, |layout| layout.states[state] as usize);
                memory.resize(bytes.len(), room, &self.stream)?;
                let started = memory.address().map_or(Ok(()), |to| self.link.upload(bytes, to));
                held.contents = Contents::Cuda(memory);
                started.and_then(|()| self.link.precede(&self.stream))?;
            }
        }
        Ok(())
    }

    /// The bytes of each region. The budget has room for the few that the layout does not name.
    fn capacities(&self, run: &Run, layout: &Layout) -> Vec<u64> {
        let regions = self.regions;
        let mut capacities = vec![0; regions.staging(SlotId(self.stages.len() as u32))];
        capacities[Regions::SCRATCH] = layout.scratch.max(DEVICE_ALIGNMENT);
        capacities[Regions::CELLS] = (MAX_OUTSTANDING * CELL) as u64;
        for (input, &bytes) in layout.inputs.iter().enumerate() {
            capacities[regions.input(input)] = if let Source::State(_) = run.inputs.source(input) { 0 } else { bytes };
        }
        capacities[regions.output(0)..][..layout.outputs.len()].copy_from_slice(&layout.outputs);
        run.states.iter().for_each(|state| capacities[regions.output(state.output as usize)] = 0);
        for (first, starts) in [(regions.slot(SlotId(0)), &layout.arena), (regions.staging(SlotId(0)), &layout.staging)]
        {
            starts.windows(2).zip(&mut capacities[first..]).for_each(|(slot, capacity)| *capacity = slot[1] - slot[0]);
        }
        capacities
    }

    /// Valid for work that is enqueued after the last [`submit`](Self::submit), until more is claimed.
    pub(super) fn address(&self, location: Location, program: &Program, held: &[Held]) -> Address {
        address(location, program, &self.arena, &self.spares, held)
    }

    /// Starts all that is queued. In a profile, `costs` has an item for each command, and this waits for their end.
    pub(super) fn submit(&mut self, program: &Program, run: &mut Run, costs: Vec<Option<Cost>>) -> Result<(), Error> {
        let before = self.arena.serial();
        if self.arena.is_outgrown() {
            peers::precede(run, &self.stream)?;
        }
        self.arena.fit(&self.stream)?;
        if self.arena.serial() != before {
            self.queue.forget();
        }
        if !self.unsent.is_empty() {
            for input in self.unsent.drain(..) {
                let bytes = run.inputs.given(input).map_or(&[][..], |tensor| tensor.bytes());
                self.link.upload(bytes, self.arena.address(self.regions.input(input)))?;
            }
            self.link.precede(&self.stream)?;
        }

        let Self { queue, arena, spares, .. } = self;
        let held = &*run.held;
        let states = held.iter().map(memory).chain(&spares[..held.len()]).map(Memory::serial);
        queue.resolve(&|location| address(location, program, arena, spares, held), &mut states.chain([arena.serial()]));

        if let Some(profiler) = &mut run.profiler {
            let kernels = &run.model.target_code().kernels;
            for (time, cost) in queue.time(program, &self.stream)?.into_iter().zip(costs) {
                if let Some(Cost { dispatch, flops, bytes }) = cost {
                    profiler.record(dispatch.map(|it| (it, &kernels[it.kernel.index()])), time, flops, bytes);
                }
            }
        } else {
            queue.submit(program, &self.stream)?;
        }
        queue.clear();
        Ok(())
    }

    /// Waits for all the work that was submitted, and fills each destination from an offset in its location.
    pub(super) fn download<'a>(
        &mut self,
        program: &Program,
        held: &[Held],
        parts: Vec<(Location, usize, Destination<'a>)>,
    ) -> Result<(), Error> {
        let Self { link, stream, arena, spares, .. } = self;
        link.follow(stream)?;
        let place = |(location, offset, to): (_, usize, _)| {
            (address(location, program, arena, spares, held) + offset as u64, to)
        };
        link.download(&mut parts.into_iter().map(place))
    }

    /// Leaves no work under way or queued, after an error.
    pub(super) fn abandon(&mut self) {
        self.queue.clear();
        self.unsent.clear();
        // The first error is the one to report.
        self.stream.synchronize().ok();
        self.link.finish().ok();
    }
}

fn address(location: Location, program: &Program, arena: &Arena, spares: &[Memory], held: &[Held]) -> Address {
    match location {
        Location::Fixed(address) => address,
        Location::Region(region) => arena.address(region),
        Location::Held(state) => memory(&held[state]).address().unwrap_or(program.weights.nothing()),
        Location::Spare(state) => spares[state].address().unwrap_or(program.weights.nothing()),
    }
}

pub(super) fn memory(held: &Held) -> &Memory {
    match &held.contents {
        Contents::Cuda(memory) => memory,
        _ => unreachable!("a model on a GPU keeps its states there"),
    }
}

pub(super) fn memory_mut(held: &mut Held) -> &mut Memory {
    match &mut held.contents {
        Contents::Cuda(memory) => memory,
        _ => unreachable!("a model on a GPU keeps its states there"),
    }
}
