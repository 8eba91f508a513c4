//! What passes and schedules may know about the processor that will run the code.

mod cpu;
mod gpu;

use std::str::FromStr;

pub use cpu::{Architecture, Cpu};
pub use gpu::Gpu;

/// The processor to compile for. Parse one from its name, such as `x86-64-v3` or `cuda:sm_80`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    #[doc(hidden)]
    Cpu(Cpu),
    #[doc(hidden)]
    Gpu(Gpu),
}

/// The error of parsing a [`Target`].
#[derive(Debug, thiserror::Error)]
#[error(
    "unknown target '{0}'; choose host, x86-64-v2, x86-64-v3, x86-64-v4, aarch64, aarch64+dotprod, cuda:sm_80 or \
     cuda:sm_90"
)]
pub struct UnknownTarget(String);

impl Target {
    /// The spellings that `parse` accepts.
    pub const NAMES: &[&str] =
        &["host", "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64", "aarch64+dotprod", "cuda:sm_80", "cuda:sm_90"];

    /// The best target that this machine's CPU can run.
    pub fn host() -> Target {
        Target::Cpu(Cpu::host())
    }

    /// The name of the level or the GPU, also for the host.
    pub fn name(&self) -> String {
        match self {
            Target::Cpu(cpu) => cpu.name.clone(),
            Target::Gpu(gpu) => format!("cuda:{}", gpu.architecture()),
        }
    }

    #[doc(hidden)]
    pub fn cpu(&self) -> Option<&Cpu> {
        if let Target::Cpu(cpu) = self { Some(cpu) } else { None }
    }

    #[doc(hidden)]
    pub fn gpu(&self) -> Option<&Gpu> {
        if let Target::Gpu(gpu) = self { Some(gpu) } else { None }
    }
}

impl FromStr for Target {
    type Err = UnknownTarget;

    fn from_str(name: &str) -> Result<Target, UnknownTarget> {
        match name {
            "host" => Ok(Target::host()),
            "x86-64-v2" => Ok(Target::Cpu(Cpu::x86_64(2))),
            "x86-64-v3" => Ok(Target::Cpu(Cpu::x86_64(3))),
            "x86-64-v4" => Ok(Target::Cpu(Cpu::x86_64(4))),
            "aarch64" => Ok(Target::Cpu(Cpu::aarch64(false))),
            "aarch64+dotprod" => Ok(Target::Cpu(Cpu::aarch64(true))),
            "cuda:sm_80" => Ok(Target::Gpu(Gpu::SM_80)),
            "cuda:sm_90" => Ok(Target::Gpu(Gpu::SM_90)),
            _ => Err(UnknownTarget(name.into())),
        }
    }
}
