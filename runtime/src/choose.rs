//! Chooses the part of an artifact that runs here.

use std::cmp::Reverse;
use std::path::Path;

use onrush_artifact::{Artifact, Container, Index, Part, ReadError};

use crate::{Device, Error, LoadOptions, cpu, cuda};

/// Opens the best of a rank's parts that this machine can run, and says on which device.
///
/// Unless the options decide, a GPU that can run one of them comes before the CPU.
pub(crate) fn part(
    container: &Container,
    path: Option<&Path>,
    rank: u32,
    options: &LoadOptions,
) -> Result<(Artifact, Device), Error> {
    let candidates = Candidates { container, path, rank, earlier_ranks: options.earlier_ranks };
    let (has_cpu, has_cuda) = (candidates.of(false).next().is_some(), candidates.of(true).next().is_some());
    let wanted = match (options.memory_budget, options.device_memory_budget) {
        _ if options.device.is_some() => options.device,
        (Some(_), None) if has_cpu => Some(Device::Cpu),
        (None, Some(_)) if has_cuda => Some(Device::Cuda(0)),
        _ => None,
    };
    match wanted {
        Some(device) => candidates.best_on(device),
        None if !has_cuda => candidates.best_on(Device::Cpu),
        None => match candidates.best_on(Device::Cuda(0)) {
            Err(Error::Unsupported(_) | Error::Device(_)) if has_cpu => candidates.best_on(Device::Cpu),
            result => result,
        },
    }
}

/// Refuses an artifact that is not for a job of `ranks` processes.
pub(crate) fn check_ranks(index: &Index, path: Option<&Path>, ranks: Option<u32>) -> Result<(), Error> {
    let (needed, shard) = (index.ranks, &index.shard);
    let file = path.map_or_else(|| "MODEL.rush".into(), Path::to_string_lossy);
    let start = format!("start it with `mpirun -n {needed} onrush-mpi {file} ...`");
    Err(Error::Unsupported(match ranks {
        _ if ranks.unwrap_or(1) == needed => return Ok(()),
        None => format!("the artifact is sharded over {needed} ranks ({shard}); {start}"),
        Some(ranks) if needed == 1 => format!(
            "the artifact is not sharded, and the job has {ranks} ranks; compile the model with --shard, or run it \
             with onrush-run"
        ),
        Some(ranks) => format!("the artifact is for {needed} ranks ({shard}), and the job has {ranks}; {start}"),
    }))
}

struct Candidates<'a> {
    container: &'a Container,
    path: Option<&'a Path>,
    rank: u32,
    earlier_ranks: u32,
}

impl Candidates<'_> {
    fn of(&self, is_cuda: bool) -> impl Iterator<Item = (usize, &Part)> {
        let parts = self.container.index().parts.iter().enumerate();
        parts.filter(move |(_, part)| part.rank == self.rank && part.is_cuda() == is_cuda)
    }

    fn best_on(&self, device: Device) -> Result<(Artifact, Device), Error> {
        let is_cuda = device != Device::Cpu;
        let mut left: Vec<_> = self.of(is_cuda).collect();
        if left.is_empty() {
            return Err(self.none_for(device));
        }
        let (device, gpu) = match device {
            Device::Cpu => (device, None),
            Device::Cuda(first) => {
                let index = first.saturating_add(self.earlier_ranks);
                (Device::Cuda(index), Some(cuda::Gpu::find(index, self.earlier_ranks > 0)?))
            }
        };
        let (mut obstacles, mut too_new) = (Vec::new(), None);
        while let Some(best) = (0..left.len()).min_by_key(|&at| Reverse(merit(left[at].1))) {
            let (number, part) = left.remove(best);
            if let Some(obstacle) = gpu.as_ref().map_or_else(|| cpu::obstacle(part), |gpu| gpu.obstacle(part)) {
                obstacles.push(obstacle);
                continue;
            }
            match self.container.part(number) {
                Ok(artifact) => match gpu.as_ref().and_then(|gpu| gpu.lack_of_room(&artifact.manifest().target)) {
                    Some(obstacle) => obstacles.push(obstacle),
                    None => return Ok((artifact, device)),
                },
                Err(cause @ ReadError::Manifest(_)) => too_new = Some(cause),
                Err(cause) => return Err(self.unreadable(cause)),
            }
        }
        let obstacles = obstacles.join("; ");
        Err(match too_new {
            Some(cause) => self.unreadable(cause),
            None if is_cuda => Error::Unsupported(format!(
                "cannot run on {device}: {obstacles}; compile the model with --target cuda:sm_80"
            )),
            None => Error::Unsupported(format!(
                "the artifact cannot run on this machine: {obstacles}. Compile the model here, or with a --target that \
                 this machine supports"
            )),
        })
    }

    /// One kind of device never stands in for the one that was asked for.
    fn none_for(&self, device: Device) -> Error {
        let (kind, advice) = match device {
            Device::Cpu => ("the CPU", "run it on cuda, or compile the model with --target host"),
            Device::Cuda(_) => ("CUDA", "run it on the cpu, or compile the model with --target cuda:sm_80"),
        };
        let names: Vec<_> = self.of(device == Device::Cpu).map(|(_, part)| part.target.as_str()).collect();
        let reason = format!("the artifact holds code for {} and none for {kind}", names.join(", "));
        Error::Unsupported(format!("cannot run on {device}: {reason}; {advice}"))
    }

    fn unreadable(&self, cause: ReadError) -> Error {
        Error::Artifact { path: self.path.map(Path::to_owned), cause }
    }
}

/// Of two parts that a machine can run, the one that needs more of it is the faster.
fn merit(part: &Part) -> usize {
    if part.is_cuda() { cuda::capability(part).unwrap_or(0) as usize } else { part.features.len() }
}
