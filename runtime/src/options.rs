//! What a user can choose when a model is loaded.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::Error;

/// The options of [`Model::load_with`](crate::Model::load_with). Start from the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Where the model runs. Loading fails if it cannot run there. By default that is the first GPU if the
    /// artifact has code that it can run, and otherwise the CPU.
    pub device: Option<Device>,
    /// A larger memory budget, in bytes, than the artifact was compiled for. More weights then stay in memory.
    pub memory_budget: Option<u64>,
    /// The same for a GPU's memory.
    pub device_memory_budget: Option<u64>,
    /// The folder for caches that do not fit in the memory budget. By default it is the folder for temporary files, or
    /// `/var/tmp` if that is in memory.
    pub spill_dir: Option<PathBuf>,
    /// Write the kernels' names to `/tmp/perf-PID.map`, for a `perf` that attaches to the process. A process that `perf`
    /// has started does so unasked.
    pub perf_map: bool,
    /// For Onrush's own crates: how many ranks of this host come before this one. Each takes a GPU, from `device` on.
    #[doc(hidden)]
    pub earlier_ranks: u32,
}

/// A processor that runs models. It parses from `cpu`, `cuda` and `cuda:N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// This machine's own cores.
    Cpu,
    /// An NVIDIA GPU, numbered as the driver numbers those that the process can see.
    Cuda(u32),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let device = match text {
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            _ => text.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda),
        };
        device.ok_or_else(|| Error::Input("expected cpu, cuda or cuda:N".into()))
    }
}
