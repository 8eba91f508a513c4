//! What a compilation made.

use onrush_artifact::{Budget, Footprint, Manifest};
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
    /// What keeping to a memory budget has taken, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offload: Option<Offload>,
}

#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Offload {
    pub budget_bytes: u64,
    /// The weights that stay in the file at that budget, with two threads.
    pub streamed_bytes: u64,
    /// The entries that do not fit, and that the runtime refuses.
    pub left_out: Vec<String>,
}

impl Offload {
    fn new(manifest: &Manifest, budget: &Budget) -> Self {
        let allotment = Footprint::new(manifest, budget).allot(manifest, budget.bytes, 2);
        let streamed = budget.keep.iter().filter(|weight| !allotment.is_resident[weight.index()]);
        Self {
            budget_bytes: budget.bytes,
            streamed_bytes: streamed.map(|weight| manifest.weights[weight.index()].size).sum(),
            left_out: budget.left_out.iter().map(|(name, _)| name.clone()).collect(),
        }
    }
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
        let offload = manifest.budget.as_ref().map(|budget| Offload::new(manifest, budget));
        Self { bytes, offload, weight_bytes: manifest.weights_size(), kernels, rounding: None }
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
