//! Shows what the cost model predicts for each rank, and what `auto` has chosen.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use onrush::Choice;
use onrush::cluster::{Prediction, Row};
use onrush::runtime::LoadOptions;
use onrush_artifact::{Artifact, MAIN_ENTRY};
use onrush_run::{Result, printable};
use serde::Serialize;

use crate::cli::flags::{CompilerArgs, Dim, check_settled, sizes};
use crate::cli::format::{abridged, bytes, count, duration, table};

/// The chosen split and its runners-up.
const CANDIDATES_SHOWN: usize = 5;

/// A description of a file, with a prediction if there is one.
#[derive(Serialize)]
pub struct Predicted<D> {
    #[serde(flatten)]
    pub description: D,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prediction: Option<Prediction>,
}

/// There is one if a flag asks for it.
pub fn of_model(file: &Path, dims: &[Dim], compiler: &CompilerArgs, load: &LoadOptions) -> Result<Option<Prediction>> {
    let predict = |options: &onrush::Options| {
        let mut options = options.clone();
        (options.memory_budget, options.device_memory_budget) = (load.memory_budget, load.device_memory_budget);
        Prediction::of_file(file, &options)
    };
    compiler.is_about_ranks().then(|| compiler.apply(dims, predict)).transpose()
}

/// There is also one if the artifact is sharded.
pub fn of_artifact(
    file: &Path,
    parts: &[Artifact],
    dims: &[Dim],
    compiler: &CompilerArgs,
) -> Result<Option<Prediction>> {
    check_settled(file, dims, compiler)?;
    let predict = |options: &onrush::Options| {
        let mut options = options.clone();
        options.typical.extend(sizes(dims).0);
        Prediction::of_artifact(parts, &options)
    };
    let is_wanted = compiler.is_about_ranks() || parts[0].container().index().ranks > 1;
    is_wanted.then(|| compiler.apply(dims, predict)).transpose()
}

impl<D: fmt::Display> fmt::Display for Predicted<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.description.fmt(f)?;
        self.prediction.iter().try_for_each(|prediction| write(f, prediction))
    }
}

fn write(f: &mut fmt::Formatter<'_>, prediction: &Prediction) -> fmt::Result {
    let Prediction { shard, ranks, cluster, entry, sizes, ms, unsharded_ms, rows, notes, choice } = prediction;
    choice.iter().try_for_each(|choice| write!(f, "\n{}", chosen(choice)))?;
    let split = if shard.is_empty() { count(*ranks, "rank") } else { format!("{} as {shard}", count(*ranks, "rank")) };
    let call = if entry == MAIN_ENTRY { "a run".into() } else { format!("a step of '{entry}'") };
    write!(f, "\n{}: {call}{} is predicted to take {}", printable(&split), at(sizes), duration(*ms))?;
    if let Some(alone) = unsharded_ms.filter(|_| *ranks > 1) {
        write!(f, ", against {} on one", duration(alone))?;
    }
    let rates = match &rows[..] {
        [first, others @ ..] if others.iter().all(|row| row.rates == first.rates) => {
            format!(" ({:.0} GFLOP/s and {:.1} GB/s each)", first.rates.gflops, first.rates.gb_per_s)
        }
        _ => String::new(),
    };
    writeln!(f, "\ncluster: {}{rates}", printable(cluster))?;
    let heading = ["ranks", "compute", "waiting", "weights", "activations", "state", "sent", "received", "artifact"];
    let heading: Vec<String> = heading.into_iter().chain(["collectives"]).map(String::from).collect();
    let heading = heading.try_into().expect("there is a heading for each column");
    f.write_str(&table(b"<>>>>>>>><", [heading].into_iter().chain(rows.iter().map(cells))))?;
    for row in rows.iter().filter(|row| !row.fits) {
        writeln!(f, "{} is more than the node has for rank {}.", bytes(row.memory_bytes), ranges(&row.ranks))?;
    }
    notes.iter().try_for_each(|note| writeln!(f, "{note}"))
}

fn cells(row: &Row) -> [String; 10] {
    let collectives: Vec<_> = row.collectives.iter().map(|(name, count)| format!("{count} {name}")).collect();
    let several = if row.ranks.len() > 2 { format!(" ({})", row.ranks.len()) } else { String::new() };
    [
        ranges(&row.ranks) + &several + &row.node.as_ref().map_or(String::new(), |name| format!(" on {name}")),
        duration(row.compute_ms),
        duration(row.waiting_ms),
        bytes(row.weight_bytes),
        bytes(row.activation_bytes),
        bytes(row.state_bytes),
        bytes(row.sent_bytes),
        bytes(row.received_bytes),
        format!("{:.1}%", 100.0 * row.artifact_share),
        if collectives.is_empty() { "none".into() } else { collectives.join(", ") },
    ]
}

/// Says what `auto` has picked, and what the runners-up would take.
pub fn chosen(Choice { cluster, sizes, candidates, .. }: &Choice) -> String {
    // The sizes that all calls have in common go in the heading.
    let (common, _): (BTreeMap<_, _>, BTreeMap<_, _>) =
        sizes[0].clone().into_iter().partition(|(name, size)| sizes.iter().all(|other| other.get(name) == Some(size)));
    let own = |sizes: &BTreeMap<String, i64>| {
        at(&sizes.clone().into_iter().filter(|(name, _)| !common.contains_key(name)).collect())
    };
    let rows = candidates.iter().take(CANDIDATES_SHOWN).map(|candidate| {
        let times: Vec<_> = candidate.ms.iter().zip(sizes).map(|(&ms, sizes)| duration(ms) + &own(sizes)).collect();
        let verdict = if candidate.fits { "" } else { ", which does not fit" };
        [candidate.shard.clone(), times.join(", "), format!("{} a rank{verdict}", bytes(candidate.memory_bytes))]
    });
    let (picked, tried) = (&candidates[0].shard, candidates.len());
    format!("auto picked {picked} of {tried} tried, for {}{}\n{}", printable(cluster), at(&common), table(b"<<<", rows))
}

/// ` at batch=1, length=128`.
pub fn at(sizes: &BTreeMap<String, i64>) -> String {
    let sizes: Vec<_> = sizes.iter().map(|(name, size)| format!("{name}={size}")).collect();
    if sizes.is_empty() { String::new() } else { format!(" at {}", printable(&abridged(&sizes, 80))) }
}

/// `0-3, 8-11, ...`.
fn ranges(ranks: &[u32]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    match &runs.collect::<Vec<_>>()[..] {
        [first, second, _, .., last] => format!("{first}, {second}, ..., {last}"),
        runs => runs.join(", "),
    }
}
