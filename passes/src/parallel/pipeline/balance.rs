//! Deals the heavy ops out to the stages, in order, so that the slowest stage is as quick as it can be.

use std::collections::HashMap;

use itertools::Itertools;

use super::survey::{Key, Unit, total};

/// Sending or receiving a byte, in multiply-adds.
const BYTE: f64 = 8.0;
/// How much slower the slowest stage may be for the sake of narrower cuts. The costs are no more exact than this.
const SLACK: f64 = 0.02;
/// A branch or a loop is cut inside if it costs this many times a stage's share. All stages then go through it in step,
/// so a little imbalance is the lesser evil.
const TOO_LARGE: f64 = 1.5;

/// The stage of each heavy op, for all the graphs of a model.
pub(super) struct Layers {
    pub stages: usize,
    homes: HashMap<Key, usize>,
}

impl Layers {
    /// Balances the units of one graph over stages of these speeds. If they are too few, the error is their number.
    pub fn balance(units: &[Unit], speeds: &[f64]) -> Result<Layers, usize> {
        let mut layers = Layers { stages: speeds.len(), homes: HashMap::new() };
        layers.deal(units, speeds)?;
        Ok(layers)
    }

    /// The stages that have a part in a unit. There is none if the graph that was balanced has nothing like it.
    pub fn of(&self, unit: &Unit) -> Vec<usize> {
        unit.keys().into_iter().filter_map(|key| self.homes.get(key).copied()).unique().collect()
    }

    fn deal(&mut self, units: &[Unit], speeds: &[f64]) -> Result<(), usize> {
        let share = total(units) * speeds.iter().copied().fold(0.0, f64::max) / speeds.iter().sum::<f64>();
        let mut run = Run::new(units, (share * TOO_LARGE).min(share.midpoint(total(units))));
        if run.units.len() < speeds.len() {
            run = Run::new(units, 0.0);
        }
        if run.units.len() < speeds.len() {
            return Err(run.units.len());
        }
        for (stage, (start, end)) in run.bounds(speeds).into_iter().tuple_windows().enumerate() {
            for key in run.units[start..end].iter().flat_map(|unit| unit.keys()) {
                self.homes.entry(key.clone()).or_insert(stage);
            }
        }
        for arm in run.alternatives {
            if arm.iter().all(|unit| self.of(unit).is_empty()) {
                // An arm that is too short to cut stays on one stage.
                self.deal(arm, speeds).ok();
            }
        }
        Ok(())
    }
}

/// Units that run one after the other.
#[derive(Default)]
struct Run<'a> {
    units: Vec<&'a Unit>,
    /// The bytes that cross before each.
    crossings: Vec<f64>,
    /// The cheaper arms of the branches whose dearer ones are among the units.
    alternatives: Vec<&'a [Unit]>,
}

impl<'a> Run<'a> {
    /// Each branch and loop that costs more than `largest` gives way to the units inside it.
    fn new(units: &'a [Unit], largest: f64) -> Self {
        let mut run = Run::default();
        run.extend(units, largest, 0.0);
        run
    }

    fn extend(&mut self, units: &'a [Unit], largest: f64, mut entering: f64) {
        for unit in units {
            let crossing = unit.crossing + std::mem::take(&mut entering);
            let mut regions = unit.regions.iter().sorted_by(|a, b| total(b).total_cmp(&total(a)));
            if let Some(dearest) = regions.next().filter(|_| unit.cost > largest) {
                self.extend(dearest, largest, crossing);
                self.alternatives.extend(regions.map(Vec::as_slice));
            } else {
                self.units.push(unit);
                self.crossings.push(crossing);
            }
        }
    }

    /// Where each stage starts, and the last one ends.
    fn bounds(&self, speeds: &[f64]) -> Vec<usize> {
        let mut before = vec![0.0];
        self.units.iter().for_each(|unit| before.push(before[before.len() - 1] + unit.cost));
        let traffic = |at: usize| self.crossings.get(at).map_or(0.0, |bytes| bytes * BYTE);
        let time = |stage: usize, start: usize, end: usize| {
            (before[end] - before[start] + traffic(start) + traffic(end)) / speeds[stage]
        };
        let (slowest, _) = self.cheapest(speeds.len(), |most, stage, start, end| most.max(time(stage, start, end)));
        // Among the cuts that are about that good, few bytes come first and then even stages.
        let (_, bounds) = self.cheapest(speeds.len(), |sum, stage, start, end| match time(stage, start, end) {
            time if time > slowest * (1.0 + SLACK) => f64::INFINITY,
            time => sum + traffic(start) + SLACK * speeds[stage] * time * time / slowest,
        });
        bounds
    }

    /// The bounds with the lowest score, and that score. `add` gives it for one stage more, which has these units.
    fn cheapest(&self, stages: usize, add: impl Fn(f64, usize, usize, usize) -> f64) -> (f64, Vec<usize>) {
        let count = self.units.len();
        // For so many stages and so many units: the best score, and where the last stage starts.
        let mut best = vec![vec![(f64::INFINITY, 0); count + 1]; stages + 1];
        best[0][0].0 = 0.0;
        for (stage, end) in (0..stages).cartesian_product(1..=count) {
            let scores = (stage..end).map(|start| (add(best[stage][start].0, stage, start, end), start));
            best[stage + 1][end] = scores.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((f64::INFINITY, 0));
        }
        let mut bounds = vec![count; stages + 1];
        (0..stages).rev().for_each(|stage| bounds[stage] = best[stage + 1][bounds[stage + 1]].1);
        (best[stages][count].0, bounds)
    }
}
