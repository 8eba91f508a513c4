//! Describes the parts of an artifact, and the weights that they share.

use std::collections::HashMap;
use std::fmt;

use onrush_artifact::{Artifact, WeightInfo};
use serde::Serialize;

use crate::cli::format::{bytes, count, table};

#[derive(Serialize)]
pub struct Parts<'a> {
    /// Each weight counts once.
    pub weight_bytes: u64,
    ranks: u32,
    shard: &'a str,
    targets: Vec<Target<'a>>,
    parts: Vec<Part<'a>>,
}

#[derive(Serialize)]
struct Target<'a> {
    name: &'a str,
    features: &'a [String],
    kernels: usize,
    code_bytes: u64,
}

#[derive(Serialize)]
struct Part<'a> {
    target: &'a str,
    rank: u32,
    kernels: usize,
    code_bytes: u64,
    /// The weights that it reads, and those of them that another part reads too.
    weight_bytes: u64,
    shared_weight_bytes: u64,
}

impl<'a> Parts<'a> {
    /// There is at least one part.
    pub fn of(parts: &'a [Artifact]) -> Self {
        let place = |weight: &WeightInfo| (weight.offset, weight.size);
        let mut readers = HashMap::<_, usize>::new();
        for weight in parts.iter().flat_map(|part| &part.manifest().weights) {
            *readers.entry(place(weight)).or_default() += 1;
        }
        let describe = |part: &'a Artifact| {
            let manifest = part.manifest();
            let shared = manifest.weights.iter().filter(|weight| readers[&place(weight)] > 1);
            Part {
                target: &manifest.target.name,
                rank: part.part().rank,
                kernels: manifest.target.kernels.len(),
                code_bytes: part.code().len() as u64,
                weight_bytes: manifest.weights_size(),
                shared_weight_bytes: shared.map(|weight| weight.size).sum(),
            }
        };
        let targets = parts.iter().filter(|part| part.part().rank == 0).map(|part| {
            let Part { target: name, kernels, code_bytes, .. } = describe(part);
            Target { name, features: &part.part().features, kernels, code_bytes }
        });
        let index = parts[0].container().index();
        Self {
            weight_bytes: readers.keys().map(|(_, size)| size).sum(),
            ranks: index.ranks,
            shard: &index.shard,
            targets: targets.collect(),
            parts: parts.iter().map(describe).collect(),
        }
    }
}

impl fmt::Display for Parts<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Target { name, kernels, code_bytes, features } in &self.targets {
            let (kernels, code) = (count(*kernels, "kernel"), bytes(*code_bytes));
            writeln!(f, "{name}: {kernels}, {code} of code; needs {}", features.join(" "))?;
        }
        if self.ranks > 1 {
            writeln!(f, "sharded over {} ranks: {}", self.ranks, self.shard)?;
        }
        let [first, _, ..] = &self.parts[..] else { return Ok(()) };
        let heading = ["target", "rank", "kernels", "code", "weights", "shared with other parts"].map(String::from);
        let rows = self.parts.iter().map(|part| {
            let [code, weights, shared] = [part.code_bytes, part.weight_bytes, part.shared_weight_bytes].map(bytes);
            [part.target.into(), part.rank.to_string(), part.kernels.to_string(), code, weights, shared]
        });
        write!(f, "\nparts\n{}", table(b"<>>>>>", [heading].into_iter().chain(rows)))?;
        writeln!(f, "\nWhat follows is of rank {} for {}.", first.rank, first.target)
    }
}
