//! Gives each rank of a mesh a share that suits its speed and fits its memory, and tells what that costs.

use onrush_artifact::Size;
use onrush_passes::Program;
use onrush_passes::parallel::{Kind, Mesh};

use super::lean::{lean, outline};
use super::nodes::Seating;
use super::part::Part;
use super::sketch::Sketch;
use super::workload::Workload;
use crate::{Error, Options};

/// How often shares move away from the ranks that they do not fit.
const MOST_SHIFTS: usize = 8;
/// Shares come in whole heads and layers, so a smaller step would seldom change them.
const LEAST_STEP: f64 = 0.9;
/// A batch that is left open is costed at 1, and at this size or one sample for each rank.
const LARGE_BATCH: i64 = 8;

pub(super) struct Planner<'a> {
    /// Just the graphs that the workloads run, and the entries among them that none does.
    pub program: Program,
    left_out: Vec<&'static str>,
    pub options: &'a Options,
    pub seating: Seating<'a>,
    /// Those whose time counts.
    pub workloads: Vec<Workload>,
    /// The one that must fit: with each dim that `--dim` bounds at its bound.
    largest: Workload,
    /// By rank: how quickly its node would get through the whole model, where the quickest has 1.
    speeds: Vec<f64>,
}

/// A mesh, with its shares settled.
pub(super) struct Trial {
    pub mesh: Mesh,
    /// By workload.
    pub seconds: Vec<f64>,
    /// The bytes of each rank.
    pub memory: Vec<u64>,
    /// The rank that is the furthest over its memory, and how many times that it needs.
    pub excess: Option<(usize, f64)>,
}

impl<'a> Planner<'a> {
    pub fn new(program: &Program, seating: Seating<'a>, options: &'a Options) -> Result<Self, Error> {
        let outline = outline(program, options);
        let mut workloads = vec![Workload::new(&outline, &options.typical, 1)?];
        if workloads[0].has_open_batch {
            let batch = LARGE_BATCH.max(seating.seats.len() as i64);
            workloads.push(Workload::new(&outline, &options.typical, batch)?);
        }
        let bounds = options.dims.iter().filter(|(_, sizes)| sizes.start() < sizes.end());
        let bounds = bounds.map(|(name, sizes)| (name.clone(), *sizes.end())).chain(options.typical.iter().cloned());
        let largest = Workload::new(&outline, &bounds.collect::<Vec<_>>(), 1)?;

        let costed: Vec<&Workload> = workloads.iter().chain([&largest]).collect();
        let program = lean(program, &outline, &costed);
        let names = program.entries.iter().map(|(name, _)| *name);
        let left_out: Vec<_> = names.filter(|name| costed.iter().all(|workload| workload.entry != *name)).collect();

        let whole = Part::of_program(program.clone(), &left_out, options)?;
        let alone = seating.seats.chunk_by(|a, b| a.rates == b.rates).flat_map(|seats| {
            let seconds = whole.course(&workloads[workloads.len() - 1], seats[0].rates).seconds();
            std::iter::repeat_n(seconds.max(f64::MIN_POSITIVE), seats.len())
        });
        let alone: Vec<f64> = alone.collect();
        let least = alone.iter().copied().fold(f64::INFINITY, f64::min);
        let speeds = alone.iter().map(|seconds| rounded(least / seconds)).collect();
        Ok(Self { program, left_out, options, seating, workloads, largest, speeds })
    }

    /// Whether equal shares are right, however the model is split.
    pub fn has_no_say(&self) -> bool {
        self.seating.seats.iter().zip(&self.speeds).all(|(seat, &speed)| seat.memory.is_none() && speed == 1.0)
    }

    /// Fails if the model cannot be split that way. If no shares fit, it gives those that come nearest.
    pub fn trial(&self, counts: &[(Kind, usize)]) -> Result<Trial, Error> {
        let mut best = self.trial_at(counts, self.speeds.clone())?;
        let mut next = self.shifted(&best);
        for _ in 0..MOST_SHIFTS {
            let Some(Ok(trial)) = next.map(|speeds| self.trial_at(counts, speeds)) else { break };
            next = self.shifted(&trial);
            if trial.times_over() < best.times_over() {
                best = trial;
            }
        }
        Ok(best)
    }

    fn trial_at(&self, counts: &[(Kind, usize)], speeds: Vec<f64>) -> Result<Trial, Error> {
        let mesh = super::mesh(counts, self.options).with_speeds(speeds);
        let sketch = Sketch::of_program(&self.program, &self.left_out, &mesh, &self.seating, self.options)?;
        let seconds = self.workloads.iter().map(|workload| sketch.call(workload, &self.seating).seconds()).collect();
        let courses = sketch.call(&self.largest, &self.seating).courses;
        let memory: Vec<u64> = sketch.stand_ins.iter().map(|rank| courses[rank].memory.total()).collect();
        let fullness = (0..memory.len()).map(|rank| (rank, self.fullness(rank, memory[rank])));
        let excess = fullness.rev().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, times)| *times > 1.0);
        Ok(Trial { mesh, seconds, memory, excess })
    }

    /// The speeds with which the ranks that are too full would fit, if all that they hold followed their shares. There
    /// are none if they fit already, or if the others cannot take what is too much.
    fn shifted(&self, Trial { mesh, memory, excess, .. }: &Trial) -> Option<Vec<f64>> {
        let speeds = mesh.speeds();
        let room: f64 = self.seating.seats.iter().map(|seat| seat.memory.map_or(f64::INFINITY, |it| it as f64)).sum();
        excess.filter(|_| memory.iter().map(|&bytes| bytes as f64).sum::<f64>() < room)?;
        let fullness = |rank: usize| self.fullness(rank, memory[rank]);
        let of_full: f64 = (0..speeds.len()).filter(|&rank| fullness(rank) > 1.0).map(|rank| speeds[rank]).sum();
        let of_full = of_full / speeds.iter().sum::<f64>();
        let speed = |rank: usize| match fullness(rank) {
            ..=1.0 => speeds[rank],
            times => rounded(speeds[rank] * ((1.0 - of_full) / (times - of_full)).min(LEAST_STEP)),
        };
        Some((0..speeds.len()).map(speed).collect())
    }

    fn fullness(&self, rank: usize, bytes: u64) -> f64 {
        self.seating.seats[rank].memory.map_or(0.0, |room| bytes as f64 / room.max(1) as f64)
    }

    /// What to tell the user if a trial does not fit.
    pub fn misfit(&self, Trial { mesh, memory, excess, .. }: &Trial, is_the_best: bool) -> Option<Error> {
        let (rank, _) = (*excess)?;
        let (needed, room) = (Size(memory[rank]), Size(self.seating.seats[rank].memory?));
        let how = match (mesh.ranks(), is_the_best) {
            (1, _) => String::new(),
            (_, true) => format!("even with {mesh}, "),
            (_, false) => format!("with {mesh}, "),
        };
        Some(Error::Options(format!(
            "{}: the model does not fit the nodes' `memory`: {how}rank {rank} needs {needed} and has {room}. Split it \
             over more ranks, narrow it with --weights, or stream it with --memory-budget",
            self.seating.cluster.origin
        )))
    }
}

impl Trial {
    /// 1 if it fits.
    pub fn times_over(&self) -> f64 {
        self.excess.map_or(1.0, |(_, times)| times)
    }
}

/// Speeds decide an artifact's bytes, so they must not show how a machine rounds powers.
fn rounded(speed: f64) -> f64 {
    (speed * 1024.0).round().max(1.0) / 1024.0
}
