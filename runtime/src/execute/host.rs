//! Takes a plan's steps on the host's processor, each as it comes.

use std::sync::Arc;
use std::time::Instant;

use onrush_artifact::{BufferId, CollectiveId, DType, Demand, Dispatch, Place, Rows, Slab, VariableId, WeightId};

use super::{Executor, Loans, Outcome, Run, check_room};
use crate::code::Code;
use crate::cpu::DefaultFloatMode;
use crate::inputs::Source;
use crate::memory::{Block, Recycler};
use crate::offload::{Furnished, Room};
use crate::ranks::Link;
use crate::threads::Work;
use crate::{Error, Model, Tensor, Threads};

/// Processors fetch cache lines in pairs, so this keeps the threads' scratch apart.
const SCRATCH_ALIGNMENT: usize = 128;

/// The bytes in one tile of a copy.
const COPY_TILE: usize = 16 << 10;

/// What a session keeps between runs.
#[derive(Debug)]
pub(super) struct Memory {
    /// Under a budget, this takes the place of the slots and the scratch.
    room: Option<Room>,
    slots: Vec<Block>,
    outputs: Vec<Block>,
    pub loans: Loans,
    scratch: Block,
    /// The outputs of a GPU come from it too.
    pub recycler: Arc<Recycler>,
    /// The tables of the dispatch in hand.
    addresses: Vec<Address>,
    integers: Vec<i64>,
}

impl Memory {
    pub fn new(model: &Model) -> Self {
        let blocks = |count: Option<usize>| (0..count.unwrap_or(0)).map(|_| Block::default()).collect();
        let entries = &model.artifact().manifest().entries;
        Self {
            room: None,
            slots: blocks(entries.iter().flat_map(|entry| &entry.plans).map(|plan| plan.slots as usize).max()),
            outputs: blocks(entries.iter().map(|entry| entry.outputs.len()).max()),
            loans: Loans::default(),
            scratch: Block::default(),
            recycler: Arc::default(),
            addresses: Vec::new(),
            integers: Vec::new(),
        }
    }
}

/// The start of a buffer, in a form that workers may share.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Address(pub *mut u8);

// SAFETY: an address is only a number. Those who go through it argue for their own access.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    pub fn at(self, offset: usize) -> *mut u8 {
        self.0.wrapping_add(offset)
    }
}

pub(super) fn execute(
    run: &mut Run,
    code: &Code,
    threads: &Threads,
    memory: &mut Memory,
) -> Result<Vec<Tensor>, Error> {
    let _mode = DefaultFloatMode::enter();
    let mut room = memory.room.take();
    let outputs = Room::enter(&mut room, run, threads).and_then(|room| {
        let mut host = Host { code, threads, memory, room };
        run.walk(&mut host)?;
        host.outputs(run)
    });
    memory.room = room;
    outputs
}

struct Host<'a> {
    code: &'a Code,
    threads: &'a Threads,
    memory: &'a mut Memory,
    room: Option<Furnished<'a>>,
}

impl Executor<'_> for Host<'_> {
    fn allocate(&mut self, run: &mut Run, buffer: BufferId, bytes: usize) -> Result<(), Error> {
        let Memory { slots, outputs, loans, recycler, .. } = self.memory;
        match (run.place(buffer), &mut self.room) {
            (Place::Slot(slot), Some(room)) => room.allocate(slot, bytes),
            (Place::Slot(slot), None) => slots[slot.index()].resize(bytes),
            (Place::State(state), Some(room)) => room.grow(state as usize, run.held[state as usize].block_mut(), bytes),
            (Place::State(state), None) => run.held[state as usize].block_mut().grow(bytes),
            (Place::Output(output), _) => {
                let block = loans.block(output, bytes, run.states).map_or_else(|| recycler.take(bytes), Ok)?;
                recycler.give(std::mem::replace(&mut outputs[output as usize], block));
                Ok(())
            }
            _ => unreachable!("a verified plan allocates no read-only buffer"),
        }
    }

    fn dispatch(&mut self, run: &mut Run, dispatch: &Dispatch, tiles: usize) -> Result<(), Error> {
        let [flops, bytes] = [dispatch.flops, dispatch.bytes].map(|dim| run.dim(dim).max(0) as u64);
        let stride = run.size(dispatch.scratch)?.next_multiple_of(SCRATCH_ALIGNMENT);
        let scratch = match &self.room {
            Some(room) => room.scratch(stride)?,
            None => {
                self.memory.scratch.resize(stride.saturating_mul(self.threads.count()))?;
                Address(self.memory.scratch.as_ptr())
            }
        };

        self.memory.addresses.clear();
        for &buffer in dispatch.reads.iter().chain(&dispatch.writes) {
            let (address, _) = self.locate(run, buffer);
            self.memory.addresses.push(address);
        }
        let Memory { integers, addresses, .. } = self.memory;
        integers.clear();
        integers.extend(dispatch.arguments.iter().map(|&dim| run.dim(dim)));

        let info = &run.model.target_code().kernels[dispatch.kernel.index()];
        let kernel = self.code.kernel(info);
        let (buffers, arguments) = (&addresses[..], &integers[..]);
        let start = run.profiler.is_some().then(Instant::now);
        self.threads.run(Work { tiles, flops, bytes }, &move |thread, tiles| {
            let (begin, end) = (tiles.start as i64, tiles.end as i64);
            // SAFETY: the kernel is trusted to stay inside the buffers that the plan sized for it. They are all live,
            // the threads' ranges of tiles are disjoint, and each thread has its own part of the scratch.
            unsafe { kernel(buffers.as_ptr().cast(), arguments.as_ptr(), begin, end, scratch.at(thread * stride)) }
        });
        if let Some((profiler, start)) = run.profiler.as_mut().zip(start) {
            profiler.record(Some((dispatch, info)), start.elapsed(), flops, bytes);
        }
        run.link.as_deref_mut().map_or(Ok(()), Link::progress)
    }

    fn copy(&mut self, run: &mut Run, from: BufferId, to: BufferId, size: usize) -> Result<(), Error> {
        let (source, destination) = (self.locate_at_least(run, from, size)?, self.locate_at_least(run, to, size)?);
        if source.0 == destination.0 {
            return Ok(());
        }
        let work = Work { tiles: size.div_ceil(COPY_TILE), flops: 0, bytes: 2 * size as u64 };
        let start = run.profiler.is_some().then(Instant::now);
        self.threads.run(work, &move |_, tiles| {
            let (begin, end) = (tiles.start * COPY_TILE, size.min(tiles.end * COPY_TILE));
            // SAFETY: both buffers hold `size` bytes. The destination is a whole block of the session's, so it does not
            // overlap a source that starts elsewhere. The threads' ranges are disjoint.
            unsafe { destination.at(begin).copy_from_nonoverlapping(source.at(begin), end - begin) }
        });
        if let Some((profiler, start)) = run.profiler.as_mut().zip(start) {
            profiler.record(None, start.elapsed(), work.flops, work.bytes);
        }
        Ok(())
    }

    fn read(&mut self, run: &mut Run, variable: VariableId, from: BufferId) -> Result<(), Error> {
        let dtype = run.plan.buffers[from.index()].dtype;
        let address = self.locate_at_least(run, from, dtype.size())?;
        // SAFETY: the buffer holds an element, of one of the two types that the verifier allows, and has been written.
        let value = unsafe {
            if dtype == DType::Bool { i64::from(*address.0 != 0) } else { address.0.cast::<i64>().read_unaligned() }
        };
        run.dims.set(variable, value);
        Ok(())
    }

    fn load(&mut self, run: &mut Run, buffer: BufferId, weight: WeightId, when: Option<Demand>) -> Result<(), Error> {
        let demanded =
            |Demand { counts, index }| self.integers(run, counts, index as usize + 1).map(|it| it[index as usize] != 0);
        let is_wanted = when.map_or(Ok(true), demanded)?;
        self.room().load(run.staging_slot(buffer), weight, is_wanted);
        Ok(())
    }

    fn transfer(&mut self, run: &mut Run, slab: &Slab, fetches: bool) -> Result<(), Error> {
        let (extent, size) = run.extent(slab)?;
        let address = self.locate_at_least(run, slab.buffer, size)?.0;
        // SAFETY: the buffer holds so many bytes, and nothing else uses it during the step. The verifier has proved that
        // it has been written if it is spilled, and may be written if it is fetched into.
        unsafe {
            match fetches {
                true => run.fetch(slab, &extent, std::slice::from_raw_parts_mut(address, size), self.threads),
                false => run.spill(slab, &extent, std::slice::from_raw_parts(address, size)),
            }
        }
    }

    fn wait(&mut self, run: &mut Run, buffer: BufferId) -> Result<(), Error> {
        let slot = run.staging_slot(buffer);
        timed(run, "wait", |_| self.room().wait(slot))
    }

    fn start(&mut self, run: &mut Run, collective: CollectiveId) -> Result<(), Error> {
        // SAFETY: the buffers belong to the session, the model or the caller, all of which outlive the call.
        unsafe { Link::start(run, collective, |run, buffer, size| Ok(self.locate_at_least(run, buffer, size)?.0)) }
    }

    fn finish(&mut self, run: &mut Run, id: CollectiveId) -> Result<(), Error> {
        let collective = &run.plan.collectives[id.index()];
        timed(run, collective.exchange.name(), |run| run.link(collective.group)?.finish(id))
    }

    fn rows(&mut self, run: &mut Run, rows: &Rows, count: usize) -> Result<(), Error> {
        let size = count.saturating_mul(rows.row_bytes as usize);
        let (indices, to) = (self.integers(run, rows.indices, count)?, self.locate_at_least(run, rows.to, size)?);
        // SAFETY: the buffer holds so many bytes. It is live along with the indices, and is another buffer than theirs.
        let to = unsafe { std::slice::from_raw_parts_mut(to.0, size) };
        timed(run, "rows", |_| self.room().rows(rows, indices, to))
    }
}

/// Profiles a step that tells how many bytes it has moved.
fn timed(run: &mut Run, kind: &'static str, step: impl FnOnce(&mut Run) -> Result<usize, Error>) -> Result<(), Error> {
    let (start, bytes) = (run.profiler.is_some().then(Instant::now), step(run)?);
    if let Some((profiler, start)) = run.profiler.as_mut().zip(start) {
        profiler.record_move(kind, start.elapsed(), bytes as u64);
    }
    Ok(())
}

impl<'a> Host<'a> {
    fn room(&mut self) -> &mut Furnished<'a> {
        self.room.as_mut().expect("a verified plan streams only under a budget")
    }

    /// The first elements of a buffer of `I64`, for use within the step in hand.
    fn integers(&self, run: &Run, buffer: BufferId, count: usize) -> Result<&'a [i64], Error> {
        let address = self.locate_at_least(run, buffer, count.saturating_mul(size_of::<i64>()))?;
        // SAFETY: the buffer holds so many, is aligned to its elements, and has been written. The step only reads it.
        Ok(unsafe { std::slice::from_raw_parts(address.0.cast(), count) })
    }

    fn outputs(&mut self, run: &mut Run) -> Result<Vec<Tensor>, Error> {
        let Memory { outputs, recycler, .. } = self.memory;
        // A budget has no room for outputs that are kept for the next run.
        recycler.expect(if self.room.is_some() { &[] } else { outputs });
        let mut tensors = Vec::with_capacity(run.entry.outputs.len() - run.states.len());
        let (mut lengths, mut replacements) = (Vec::new(), Vec::new());
        for (index, port) in run.entry.outputs.iter().enumerate() {
            let mut take = |shape| {
                Tensor::output(port.dtype, shape, std::mem::take(&mut outputs[index]), Arc::downgrade(recycler))
            };
            match run.outcome(index)? {
                Outcome::Returned { shape } => tensors.push(take(shape)?),
                Outcome::Replaces { state, shape } => replacements.push((state, take(shape)?)),
                Outcome::Extends { state, axis, length } => lengths.push((state, axis, length)),
            }
        }
        // Nothing can fail any more.
        lengths.into_iter().for_each(|(state, axis, length)| run.held[state].shape[axis] = length);
        for (state, tensor) in replacements {
            recycler.give(std::mem::take(run.held[state].block_mut()));
            run.held[state] = tensor.into();
        }
        Ok(tensors)
    }

    /// A buffer's address and its size in bytes.
    fn locate(&self, run: &Run, buffer: BufferId) -> (Address, usize) {
        let of_block = |block: &Block| (Address(block.as_ptr()), block.len());
        match run.place(buffer) {
            Place::Input(input) => match run.inputs.source(input as usize) {
                // The address of an empty slice may be anything.
                Source::Given(tensor) if tensor.bytes().is_empty() => of_block(&Block::default()),
                Source::Given(tensor) => (Address(tensor.bytes().as_ptr().cast_mut()), tensor.bytes().len()),
                Source::Default(default) => self.locate_weight(run, default.weight),
                Source::State(state) => of_block(run.held[state].block()),
            },
            Place::Weight(weight) => self.locate_weight(run, weight),
            Place::Output(output) => of_block(&self.memory.outputs[output as usize]),
            Place::Slot(slot) => {
                self.room.as_ref().map_or_else(|| of_block(&self.memory.slots[slot.index()]), |room| room.slot(slot))
            }
            Place::Staging(slot) => self.room.as_ref().expect("only a load fills it").staged(slot),
            Place::State(state) => of_block(run.held[state as usize].block()),
        }
    }

    fn locate_weight(&self, run: &Run, weight: WeightId) -> (Address, usize) {
        if let Some(room) = &self.room {
            return room.pinned(weight);
        }
        let bytes = run.model.artifact().weight(weight);
        (Address(bytes.as_ptr().cast_mut()), bytes.len())
    }

    fn locate_at_least(&self, run: &Run, buffer: BufferId, needed: usize) -> Result<Address, Error> {
        let (address, size) = self.locate(run, buffer);
        check_room(buffer, size, needed).map(|()| address)
    }
}
