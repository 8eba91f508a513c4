//! The proof of the peak, on a manifest whose plans are sound.

use super::{Result, ensure};
use crate::{Footprint, Manifest, Memory};

/// A later runtime may reckon that the same plans take somewhat more than their compiler did. That must not orphan the
/// artifact, so a reader refuses only a peak above this, which no such change explains.
pub(super) fn with_leeway(budget: u64) -> u64 {
    budget.saturating_mul(2).saturating_add(64 << 20).min(i64::MAX as u64)
}

/// `most` gives the highest peak that is accepted for a budget.
pub(super) fn check(manifest: &Manifest, most: fn(u64) -> u64) -> Result {
    let Some(budget) = &manifest.budget else { return Ok(()) };
    ensure!(budget.bytes <= i64::MAX as u64, "the budget is too large");
    ensure!(budget.keep.iter().all(|id| id.index() < manifest.weights.len()), "the budget keeps an unknown weight");
    let suits = manifest.target.is_cuda() == (budget.memory == Memory::Device);
    ensure!(suits, "the budget is for the memory of another device");
    for (entry, breakdown) in manifest.entries.iter().zip(Footprint::new(manifest, budget).entries) {
        let (name, peak, budget) = (&entry.name, breakdown.peak(), budget.bytes);
        ensure!(peak <= most(budget), "entry '{name}' may take {peak} bytes, and the budget is {budget}");
    }
    Ok(())
}
