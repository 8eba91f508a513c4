//! The plans of a split model without their code, which is all that the cost model reads.

use std::collections::{BTreeMap, HashMap};

use onrush_artifact::Artifact;
use onrush_passes::Program;
use onrush_passes::parallel::{self, Mesh};

use super::course::Course;
use super::nodes::Seating;
use super::roofline::{Family, Processor};
use super::timeline::{self, Outcome};
use super::walk::Part;
use super::workload::Workload;
use crate::draft::Draft;
use crate::{Error, Options, pipeline};

/// Up to so many ranks, each is planned. Of more, one stands in for those that play the same role.
const MOST_PLANNED: usize = 8;

pub(super) struct Sketch {
    /// By rank. Rank 0 is among them.
    pub parts: BTreeMap<u32, Part>,
    /// For each rank, the one whose part is taken for its own.
    pub stand_ins: Vec<u32>,
}

/// One call, for the ranks that have parts.
pub(super) struct Call {
    pub courses: BTreeMap<u32, Course>,
    pub outcomes: BTreeMap<u32, Outcome>,
}

impl Call {
    pub fn seconds(&self) -> f64 {
        self.outcomes.values().map(|outcome| outcome.end).fold(0.0, f64::max)
    }
}

impl Sketch {
    /// Splits a program that [`pipeline::prepare`] has made.
    pub fn of_program(program: &Program, mesh: &Mesh, seating: &Seating, options: &Options) -> Result<Self, Error> {
        let mut stand_ins: Vec<usize> = (0..mesh.ranks()).collect();
        if mesh.ranks() > MOST_PLANNED {
            let (roles, mut first) = (parallel::roles(program, mesh), HashMap::new());
            let stand_in = |rank: usize| *first.entry((&roles[rank], seating.seats[rank].entry)).or_insert(rank);
            stand_ins = (0..mesh.ranks()).map(stand_in).collect();
        }
        let planned: Vec<usize> = (0..mesh.ranks()).filter(|&rank| stand_ins[rank] == rank).collect();
        let programs = pipeline::shard_for(program, mesh, &planned)?;
        let parts = planned.iter().zip(programs).map(|(&rank, own)| Ok((rank as u32, Part::of_program(own, options)?)));
        let stand_ins = stand_ins.into_iter().map(|rank| rank as u32).collect();
        Ok(Self { parts: parts.collect::<Result<_, Error>>()?, stand_ins })
    }

    /// Takes the part of each rank, in order.
    pub fn of_artifacts(artifacts: &[&Artifact]) -> Self {
        let parts = (0..).zip(artifacts.iter().map(|artifact| Part::of_artifact(artifact)));
        Self { parts: parts.collect(), stand_ins: (0..artifacts.len() as u32).collect() }
    }

    pub fn call(&self, workload: &Workload, seating: &Seating) -> Call {
        let course = |(&rank, part): (&u32, &Part)| (rank, part.course(workload, seating.seats[rank as usize].rates));
        let courses = self.parts.iter().map(course).collect();
        Call { outcomes: timeline::play(&courses, &self.stand_ins, seating), courses }
    }
}

impl Part {
    /// Fitting a budget takes a search of its own, so these plans keep every weight, and have the budget as their room.
    pub(super) fn of_program(program: Program, options: &Options) -> Result<Self, Error> {
        let room = options.budget().map(|(_, bytes)| bytes);
        let options = &Options { memory_budget: None, device_memory_budget: None, progress: None, ..options.clone() };
        let program = pipeline::finish(program, options)?;
        let lowered = pipeline::lower(&program, options);
        let Draft { manifest, kernels, .. } = Draft::new(program, lowered, options);
        let processor = options.target.cpu().map_or(Processor::GPU, |cpu| Processor::cpu(&cpu.features));
        Ok(Self {
            manifest,
            families: kernels.iter().map(|kernel| Family::of(kernel.kind())).collect(),
            processor,
            room,
        })
    }

    pub(super) fn of_artifact(artifact: &Artifact) -> Self {
        let (manifest, target) = (artifact.manifest().clone(), &artifact.manifest().target);
        let processor = if target.is_cuda() { Processor::GPU } else { Processor::cpu(&target.features) };
        let families = target.kernels.iter().map(|kernel| Family::of(&kernel.name)).collect();
        Self { manifest, families, processor, room: None }
    }
}
