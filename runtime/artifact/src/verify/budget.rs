//! The proof of the peak, on a manifest whose plans are sound.

use super::{Result, ensure};
use crate::{Footprint, Manifest, Memory};

pub(super) fn check(manifest: &Manifest) -> Result {
    let Some(budget) = &manifest.budget else { return Ok(()) };
    ensure!(budget.bytes <= i64::MAX as u64, "the budget is too large");
    ensure!(budget.keep.iter().all(|id| id.index() < manifest.weights.len()), "the budget keeps an unknown weight");
    let suits = manifest.targets.iter().all(|target| target.is_cuda() == (budget.memory == Memory::Device));
    ensure!(suits, "the budget is for the memory of another device");
    for (entry, breakdown) in manifest.entries.iter().zip(Footprint::new(manifest, budget).entries) {
        let (name, peak, budget) = (&entry.name, breakdown.peak(), budget.bytes);
        ensure!(peak <= budget, "entry '{name}' may take {peak} bytes, and the budget is {budget}");
    }
    Ok(())
}
