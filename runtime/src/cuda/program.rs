//! A model on a GPU: its kernels and its weights, which all its sessions share.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use onrush_artifact::{Artifact, Budget, Footprint, KernelId, Layout, Manifest, Plan};

use super::checks::Deferrable;
use super::gpu::{Context, Gpu};
use super::handles::Kernel;
use super::link::Link;
use super::memory::Memory;
use super::weights::Weights;
use crate::Error;

#[derive(Debug)]
pub(crate) struct Program {
    pub(super) context: Arc<Context>,
    /// The driver compiles each when it is first needed. Most runs need only those of the first plan.
    kernels: Vec<OnceLock<Kernel>>,
    pub(super) weights: Weights,
    /// For each plan of each entry.
    facts: Vec<Facts>,
    /// For copies outside a run.
    link: Mutex<Link>,
}

/// What is known of a plan before it runs.
#[derive(Debug)]
pub(super) struct Facts {
    pub deferrable: Deferrable,
    /// Under a budget, the room that each buffer gets.
    pub layout: Option<Layout>,
}

impl Program {
    /// Uploads the weights, or under a budget of so many bytes those that stay. The GPU must suit the part.
    pub fn load(
        artifact: &Artifact,
        path: Option<&Path>,
        index: u32,
        budget: Option<(&Budget, u64)>,
    ) -> Result<Self, Error> {
        let (manifest, gpu) = (artifact.manifest(), Gpu::find(index, false)?);
        let context = gpu.context()?;
        let _current = context.enter()?;

        let (is_resident, layouts) = match budget {
            Some((budget, bytes)) => allot(manifest, budget, bytes),
            None => (vec![true; manifest.weights.len()], Vec::new()),
        };
        let (mut layouts, mut link) = (layouts.into_iter(), Link::new(&context)?);
        Ok(Self {
            kernels: manifest.target.kernels.iter().map(|_| OnceLock::new()).collect(),
            weights: Weights::new(artifact, path, &is_resident, &context, &mut link)?,
            facts: plans(manifest).map(|it| Facts { deferrable: Deferrable::of(it), layout: layouts.next() }).collect(),
            link: Mutex::new(link),
            context: context.clone(),
        })
    }

    /// The number of its GPU.
    pub fn index(&self) -> u32 {
        self.context.index
    }

    pub(super) fn facts(&self, manifest: &Manifest, plan: &Plan) -> &Facts {
        let index = plans(manifest).position(|other| std::ptr::eq(other, plan));
        &self.facts[index.expect("the plan is the manifest's")]
    }

    pub(super) fn load_kernel(&self, artifact: &Artifact, id: KernelId) -> Result<(), Error> {
        if self.kernels[id.index()].get().is_none() {
            let info = &artifact.manifest().target.kernels[id.index()];
            let ptx = CStr::from_bytes_until_nul(&artifact.code()[info.offset as usize..]);
            let (Ok(ptx), Ok(name), Some(block)) = (ptx, CString::new(info.name.as_str()), info.block) else {
                return Err(Error::Internal(format!("kernel '{}' is not a module of PTX", info.name)));
            };
            // If another thread was quicker, its kernel serves.
            self.kernels[id.index()].set(Kernel::load(&self.context, ptx, name, block)?).ok();
        }
        Ok(())
    }

    pub(super) fn loaded(&self, id: KernelId) -> &Kernel {
        self.kernels[id.index()].get().expect("a kernel is loaded before it is queued")
    }

    /// A copy of the first `len` bytes, which stays on the device.
    pub fn duplicate(&self, memory: &Memory, len: usize) -> Result<Memory, Error> {
        let mut copy = Memory::default();
        self.transfer(&mut |link| {
            copy.resize(len, len, &link.stream)?;
            memory.address().zip(copy.address()).map_or(Ok(()), |(from, to)| link.stream.copy(from, to, len))
        })?;
        Ok(copy)
    }

    /// Fills `bytes` from the start of the memory, which must be as long.
    pub fn download(&self, memory: &Memory, bytes: &mut [u8]) -> Result<(), Error> {
        self.transfer(&mut |link| link.download(&mut memory.address().zip(Some((&mut *bytes).into())).into_iter()))
    }

    /// Waits for the copies that `start` starts, even if it fails.
    fn transfer(&self, start: &mut dyn FnMut(&mut Link) -> Result<(), Error>) -> Result<(), Error> {
        let _current = self.context.enter()?;
        let mut link = self.link.lock().unwrap_or_else(PoisonError::into_inner);
        let started = start(&mut link);
        started.and(link.finish())
    }
}

/// Which weights stay on the device, and the layout of each plan.
fn allot(manifest: &Manifest, budget: &Budget, bytes: u64) -> (Vec<bool>, Vec<Layout>) {
    let footprint = Footprint::new(manifest, budget);
    let (allotment, mut all) = (footprint.allot(manifest, bytes, 1), Vec::new());
    for (layouts, breakdown) in footprint.layouts.iter().zip(&allotment.entries) {
        // A state keeps its room from one plan to the next.
        let most = |state: usize| layouts.iter().map(|layout| layout.states[state]).max().unwrap_or(0);
        for layout in layouts {
            let staging = if breakdown.staging == 0 { Vec::new() } else { layout.staging.clone() };
            all.push(Layout { states: (0..manifest.states.len()).map(most).collect(), staging, ..layout.clone() });
        }
    }
    (allotment.is_resident, all)
}

fn plans(manifest: &Manifest) -> impl Iterator<Item = &Plan> {
    manifest.entries.iter().flat_map(|entry| &entry.plans)
}
