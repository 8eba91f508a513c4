//! Running under a memory budget.
//!
//! | file | job |
//! |---|---|
//! | `resident` | the weights that stay in memory |
//! | `room` | a session's memory, each part of which has the size that the verifier proved |
//! | `staging` | the steps that load a weight and wait for it |
//! | `readers` | threads that read from the disk while kernels run |
//! | `file` | the ways to read the artifact |
//! | `region` | memory that takes no more than its size |

mod file;
mod readers;
mod region;
mod resident;
mod room;
mod staging;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use file::WeightFile;
pub(crate) use file::read_if_cached;
use onrush_artifact::{Artifact, Budget, Entry, Footprint, Manifest, Memory, ReadError, Size};
use resident::Resident;
pub(crate) use room::{Furnished, Room, check_bound};

use crate::{Error, Threads};

/// What the sessions of a model share under a budget for the host's memory.
#[derive(Debug)]
pub(crate) struct Offload {
    path: Option<PathBuf>,
    /// None if the whole artifact is in memory anyway.
    file: Option<Arc<WeightFile>>,
    footprint: Footprint,
    /// As many as the budget has room for.
    threads: Threads,
    cores: usize,
    is_resident: Vec<bool>,
    resident: OnceLock<Resident>,
    reading_resident: Mutex<()>,
}

impl Offload {
    /// `wanted` is the budget that the user gives at load time.
    pub fn new(artifact: &Artifact, path: Option<&Path>, wanted: Option<u64>) -> Result<Option<Self>, Error> {
        let manifest = artifact.manifest();
        let Some((budget, bytes)) = budget(manifest, Memory::Host, wanted)? else { return Ok(None) };
        let (footprint, cores) = (Footprint::new(manifest, budget), Threads::default().count());
        let allotment = footprint.allot(manifest, bytes, cores);
        let path = path.map(Path::to_owned);
        let file = artifact.file().map(WeightFile::new).transpose();
        Ok(Some(Self {
            file: file.map_err(|cause| Error::Artifact { path: path.clone(), cause: cause.into() })?.map(Arc::new),
            path,
            footprint,
            threads: Threads::new(allotment.threads),
            cores,
            is_resident: allotment.is_resident,
            resident: OnceLock::new(),
            reading_resident: Mutex::new(()),
        }))
    }

    /// The threads that a session may use, given those that it was offered.
    pub fn bounded(&self, threads: Threads) -> Threads {
        if threads.count() <= self.threads.count() { threads } else { self.threads.clone() }
    }

    /// The first run reads them, so they are never in memory along with the files that a program reads as it starts.
    fn resident(&self, artifact: &Artifact, threads: &Threads) -> Result<&Resident, Error> {
        if let Some(resident) = self.resident.get() {
            return Ok(resident);
        }
        let _alone = self.reading_resident.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(resident) = self.resident.get() {
            return Ok(resident);
        }
        region::release_free_memory();
        let resident = Resident::read(self, artifact, threads)?;
        Ok(self.resident.get_or_init(|| resident))
    }

    fn error(&self, cause: impl Into<ReadError>) -> Error {
        read_error(&self.path, cause.into())
    }
}

/// The artifact's budget for a memory, and its bytes once the user has raised it to what is `wanted`.
pub(crate) fn budget(
    manifest: &Manifest,
    memory: Memory,
    wanted: Option<u64>,
) -> Result<Option<(&Budget, u64)>, Error> {
    let name = if memory == Memory::Host { "memory budget" } else { "device memory budget" };
    let Some(budget) = manifest.budget.as_ref().filter(|budget| budget.memory == memory) else {
        let refusal =
            || format!("the artifact has no {name} to raise; compile the model with --{}", name.replace(' ', "-"));
        return wanted.map_or(Ok(None), |_| Err(Error::Unsupported(refusal())));
    };
    let bytes = wanted.unwrap_or(budget.bytes);
    if bytes < budget.bytes {
        return Err(Error::Unsupported(format!(
            "the artifact was compiled for a {name} of {}, which is more than {}; compile the model again for the \
             smaller one",
            Size(budget.bytes),
            Size(bytes)
        )));
    }
    Ok(Some((budget, bytes)))
}

pub(crate) fn read_error(path: &Option<PathBuf>, cause: ReadError) -> Error {
    let cause = match cause {
        ReadError::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => ReadError::Changed,
        cause => cause,
    };
    Error::Artifact { path: path.clone(), cause }
}

/// Refuses an entry that was left out of the artifact because it does not fit the budget.
pub(crate) fn check_entry(manifest: &Manifest, entry: &Entry) -> Result<(), Error> {
    let Some(budget) = &manifest.budget else { return Ok(()) };
    let Some((name, needed)) = budget.left_out.iter().find(|(name, _)| *name == entry.name) else { return Ok(()) };
    let advice = match needed {
        Some(bytes) => {
            format!("compile the model with a budget of {}, or with smaller bounds on its dims", Size(*bytes))
        }
        None => "bound all the model's dims with --dim, and compile it again".to_owned(),
    };
    let others = manifest.entries.iter().filter(|other| !other.plans.is_empty());
    let others: Vec<_> = others.map(|other| format!("'{}'", other.name)).collect();
    Err(Error::Unsupported(format!(
        "the artifact has only the entry {}: '{name}' was left out, because it does not fit in {}; {advice}",
        others.join(" and "),
        Size(budget.bytes)
    )))
}
