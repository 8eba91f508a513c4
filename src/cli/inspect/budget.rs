//! Where the room of a memory budget goes.

use std::fmt;

use onrush::runtime::Threads;
use onrush_artifact::{Breakdown, Budget, Footprint, Manifest, Memory, Size};
use serde::Serialize;

use crate::cli::format::{count, table};

#[derive(Serialize)]
pub struct BudgetDescription<'a> {
    /// `host` or `device`.
    memory: &'static str,
    bytes: u64,
    /// On this machine. The room of any others goes to weights.
    threads: usize,
    /// The weights that are read whole by the runs that need them, and the tables that are read by row.
    streamed_bytes: u64,
    by_row_bytes: u64,
    entries: Vec<EntryDescription<'a>>,
    left_out: Vec<LeftOut<'a>>,
}

#[derive(Serialize)]
struct EntryDescription<'a> {
    name: &'a str,
    peak: u64,
    #[serde(flatten)]
    breakdown: Breakdown,
}

#[derive(Serialize)]
struct LeftOut<'a> {
    name: &'a str,
    /// The budget with which it would be kept, unless it has no bound.
    needs: Option<u64>,
}

impl<'a> BudgetDescription<'a> {
    pub fn of(manifest: &'a Manifest, budget: &'a Budget) -> Self {
        let cores = if budget.memory == Memory::Host { Threads::default().count() } else { 1 };
        let allotment = Footprint::new(manifest, budget).allot(manifest, budget.bytes, cores);
        let loaded = manifest.loaded_weights();
        let in_file = |is_loaded: bool| {
            let weights = budget.keep.iter().filter(|id| !allotment.is_resident[id.index()]);
            let sizes =
                weights.filter(|id| loaded.contains(id) == is_loaded).map(|id| manifest.weights[id.index()].size);
            sizes.fold(0, u64::saturating_add)
        };
        let entries = manifest.entries.iter().zip(&allotment.entries).filter(|(entry, _)| !entry.plans.is_empty());
        let entries = entries.map(|(entry, &breakdown)| EntryDescription {
            name: &entry.name,
            peak: breakdown.peak(),
            breakdown,
        });
        Self {
            memory: if budget.memory == Memory::Host { "host" } else { "device" },
            bytes: budget.bytes,
            threads: allotment.threads,
            streamed_bytes: in_file(true),
            by_row_bytes: in_file(false),
            entries: entries.collect(),
            left_out: budget.left_out.iter().map(|(name, needs)| LeftOut { name, needs: *needs }).collect(),
        }
    }
}

impl fmt::Display for BudgetDescription<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place =
            if self.memory == "host" { format!("with {}", count(self.threads, "thread")) } else { "on the GPU".into() };
        let (budget, streamed, by_row) = (Size(self.bytes), Size(self.streamed_bytes), Size(self.by_row_bytes));
        writeln!(
            f,
            "\nmemory budget of {budget} {place}: {streamed} of weights are streamed, and {by_row} read by row"
        )?;
        for EntryDescription { name, peak, breakdown } in &self.entries {
            writeln!(f, "\nentry {name:?} takes at most {}", Size(*peak))?;
            let parts = breakdown.parts().into_iter().filter(|(_, bytes)| *bytes > 0);
            f.write_str(&table(b"<>", parts.map(|(part, bytes)| [part.to_owned(), Size(bytes).to_string()])))?;
        }
        for LeftOut { name, needs } in &self.left_out {
            let reason =
                needs.map_or("its sizes have no bound".to_owned(), |bytes| format!("it needs {}", Size(bytes)));
            writeln!(f, "\nentry {name:?} is left out: {reason}")?;
        }
        Ok(())
    }
}
