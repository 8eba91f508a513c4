//! Takes a plan's steps on a GPU. They are only queued, until the host needs a value or the plan ends.

use std::mem;
use std::sync::Arc;

use onrush_artifact::{BufferId, CollectiveId, Demand, DimId, Dispatch, Requirement, Rows, VariableId, WeightId};

use super::buffers::on_host;
use super::checks::{CELL, Checks, MAX_OUTSTANDING, integer};
use super::link::Destination;
use super::peers;
use super::program::{Facts, Program};
use super::queue::Location;
use super::workspace::{Cost, Regions, Workspace, memory_mut};
use crate::execute::{Executor, Outcome, Run};
use crate::memory::Recycler;
use crate::offload::check_bound;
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
    let facts = program.facts(manifest, run.plan);
    let mut cuda = Cuda { program, workspace, facts, checks: Checks::default(), costs: Vec::new(), counts: None };

    let begun = cuda.workspace.begin(run, facts.layout.as_ref());
    let result = begun.and_then(|()| run.walk(&mut cuda)).and_then(|()| cuda.outputs(run, recycler));
    result.map_err(|error| {
        // On the CPU, an outstanding check would have failed first.
        let is_later = matches!(error, Error::Input(_)) && !cuda.checks.reads.is_empty();
        let earlier = is_later.then(|| cuda.fetch(run, Vec::new()).err()).flatten();
        let error = earlier.filter(|earlier| matches!(earlier, Error::Input(_))).unwrap_or(error);
        // This ends the collectives that the kernels may be waiting for.
        run.link.iter_mut().for_each(|link| link.abandon(&error));
        cuda.workspace.abandon();
        error
    })
}

pub(super) struct Cuda<'a, 'w> {
    pub program: &'a Program,
    pub workspace: &'w mut Workspace,
    facts: &'a Facts,
    checks: Checks<'a>,
    /// In a profile, an item for each command in the queue.
    costs: Vec<Option<Cost<'a>>>,
    /// The elements of the buffer that the last demand named, until it is written again.
    pub counts: Option<(BufferId, Vec<i64>)>,
}

impl<'a> Executor<'a> for Cuda<'a, '_> {
    fn allocate(&mut self, run: &mut Run<'a>, buffer: BufferId, bytes: usize) -> Result<(), Error> {
        let (location, _) = self.locate(run, buffer);
        self.will_write(buffer);
        let Workspace { arena, stream, .. } = self.workspace;
        match location {
            Location::Region(region) => arena.claim(region, bytes),
            Location::Held(state) => {
                // The room doubles, so each byte moves about once. Under a budget it is all there from the start.
                let room = self.facts.layout.as_ref().map_or(bytes.saturating_mul(2), |it| it.states[state] as usize);
                check_bound(bytes, room as u64)?;
                if bytes > memory_mut(&mut run.held[state]).capacity() {
                    peers::precede(run, stream)?;
                }
                memory_mut(&mut run.held[state]).grow(bytes, room, stream)?;
            }
            Location::Spare(state) => self.allocate_spare(run, state, bytes)?,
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
        dispatch.writes.iter().for_each(|&buffer| self.will_write(buffer));
        let queue = &mut self.workspace.queue;
        dispatch.arguments.iter().for_each(|&dim| queue.push(run.dim(dim) as u64));
        queue.push_address(Location::Region(Regions::SCRATCH), 0);
        queue.launch(dispatch.kernel, tiles as u32);

        let [flops, bytes] = [dispatch.flops, dispatch.bytes].map(|dim| run.dim(dim).max(0) as u64);
        self.queued(run, Some(Cost { dispatch: Some(dispatch), flops, bytes }))
    }

    fn copy(&mut self, run: &mut Run<'a>, from: BufferId, to: BufferId, bytes: usize) -> Result<(), Error> {
        self.will_write(to);
        let (from, to) = (self.locate_at_least(run, from, bytes)?, self.locate_at_least(run, to, bytes)?);
        if from == to || bytes == 0 {
            return Ok(());
        }
        self.workspace.queue.copy(from, to, 0, bytes);
        self.queued(run, Some(Cost { dispatch: None, flops: 0, bytes: 2 * bytes as u64 }))
    }

    fn read(&mut self, run: &mut Run<'a>, variable: VariableId, from: BufferId) -> Result<(), Error> {
        let dtype = run.plan.buffers[from.index()].dtype;
        if on_host(run, from).is_some() || !self.facts.deferrable.has(variable) {
            let bytes = self.bytes(run, from, dtype.size())?;
            run.dims.set(variable, integer(dtype, &bytes));
            return Ok(());
        }
        let location = self.locate_at_least(run, from, dtype.size())?;
        if self.checks.is_full() {
            self.fetch(run, Vec::new())?;
        }
        let Workspace { arena, queue, .. } = self.workspace;
        arena.claim(Regions::CELLS, MAX_OUTSTANDING * CELL);
        queue.copy(location, Location::Region(Regions::CELLS), self.checks.reads.len() * CELL, dtype.size());
        self.checks.reads.push((variable, dtype));
        self.queued(run, None)
    }

    fn load(&mut self, run: &mut Run<'a>, buffer: BufferId, id: WeightId, when: Option<Demand>) -> Result<(), Error> {
        self.start_load(run, buffer, id, when)
    }

    fn wait(&mut self, run: &mut Run<'a>, buffer: BufferId) -> Result<(), Error> {
        self.finish_load(run, buffer)
    }

    fn rows(&mut self, run: &mut Run<'a>, rows: &'a Rows, count: usize) -> Result<(), Error> {
        self.read_rows(run, rows, count)
    }

    fn start(&mut self, run: &mut Run<'a>, collective: CollectiveId) -> Result<(), Error> {
        self.start_collective(run, collective)
    }

    fn finish(&mut self, run: &mut Run<'a>, collective: CollectiveId) -> Result<(), Error> {
        self.finish_collective(run, collective)
    }

    fn require(&mut self, run: &mut Run<'a>, requirement: &'a Requirement<DimId>) -> Result<(), Error> {
        if !self.checks.reads.is_empty() {
            match self.facts.deferrable.verdict(&requirement.condition, run) {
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
    fn allocate_spare(&mut self, run: &mut Run, state: usize, bytes: usize) -> Result<(), Error> {
        let (capacity, is_tight) = (self.workspace.spares[state].capacity(), self.facts.layout.is_some());
        if is_tight && capacity > bytes {
            // It will be the state, which has a tighter bound. Work that is queued may still need all of it.
            self.submit(run)?;
            self.workspace.spares[state].free(&self.workspace.stream)?;
        }
        // A state that has outgrown its room will do so again.
        let slack = if is_tight || capacity == 0 { 0 } else { bytes / 2 };
        self.workspace.spares[state].resize(bytes, bytes.saturating_add(slack), &self.workspace.stream)
    }

    pub fn will_write(&mut self, buffer: BufferId) {
        self.counts.take_if(|(counts, _)| *counts == buffer);
    }

    /// Follows the queueing of each command.
    pub fn queued(&mut self, run: &mut Run, cost: Option<Cost<'a>>) -> Result<(), Error> {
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
        peers::check(run)?;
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
}
