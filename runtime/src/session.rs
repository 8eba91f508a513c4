//! Running a model.

use onrush_artifact::{GENERATE_ENTRY, MAIN_ENTRY, STEP_ENTRY};

use crate::execute::{self, Call, Workspace};
use crate::inputs::{Binding, Inputs, check_shape};
use crate::profile::Profiler;
use crate::ranks::Carried;
use crate::state::Held;
use crate::{Error, KernelProfile, Model, Tensor, TensorView, Threads, offload};

/// The memory in which a model runs, one call at a time. For calls at the same time, make a session for each.
///
/// The memory grows to fit the largest run so far. After that a run allocates nothing but its outputs, and reuses the
/// memory of earlier outputs that have been dropped.
#[derive(Debug)]
pub struct Session {
    model: Model,
    threads: Threads,
    bindings: Vec<Binding>,
    workspace: Workspace,
    /// The value of each of the model's states, or nothing before the first step.
    held: Vec<Held>,
}

impl Session {
    /// A session with threads of its own, one for each core that the process may use.
    pub fn new(model: &Model) -> Self {
        Self::with_threads(model, Threads::default())
    }

    /// A session that runs on these threads, which other sessions may share.
    ///
    /// If the model's memory budget has no room for so many, it runs on fewer threads that belong to the model.
    pub fn with_threads(model: &Model, threads: Threads) -> Self {
        let threads = model.offload().map_or(threads.clone(), |offload| offload.bounded(threads));
        Self { model: model.clone(), threads, bindings: Vec::new(), workspace: Workspace::new(model), held: Vec::new() }
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The threads that it runs on.
    pub fn threads(&self) -> &Threads {
        &self.threads
    }

    /// Computes the outputs, in the order of [`Model::outputs`], from inputs named in any order.
    ///
    /// The bits do not depend on the number of threads. The session remains usable after an error.
    pub fn run(&mut self, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Tensor>, Error> {
        self.execute(inputs, None)
    }

    /// Like [`run`](Self::run), and also times each kernel.
    pub fn profile(&mut self, inputs: &[(&str, TensorView<'_>)]) -> Result<(Vec<Tensor>, Vec<KernelProfile>), Error> {
        let mut profiler = Profiler::default();
        let outputs = self.execute(inputs, Some(&mut profiler))?;
        Ok((outputs, profiler.records))
    }

    /// Lets the runs and steps that `call` makes on the CPU put outputs, known by their positions, into these buffers
    /// where they fit. For Onrush's C API; it may change in any release.
    ///
    /// # Safety
    /// Each buffer must be aligned for its output's type, writable, and otherwise unused until the call has ended and
    /// its tensors have been dropped. If the call panics, the session must not run again.
    #[doc(hidden)]
    pub unsafe fn with_output_buffers<T>(
        &mut self,
        buffers: &[(usize, *mut [u8])],
        call: impl FnOnce(&mut Self) -> T,
    ) -> T {
        // SAFETY: the caller vouches for the buffers.
        unsafe { self.workspace.loans().lend(buffers) };
        let result = call(self);
        self.workspace.loans().end();
        result
    }

    fn execute(
        &mut self,
        inputs: &[(&str, TensorView<'_>)],
        profiler: Option<&mut Profiler>,
    ) -> Result<Vec<Tensor>, Error> {
        let (model, entry) = (&self.model, self.model.entry());
        offload::check_entry(model.artifact().manifest(), entry)?;
        let inputs = &Inputs::bind(&entry.inputs, &[], inputs, &mut self.bindings)?;
        let call = Call { model, entry, inputs, states: &[], held: &mut [], carried: Carried::Nothing };
        execute::run(call, &self.threads, &mut self.workspace, profiler)
    }
}

/// Stepping. [`Session::run`] neither reads nor changes the state.
impl Session {
    /// Runs the model on its [states](Model::states), keeps their new values, and returns the
    /// [other outputs](Model::step_outputs).
    ///
    /// A state starts as its input's default, or else as zeros; a cache starts empty. Giving a state's input sets it for
    /// this step. A step that fails leaves every state as it was.
    pub fn step(&mut self, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Tensor>, Error> {
        let grows_in_place = self.model.state_table().iter().any(|state| state.appends.is_some());
        self.advance(if grows_in_place { STEP_ENTRY } else { MAIN_ENTRY }, inputs)
    }

    /// A step of a decoder's generating entry. For Onrush's own crates; it may change in any release.
    #[doc(hidden)]
    pub fn predict(&mut self, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Tensor>, Error> {
        self.advance(GENERATE_ENTRY, inputs)
    }

    /// Returns the states to what they were before the first step.
    pub fn reset(&mut self) {
        self.held.clear();
    }

    /// How many positions the caches hold: the length of the first state that grows in place, or 0.
    pub fn length(&self) -> usize {
        let mut states = self.model.state_table().iter().zip(&self.held);
        states.find_map(|(state, held)| Some(held.shape[state.appends? as usize])).unwrap_or(0)
    }

    /// Forgets all but the first `length` positions of every cache, in constant time.
    ///
    /// Fails if the caches hold fewer, or if a state is not a cache that grows in place, since that cannot be rewound.
    pub fn truncate(&mut self, length: usize) -> Result<(), Error> {
        let (states, held) = (self.model.state_table(), self.length());
        let mut axes = Vec::with_capacity(states.len());
        for (index, (state, (port, _))) in states.iter().zip(self.model.states()).enumerate() {
            let refuse =
                |why: &str| Error::Input(format!("state '{}' cannot be truncated to {length}: {why}", port.name));
            let axis = state.appends.ok_or_else(|| refuse("each step replaces it whole, so keep a clone instead"))?;
            if self.held.get(index).map_or(0, |state| state.shape[axis as usize]) != held {
                return Err(refuse("the caches differ in length"));
            }
            if length > held {
                return Err(refuse(&format!("it holds {held} positions")));
            }
            axes.push(axis as usize);
        }
        self.held.iter_mut().zip(axes).for_each(|(state, axis)| state.shape[axis] = length);
        Ok(())
    }

    /// A session on the same threads with a copy of the states. The two then step apart.
    pub fn try_clone(&self) -> Result<Self, Error> {
        self.model.check_whole(|| "the session cannot be cloned".into())?;
        let held = self.held.iter().zip(self.model.state_table());
        let held = held.map(|(held, state)| held.try_clone(&self.model, state)).collect::<Result<_, _>>()?;
        Ok(Self { held, ..Self::with_threads(&self.model, self.threads.clone()) })
    }

    /// A copy of the state that has this input or output, as the graph would take it. Fails before the first step.
    pub fn state(&self, name: &str) -> Result<Tensor, Error> {
        let index = self.model.states().position(|(input, output)| input.name == name || output.name == name);
        let index = index.ok_or_else(|| Error::Input(format!("the model has no state '{name}'")))?;
        if self.model.state_table()[index].appends.is_some() {
            self.model.check_whole(|| format!("the cache '{name}' cannot be read"))?;
        }
        let unset = || Error::Input(format!("state '{name}' has no value before the first step"));
        self.held.get(index).ok_or_else(unset)?.to_tensor(&self.model, &self.model.state_table()[index])
    }

    pub(crate) fn advance(&mut self, entry: &str, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Tensor>, Error> {
        let carried = if self.held.is_empty() { Carried::Fresh } else { Carried::Positions(self.length()) };
        let Self { model, threads, bindings, workspace, held } = self;
        let (states, entries) = (model.state_table(), &model.artifact().manifest().entries);
        if states.is_empty() {
            let advice = "compile it with --state INPUT=OUTPUT to carry an output into an input";
            return Err(Error::Input(format!("the model has no state, so it cannot be stepped; {advice}")));
        }
        let missing = || Error::Unsupported(format!("the artifact has no '{entry}' entry"));
        let entry = entries.iter().find(|other| other.name == entry).ok_or_else(missing)?;
        offload::check_entry(model.artifact().manifest(), entry)?;
        let inputs = &Inputs::bind(&entry.inputs, states, inputs, bindings)?;

        // The values that this step sets, and once they are swapped in, those to put back if it fails.
        let (is_first, mut others) = (held.is_empty(), Vec::new());
        for (index, state) in states.iter().enumerate() {
            let port = &entry.inputs[state.input as usize];
            if state.appends.is_some() && inputs.given(state.input as usize).is_some() {
                model.check_whole(|| format!("a step cannot be given the cache '{}'", port.name))?;
            }
            let is_set = is_first || inputs.given(state.input as usize).is_some();
            let value = is_set.then(|| Held::start(model, state, port, inputs)).transpose()?;
            check_shape(port, &value.as_ref().unwrap_or_else(|| &held[index]).shape)
                .map_err(|problem| Error::Input(format!("state '{}' {problem}", port.name)))?;
            others.extend(value.map(|value| (index, value)));
        }
        if is_first {
            held.extend(others.drain(..).map(|(_, value)| value));
        }
        let mut swap = |held: &mut [Held]| others.iter_mut().for_each(|(at, it)| std::mem::swap(&mut held[*at], it));
        swap(held);
        let result = execute::run(Call { model, entry, inputs, states, held, carried }, threads, workspace, None);
        if result.is_err() {
            swap(held);
            held.truncate(if is_first { 0 } else { states.len() });
        }
        result
    }
}
