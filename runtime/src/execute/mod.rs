//! Follows a plan. The walk over its steps is the same everywhere; an [`Executor`] does what depends on the device.
//!
//! The plan is verified, so its ids index the tables directly and every buffer is allocated before it is used. Sizes
//! are known only now, and are checked wherever the runtime itself touches memory. Kernels are trusted.

mod host;
mod label;
mod loans;
mod spill;

pub(crate) use host::Address;
pub(crate) use loans::Loans;
use onrush_artifact::{
    BufferId, CollectiveId, Condition, Demand, DimId, DimValues, Dispatch, Entry, Place, Plan, Requirement, Rows, Slab,
    SlotId, State, Step, VariableId, WeightId,
};

use crate::inputs::{Inputs, Source};
use crate::model::Engine;
use crate::profile::Profiler;
use crate::ranks::{Carried, Link};
use crate::state::Held;
use crate::{Error, Model, Tensor, Threads, cuda, trace};

/// All that a session keeps between runs.
#[derive(Debug)]
pub(crate) struct Workspace {
    dims: DimValues,
    /// The values of the assignment in hand.
    assigned: Vec<i64>,
    host: host::Memory,
    cuda: Option<cuda::Workspace>,
    /// Which of the sequences of steps that the other ranks have followed is this session's.
    epoch: u64,
}

impl Workspace {
    pub fn new(model: &Model) -> Self {
        Self { dims: DimValues::default(), assigned: Vec::new(), host: host::Memory::new(model), cuda: None, epoch: 0 }
    }

    pub fn loans(&mut self) -> &mut Loans {
        &mut self.host.loans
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
    pub carried: Carried,
}

/// Makes a call, together with the other ranks if there are any. Returns the outputs that are not states.
pub(crate) fn run(
    call: Call,
    threads: &Threads,
    workspace: &mut Workspace,
    profiler: Option<&mut Profiler>,
) -> Result<Vec<Tensor>, Error> {
    let Some(mut link) = call.model.link()? else { return follow(call, threads, workspace, profiler, None) };
    link.claim(call.carried, &mut workspace.epoch)?;
    link.guarded(|link| {
        link.announce(call.entry, call.carried, call.inputs)?;
        let outputs = follow(call, threads, workspace, profiler, Some(link))?;
        link.conclude().map(|()| outputs)
    })
}

/// Runs the first plan whose guards hold.
fn follow(
    Call { model, entry, inputs, states, held, .. }: Call,
    threads: &Threads,
    Workspace { dims, assigned, host, cuda, .. }: &mut Workspace,
    profiler: Option<&mut Profiler>,
    link: Option<&mut Link>,
) -> Result<Vec<Tensor>, Error> {
    let size = |input, axis: usize| match inputs.source(input) {
        Source::Given(tensor) => tensor.shape()[axis] as i64,
        Source::Default(default) => default.shape[axis],
        Source::State(state) => held[state].shape[axis] as i64,
    };
    let plan = entry.plans.iter().find(|plan| {
        dims.start(plan, size, |input| !matches!(inputs.source(input), Source::Default(_)));
        plan.guards.iter().all(|guard| guard.holds(&mut |&dim| dims.get(plan, dim)))
    });
    let plan = plan.ok_or_else(|| Error::Internal("no plan accepts the inputs".into()))?;

    let mut run = Run { model, entry, plan, inputs, states, held, dims, assigned, profiler, link };
    let label = || trace::Label { category: "run", name: entry.name.clone(), ..Default::default() };
    trace::span(label, || match model.engine() {
        Engine::Cpu(code) => host::execute(&mut run, code, threads, host),
        Engine::Cuda(program) => cuda::execute(&mut run, program, cuda, &host.recycler),
    })
}

/// What a device does for the steps that touch buffers. It may put work off, if the results are as if it had not.
pub(crate) trait Executor<'a> {
    fn allocate(&mut self, run: &mut Run<'a>, buffer: BufferId, bytes: usize) -> Result<(), Error>;

    /// There is at least one tile.
    fn dispatch(&mut self, run: &mut Run<'a>, dispatch: &'a Dispatch, tiles: usize) -> Result<(), Error>;

    fn copy(&mut self, run: &mut Run<'a>, from: BufferId, to: BufferId, bytes: usize) -> Result<(), Error>;

    fn read(&mut self, run: &mut Run<'a>, variable: VariableId, from: BufferId) -> Result<(), Error>;

    /// The buffer lies in a staging slot.
    fn load(
        &mut self,
        run: &mut Run<'a>,
        buffer: BufferId,
        weight: WeightId,
        when: Option<Demand>,
    ) -> Result<(), Error>;

    fn wait(&mut self, run: &mut Run<'a>, buffer: BufferId) -> Result<(), Error>;

    fn rows(&mut self, run: &mut Run<'a>, rows: &'a Rows, count: usize) -> Result<(), Error>;

    /// Moves a slab from its buffer to its state's file, or with `fetches`, back.
    fn transfer(&mut self, _run: &mut Run<'a>, _slab: &Slab, _fetches: bool) -> Result<(), Error> {
        unreachable!("a verified plan spills only from the host")
    }

    fn start(&mut self, run: &mut Run<'a>, collective: CollectiveId) -> Result<(), Error>;

    fn finish(&mut self, run: &mut Run<'a>, collective: CollectiveId) -> Result<(), Error>;

    fn require(&mut self, run: &mut Run<'a>, requirement: &'a Requirement<DimId>) -> Result<(), Error> {
        run.check(requirement)
    }
}

/// A call under way.
pub(crate) struct Run<'a> {
    pub model: &'a Model,
    pub entry: &'a Entry,
    pub plan: &'a Plan,
    pub inputs: &'a Inputs<'a>,
    pub states: &'a [State],
    pub held: &'a mut [Held],
    pub dims: &'a mut DimValues,
    assigned: &'a mut Vec<i64>,
    pub profiler: Option<&'a mut Profiler>,
    pub link: Option<&'a mut Link>,
}

/// What becomes of an output once the last step is done.
pub(crate) enum Outcome {
    Returned { shape: Vec<usize> },
    Replaces { state: usize, shape: Vec<usize> },
    Extends { state: usize, axis: usize, length: usize },
}

impl<'a> Run<'a> {
    /// Takes all the plan's steps.
    pub fn walk(&mut self, executor: &mut impl Executor<'a>) -> Result<(), Error> {
        self.steps(&self.plan.steps, executor)
    }

    fn steps(&mut self, steps: &'a [Step], executor: &mut impl Executor<'a>) -> Result<(), Error> {
        steps.iter().try_for_each(|step| self.step(step, executor))
    }

    fn step(&mut self, step: &'a Step, executor: &mut impl Executor<'a>) -> Result<(), Error> {
        let _span = if trace::is_on() { self.open_span(step) } else { None };
        match step {
            Step::Allocate { buffer, bytes } => {
                let bytes = self.size(*bytes)?;
                executor.allocate(self, *buffer, bytes)
            }
            Step::Dispatch(dispatch) => match self.size(dispatch.tiles)? {
                0 => Ok(()),
                tiles => executor.dispatch(self, dispatch, tiles),
            },
            Step::Copy { from, to, bytes } => {
                let bytes = self.size(*bytes)?;
                executor.copy(self, *from, *to, bytes)
            }
            Step::Read { variable, from } => executor.read(self, *variable, *from),
            Step::Load { buffer, weight, when } => executor.load(self, *buffer, *weight, *when),
            Step::Wait { buffer } => executor.wait(self, *buffer),
            Step::Spill(slab) => executor.transfer(self, slab, false),
            Step::Fetch(slab) => executor.transfer(self, slab, true),
            Step::Rows(rows) => {
                let count = self.size(rows.count)?;
                executor.rows(self, rows, count)
            }
            Step::Start(collective) => executor.start(self, *collective),
            Step::Finish(collective) => executor.finish(self, *collective),
            Step::Assign(pairs) => {
                let Self { plan, dims, assigned, .. } = self;
                assigned.clear();
                assigned.extend(pairs.iter().map(|&(_, dim)| dims.get(plan, dim)));
                pairs.iter().zip(&**assigned).for_each(|(&(variable, _), &value)| dims.set(variable, value));
                Ok(())
            }
            Step::Require(requirement) => executor.require(self, requirement),
            Step::Branch { condition, then, otherwise } => {
                let steps = if self.holds(condition) { then } else { otherwise };
                self.steps(steps, executor)
            }
            Step::Loop { condition, body } => {
                while self.holds(condition) {
                    self.steps(body, executor)?;
                }
                Ok(())
            }
        }
    }

    pub fn outcome(&mut self, output: usize) -> Result<Outcome, Error> {
        let dims = &self.plan.output_shapes[output];
        let state = self.states.iter().position(|state| state.output as usize == output);
        if let Some((state, axis)) = state.and_then(|state| Some((state, self.states[state].appends?))) {
            return Ok(Outcome::Extends { state, axis: axis as usize, length: self.size(dims[0])? });
        }
        let shape = dims.iter().map(|&dim| self.size(dim)).collect::<Result<_, _>>()?;
        Ok(match state {
            Some(state) => Outcome::Replaces { state, shape },
            None => Outcome::Returned { shape },
        })
    }

    pub fn place(&self, buffer: BufferId) -> Place {
        self.plan.buffers[buffer.index()].place
    }

    pub fn staging_slot(&self, buffer: BufferId) -> SlotId {
        let Place::Staging(slot) = self.place(buffer) else { unreachable!("a verified plan loads into staging slots") };
        slot
    }

    pub fn dim(&mut self, dim: DimId) -> i64 {
        self.dims.get(self.plan, dim)
    }

    pub fn size(&mut self, dim: DimId) -> Result<usize, Error> {
        let value = self.dim(dim);
        usize::try_from(value)
            .map_err(|_| Error::Input(format!("these inputs give a tensor the negative size {value}")))
    }

    pub fn check(&mut self, requirement: &Requirement<DimId>) -> Result<(), Error> {
        requirement.check(&mut |&dim| self.dim(dim)).map_err(Error::Input)
    }

    fn holds(&mut self, condition: &Condition<DimId>) -> bool {
        condition.holds(&mut |&dim| self.dim(dim))
    }
}

/// Fails if a step would go past the end of a buffer.
pub(crate) fn check_room(buffer: BufferId, size: usize, needed: usize) -> Result<(), Error> {
    if size < needed {
        return Err(Error::Internal(format!("a step needs {needed} bytes of b{}, which has {size}", buffer.0)));
    }
    Ok(())
}
