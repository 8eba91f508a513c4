//! Ranks weights by the reading that each byte of residence saves.
//!
//! Most weights are read once in a run, and so save the same. Those are dealt out so that any first few of them are
//! spread evenly through the run, which leaves the disk an even load.

use std::cmp::Reverse;

use itertools::Itertools;
use onrush_ir::artifact::{Bounds, Entry, Step, WeightId};

/// A read costs about as much as copying this many bytes more.
const READ_OVERHEAD: f64 = 8192.0;
/// The rounds that a loop is taken to have.
const ROUNDS: f64 = 8.0;
/// How often a weight that is read on demand is taken to be wanted, and how much of its bound a count is.
const SHARE: f64 = 0.25;

pub(super) fn rank(entries: &[Entry], sizes: &[u64]) -> Vec<WeightId> {
    let mut most = vec![0.0; sizes.len()];
    for entry in entries {
        for plan in &entry.plans {
            let mut read = vec![0.0; sizes.len()];
            add_reads(&plan.steps, 1.0, &Bounds::new(plan, &entry.inputs), sizes, &mut read);
            most.iter_mut().zip(read).for_each(|(most, read)| *most = read.max(*most));
        }
    }
    // Savings within a factor of about two count as equal. Weights are numbered in the order of their use.
    let class = |&weight: &usize| Reverse((most[weight] / sizes[weight] as f64).log2().round() as i32);
    let by_class = (0..sizes.len()).filter(|&weight| most[weight] > 0.0).sorted_by_key(class).chunk_by(class);
    let spread =
        |(_, equals)| Iterator::enumerate(equals).sorted_by_key(|(place, _): &(usize, usize)| place.reverse_bits());
    by_class.into_iter().flat_map(spread).map(|(_, weight)| WeightId(weight as u32)).collect()
}

/// Adds the cost of reading each weight, in bytes, if the steps are taken so many times.
fn add_reads(steps: &[Step], times: f64, bounds: &Bounds, sizes: &[u64], read: &mut [f64]) {
    for step in steps {
        match step {
            Step::Load { weight, when, .. } => {
                let times = if when.is_some() { times * SHARE } else { times };
                read[weight.index()] += times * (sizes[weight.index()] as f64 + READ_OVERHEAD);
            }
            Step::Rows(rows) => {
                let count = (bounds.most(rows.count) as f64 * SHARE).max(1.0);
                read[rows.table.index()] += times * count * (rows.row_bytes as f64 + READ_OVERHEAD);
            }
            Step::Branch { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|arm| add_reads(arm, times / 2.0, bounds, sizes, read));
            }
            Step::Loop { body, .. } => add_reads(body, times * ROUNDS, bounds, sizes, read),
            _ => {}
        }
    }
}
