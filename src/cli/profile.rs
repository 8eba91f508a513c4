//! The table of `onrush bench --profile`.

use std::fmt;

use onrush::runtime::KernelProfile;
use serde::Serialize;

use super::format::{abridged, duration, table};

#[derive(Serialize)]
pub struct Profile {
    /// One row for each kernel, the slowest first. Layers of one shape share a kernel.
    kernels: Vec<Row>,
    /// One row for each step of the plan, in their order.
    pub steps: Vec<Row>,
}

/// What a kernel or a step costs in one run.
#[derive(Clone, Serialize)]
pub struct Row {
    pub kernel: String,
    pub calls: u64,
    pub ms: f64,
    /// Of the time in all kernels, from 0 to 1.
    share: f64,
    pub flops: u64,
    pub bytes: u64,
    gflop_per_s: f64,
    gb_per_s: f64,
    pub nodes: Vec<String>,
}

impl Profile {
    /// That is plenty for a median, and each run's records are kept until the end.
    pub const MOST_RUNS: usize = 101;

    /// Takes each step's median time over the runs. They had the same inputs, so they have the same steps.
    pub fn new(runs: &[Vec<KernelProfile>]) -> Self {
        let median = |step: usize| {
            let mut times: Vec<_> = runs.iter().filter_map(|run| Some(run.get(step)?.time)).collect();
            times.sort();
            times[times.len() / 2].as_secs_f64() * 1e3
        };
        let mut steps: Vec<_> =
            runs[0].iter().enumerate().map(|(step, record)| Row::new(record, median(step))).collect();

        let mut sorted: Vec<_> = steps.iter().collect();
        sorted.sort_by_key(|row| &row.kernel);
        let mut kernels: Vec<_> = sorted.chunk_by(|a, b| a.kernel == b.kernel).map(Row::sum).collect();
        kernels.sort_by(|a, b| b.ms.total_cmp(&a.ms));

        let total = steps.iter().map(|row| row.ms).sum();
        kernels.iter_mut().chain(&mut steps).for_each(|row| row.set_rates(total));
        Self { kernels, steps }
    }
}

impl Row {
    fn new(record: &KernelProfile, ms: f64) -> Self {
        let KernelProfile { kernel, nodes, calls, flops, bytes, .. } = record.clone();
        Self { kernel, calls, ms, share: 0.0, flops, bytes, gflop_per_s: 0.0, gb_per_s: 0.0, nodes }
    }

    fn sum(rows: &[&Row]) -> Self {
        rows[1..].iter().fold(rows[0].clone(), |mut sum, row| {
            sum.calls += row.calls;
            sum.ms += row.ms;
            sum.flops = sum.flops.saturating_add(row.flops);
            sum.bytes = sum.bytes.saturating_add(row.bytes);
            // The pieces of one product come one after another.
            if !sum.nodes.ends_with(&row.nodes) {
                sum.nodes.extend_from_slice(&row.nodes);
            }
            sum
        })
    }

    fn set_rates(&mut self, total_ms: f64) {
        if self.ms > 0.0 {
            self.share = self.ms / total_ms;
            self.gflop_per_s = self.flops as f64 / self.ms / 1e6;
            self.gb_per_s = self.bytes as f64 / self.ms / 1e6;
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = ["kernel", "calls", "time", "share", "GFLOP/s", "GB/s", "nodes"].map(String::from);
        let rows = self.kernels.iter().map(|row| {
            [
                row.kernel.clone(),
                row.calls.to_string(),
                duration(row.ms),
                format!("{:.1}%", row.share * 100.0),
                format!("{:.1}", row.gflop_per_s),
                format!("{:.1}", row.gb_per_s),
                abridged(&row.nodes, 60),
            ]
        });
        f.write_str(&table(b"<>>>>><", [heading].into_iter().chain(rows)))
    }
}
