//! The weights that stay on the device, and the way there for the others.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use onrush_artifact::{Artifact, DEVICE_ALIGNMENT, WeightId};

use super::gpu::Context;
use super::handles::{Address, Allocation};
use super::link::Link;
use crate::{Error, offload};

const ZEROS: [u8; DEVICE_ALIGNMENT as usize] = [0; _];

#[derive(Debug)]
pub(super) struct Weights {
    /// Some zeros, and then each weight that is resident.
    memory: Allocation,
    offsets: Vec<Option<u64>>,
    /// For errors.
    path: Option<PathBuf>,
}

impl Weights {
    /// Uploads those that are resident.
    pub fn new(
        artifact: &Artifact,
        path: Option<&Path>,
        is_resident: &[bool],
        context: &Arc<Context>,
        link: &mut Link,
    ) -> Result<Self, Error> {
        let ids = || (0..is_resident.len() as u32).map(WeightId);
        let (mut offsets, mut end) = (Vec::new(), ZEROS.len() as u64);
        for id in ids() {
            let size = artifact.manifest().resident_size(id);
            offsets.push(is_resident[id.index()].then_some(if size == 0 { 0 } else { end }));
            end += if is_resident[id.index()] { size } else { 0 };
        }
        let weights = Self { memory: Allocation::new(context, end as usize)?, offsets, path: path.map(Path::to_owned) };
        let started = link.upload(&ZEROS, weights.nothing()).and_then(|()| {
            ids().try_for_each(|id| weights.resident(id).map_or(Ok(()), |to| weights.upload(artifact, id, to, link)))
        });
        started.and(link.finish()).map(|()| weights)
    }

    pub fn resident(&self, id: WeightId) -> Option<Address> {
        self.offsets[id.index()].map(|offset| self.memory.address() + offset)
    }

    /// The address of an empty buffer.
    pub fn nothing(&self) -> Address {
        self.memory.address()
    }

    /// Starts to copy a weight. It goes from the file to pinned memory with no stop in between.
    pub fn upload(&self, artifact: &Artifact, id: WeightId, to: Address, link: &mut Link) -> Result<(), Error> {
        let size = artifact.manifest().weights[id.index()].size as usize;
        link.upload_with(size, to, &mut |offset, piece| self.read(artifact, id, offset, piece))?;
        self.check_unchanged(artifact)
    }

    /// The bytes can be trusted after [`Self::check_unchanged`].
    pub fn read(&self, artifact: &Artifact, id: WeightId, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        artifact.read_weight(id, offset as u64, into).map_err(|cause| offload::read_error(&self.path, cause))
    }

    pub fn check_unchanged(&self, artifact: &Artifact) -> Result<(), Error> {
        artifact.check_unchanged().map_err(|cause| offload::read_error(&self.path, cause))
    }
}
