//! The weights that stay in memory.

use onrush_artifact::{Artifact, WEIGHT_SLACK, WeightId};

use super::Offload;
use super::file::Transfer;
use super::region::Region;
use crate::execute::Address;
use crate::{Error, Threads};

#[derive(Debug)]
pub(super) struct Resident {
    /// By weight: its address and its size.
    places: Vec<Option<(Address, usize)>>,
    _memory: Option<Region>,
}

impl Resident {
    pub fn read(offload: &Offload, artifact: &Artifact, threads: &Threads) -> Result<Self, Error> {
        let manifest = artifact.manifest();
        let ids = || (0..manifest.weights.len() as u32).map(WeightId);
        let Some(file) = &offload.file else {
            let place = |bytes: &[u8]| Some((Address(bytes.as_ptr().cast_mut()), bytes.len()));
            return Ok(Self { places: ids().map(|id| place(artifact.weight(id))).collect(), _memory: None });
        };

        let kept = || ids().filter(|id| offload.is_resident[id.index()]);
        let memory = Region::new(kept().map(|id| manifest.resident_size(id)).sum::<u64>() + WEIGHT_SLACK)?;
        let (mut places, mut end) = (vec![None; manifest.weights.len()], 0);
        for id in kept() {
            let (to, size) = (memory.at(end), manifest.weights[id.index()].size as usize);
            // SAFETY: the region has room for each of these weights, and nothing else knows it yet.
            unsafe { file.read_shared(Transfer { offset: artifact.weight_offset(id), size, to }, threads) }
                .map_err(|cause| offload.error(cause))?;
            places[id.index()] = Some((to, size));
            end += manifest.resident_size(id);
        }
        artifact.check_unchanged().map_err(|cause| offload.error(cause))?;
        Ok(Self { places, _memory: Some(memory) })
    }

    pub fn get(&self, weight: WeightId) -> Option<(Address, usize)> {
        self.places[weight.index()]
    }
}
