//! What a compilation made.

use onrush_artifact::Manifest;
use onrush_passes::Loss;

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
    /// What rounding has done to the weights, if any were rounded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounding: Option<Rounding>,
}

/// An error is the norm of the change in some weights, over the norm that they had.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Rounding {
    /// How many tensors were rounded.
    pub tensors: usize,
    /// Over all of them together.
    pub error: f64,
    pub worst_tensor: String,
    pub worst_error: f64,
}

impl Report {
    pub(crate) fn new(manifest: &Manifest, bytes: u64) -> Self {
        let kernels = manifest.targets.iter().map(|target| target.kernels.len()).sum();
        Self { bytes, weight_bytes: manifest.weights_size(), kernels, rounding: None }
    }

    pub(crate) fn with_loss(self, loss: &Loss) -> Self {
        let rounding = |(worst_tensor, worst_error)| Rounding {
            tensors: loss.weights,
            error: loss.error(),
            worst_tensor,
            worst_error,
        };
        Self { rounding: loss.worst.clone().map(rounding), ..self }
    }
}
