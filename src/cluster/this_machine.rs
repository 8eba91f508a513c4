//! This machine as a cluster. It is measured, so nothing that goes into an artifact may depend on it.

use std::num::NonZero;

use onrush_ir::{Cpu, Target};

use super::{Cluster, Probe, Rates};

impl Cluster {
    /// A core like this machine's for each rank. As many are measured at once as there are ranks, since they share the
    /// memory's bandwidth. Code that cannot run on these cores gets nominal ones.
    pub(super) fn measured(target: &Target, ranks: usize) -> Self {
        if !is_like_host(target) {
            return Self::nominal(target, ranks);
        }
        let threads = ranks.min(cores());
        let each = Probe::run(threads, target).typical.times(1.0 / threads as f64);
        Self::of_equal_ranks("a core of this machine for each rank, as measured now", each, ranks)
    }
}

/// The most that some threads can do with code for a target.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Peaks {
    pub rates: Probe,
    /// Where the figures come from.
    pub basis: String,
}

impl Peaks {
    /// Measured here, unless the code cannot run on these cores.
    pub fn of(target: &Target, threads: usize) -> Self {
        let cores = if threads == 1 { "1 core".to_owned() } else { format!("{threads} cores") };
        if is_like_host(target) {
            return Self { rates: Probe::run(threads, target), basis: format!("{cores} of this machine, as measured") };
        }
        let (count, basis) = match target.gpu() {
            Some(_) => (1, "a nominal GPU".into()),
            None => (threads, format!("{cores} of nominal speed")),
        };
        let rates = Cluster::nominal(target, count).nodes[0].rates;
        Self { rates: Probe { best: rates, typical: rates }, basis }
    }
}

fn is_like_host(target: &Target) -> bool {
    let host = Cpu::host();
    target.cpu().is_some_and(|cpu| cpu.architecture == host.architecture && cpu.vector_bytes <= host.vector_bytes)
}

/// A cluster file of this machine alone, with a rank for each core. Those of several machines can be joined.
pub fn describe_this_machine() -> String {
    let (cores, Rates { gflops, gb_per_s }) = (cores(), Probe::run(cores(), &Target::host()).typical);
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let name = serde_json::Value::from(read("/proc/sys/kernel/hostname").trim());
    let kibibytes = read("/proc/meminfo")
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok());
    let limit = read("/sys/fs/cgroup/memory.max").trim().parse::<u64>().ok();
    let memory = kibibytes.map(|it| it << 10).into_iter().chain(limit).min();
    let memory = memory.map_or(String::new(), |bytes| format!("memory = \"{}MiB\"\n", bytes >> 20));
    format!(
        "[[node]]\nname = {name}\ncount = 1\nranks = {cores}\ngflops = {gflops:.1}\n\
         memory_bandwidth = \"{gb_per_s:.1} GB/s\"\n{memory}"
    )
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}
