//! A model on a GPU: its kernels and its weights, which all its sessions share.

use std::ffi::{CStr, CString};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use onrush_artifact::{Artifact, DEVICE_ALIGNMENT, KernelId, Manifest, Plan, WeightId};

use super::checks::Deferrable;
use super::gpu::{Context, Gpu};
use super::handles::{Address, Allocation, Kernel};
use super::link::Link;
use super::memory::Memory;
use crate::Error;

const ALIGNMENT: usize = DEVICE_ALIGNMENT as usize;

#[derive(Debug)]
pub(crate) struct Program {
    pub(super) context: Arc<Context>,
    /// An index into [`Manifest::targets`].
    pub target: usize,
    /// The driver compiles each when it is first needed. Most runs need only those of the first plan.
    kernels: Vec<OnceLock<Kernel>>,
    /// Some zeros, and then each weight.
    weights: Allocation,
    offsets: Vec<usize>,
    /// For each plan of each entry.
    deferrable: Vec<Deferrable>,
    /// For copies outside a run.
    link: Mutex<Link>,
}

impl Program {
    /// Uploads the weights. The artifact must have a target for CUDA.
    pub fn load(artifact: &Artifact, index: u32) -> Result<Self, Error> {
        let (manifest, gpu) = (artifact.manifest(), Gpu::find(index)?);
        let target = gpu.choose_target(&manifest.targets)?;
        let context = gpu.context()?;
        let _current = context.enter()?;

        let (mut offsets, mut end) = (Vec::new(), ALIGNMENT);
        for weight in &manifest.weights {
            offsets.push(if weight.size == 0 { 0 } else { end });
            end += (weight.size as usize).next_multiple_of(ALIGNMENT);
        }
        let program = Self {
            target,
            kernels: manifest.targets[target].kernels.iter().map(|_| OnceLock::new()).collect(),
            weights: Allocation::new(&context, end)?,
            offsets,
            deferrable: plans(manifest).map(Deferrable::of).collect(),
            link: Mutex::new(Link::new(&context)?),
            context: context.clone(),
        };
        program.transfer(&mut |link| {
            link.upload(&[0; ALIGNMENT], program.nothing())?;
            let mut ids = (0..manifest.weights.len() as u32).map(WeightId);
            ids.try_for_each(|id| link.upload(artifact.weight(id), program.weight(id)))
        })?;
        Ok(program)
    }

    /// The number of its GPU.
    pub fn index(&self) -> u32 {
        self.context.index
    }

    pub(super) fn weight(&self, id: WeightId) -> Address {
        self.weights.address() + self.offsets[id.index()] as u64
    }

    /// The address of an empty buffer.
    pub(super) fn nothing(&self) -> Address {
        self.weights.address()
    }

    pub(super) fn deferrable(&self, manifest: &Manifest, plan: &Plan) -> &Deferrable {
        let index = plans(manifest).position(|other| std::ptr::eq(other, plan));
        &self.deferrable[index.expect("the plan is the manifest's")]
    }

    pub(super) fn load_kernel(&self, artifact: &Artifact, id: KernelId) -> Result<(), Error> {
        if self.kernels[id.index()].get().is_none() {
            let info = &artifact.manifest().targets[self.target].kernels[id.index()];
            let ptx = CStr::from_bytes_until_nul(&artifact.code(self.target)[info.offset as usize..]);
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

    /// A copy of these bytes on the device.
    pub fn upload(&self, bytes: &[u8]) -> Result<Memory, Error> {
        self.filled(bytes.len(), &|link, to| link.upload(bytes, to))
    }

    /// A copy of the first `len` bytes, which stays on the device.
    pub fn duplicate(&self, memory: &Memory, len: usize) -> Result<Memory, Error> {
        self.filled(len, &|link, to| memory.address().map_or(Ok(()), |from| link.stream.copy(from, to, len)))
    }

    /// Fills `bytes` from the start of the memory, which must be as long.
    pub fn download(&self, memory: &Memory, bytes: &mut [u8]) -> Result<(), Error> {
        self.transfer(&mut |link| link.download(&mut memory.address().zip(Some((&mut *bytes).into())).into_iter()))
    }

    fn filled(&self, len: usize, fill: &dyn Fn(&mut Link, Address) -> Result<(), Error>) -> Result<Memory, Error> {
        let mut memory = Memory::default();
        self.transfer(&mut |link| {
            memory.resize(len, &link.stream)?;
            memory.address().map_or(Ok(()), |address| fill(link, address))
        })?;
        Ok(memory)
    }

    /// Waits for the copies that `start` starts, even if it fails.
    fn transfer(&self, start: &mut dyn FnMut(&mut Link) -> Result<(), Error>) -> Result<(), Error> {
        let _current = self.context.enter()?;
        let mut link = self.link.lock().unwrap_or_else(PoisonError::into_inner);
        let started = start(&mut link);
        started.and(link.finish())
    }
}

fn plans(manifest: &Manifest) -> impl Iterator<Item = &Plan> {
    manifest.entries.iter().flat_map(|entry| &entry.plans)
}
