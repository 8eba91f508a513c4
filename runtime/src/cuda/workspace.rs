//! What a session keeps on a GPU, and how it hands work to it.

use onrush_artifact::{Dispatch, Manifest, SlotId};

use super::arena::Arena;
use super::handles::{Address, Stream};
use super::link::{Destination, Link};
use super::memory::Memory;
use super::program::Program;
use super::queue::{Location, Queue};
use crate::Error;
use crate::execute::Run;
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
}

/// Numbers the regions of the arena: the scratch, the cells of the checks, the inputs, the outputs, then the slots.
#[derive(Clone, Copy, Debug)]
pub(super) struct Regions {
    inputs: usize,
    outputs: usize,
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
        let regions = Regions {
            inputs: entries().map(|entry| entry.inputs.len()).max().unwrap_or(0),
            outputs: entries().map(|entry| entry.outputs.len()).max().unwrap_or(0),
        };
        let slots = entries().flat_map(|entry| &entry.plans).map(|plan| plan.slots).max().unwrap_or(0);
        Ok(Self {
            stream: Stream::new(&program.context)?,
            link: Link::new(&program.context)?,
            queue: Queue::default(),
            arena: Arena::new(regions.slot(SlotId(slots))),
            regions,
            spares: manifest.states.iter().map(|_| Memory::default()).collect(),
            unsent: Vec::new(),
        })
    }

    /// Starts all that is queued. In a profile, `costs` has an item for each command, and this waits for their end.
    pub(super) fn submit(&mut self, program: &Program, run: &mut Run, costs: Vec<Option<Cost>>) -> Result<(), Error> {
        let before = self.arena.serial();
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
        Location::Held(state) => memory(&held[state]).address().unwrap_or(program.nothing()),
        Location::Spare(state) => spares[state].address().unwrap_or(program.nothing()),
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
