//! A loaded artifact.

use std::path::Path;
use std::sync::Arc;

use onrush_artifact::{
    Artifact, Entry, KernelFn, KernelId, MAIN_ENTRY, ModelInfo, Plan, Port, ReadError, State, TargetCode,
};

use crate::code::Code;
use crate::{Device, Error, LoadOptions, cpu};

/// A compiled model, ready to run in any number of [`Session`](crate::Session)s. Clones share it.
#[derive(Clone, Debug)]
pub struct Model(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    artifact: Artifact,
    entry: usize,
    target: usize,
    code: Code,
}

impl Model {
    /// Maps an artifact. The time does not depend on the size of the weights, which are read as runs first use them.
    ///
    /// As with a shared library, the file may be replaced or deleted while it is loaded, but not changed in place.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// Like [`load`](Self::load), with options.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self, Error> {
        let path = path.as_ref();
        let artifact = Artifact::open(path).map_err(|cause| Error::Artifact { path: Some(path.to_owned()), cause })?;
        Self::new(artifact, options).map_err(|error| match error {
            Error::Unsupported(reason) => Error::Unsupported(format!("{}: {reason}", path.display())),
            error => error,
        })
    }

    /// Loads a copy of an artifact that is in memory.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::from_bytes_with(bytes, &LoadOptions::default())
    }

    /// Like [`from_bytes`](Self::from_bytes), with options.
    pub fn from_bytes_with(bytes: &[u8], options: &LoadOptions) -> Result<Self, Error> {
        Self::new(Artifact::from_bytes(bytes).map_err(nameless)?, options)
    }

    fn new(artifact: Artifact, options: &LoadOptions) -> Result<Self, Error> {
        let manifest = artifact.manifest();
        let target = cpu::choose_target(&manifest.targets)?;
        if let Some(device @ Device::Cuda(_)) = options.device {
            let name = &manifest.targets[target].name;
            return Err(Error::Unsupported(format!(
                "cannot run on {device}: the artifact holds code for {name} and none for CUDA; use --device cpu"
            )));
        }
        let is_runnable = |entry: &Entry| entry.name == MAIN_ENTRY && plans(entry, target).next().is_some();
        let Some(entry) = manifest.entries.iter().position(is_runnable) else {
            return Err(Error::Unsupported(format!("the artifact has no '{MAIN_ENTRY}' plan for this machine")));
        };
        let code = Code::new(artifact.code(target))
            .map_err(|error| Error::Unsupported(format!("this process may not make memory executable: {error}")))?;
        Ok(Self(Arc::new(Loaded { artifact, entry, target, code })))
    }

    /// The model's inputs. Those with a default may be left out.
    pub fn inputs(&self) -> &[Port] {
        &self.entry().inputs
    }

    /// The model's outputs, in the order in which a run returns them.
    pub fn outputs(&self) -> &[Port] {
        &self.entry().outputs
    }

    /// The input and the output of each state, which [`Session::step`](crate::Session::step) carries.
    pub fn states(&self) -> impl ExactSizeIterator<Item = (&Port, &Port)> {
        self.state_table().iter().map(|it| (&self.inputs()[it.input as usize], &self.outputs()[it.output as usize]))
    }

    /// The outputs that are not states, in the order in which a step returns them.
    pub fn step_outputs(&self) -> impl Iterator<Item = &Port> {
        let is_result = |index: &u32| self.state_table().iter().all(|state| state.output != *index);
        (0..).zip(self.outputs()).filter(move |(index, _)| is_result(index)).map(|(_, port)| port)
    }

    /// The descriptive fields of the ONNX file.
    pub fn info(&self) -> &ModelInfo {
        &self.artifact().manifest().model
    }

    /// The name of the target whose code runs on this machine.
    pub fn target(&self) -> &str {
        &self.target_code().name
    }

    /// Reads all the weights and compares their checksum. Loading does this only for weights of up to 4 MiB.
    pub fn check_weights(&self) -> Result<(), Error> {
        self.artifact().check_weights().map_err(nameless)
    }

    /// For Onrush's own crates. It may change in any release.
    #[doc(hidden)]
    pub fn artifact(&self) -> &Artifact {
        &self.0.artifact
    }

    pub(crate) fn state_table(&self) -> &[State] {
        &self.artifact().manifest().states
    }

    /// An entry's plans for this machine, most specialised first. The last has no guards.
    pub(crate) fn plans<'a>(&self, entry: &'a Entry) -> impl Iterator<Item = &'a Plan> + use<'a> {
        plans(entry, self.0.target)
    }

    pub(crate) fn kernel(&self, id: KernelId) -> KernelFn {
        self.0.code.kernel(&self.target_code().kernels[id.index()])
    }

    pub(crate) fn target_code(&self) -> &TargetCode {
        &self.artifact().manifest().targets[self.0.target]
    }

    pub(crate) fn entry(&self) -> &Entry {
        &self.artifact().manifest().entries[self.0.entry]
    }
}

fn plans(entry: &Entry, target: usize) -> impl Iterator<Item = &Plan> {
    entry.plans.iter().filter(move |plan| plan.target as usize == target && plan.rank == 0)
}

fn nameless(cause: ReadError) -> Error {
    Error::Artifact { path: None, cause }
}
