//! Spends what a budget leaves over. That is settled when the model is loaded, so one plan serves every larger budget.

use std::collections::BTreeSet;

use super::{Breakdown, Footprint};
use crate::{Manifest, Step, WeightId};

/// So many threads come before any weight. More get no more than half of the room.
const FIRST_THREADS: u64 = 4;

/// How many threads may run, and which weights stay in memory.
#[derive(Clone, Debug)]
pub struct Allotment {
    pub threads: usize,
    /// By weight. The pinned ones are among them.
    pub is_resident: Vec<bool>,
    /// By entry, with those threads and weights.
    pub entries: Vec<Breakdown>,
}

impl Manifest {
    /// The weights that some step loads whole.
    pub fn loaded_weights(&self) -> BTreeSet<WeightId> {
        let mut loaded = BTreeSet::new();
        for plan in self.entries.iter().flat_map(|entry| &entry.plans) {
            Step::visit(&plan.steps, &mut |step| {
                if let Step::Load { weight, .. } = step {
                    loaded.insert(*weight);
                }
            });
        }
        loaded
    }
}

impl Footprint {
    /// `budget` is at least the [peak](Self::peak), and `cores` is the most threads that could be of use.
    pub fn allot(&self, manifest: &Manifest, budget: u64, cores: usize) -> Allotment {
        let spare = budget.saturating_sub(self.running());
        let affordable = spare / self.thread().max(1);
        let helpers = affordable.min((affordable / 2).max(FIRST_THREADS - 1)).min(cores.max(1) as u64 - 1);
        let mut spare = spare - helpers * self.thread();

        let loaded = manifest.loaded_weights();
        let loaded = || loaded.iter().copied().filter(|id| !self.is_pinned[id.index()]);

        // With nothing left to load, the staging slots are never touched.
        let unstaged = self.entries.iter().map(|entry| Breakdown { staging: 0, ..*entry }.running()).max();
        let freed = self.running() - unstaged.unwrap_or(0);
        let all = loaded().map(|id| manifest.resident_size(id)).fold(0, u64::saturating_add);
        let keeps_all = all <= spare.saturating_add(freed);
        spare += if keeps_all { freed } else { 0 };

        let (mut is_resident, mut kept) = (self.is_pinned.clone(), 0);
        let wanted = manifest.budget.iter().flat_map(|budget| &budget.keep).copied();
        for id in loaded().filter(|_| keeps_all).chain(wanted) {
            if !is_resident[id.index()] && manifest.resident_size(id) <= spare - kept {
                is_resident[id.index()] = true;
                kept += manifest.resident_size(id);
            }
        }

        let spent = |(entry, layouts): (&Breakdown, &Vec<_>)| match layouts.is_empty() {
            true => *entry,
            false => Breakdown {
                threads: entry.threads * (helpers + 1),
                staging: if keeps_all { 0 } else { entry.staging },
                weights: entry.weights + kept,
                ..*entry
            },
        };
        let entries = self.entries.iter().zip(&self.layouts).map(spent).collect();
        Allotment { threads: helpers as usize + 1, is_resident, entries }
    }

    fn running(&self) -> u64 {
        self.entries.iter().map(Breakdown::running).max().unwrap_or(0)
    }

    fn thread(&self) -> u64 {
        self.entries.iter().map(|entry| entry.threads).max().unwrap_or(0)
    }
}
