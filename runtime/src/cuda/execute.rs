//! Takes a plan's steps on a GPU. They are only queued, until the host needs a value or the plan ends.

use std::mem;
use std::sync::Arc;

use onrush_artifact::{BufferId, DimId, Dispatch, Place, Requirement, VariableId, WeightId};

use super::checks::{CELL, Checks, Deferrable, MAX_OUTSTANDING, integer};
use super::link::Destination;
use super::program::Program;
use super::queue::Location;
use super::workspace::{Cost, Regions, Workspace, memory, memory_mut};
use crate::execute::{Executor, Outcome, Run, check_room};
use crate::inputs::Source;
use crate::memory::Recycler;
use crate::tensor::byte_size;
use crate::{Error, Tensor};

/// The most blocks that a grid has along `x`.
const MAX_BLOCKS: usize = i32::MAX as usize;

/// `workspace` is made in the first run.
pub(crate) fn execute<'a>(
    run: &mut Run<'a>,
    program: &'a Program,
    workspace: &mut Option<Workspace>,
    recycler: &Arc<Recycler>,
) -> Result<Vec<Tensor>, Error> {
    let _current = program.context.enter()?;
    let manifest = run.model.artifact().manifest();
    let workspace = match workspace {
        Some(workspace) => workspace,
        None => workspace.insert(Workspace::new(program, manifest)?),
    };
    workspace.arena.begin();
    let deferrable = program.deferrable(manifest, run.plan);
    let mut cuda = Cuda { program, workspace, deferrable, checks: Checks::default(), costs: Vec::new() };

    let result = run.walk(&mut cuda).and_then(|()| cuda.outputs(run, recycler));
    result.map_err(|error| {
        // On the CPU, an outstanding check would have failed first.
        let is_later = matches!(error, Error::Input(_)) && !cuda.checks.reads.is_empty();
        let earlier = is_later.then(|| cuda.fetch(run, Vec::new()).err()).flatten();
        cuda.workspace.abandon();
        earlier.filter(|earlier| matches!(earlier, Error::Input(_))).unwrap_or(error)
    })
}

pub(super) struct Cuda<'a, 'w> {
    pub program: &'a Program,
    pub workspace: &'w mut Workspace,
    deferrable: &'a Deferrable,
    checks: Checks<'a>,
    /// In a profile, an item for each command in the queue.
    costs: Vec<Option<Cost<'a>>>,
}

fn no_streaming() -> Result<(), Error> {
    Err(Error::Unsupported("this runtime cannot stream weights to a GPU".into()))
}

impl<'a> Executor<'a> for Cuda<'a, '_> {
    fn load(
        &mut self,
        _: &mut Run<'a>,
        _: BufferId,
        _: WeightId,
        _: Option<onrush_artifact::Demand>,
    ) -> Result<(), Error> {
        no_streaming()
    }

    fn wait(&mut self, _: &mut Run<'a>, _: BufferId) -> Result<(), Error> {
        no_streaming()
    }

    fn rows(&mut self, _: &mut Run<'a>, _: &'a onrush_artifact::Rows, _: usize) -> Result<(), Error> {
        no_streaming()
    }

    fn allocate(&mut self, run: &mut Run<'a>, buffer: BufferId, bytes: usize) -> Result<(), Error> {
        let (location, _) = self.locate(run, buffer);
        let Workspace { arena, spares, stream, .. } = self.workspace;
        match location {
            Location::Region(region) => arena.claim(region, bytes),
            Location::Held(state) => memory_mut(&mut run.held[state]).grow(bytes, stream)?,
            Location::Spare(state) => spares[state].resize(bytes, stream)?,
            Location::Fixed(_) => unreachable!("a verified plan allocates no read-only buffer"),
        }
        Ok(())
    }

    fn dispatch(&mut self, run: &mut Run<'a>, dispatch: &'a Dispatch, tiles: usize) -> Result<(), Error> {
        if tiles > MAX_BLOCKS {
            let nodes = dispatch.nodes.join(", ");
            return Err(Error::Input(format!(
                "these inputs are too large for a GPU: computing {nodes} takes {tiles} blocks, of at most {MAX_BLOCKS}"
            )));
        }
        self.program.load_kernel(run.model.artifact(), dispatch.kernel)?;
        self.workspace.arena.claim(Regions::SCRATCH, run.size(dispatch.scratch)?.saturating_mul(tiles));

        for &buffer in dispatch.reads.iter().chain(&dispatch.writes) {
            let (location, _) = self.locate(run, buffer);
            self.workspace.queue.push_address(location, 0);
        }
        let queue = &mut self.workspace.queue;
        dispatch.arguments.iter().for_each(|&dim| queue.push(run.dim(dim) as u64));
        queue.push_address(Location::Region(Regions::SCRATCH), 0);
        queue.launch(dispatch.kernel, tiles as u32);

        let [flops, bytes] = [dispatch.flops, dispatch.bytes].map(|dim| run.dim(dim).max(0) as u64);
        self.queued(run, Some(Cost { dispatch: Some(dispatch), flops, bytes }))
    }

    fn copy(&mut self, run: &mut Run<'a>, from: BufferId, to: BufferId, bytes: usize) -> Result<(), Error> {
        let (from, to) = (self.locate_at_least(run, from, bytes)?, self.locate_at_least(run, to, bytes)?);
        if from == to || bytes == 0 {
            return Ok(());
        }
        self.workspace.queue.copy(from, to, 0, bytes);
        self.queued(run, Some(Cost { dispatch: None, flops: 0, bytes: 2 * bytes as u64 }))
    }

    fn read(&mut self, run: &mut Run<'a>, variable: VariableId, from: BufferId) -> Result<(), Error> {
        let dtype = run.plan.buffers[from.index()].dtype;
        if let Some(bytes) = on_host(run, from) {
            check_room(from, bytes.len(), dtype.size())?;
            run.dims.set(variable, integer(dtype, bytes));
            return Ok(());
        }
        let location = self.locate_at_least(run, from, dtype.size())?;
        if !self.deferrable.has(variable) {
            let mut cell = [0; CELL];
            self.fetch(run, vec![(location, 0, (&mut cell[..dtype.size()]).into())])?;
            run.dims.set(variable, integer(dtype, &cell));
            return Ok(());
        }
        if self.checks.is_full() {
            self.fetch(run, Vec::new())?;
        }
        let Workspace { arena, queue, .. } = self.workspace;
        arena.claim(Regions::CELLS, MAX_OUTSTANDING * CELL);
        queue.copy(location, Location::Region(Regions::CELLS), self.checks.reads.len() * CELL, dtype.size());
        self.checks.reads.push((variable, dtype));
        self.queued(run, None)
    }

    fn require(&mut self, run: &mut Run<'a>, requirement: &'a Requirement<DimId>) -> Result<(), Error> {
        if !self.checks.reads.is_empty() {
            match self.deferrable.verdict(&requirement.condition, run) {
                Some(true) => return Ok(()),
                None if !self.checks.is_full() => {
                    self.checks.defer(requirement, run);
                    return Ok(());
                }
                // It is not safe to go on, and the message may need the values.
                _ => self.fetch(run, Vec::new())?,
            }
        }
        run.check(requirement)
    }
}

impl<'a> Cuda<'a, '_> {
    fn queued(&mut self, run: &mut Run, cost: Option<Cost<'a>>) -> Result<(), Error> {
        if run.profiler.is_some() {
            self.costs.push(cost);
        }
        if self.workspace.queue.is_full() { self.submit(run) } else { Ok(()) }
    }

    pub fn submit(&mut self, run: &mut Run) -> Result<(), Error> {
        self.workspace.submit(self.program, run, mem::take(&mut self.costs))
    }

    /// Does all the work so far, makes the outstanding checks, and fills each destination from its location.
    pub fn fetch(&mut self, run: &mut Run, parts: Vec<(Location, usize, Destination)>) -> Result<(), Error> {
        let checks = mem::take(&mut self.checks);
        self.submit(run)?;
        let mut cells = vec![[0; CELL]; checks.reads.len()];
        let mut parts = parts;
        for (index, (cell, (_, dtype))) in cells.iter_mut().zip(&checks.reads).enumerate() {
            parts.push((Location::Region(Regions::CELLS), index * CELL, (&mut cell[..dtype.size()]).into()));
        }
        self.workspace.download(self.program, run.held, parts)?;
        checks.settle(&cells, run)
    }

    fn outputs(&mut self, run: &mut Run, recycler: &Arc<Recycler>) -> Result<Vec<Tensor>, Error> {
        let (mut results, mut blocks, mut locations, mut states) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (index, port) in run.entry.outputs.iter().enumerate() {
            let (outcome, (location, room)) = (run.outcome(index)?, self.locate_output(run, index));
            let bytes = match &outcome {
                Outcome::Returned { shape } | Outcome::Replaces { shape, .. } => byte_size(port.dtype, shape)?,
                Outcome::Extends { .. } => 0,
            };
            if bytes > room {
                return Err(Error::Internal(format!("output '{}' of {bytes} bytes was given {room}", port.name)));
            }
            if let Outcome::Returned { shape } = outcome {
                results.push((port.dtype, shape));
                locations.push((location, bytes));
            } else {
                states.push(outcome);
            }
        }
        // The device works while the host finds room for the results.
        self.submit(run)?;
        for &(_, bytes) in &locations {
            blocks.push(recycler.take(bytes)?);
        }
        recycler.expect(&blocks);
        self.fetch(run, locations.iter().zip(&mut blocks).map(|(it, block)| (it.0, 0, block.into())).collect())?;
        let tensor = |((dtype, shape), block)| Tensor::output(dtype, shape, block, Arc::downgrade(recycler));
        let tensors = results.into_iter().zip(blocks).map(tensor).collect::<Result<_, _>>()?;

        // Nothing can fail any more.
        for outcome in states {
            match outcome {
                Outcome::Extends { state, axis, length } => run.held[state].shape[axis] = length,
                Outcome::Replaces { state, shape } => {
                    mem::swap(memory_mut(&mut run.held[state]), &mut self.workspace.spares[state]);
                    run.held[state].shape = shape;
                }
                Outcome::Returned { .. } => {}
            }
        }
        Ok(tensors)
    }

    /// Where a buffer is, and its size in bytes. An input is sent to the device once something there needs it.
    pub fn locate(&mut self, run: &Run, buffer: BufferId) -> (Location, usize) {
        let Workspace { arena, regions, unsent, .. } = self.workspace;
        let held = |state: usize| (Location::Held(state), memory(&run.held[state]).len());
        match run.place(buffer) {
            Place::Input(input) => match run.inputs.source(input as usize) {
                Source::Given(tensor) => {
                    let region = regions.input(input as usize);
                    if !arena.is_claimed(region) {
                        arena.claim(region, tensor.bytes().len());
                        unsent.push(input as usize);
                    }
                    self.locate_region(region)
                }
                Source::Default(default) => self.locate_weight(run, default.weight),
                Source::State(state) => held(state),
            },
            Place::Weight(weight) => self.locate_weight(run, weight),
            Place::Output(output) => self.locate_output(run, output as usize),
            Place::Slot(slot) => self.locate_region(self.workspace.regions.slot(slot)),
            Place::State(state) => held(state as usize),
            Place::Staging(_) => unreachable!("its load has failed"),
        }
    }

    fn locate_region(&self, region: usize) -> (Location, usize) {
        (Location::Region(region), self.workspace.arena.len(region))
    }

    fn locate_weight(&self, run: &Run, weight: WeightId) -> (Location, usize) {
        let bytes = run.model.artifact().manifest().weights[weight.index()].size;
        (Location::Fixed(self.program.weight(weight)), bytes as usize)
    }

    fn locate_output(&self, run: &Run, output: usize) -> (Location, usize) {
        match run.states.iter().position(|state| state.output as usize == output) {
            Some(state) => (Location::Spare(state), self.workspace.spares[state].len()),
            None => self.locate_region(self.workspace.regions.output(output)),
        }
    }

    pub fn locate_at_least(&mut self, run: &Run, buffer: BufferId, needed: usize) -> Result<Location, Error> {
        let (location, size) = self.locate(run, buffer);
        check_room(buffer, size, needed).map(|()| location)
    }
}

/// The bytes of a buffer that the host has too.
fn on_host<'a>(run: &Run<'a>, buffer: BufferId) -> Option<&'a [u8]> {
    let weight = |id| Some(run.model.artifact().weight(id));
    match run.place(buffer) {
        Place::Input(input) => match run.inputs.source(input as usize) {
            Source::Given(tensor) => Some(tensor.bytes()),
            Source::Default(default) => weight(default.weight),
            Source::State(_) => None,
        },
        Place::Weight(id) => weight(id),
        _ => None,
    }
}
