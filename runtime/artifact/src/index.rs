//! The list of an artifact's parts. It is all that a reader needs to choose one, and every version can read it.

use serde::{Deserialize, Serialize};

use crate::CUDA_ARCHITECTURE;

/// What an artifact holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// How many processes share the model.
    pub ranks: u32,
    /// How they share it, as `--shard` spells it. It is for reports, and empty if the model is whole.
    pub shard: String,
    pub parts: Vec<Part>,
    /// The names of the files that travel with the model, one per attachment section, in the same order.
    pub attachments: Vec<String>,
}

/// The model, or one rank's share of it, for one target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// These three repeat the [`TargetCode`](crate::TargetCode) of its manifest.
    pub target: String,
    pub architecture: String,
    pub features: Vec<String>,
    pub rank: u32,
    /// Positions in the section table.
    pub(crate) manifest: u32,
    pub(crate) code: u32,
}

impl Part {
    pub fn is_cuda(&self) -> bool {
        self.architecture == CUDA_ARCHITECTURE
    }
}
