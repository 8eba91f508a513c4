//! Why a file cannot be read.

use std::io;

use crate::{FORMAT_VERSION, VerifyError};

/// Why a file was not accepted as an artifact. The messages leave naming the file to the caller.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("not an Onrush artifact: {0}")]
    NotAnArtifact(&'static str),
    #[error("the artifact is truncated: it has {size} of {expected} bytes; copy or compile it again")]
    Truncated { size: u64, expected: u64 },
    #[error("the artifact is corrupted: {0}; copy or compile it again")]
    Corrupted(String),
    #[error(
        "the artifact is too new: it has format version {version}, and this runtime reads up to {FORMAT_VERSION}; \
         upgrade Onrush, or compile the model again with this version"
    )]
    TooNew { version: u32 },
    #[error("the artifact's manifest is not understood ({0}); if a newer compiler wrote it, upgrade Onrush")]
    Manifest(String),
    #[error("the artifact is invalid: {0}")]
    Invalid(#[from] VerifyError),
    #[error(
        "the artifact was changed or truncated while it was in use; load it again, and replace artifacts with `mv`"
    )]
    Changed,
}

impl ReadError {
    pub(crate) fn corrupted(how: &str) -> Self {
        Self::Corrupted(how.to_owned())
    }
}
