//! Where a run's time goes.

use std::collections::HashMap;
use std::time::Duration;

use onrush_artifact::{Dispatch, KernelInfo};

/// What one step of the plan cost in a run. A step inside a loop has one record for all its calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelProfile {
    /// Steps that differ only in their weights share a kernel. A plain copy of a buffer is named `copy`, and
    /// under a memory budget the time that reading adds is named `wait` for weights and `rows` for tables. The
    /// time that a rank waits for others is named after the collective, such as `all_reduce`.
    pub kernel: String,
    /// The model's nodes that the step computes.
    pub nodes: Vec<String>,
    /// How often the step was taken.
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
    /// By the address of the dispatch, or of the name that all steps of another kind share.
    positions: HashMap<*const u8, usize>,
}

impl Profiler {
    /// Records one call of a dispatch, or else of a copy.
    pub fn record(&mut self, step: Option<(&Dispatch, &KernelInfo)>, time: Duration, flops: u64, bytes: u64) {
        match step {
            Some((it, kernel)) => self.add((&raw const *it).cast(), (&kernel.name, &it.nodes), time, flops, bytes),
            None => self.record_move("copy", time, bytes),
        }
    }

    /// Records one of the steps that only move bytes.
    pub fn record_move(&mut self, kind: &'static str, time: Duration, bytes: u64) {
        self.add(kind.as_ptr(), (kind, &[]), time, 0, bytes);
    }

    fn add(&mut self, key: *const u8, (kernel, nodes): (&str, &[String]), time: Duration, flops: u64, bytes: u64) {
        let position = *self.positions.entry(key).or_insert_with(|| {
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
