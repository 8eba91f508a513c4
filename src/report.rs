//! What a compilation made.

use onrush_artifact::Manifest;

/// Figures about a new artifact.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The size of the file.
    pub bytes: u64,
    /// The part of that which is weights.
    pub weight_bytes: u64,
    /// How many distinct kernels were compiled.
    pub kernels: usize,
}

impl Report {
    pub(crate) fn new(manifest: &Manifest, bytes: u64) -> Self {
        let kernels = manifest.targets.iter().map(|target| target.kernels.len()).sum();
        Self { bytes, weight_bytes: manifest.weights_size(), kernels }
    }
}
