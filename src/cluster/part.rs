//! One rank's plans, from a program or from an artifact.

use std::collections::BTreeSet;

use onrush_artifact::{Artifact, BufferId, Manifest, Place, Plan, Step, WeightId};
use onrush_passes::{Program, Settings};

use super::course::sum;
use super::roofline::{Family, Processor};
use crate::draft::Draft;
use crate::{Error, Options, pipeline};

/// The plans, and what the cost model needs to know of their kernels.
#[derive(Clone)]
pub(super) struct Part {
    pub manifest: Manifest,
    /// By kernel.
    pub families: Vec<Family>,
    pub processor: Processor,
    /// A memory budget that the plans do not keep to yet. The weights that it has no room for would be streamed.
    pub room: Option<u64>,
    /// The share of the rows that is taken to be routed to its experts.
    pub expert_share: f64,
}

impl Part {
    /// Fitting a budget takes a search of its own, so these plans keep every weight, and have the budget as their room.
    pub fn of_program(program: Program, left_out: &[&'static str], options: &Options) -> Result<Self, Error> {
        let room = options.budget().map(|(_, bytes)| bytes);
        let options = &Options { memory_budget: None, device_memory_budget: None, progress: None, ..options.clone() };
        let program = pipeline::finish(program, options)?;
        let lowered =
            pipeline::lower_with(&program, &Settings { left_out: left_out.to_vec(), ..pipeline::settings(options) });
        let Draft { manifest, kernels, .. } = Draft::new(program, lowered, options);
        let processor = options.target.cpu().map_or(Processor::GPU, |cpu| Processor::cpu(&cpu.features));
        Ok(Self {
            manifest,
            families: kernels.iter().map(|kernel| Family::of(kernel.kind())).collect(),
            processor,
            room,
            expert_share: 1.0,
        })
    }

    pub fn of_artifact(artifact: &Artifact) -> Self {
        let (manifest, target) = (artifact.manifest().clone(), &artifact.manifest().target);
        let processor = if target.is_cuda() { Processor::GPU } else { Processor::cpu(&target.features) };
        let families = target.kernels.iter().map(|kernel| Family::of(&kernel.name)).collect();
        Self { manifest, families, processor, room: None, expert_share: 1.0 }
    }

    /// The bytes of the experts that it holds.
    pub fn expert_bytes(&self) -> u64 {
        let mut weights = BTreeSet::new();
        for plan in self.manifest.entries.iter().flat_map(|entry| &entry.plans) {
            Step::visit(&plan.steps, &mut |step| match step {
                Step::Dispatch(dispatch) if self.families[dispatch.kernel.index()] == Family::Grouped => {
                    weights.extend(dispatch.reads.iter().filter_map(|buffer| weight_in(plan, *buffer)))
                }
                _ => {}
            });
        }
        sum(weights.into_iter().map(|weight| self.manifest.weights[weight.index()].size))
    }
}

pub(super) fn weight_in(plan: &Plan, buffer: BufferId) -> Option<WeightId> {
    if let Place::Weight(weight) = plan.buffers[buffer.index()].place { Some(weight) } else { None }
}
