//! A loaded artifact.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use onrush_artifact::{Artifact, Container, Entry, MAIN_ENTRY, Memory, ModelInfo, Port, ReadError, State, TargetCode};

use crate::code::Code;
use crate::offload::{self, Offload};
use crate::ranks::Link;
use crate::spill::SpillFolder;
use crate::{Device, Error, LoadOptions, choose, cuda};

/// A compiled model, ready to run in any number of [`Session`](crate::Session)s. Clones share it.
#[derive(Clone, Debug)]
pub struct Model(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    artifact: Artifact,
    entry: usize,
    engine: Engine,
    offload: Option<Offload>,
    spill_folder: SpillFolder,
    /// Set when a rank has joined the others.
    link: OnceLock<Mutex<Link>>,
}

/// The kernels, where they can run.
#[derive(Debug)]
pub(crate) enum Engine {
    Cpu(Code),
    Cuda(Box<cuda::Program>),
}

impl Model {
    /// Maps an artifact. The time does not depend on the size of the weights, which are read as runs first use them.
    /// Of several targets, the best that this machine can run is chosen. On a GPU, the weights are uploaded now.
    ///
    /// As with a shared library, the file may be replaced or deleted while it is loaded, but not changed in place. An
    /// artifact with a memory budget is read and not mapped, so that such a change is an error of the next run.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// Like [`load`](Self::load), with options.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self, Error> {
        Self::open(path.as_ref(), options, 0, None)
    }

    /// Loads one rank's share of an artifact, for a job of so many ranks. For Onrush's own crates.
    #[doc(hidden)]
    pub fn load_rank(path: impl AsRef<Path>, options: &LoadOptions, rank: u32, ranks: u32) -> Result<Self, Error> {
        Self::open(path.as_ref(), options, rank, Some(ranks))
    }

    fn open(path: &Path, options: &LoadOptions, rank: u32, ranks: Option<u32>) -> Result<Self, Error> {
        let file = Container::open(path).map_err(|cause| Error::Artifact { path: Some(path.to_owned()), cause })?;
        let model = choose::check_ranks(file.index(), Some(path), ranks)
            .and_then(|()| Self::new(&file, Some(path), rank, options));
        model.map_err(|error| match error {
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
        let file = Container::from_bytes(bytes).map_err(nameless)?;
        choose::check_ranks(file.index(), None, None)?;
        Self::new(&file, None, 0, options)
    }

    fn new(file: &Container, path: Option<&Path>, rank: u32, options: &LoadOptions) -> Result<Self, Error> {
        let (artifact, device) = choose::part(file, path, rank, options)?;
        let manifest = artifact.manifest();
        // The budget for the other kind of device is meant for another part, if the artifact has one.
        let is_mixed = file.index().parts.iter().any(|part| part.is_cuda() != artifact.part().is_cuda());
        let applies = |on_cpu: bool| !is_mixed || on_cpu == (device == Device::Cpu);
        let offload = Offload::new(&artifact, path, options.memory_budget.filter(|_| applies(true)))?;
        let device_budget = options.device_memory_budget.filter(|_| applies(false));
        let device_budget = offload::budget(manifest, Memory::Device, device_budget)?;
        let engine = match device {
            Device::Cpu => {
                let refuse =
                    |error| Error::Unsupported(format!("this process may not make memory executable: {error}"));
                let code = Code::new(artifact.code()).map_err(refuse)?;
                crate::perf_map::announce(&code, manifest, options)?;
                Engine::Cpu(code)
            }
            Device::Cuda(index) => Engine::Cuda(Box::new(cuda::Program::load(&artifact, path, index, device_budget)?)),
        };
        let is_runnable = manifest.entries.iter().any(|entry| !entry.plans.is_empty());
        let Some(entry) = manifest.entries.iter().position(|entry| entry.name == MAIN_ENTRY && is_runnable) else {
            return Err(Error::Unsupported(format!("the artifact has no '{MAIN_ENTRY}' plan for this machine")));
        };
        let spill_folder = SpillFolder::new(options.spill_dir.clone());
        Ok(Self(Arc::new(Loaded { artifact, entry, engine, offload, spill_folder, link: OnceLock::new() })))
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

    /// Where the model runs.
    pub fn device(&self) -> Device {
        match self.engine() {
            Engine::Cpu(_) => Device::Cpu,
            Engine::Cuda(program) => Device::Cuda(program.index()),
        }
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

    pub(crate) fn spill_folder(&self) -> &SpillFolder {
        &self.0.spill_folder
    }

    /// What its sessions share under a budget for the host's memory.
    pub(crate) fn offload(&self) -> Option<&Offload> {
        self.0.offload.as_ref()
    }

    pub(crate) fn state_table(&self) -> &[State] {
        &self.artifact().manifest().states
    }

    pub(crate) fn link_cell(&self) -> &OnceLock<Mutex<Link>> {
        &self.0.link
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub(crate) fn target_code(&self) -> &TargetCode {
        &self.artifact().manifest().target
    }

    pub(crate) fn entry(&self) -> &Entry {
        &self.artifact().manifest().entries[self.0.entry]
    }
}

fn nameless(cause: ReadError) -> Error {
    Error::Artifact { path: None, cause }
}
