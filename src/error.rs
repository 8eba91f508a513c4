//! What can go wrong when a model is compiled.

use std::io;
use std::path::{Path, PathBuf};

/// An error of the compiler. Its message is complete: it names the file, node or option, and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is not a valid ONNX model.
    #[error("{0}")]
    Invalid(String),
    /// The model is valid, but needs something that Onrush lacks.
    #[error("{0}")]
    Unsupported(String),
    /// The values of these inputs set axes or ranks, so the model compiles only once they are constants.
    #[error("{message}")]
    NeedsConstants {
        /// The complete message.
        message: String,
        /// The names of the inputs.
        inputs: Vec<String>,
    },
    /// An option is misspelt, or does not fit the model.
    #[error("{0}")]
    Options(String),
    /// A file cannot be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The artifact could not be loaded.
    #[error(transparent)]
    Runtime(#[from] onrush_runtime::Error),
    /// A fault of the compiler.
    #[error("internal error: {0}; please report this with the model")]
    Internal(String),
}

impl From<onrush_backends::Error> for Error {
    fn from(error: onrush_backends::Error) -> Self {
        Self::Internal(error.to_string())
    }
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}
