//! What each step of one plan costs in a run, for the page of `onrush inspect`.

use std::collections::{BTreeMap, HashMap};
use std::ptr;

use onrush_artifact::{Artifact, DimId, Entry, GENERATE_ENTRY, MAIN_ENTRY, Plan, STEP_ENTRY, Step};
use serde::Serialize;

use super::Rates;
use super::course::sum;
use super::part::Part;
use super::workload::Workload;
use crate::Error;

pub struct Ledger<'a> {
    /// The main entry, unless a budget has left it out.
    pub entry: &'a Entry,
    pub plan: &'a Plan,
    /// Of the dims that are not pinned.
    pub sizes: BTreeMap<String, i64>,
    pub input_shapes: Vec<Vec<i64>>,
    pub output_shapes: Vec<Vec<i64>>,
    /// In the order of [`Step::visit`].
    pub costs: Vec<Cost>,
    /// The most that each buffer holds, unless it is an input or lies among the weights.
    pub buffer_bytes: Vec<u64>,
    /// Whether data decides a size or a condition, or a loop was too long to count.
    pub has_guesses: bool,
}

/// Sums over one run.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Cost {
    pub calls: u64,
    pub flops: u64,
    pub bytes: u64,
    pub ms: f64,
}

impl<'a> Ledger<'a> {
    /// The dims that `sizes` does not name get typical ones.
    pub fn of(artifact: &'a Artifact, sizes: &[(String, i64)], rates: Rates) -> Result<Self, Error> {
        let (manifest, part) = (artifact.manifest(), Part::of_artifact(artifact));
        let mut workload = Workload::new(manifest, sizes, 1)?;
        let has = |name: &&str| manifest.entries.iter().any(|entry| entry.name == *name && !entry.plans.is_empty());
        let found = [MAIN_ENTRY, STEP_ENTRY, GENERATE_ENTRY].into_iter().find(has);
        workload.entry = found.ok_or_else(|| Error::Unsupported("the artifact has no plan to show".into()))?;
        let (entry, walked) = (workload.entry_of(manifest), workload.entry_of(&part.manifest));

        let (mut costs, mut held) = (HashMap::<_, Cost>::new(), HashMap::new());
        let (mut chosen, mut output_shapes) = (walked.plans.len() - 1, vec![vec![]; entry.outputs.len()]);
        let course = part.observed_course(&workload, rates, &mut |plan, step, seconds, dims| {
            let mut size = |dim: DimId| dims.get(plan, dim).max(0) as u64;
            if let Some((flops, bytes)) = work(plan, step, &mut size) {
                let cost = costs.entry(ptr::from_ref(step)).or_default();
                (cost.calls, cost.ms) = (cost.calls + 1, cost.ms + seconds * 1e3);
                (cost.flops, cost.bytes) = (sum([cost.flops, flops]), sum([cost.bytes, bytes]));
            }
            let filled = match *step {
                Step::Allocate { buffer, bytes } => Some((buffer, size(bytes))),
                Step::Load { buffer, weight, .. } => Some((buffer, manifest.weights[weight.index()].size)),
                _ => None,
            };
            if let Some((buffer, bytes)) = filled {
                held.entry(buffer.index()).and_modify(|most| *most = bytes.max(*most)).or_insert(bytes);
            }
            if plan.steps.last().is_some_and(|last| ptr::eq(last, step)) {
                chosen = walked.plans.iter().position(|other| ptr::eq(other, plan)).unwrap_or(chosen);
                let shape = |dims: &Vec<DimId>| dims.iter().map(|&dim| size(dim) as i64).collect();
                output_shapes = plan.output_shapes.iter().map(shape).collect();
            }
        });

        let (plan, mut listed) = (&entry.plans[chosen], Vec::new());
        Step::visit(&walked.plans[chosen].steps, &mut |step| {
            listed.push(costs.remove(&ptr::from_ref(step)).unwrap_or_default())
        });
        Ok(Self {
            entry,
            plan,
            input_shapes: workload.inputs(manifest).into_iter().map(|input| input.shape).collect(),
            sizes: workload.dynamic,
            output_shapes,
            costs: listed,
            buffer_bytes: (0..plan.buffers.len()).map(|buffer| held.remove(&buffer).unwrap_or(0)).collect(),
            has_guesses: course.has_guesses || course.is_cut_short,
        })
    }
}

/// The operations and the bytes of a step, if it does any work.
fn work(plan: &Plan, step: &Step, size: &mut impl FnMut(DimId) -> u64) -> Option<(u64, u64)> {
    Some(match step {
        Step::Dispatch(dispatch) if size(dispatch.tiles) > 0 => (size(dispatch.flops), size(dispatch.bytes)),
        Step::Copy { bytes, .. } => (0, size(*bytes).saturating_mul(2)),
        Step::Rows(rows) => (0, size(rows.count).saturating_mul(rows.row_bytes)),
        Step::Spill(slab) | Step::Fetch(slab) => (0, size(slab.rows).saturating_mul(size(slab.bytes))),
        Step::Start(id) => (0, sum(plan.collectives[id.index()].exchange.dims().map(size))),
        _ => return None,
    })
}
