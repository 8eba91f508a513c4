//! Why a file cannot be read.

#![warn(missing_docs)]

use std::io;

use crate::{FORMAT_VERSION, VerifyError};

/// Why a file was not accepted as an artifact. The messages leave naming the file to the caller.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The system cannot open, read or map it.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is another kind of file. The text guesses which.
    #[error("not an Onrush artifact: {0}")]
    NotAnArtifact(&'static str),
    /// It is shorter than its header says.
    #[error("the artifact is truncated: it has {size} of {expected} bytes; copy or compile it again")]
    Truncated {
        /// The bytes that it has.
        size: u64,
        /// The bytes that it should have.
        expected: u64,
    },
    /// A checksum does not match, or the sections contradict each other.
    #[error("the artifact is corrupted: {0}; copy or compile it again")]
    Corrupted(String),
    /// Its format is newer than this runtime.
    #[error(
        "the artifact is too new: it has format version {version}, and this runtime reads up to {FORMAT_VERSION}; \
         upgrade Onrush, or compile the model again with this version"
    )]
    TooNew {
        /// The version of its format.
        version: u32,
    },
    /// Its manifest cannot be decoded.
    #[error("the artifact's manifest is not understood ({0}); if a newer compiler wrote it, upgrade Onrush")]
    Manifest(String),
    /// The verifier refuses one of its plans. Only the cause's message is for users.
    #[error("the artifact is invalid: {0}")]
    Invalid(#[from] VerifyError),
    /// It was changed in place after it was loaded.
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
