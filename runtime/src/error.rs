//! What can go wrong when a model is loaded or run.

use std::path::PathBuf;

use onrush_artifact::ReadError;

use crate::Device;

/// An error of the runtime. Its message is complete: it names the file or the input, and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is missing, damaged, too new, or not an artifact.
    #[error("{}{cause}", path.as_ref().map(|path| format!("{}: ", path.display())).unwrap_or_default())]
    Artifact {
        /// The file, unless the artifact was given as bytes.
        path: Option<PathBuf>,
        /// What is wrong with it.
        cause: ReadError,
    },
    /// The artifact is sound, but this machine cannot run it.
    #[error("{0}")]
    Unsupported(String),
    /// The model does not accept these inputs, or a tensor's description does not fit its data.
    #[error("{0}")]
    Input(String),
    /// The run needs more memory than the system will give.
    #[error("out of memory: cannot allocate {bytes} bytes; check the inputs' sizes, and any input that sets a size")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the allocation that failed.
        bytes: usize,
    },
    /// The model or the run needs more of a GPU's memory than is free.
    #[error(
        "out of memory on {device}: cannot allocate {bytes} bytes, with {free} free; end other work on the GPU, use \
         smaller inputs, or compile with narrower --weights or a --device-memory-budget"
    )]
    #[non_exhaustive]
    OutOfDeviceMemory {
        /// The GPU.
        device: Device,
        /// The size of the allocation that failed.
        bytes: usize,
        /// The bytes that the driver reported as free.
        free: usize,
    },
    /// A GPU's driver reported a failure.
    #[error("{0}")]
    Device(String),
    /// The file that a state lies in cannot be made, written or read.
    #[error("cannot spill the model's state to a file in {}: {cause}; --spill-dir chooses another folder", folder.display())]
    #[non_exhaustive]
    Spill {
        /// Where the file was to lie.
        folder: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The plan contradicted itself, which is a fault of the compiler.
    #[error("internal error: {0}; please report this with the model and its inputs")]
    Internal(String),
}
