//! The plans of a split model without their code, which is all that the cost model reads.

use std::collections::{BTreeMap, HashMap};
use std::thread;

use onrush_artifact::Artifact;
use onrush_passes::Program;
use onrush_passes::parallel::{self, Kind, Mesh};

use super::course::Course;
use super::nodes::Seating;
use super::part::Part;
use super::timeline::{self, Outcome};
use super::workload::Workload;
use crate::shard::Request;
use crate::{Error, Options, Shard, pipeline};

/// Up to so many ranks, each is planned. Of more, one stands in for those that play the same role.
const MOST_PLANNED: usize = 8;
/// Passes recurse, so a thread that plans needs the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;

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
    /// Splits a program that [`pipeline::prepare`] has made. The entries that are `left_out` get no plans.
    pub fn of_program(
        program: &Program,
        left_out: &[&'static str],
        mesh: &Mesh,
        seating: &Seating,
        options: &Options,
    ) -> Result<Self, Error> {
        let mut stand_ins: Vec<usize> = (0..mesh.ranks()).collect();
        if mesh.ranks() > MOST_PLANNED {
            let (roles, mut first) = (parallel::roles(program, mesh), HashMap::new());
            let stand_in = |rank: usize| *first.entry((&roles[rank], seating.seats[rank].entry)).or_insert(rank);
            stand_ins = (0..mesh.ranks()).map(stand_in).collect();
        }
        let planned: Vec<usize> = (0..mesh.ranks()).filter(|&rank| stand_ins[rank] == rank).collect();
        let plan = |ranks: &[usize]| {
            let programs = pipeline::shard_for(program, mesh, ranks)?.into_iter();
            programs.map(|own| Part::of_program(own, left_out, options)).collect::<Result<Vec<_>, _>>()
        };
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let parts = thread::scope(|scope| {
            let spawn = |ranks| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || plan(ranks));
            let running: Vec<_> = planned.chunks(planned.len().div_ceil(threads)).map(spawn).collect();
            let parts = running.into_iter().map(|thread| {
                let thread = thread.map_err(|error| Error::Internal(format!("cannot start a thread: {error}")))?;
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            parts.collect::<Result<Vec<_>, _>>()
        })?;
        let parts = planned.iter().map(|&rank| rank as u32).zip(parts.into_iter().flatten()).collect();
        Ok(Self { parts, stand_ins: stand_ins.into_iter().map(|rank| rank as u32).collect() }.routed(mesh))
    }

    /// Takes the part of each rank, in order.
    pub fn of_artifacts(artifacts: &[&Artifact]) -> Self {
        let parts = (0..).zip(artifacts.iter().map(|artifact| Part::of_artifact(artifact)));
        let sketch = Self { parts: parts.collect(), stand_ins: (0..artifacts.len() as u32).collect() };
        match artifacts[0].container().index().shard.parse() {
            Ok(ref shard @ Shard(Request::Kinds(ref kinds))) if shard.ranks() == artifacts.len() => {
                sketch.routed(&Mesh::new(kinds))
            }
            _ => sketch,
        }
    }

    /// A plan cannot tell how many rows go to its experts. They are taken to fall evenly on all.
    fn routed(mut self, mesh: &Mesh) -> Self {
        let held: BTreeMap<u32, u64> = self.parts.iter().map(|(&rank, part)| (rank, part.expert_bytes())).collect();
        for (&rank, part) in &mut self.parts {
            let team: Vec<u32> = mesh.team(Kind::Expert, rank as usize).group.members(rank).collect();
            let all: u64 = team.iter().map(|&member| held[&self.stand_ins[member as usize]]).sum();
            part.expert_share = if all > 0 { held[&rank] as f64 / all as f64 } else { 1.0 / team.len() as f64 };
        }
        self
    }

    pub fn call(&self, workload: &Workload, seating: &Seating) -> Call {
        let course = |(&rank, part): (&u32, &Part)| (rank, part.course(workload, seating.seats[rank as usize].rates));
        let courses = self.parts.iter().map(course).collect();
        Call { outcomes: timeline::play(&courses, &self.stand_ins, seating), courses }
    }
}
