//! What a compilation made.

use std::collections::HashSet;
use std::fmt;

use indexmap::IndexSet;
use onrush_artifact::{Budget, Demand, Footprint, Manifest, Plan, Rows, Step, Written};
use onrush_passes as passes;

use crate::Choice;
use crate::draft::Draft;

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
    /// One for each target and rank.
    pub parts: Vec<Part>,
    /// What `auto` has chosen, if [`Options::shard`](crate::Options::shard) left that to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choice: Option<Choice>,
    /// What pruning has done to the weights, if it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pruning: Option<Loss>,
    /// The nodes whose results the host waits for in the middle of a run on a GPU, such as a size or a condition.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_steps: Vec<String>,
    /// What rounding has done to the weights, if any were rounded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounding: Option<Loss>,
    /// What keeping to a memory budget has taken, if there is one: in the part that streams the most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offload: Option<Offload>,
}

/// The model, or one rank's share of it, for one target.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Part {
    /// As `--target` names it.
    pub target: String,
    /// It is 0 unless the model is sharded.
    pub rank: u32,
    /// The weights that it reads. Other parts may read the same.
    pub weight_bytes: u64,
    /// How many distinct kernels it calls.
    pub kernels: usize,
}

/// How a model keeps to its memory budget.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Offload {
    /// The budget that it was compiled for.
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
pub struct Loss {
    /// How many tensors were changed.
    pub tensors: usize,
    /// Over all of them together.
    pub error: f64,
    /// The name of the tensor with the largest error.
    pub worst_tensor: String,
    /// That tensor's error.
    pub worst_error: f64,
}

/// What the passes that change weights have measured.
pub struct Losses {
    pub pruning: Option<passes::Loss>,
    pub rounding: passes::Loss,
}

impl Report {
    pub(crate) fn new(drafts: &[Draft], Written { bytes, weight_bytes }: Written) -> Self {
        let kernels = drafts.iter().flat_map(|draft| {
            let target = &draft.manifest.target;
            draft.kernels.iter().map(move |kernel| (&target.name, &target.features, kernel))
        });
        let parts = drafts.iter().map(|Draft { manifest, rank, kernels, .. }| Part {
            target: manifest.target.name.clone(),
            rank: *rank,
            weight_bytes: manifest.weights_size(),
            kernels: kernels.len(),
        });
        let manifests = || drafts.iter().map(|draft| &draft.manifest);
        let offloads = manifests().filter_map(|manifest| Some(Offload::new(manifest, manifest.budget.as_ref()?)));
        Self {
            bytes,
            weight_bytes,
            kernels: kernels.collect::<HashSet<_>>().len(),
            parts: parts.collect(),
            offload: offloads.max_by_key(|offload| offload.streamed_bytes),
            host_steps: manifests().flat_map(host_steps).collect::<IndexSet<_>>().into_iter().collect(),
            choice: None,
            pruning: None,
            rounding: None,
        }
    }

    pub(crate) fn with_losses(self, Losses { pruning, rounding }: &Losses) -> Self {
        let summary = |loss: &passes::Loss| {
            let (worst_tensor, worst_error) = loss.worst.clone().unwrap_or_default();
            Loss { tensors: loss.weights, error: loss.error(), worst_tensor, worst_error }
        };
        Self {
            pruning: pruning.as_ref().map(summary),
            rounding: (rounding.weights > 0).then(|| summary(rounding)),
            ..self
        }
    }

    /// A line for people about each of pruning and rounding, as far as they were done.
    #[doc(hidden)]
    pub fn losses(&self) -> Vec<String> {
        let all = [("pruning", &self.pruning), ("rounding", &self.rounding)];
        all.into_iter().filter_map(|(what, loss)| Some(format!("{what} changed {}", loss.as_ref()?))).collect()
    }
}

/// `2 tensors by 0.573% in norm; "w" the most, by 0.696%`.
impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tensors, error, worst_tensor, worst_error } = self;
        if *tensors == 0 {
            return f.write_str("nothing, since no weight that suits it had anything to lose");
        }
        let (plural, error, worst) = (if *tensors == 1 { "" } else { "s" }, 100.0 * error, 100.0 * worst_error);
        write!(f, "{tensors} tensor{plural} by {error:.3}% in norm; {worst_tensor:?} the most, by {worst:.3}%")
    }
}

/// Names each host step of any plan once, by the last of the nodes that its kernel computes.
pub fn host_steps(manifest: &Manifest) -> Vec<String> {
    let mut names = Vec::new();
    let mut add = |plan: &Plan| {
        let (awaited, mut written) = (manifest.host_steps(plan), std::collections::HashMap::new());
        Step::visit(&plan.steps, &mut |step| match step {
            Step::Dispatch(dispatch) => {
                let kernel = &manifest.target.kernels[dispatch.kernel.index()];
                written.extend(dispatch.writes.iter().map(|&to| (to, dispatch.nodes.last().unwrap_or(&kernel.name))));
            }
            Step::Copy { from, to, .. } => written.extend(written.get(from).map(|&name| (*to, name))),
            Step::Read { from, .. }
            | Step::Rows(Rows { indices: from, .. })
            | Step::Load { when: Some(Demand { counts: from, .. }), .. }
                if awaited.iter().any(|&awaited| std::ptr::eq(awaited, step)) =>
            {
                let name = written.get(from).map_or("a state", |name| name.as_str()).to_owned();
                names.extend((!names.contains(&name)).then_some(name));
            }
            _ => {}
        });
    };
    manifest.entries.iter().flat_map(|entry| &entry.plans).for_each(&mut add);
    names
}
