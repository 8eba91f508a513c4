//! Running a model.

use crate::execute::{self, Workspace};
use crate::inputs::Inputs;
use crate::profile::Profiler;
use crate::{Error, KernelProfile, Model, Tensor, TensorView, Threads};

/// The memory in which a model runs, one call at a time. For calls at the same time, make a session for each.
///
/// The memory grows to fit the largest run so far. After that a run allocates nothing but its outputs, and reuses the
/// memory of earlier outputs that have been dropped.
#[derive(Debug)]
pub struct Session {
    model: Model,
    threads: Threads,
    positions: Vec<Option<usize>>,
    workspace: Workspace,
}

impl Session {
    /// A session with threads of its own, one for each core that the process may use.
    pub fn new(model: &Model) -> Self {
        Self::with_threads(model, Threads::default())
    }

    /// A session that runs on these threads, which other sessions may share.
    pub fn with_threads(model: &Model, threads: Threads) -> Self {
        Self { model: model.clone(), threads, positions: Vec::new(), workspace: Workspace::new(model) }
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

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

    fn execute(
        &mut self,
        inputs: &[(&str, TensorView<'_>)],
        profiler: Option<&mut Profiler>,
    ) -> Result<Vec<Tensor>, Error> {
        let inputs = Inputs::bind(self.model.inputs(), inputs, &mut self.positions)?;
        execute::run(&self.model, &inputs, &self.threads, &mut self.workspace, profiler)
    }
}
