//! A loaded artifact.

use std::path::Path;
use std::sync::Arc;

use onrush_artifact::{Artifact, Entry, MAIN_ENTRY, Memory, ModelInfo, Plan, Port, ReadError, State, TargetCode};

use crate::code::Code;
use crate::offload::{self, Offload};
use crate::spill::SpillFolder;
use crate::{Device, Error, LoadOptions, cpu, cuda};

/// A compiled model, ready to run in any number of [`Session`](crate::Session)s. Clones share it.
#[derive(Clone, Debug)]
pub struct Model(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    artifact: Artifact,
    entry: usize,
    target: usize,
    engine: Engine,
    offload: Option<Offload>,
    spill_folder: SpillFolder,
}

/// The kernels, where they can run.
#[derive(Debug)]
pub(crate) enum Engine {
    Cpu(Code),
    Cuda(Box<cuda::Program>),
}

impl Model {
    /// Maps an artifact. The time does not depend on the size of the weights, which are read as runs first use them.
    /// An artifact for CUDA is loaded on the first GPU, and its weights are uploaded now.
    ///
    /// As with a shared library, the file may be replaced or deleted while it is loaded, but not changed in place. An
    /// artifact with a memory budget is read and not mapped, so that such a change is an error of the next run.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// Like [`load`](Self::load), with options.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self, Error> {
        let path = path.as_ref();
        let artifact = Artifact::open(path).map_err(|cause| Error::Artifact { path: Some(path.to_owned()), cause })?;
        Self::new(artifact, Some(path), options).map_err(|error| match error {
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
        Self::new(Artifact::from_bytes(bytes).map_err(nameless)?, None, options)
    }

    fn new(artifact: Artifact, path: Option<&Path>, options: &LoadOptions) -> Result<Self, Error> {
        let manifest = artifact.manifest();
        let offload = Offload::new(&artifact, path, options.memory_budget)?;
        let device_budget = offload::budget(manifest, Memory::Device, options.device_memory_budget)?;
        let (target, engine) = match choose_device(&manifest.targets, options.device)? {
            Device::Cpu => {
                let target = cpu::choose_target(&manifest.targets)?;
                let refuse =
                    |error| Error::Unsupported(format!("this process may not make memory executable: {error}"));
                (target, Engine::Cpu(Code::new(artifact.code(target)).map_err(refuse)?))
            }
            Device::Cuda(index) => {
                let program = cuda::Program::load(&artifact, path, index, device_budget)?;
                (program.target, Engine::Cuda(Box::new(program)))
            }
        };
        let is_runnable = manifest.entries.iter().any(|entry| plans(entry, target).next().is_some());
        let Some(entry) = manifest.entries.iter().position(|entry| entry.name == MAIN_ENTRY && is_runnable) else {
            return Err(Error::Unsupported(format!("the artifact has no '{MAIN_ENTRY}' plan for this machine")));
        };
        let spill_folder = SpillFolder::new(options.spill_dir.clone());
        Ok(Self(Arc::new(Loaded { artifact, entry, target, engine, offload, spill_folder })))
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

    /// An entry's plans for this machine, most specialised first. The last has no guards.
    pub(crate) fn plans<'a>(&self, entry: &'a Entry) -> impl Iterator<Item = &'a Plan> + use<'a> {
        plans(entry, self.0.target)
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub(crate) fn target_code(&self) -> &TargetCode {
        &self.artifact().manifest().targets[self.0.target]
    }

    pub(crate) fn entry(&self) -> &Entry {
        &self.artifact().manifest().entries[self.0.entry]
    }
}

/// One kind of device never stands in for another.
fn choose_device(targets: &[TargetCode], wanted: Option<Device>) -> Result<Device, Error> {
    let has = |is_cuda: bool| targets.iter().any(|target| target.is_cuda() == is_cuda);
    let device = wanted.unwrap_or(if has(true) && !has(false) { Device::Cuda(0) } else { Device::Cpu });
    let (kind, advice) = match device {
        Device::Cpu if !has(false) && has(true) => {
            ("the CPU", "run it on cuda, or compile the model with --target host")
        }
        Device::Cuda(_) if !has(true) => ("CUDA", "run it on the cpu, or compile the model with --target cuda:sm_80"),
        _ => return Ok(device),
    };
    let names = targets.iter().map(|target| target.name.as_str()).collect::<Vec<_>>().join(", ");
    let reason = format!("the artifact holds code for {names} and none for {kind}");
    Err(Error::Unsupported(format!("cannot run on {device}: {reason}; {advice}")))
}

fn plans(entry: &Entry, target: usize) -> impl Iterator<Item = &Plan> {
    entry.plans.iter().filter(move |plan| plan.target as usize == target && plan.rank == 0)
}

fn nameless(cause: ReadError) -> Error {
    Error::Artifact { path: None, cause }
}
