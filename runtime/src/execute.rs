//! Follows a plan.
//!
//! The plan is verified, so its ids index the tables directly and every buffer is allocated before it is used. Sizes
//! are known only now, and are checked wherever the runtime itself touches memory. Kernels are trusted.

use std::sync::Arc;
use std::time::Instant;

use onrush_artifact::{
    BufferId, Condition, DType, DimId, DimValues, Dispatch, Entry, Place, Plan, State, Step, WeightId,
};

use crate::cpu::DefaultFloatMode;
use crate::inputs::{Inputs, Source};
use crate::memory::{Block, Recycler};
use crate::profile::Profiler;
use crate::state::Held;
use crate::threads::Work;
use crate::{Error, Model, Tensor, Threads};

/// Processors fetch cache lines in pairs, so this keeps the threads' scratch apart.
const SCRATCH_ALIGNMENT: usize = 128;

/// The bytes in one tile of a copy.
const COPY_TILE: usize = 16 << 10;

/// All that a session keeps between runs.
#[derive(Debug)]
pub(crate) struct Workspace {
    dims: DimValues,
    slots: Vec<Block>,
    outputs: Vec<Block>,
    scratch: Block,
    recycler: Arc<Recycler>,
    /// The tables of the step in hand.
    addresses: Vec<Address>,
    integers: Vec<i64>,
}

impl Workspace {
    pub fn new(model: &Model) -> Self {
        let blocks = |count: Option<usize>| (0..count.unwrap_or(0)).map(|_| Block::default()).collect();
        let entries = &model.artifact().manifest().entries;
        Self {
            dims: DimValues::default(),
            slots: blocks(entries.iter().flat_map(|entry| &entry.plans).map(|plan| plan.slots as usize).max()),
            outputs: blocks(entries.iter().map(|entry| entry.outputs.len()).max()),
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
struct Address(*mut u8);

// SAFETY: an address is only a number. Those who go through it argue for their own access.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    fn at(self, offset: usize) -> *mut u8 {
        self.0.wrapping_add(offset)
    }
}

/// One call of an entry.
pub(crate) struct Call<'a> {
    pub model: &'a Model,
    pub entry: &'a Entry,
    pub inputs: &'a Inputs<'a>,
    /// Those that the call carries, and their values. A call that fails changes none of those.
    pub states: &'a [State],
    pub held: &'a mut [Held],
}

/// Runs the first plan whose guards hold. Returns the outputs that are not states.
pub(crate) fn run(
    Call { model, entry, inputs, states, held }: Call,
    threads: &Threads,
    workspace: &mut Workspace,
    profiler: Option<&mut Profiler>,
) -> Result<Vec<Tensor>, Error> {
    let size = |input, axis: usize| match inputs.source(input) {
        Source::Given(tensor) => tensor.shape()[axis] as i64,
        Source::Default(default) => default.shape[axis],
        Source::State(state) => held[state].shape[axis] as i64,
    };
    let dims = &mut workspace.dims;
    let plan = model.plans(entry).find(|plan| {
        dims.start(plan, size, |input| !matches!(inputs.source(input), Source::Default(_)));
        plan.guards.iter().all(|guard| guard.holds(&mut |&dim| dims.get(plan, dim)))
    });
    let plan = plan.ok_or_else(|| Error::Internal("no plan accepts the inputs".into()))?;

    let _mode = DefaultFloatMode::enter();
    let mut run = Run { model, plan, inputs, held, threads, workspace, profiler };
    run.steps(&plan.steps)?;
    run.outputs(entry, states)
}

struct Run<'a> {
    model: &'a Model,
    plan: &'a Plan,
    inputs: &'a Inputs<'a>,
    held: &'a mut [Held],
    threads: &'a Threads,
    workspace: &'a mut Workspace,
    profiler: Option<&'a mut Profiler>,
}

impl Run<'_> {
    fn steps(&mut self, steps: &[Step]) -> Result<(), Error> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> Result<(), Error> {
        match step {
            Step::Allocate { buffer, bytes } => self.allocate(*buffer, *bytes)?,
            Step::Dispatch(dispatch) => self.dispatch(dispatch)?,
            Step::Copy { from, to, bytes } => self.copy(*from, *to, *bytes)?,
            Step::Read { variable, from } => {
                let value = self.first_element(*from)?;
                self.workspace.dims.set(*variable, value);
            }
            Step::Assign(pairs) => {
                let Workspace { dims, integers, .. } = self.workspace;
                integers.clear();
                integers.extend(pairs.iter().map(|&(_, dim)| dims.get(self.plan, dim)));
                pairs.iter().zip(integers).for_each(|(&(variable, _), value)| dims.set(variable, *value));
            }
            Step::Require(requirement) => requirement.check(&mut |&dim| self.dim(dim)).map_err(Error::Input)?,
            Step::Branch { condition, then, otherwise } => {
                let steps = if self.holds(condition) { then } else { otherwise };
                self.steps(steps)?;
            }
            Step::Loop { condition, body } => {
                while self.holds(condition) {
                    self.steps(body)?;
                }
            }
        }
        Ok(())
    }

    fn allocate(&mut self, buffer: BufferId, bytes: DimId) -> Result<(), Error> {
        let bytes = self.size(bytes)?;
        let Workspace { slots, outputs, recycler, .. } = self.workspace;
        match self.plan.buffers[buffer.index()].place {
            Place::Slot(slot) => slots[slot.index()].resize(bytes),
            Place::State(state) => self.held[state as usize].block.grow(bytes),
            Place::Output(output) => {
                recycler.give(std::mem::replace(&mut outputs[output as usize], recycler.take(bytes)?));
                Ok(())
            }
            Place::Input(_) | Place::Weight(_) => unreachable!("a verified plan allocates no read-only buffer"),
        }
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<(), Error> {
        let tiles = self.size(dispatch.tiles)?;
        if tiles == 0 {
            return Ok(());
        }
        let [flops, bytes] = [dispatch.flops, dispatch.bytes].map(|dim| self.dim(dim).max(0) as u64);
        let stride = self.size(dispatch.scratch)?.next_multiple_of(SCRATCH_ALIGNMENT);
        self.workspace.scratch.resize(stride.saturating_mul(self.threads.count()))?;

        self.workspace.addresses.clear();
        for &buffer in dispatch.reads.iter().chain(&dispatch.writes) {
            let (address, _) = self.locate(buffer);
            self.workspace.addresses.push(address);
        }
        let Workspace { dims, integers, addresses, scratch, .. } = self.workspace;
        integers.clear();
        integers.extend(dispatch.arguments.iter().map(|&dim| dims.get(self.plan, dim)));

        let kernel = self.model.kernel(dispatch.kernel);
        let (buffers, arguments, scratch) = (&addresses[..], &integers[..], Address(scratch.as_ptr()));
        let start = self.profiler.is_some().then(Instant::now);
        self.threads.run(Work { tiles, flops, bytes }, &move |thread, tiles| {
            let (begin, end) = (tiles.start as i64, tiles.end as i64);
            // SAFETY: the kernel is trusted to stay inside the buffers that the plan sized for it. They are all live,
            // the threads' ranges of tiles are disjoint, and each thread has its own part of the scratch.
            unsafe { kernel(buffers.as_ptr().cast(), arguments.as_ptr(), begin, end, scratch.at(thread * stride)) }
        });
        if let Some((profiler, start)) = self.profiler.as_mut().zip(start) {
            let info = &self.model.target_code().kernels[dispatch.kernel.index()];
            profiler.record(Some((dispatch, info)), start.elapsed(), flops, bytes);
        }
        Ok(())
    }

    fn copy(&mut self, from: BufferId, to: BufferId, bytes: DimId) -> Result<(), Error> {
        let size = self.size(bytes)?;
        let (source, destination) = (self.locate_at_least(from, size)?, self.locate_at_least(to, size)?);
        if source.0 == destination.0 {
            return Ok(());
        }
        let work = Work { tiles: size.div_ceil(COPY_TILE), flops: 0, bytes: 2 * size as u64 };
        let start = self.profiler.is_some().then(Instant::now);
        self.threads.run(work, &move |_, tiles| {
            let (begin, end) = (tiles.start * COPY_TILE, size.min(tiles.end * COPY_TILE));
            // SAFETY: both buffers hold `size` bytes. The destination is a whole block of the session's, so it does not
            // overlap a source that starts elsewhere. The threads' ranges are disjoint.
            unsafe { destination.at(begin).copy_from_nonoverlapping(source.at(begin), end - begin) }
        });
        if let Some((profiler, start)) = self.profiler.as_mut().zip(start) {
            profiler.record(None, start.elapsed(), work.flops, work.bytes);
        }
        Ok(())
    }

    fn first_element(&self, buffer: BufferId) -> Result<i64, Error> {
        let dtype = self.plan.buffers[buffer.index()].dtype;
        let address = self.locate_at_least(buffer, dtype.size())?;
        // SAFETY: the buffer holds an element, of one of the two types that the verifier allows, and has been written.
        Ok(unsafe {
            if dtype == DType::Bool { i64::from(*address.0 != 0) } else { address.0.cast::<i64>().read_unaligned() }
        })
    }

    fn outputs(&mut self, entry: &Entry, states: &[State]) -> Result<Vec<Tensor>, Error> {
        self.workspace.recycler.expect(&self.workspace.outputs);
        let mut tensors = Vec::with_capacity(entry.outputs.len() - states.len());
        let (mut lengths, mut replacements) = (Vec::new(), Vec::new());
        for (index, (port, dims)) in entry.outputs.iter().zip(&self.plan.output_shapes).enumerate() {
            let state = states.iter().position(|state| state.output as usize == index);
            if let Some((state, axis)) = state.and_then(|state| Some((state, states[state].appends?))) {
                lengths.push((state, axis as usize, self.size(dims[0])?));
                continue;
            }
            let shape = dims.iter().map(|&dim| self.size(dim)).collect::<Result<_, _>>()?;
            let block = std::mem::take(&mut self.workspace.outputs[index]);
            let tensor = Tensor::output(port.dtype, shape, block, Arc::downgrade(&self.workspace.recycler))?;
            match state {
                Some(state) => replacements.push((state, tensor)),
                None => tensors.push(tensor),
            }
        }
        // Nothing can fail any more.
        lengths.into_iter().for_each(|(state, axis, length)| self.held[state].shape[axis] = length);
        for (state, tensor) in replacements {
            self.workspace.recycler.give(std::mem::replace(&mut self.held[state], tensor.into()).block);
        }
        Ok(tensors)
    }

    /// A buffer's address and its size in bytes.
    fn locate(&self, buffer: BufferId) -> (Address, usize) {
        let of_block = |block: &Block| (Address(block.as_ptr()), block.len());
        match self.plan.buffers[buffer.index()].place {
            Place::Input(input) => match self.inputs.source(input as usize) {
                // The address of an empty slice may be anything.
                Source::Given(tensor) if tensor.bytes().is_empty() => of_block(&Block::default()),
                Source::Given(tensor) => (Address(tensor.bytes().as_ptr().cast_mut()), tensor.bytes().len()),
                Source::Default(default) => self.locate_weight(default.weight),
                Source::State(state) => of_block(&self.held[state].block),
            },
            Place::Weight(weight) => self.locate_weight(weight),
            Place::Output(output) => of_block(&self.workspace.outputs[output as usize]),
            Place::Slot(slot) => of_block(&self.workspace.slots[slot.index()]),
            Place::State(state) => of_block(&self.held[state as usize].block),
        }
    }

    fn locate_weight(&self, weight: WeightId) -> (Address, usize) {
        let bytes = self.model.artifact().weight(weight);
        (Address(bytes.as_ptr().cast_mut()), bytes.len())
    }

    fn locate_at_least(&self, buffer: BufferId, needed: usize) -> Result<Address, Error> {
        let (address, size) = self.locate(buffer);
        if size < needed {
            return Err(Error::Internal(format!("a step needs {needed} bytes of b{}, which has {size}", buffer.0)));
        }
        Ok(address)
    }

    fn dim(&mut self, dim: DimId) -> i64 {
        self.workspace.dims.get(self.plan, dim)
    }

    fn size(&mut self, dim: DimId) -> Result<usize, Error> {
        let value = self.dim(dim);
        usize::try_from(value)
            .map_err(|_| Error::Input(format!("these inputs give a tensor the negative size {value}")))
    }

    fn holds(&mut self, condition: &Condition<DimId>) -> bool {
        condition.holds(&mut |&dim| self.dim(dim))
    }
}
