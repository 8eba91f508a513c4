//! Where a run's time goes.

use std::collections::HashMap;
use std::time::Duration;

use onrush_artifact::{Dispatch, KernelInfo};

/// What one step of the plan cost in a run. A step inside a loop has one record for all its calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelProfile {
    /// Steps that differ only in their weights share a kernel. A plain copy of a buffer is named `copy`.
    pub kernel: String,
    /// The model's nodes that the step computes.
    pub nodes: Vec<String>,
    pub calls: u64,
    /// By the wall clock.
    pub time: Duration,
    /// Arithmetic operations; a multiply-add is two.
    pub flops: u64,
    /// Bytes read and written, each counted once per call.
    pub bytes: u64,
}

/// Collects records in the order in which their steps first ran.
#[derive(Default)]
pub(crate) struct Profiler {
    pub records: Vec<KernelProfile>,
    /// By the address of the dispatch; all copies share `None`.
    positions: HashMap<Option<*const Dispatch>, usize>,
}

impl Profiler {
    /// Records one call of a dispatch, or else of a copy.
    pub fn record(&mut self, step: Option<(&Dispatch, &KernelInfo)>, time: Duration, flops: u64, bytes: u64) {
        let position = *self.positions.entry(step.map(|(dispatch, _)| &raw const *dispatch)).or_insert_with(|| {
            let (kernel, nodes) = step.map_or(("copy", &[][..]), |(dispatch, kernel)| (&kernel.name, &dispatch.nodes));
            self.records.push(KernelProfile { kernel: kernel.to_owned(), nodes: nodes.to_vec(), ..Default::default() });
            self.records.len() - 1
        });
        let record = &mut self.records[position];
        record.calls += 1;
        record.time += time;
        record.flops = record.flops.saturating_add(flops);
        record.bytes = record.bytes.saturating_add(bytes);
    }
}
