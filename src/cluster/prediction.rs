//! What `onrush inspect` shows: the time, the memory and the traffic of each rank in one call.

use std::collections::BTreeMap;
use std::path::Path;

use onrush_artifact::Artifact;
use onrush_ir::{Model, Target};
use serde::Serialize;

use super::lean::{lean, outline};
use super::nodes::Seating;
use super::part::Part;
use super::sketch::{Call, Sketch};
use super::walk::GUESSED_ROUNDS;
use super::workload::Workload;
use super::{Choice, Cluster, Rates, Split};
use crate::source::Source;
use crate::{Error, Options, pipeline};

/// Ranks whose times are this close are shown as one.
const ALIKE: f64 = 0.005;

#[derive(Clone, Debug, Serialize)]
pub struct Prediction {
    /// As `--shard` spells it. Empty if the model is whole.
    pub shard: String,
    pub ranks: usize,
    /// The cluster file, or what stands in for one.
    pub cluster: String,
    pub entry: String,
    /// Of the dims that are not pinned.
    pub sizes: BTreeMap<String, i64>,
    /// Until the last rank is done.
    pub ms: f64,
    /// Of the whole model on rank 0 alone. An artifact does not tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsharded_ms: Option<f64>,
    /// One for all the ranks that are alike.
    pub rows: Vec<Row>,
    /// What the figures assume.
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choice: Option<Choice>,
}

/// What each of some ranks takes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    pub ranks: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub rates: Rates,
    pub compute_ms: f64,
    /// The rest of the call.
    pub waiting_ms: f64,
    /// The sum of the next three.
    pub memory_bytes: u64,
    pub weight_bytes: u64,
    pub activation_bytes: u64,
    pub state_bytes: u64,
    pub fits: bool,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// Its weights and its code, and their share of the file. For a model, its weights and their share of all.
    pub artifact_bytes: u64,
    pub artifact_share: f64,
    /// How many of each kind it starts.
    pub collectives: BTreeMap<&'static str, usize>,
}

impl Prediction {
    /// For a model that is split as `options` say, without compiling it.
    pub fn of_file(model: &Path, options: &Options) -> Result<Self, Error> {
        Self::of_model(Source::File(model).import(options)?, options)
    }

    pub fn of_model(model: Model, options: &Options) -> Result<Self, Error> {
        let options = &options.by_target()[0];
        let (program, _) = pipeline::prepare(model, options)?;
        let Split { mesh, choice, .. } = Split::nearest(&program, options)?;
        let cluster = cluster(options, &options.target, mesh.ranks());
        let seating = cluster.seating(mesh.ranks())?;
        let outline = outline(&program, options);
        let workload = Workload::new(&outline, &options.typical, 1)?;
        let whole = Part::of_program(lean(&program, &outline, &[&workload]), &[], options)?;
        let sketch = Sketch::of_program(&program, &[], &mesh, &seating, options)?;
        Ok(Self {
            shard: mesh.to_string(),
            unsharded_ms: Some(whole.course(&workload, seating.seats[0].rates).seconds() * 1e3),
            choice,
            ..Self::new(&sketch, &workload, &seating, whole.manifest.weights_size())
        })
    }

    /// For the parts of one artifact. Of several targets, that of the first part counts.
    pub fn of_artifact(parts: &[Artifact], options: &Options) -> Result<Self, Error> {
        let (file, target) = (parts[0].container(), &parts[0].part().target);
        let part = |rank| parts.iter().find(|it| it.part().rank == rank && it.part().target == *target);
        let parts = (0..file.index().ranks).map(part).collect::<Option<Vec<_>>>();
        let parts = parts.ok_or_else(|| Error::Unsupported("a part of the artifact is of a later version".into()))?;
        let cluster = cluster(options, &target.parse().unwrap_or(Target::host()), parts.len());
        let workload = Workload::new(parts[0].manifest(), &options.typical, 1)?;
        let prediction =
            Self::new(&Sketch::of_artifacts(&parts), &workload, &cluster.seating(parts.len())?, file.size());
        Ok(Self { shard: file.index().shard.clone(), ..prediction })
    }

    pub(super) fn new(sketch: &Sketch, workload: &Workload, seating: &Seating, all_bytes: u64) -> Self {
        let call = sketch.call(workload, seating);
        let mut rows: Vec<Row> = Vec::new();
        for rank in 0..sketch.stand_ins.len() as u32 {
            let row = Row::new(rank, sketch, &call, seating, all_bytes);
            match rows.iter_mut().find(|other| other.is_like(&row)) {
                Some(other) => other.ranks.push(rank),
                None => rows.push(row),
            }
        }
        let (planned, ranks, courses) = (sketch.parts.len(), sketch.stand_ins.len(), || call.courses.values());
        let guesses = format!(
            "Where data decides, a condition is taken to hold, a count to be half of the elements, and a loop to run \
             {GUESSED_ROUNDS} times."
        );
        let notes = [
            (planned < ranks).then(|| format!("{planned} ranks were planned. Each stands for the others of its role.")),
            courses().any(|course| course.has_guesses).then_some(guesses),
            courses().any(|course| course.is_cut_short).then(|| "A loop is too long to count to its end.".into()),
        ];
        Self {
            shard: String::new(),
            ranks,
            cluster: seating.cluster.origin.clone(),
            entry: workload.entry.into(),
            sizes: workload.dynamic.clone(),
            ms: call.seconds() * 1e3,
            unsharded_ms: None,
            rows,
            notes: notes.into_iter().flatten().collect(),
            choice: None,
        }
    }
}

fn cluster(options: &Options, target: &Target, ranks: usize) -> Cluster {
    options.cluster.clone().unwrap_or_else(|| Cluster::measured(target, ranks))
}

impl Row {
    fn new(rank: u32, sketch: &Sketch, call: &Call, seating: &Seating, all_bytes: u64) -> Self {
        let (player, seat) = (&sketch.stand_ins[rank as usize], seating.seats[rank as usize]);
        let (manifest, course, outcome) =
            (&sketch.parts[player].manifest, &call.courses[player], call.outcomes[player]);
        let artifact_bytes = manifest.weights_size() + manifest.target.kernels.iter().map(|it| it.size).sum::<u64>();
        let mut collectives = BTreeMap::new();
        course.transfers.iter().for_each(|transfer| *collectives.entry(transfer.name).or_default() += 1);
        Self {
            ranks: vec![rank],
            node: seating.cluster.nodes[seat.entry].name.clone(),
            rates: seat.rates,
            compute_ms: course.seconds() * 1e3,
            waiting_ms: (call.seconds() - course.seconds()).max(0.0) * 1e3,
            memory_bytes: course.memory.total(),
            weight_bytes: course.memory.weights,
            activation_bytes: course.memory.activations,
            state_bytes: course.memory.state,
            fits: seat.memory.is_none_or(|room| course.memory.total() <= room),
            sent_bytes: outcome.sent,
            received_bytes: outcome.received,
            artifact_bytes,
            artifact_share: artifact_bytes as f64 / all_bytes.max(1) as f64,
            collectives,
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        let figures = |row: &Self| {
            let bytes = [row.weight_bytes, row.activation_bytes, row.state_bytes, row.sent_bytes, row.received_bytes];
            bytes.map(|bytes| bytes as f64).into_iter().chain([row.compute_ms])
        };
        (&self.node, self.rates, self.fits, &self.collectives)
            == (&other.node, other.rates, other.fits, &other.collectives)
            && figures(self).zip(figures(other)).all(|(a, b)| (a - b).abs() <= ALIKE * a.max(b))
    }
}
