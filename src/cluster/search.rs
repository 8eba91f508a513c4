//! `--shard auto=N`: tries the ways to write N as a product of the kinds' counts, and takes the quickest that fits.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use onrush_passes::parallel::{self, Kind, Mesh};
use serde::Serialize;

use super::shares::{Planner, Trial};
use crate::Error;

/// Up to so many ways are all tried. Among more, the search goes downhill, since planning one is slow.
const FEW: usize = 16;
/// It gives up on finding one that applies after so many.
const MOST_TRIED: usize = 96;

/// How `auto` has chosen to split a model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Choice {
    /// The cluster file, or what stood in for one.
    pub cluster: String,
    /// The sizes of the dynamic dims in each call that was costed.
    pub sizes: Vec<BTreeMap<String, i64>>,
    /// The chosen one, then the others that were tried, from better to worse.
    pub candidates: Vec<Candidate>,
}

/// One way to split a model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// As `--shard` spells it.
    pub shard: String,
    /// The predicted milliseconds of each call in [`Choice::sizes`].
    pub ms: Vec<f64>,
    /// What the fullest rank needs.
    pub memory_bytes: u64,
    /// Whether every rank has what it needs.
    pub fits: bool,
}

/// One for each kind that applies.
type Counts = Vec<usize>;

pub(super) fn choose(planner: &Planner) -> Result<(Trial, Choice), Error> {
    let (ranks, primes) = (planner.seating.seats.len(), primes(planner.seating.seats.len()));
    let mut refusals = Vec::new();
    let mut applies = |&kind: &Kind| {
        let Some(&least) = primes.first() else { return false };
        parallel::shard(&planner.program, &Mesh::new(&[(kind, least)]), &[0]).map_err(|why| refusals.push(why)).is_ok()
    };
    let kinds: Vec<Kind> = Kind::ALL.into_iter().filter(&mut applies).collect();

    let all = factorisations(ranks, kinds.len());
    let mut tried: BTreeMap<Counts, Option<Trial>> = BTreeMap::new();
    let mut next = if all.len() <= FEW { all.clone() } else { starts(&primes, kinds.len()) };
    while !next.is_empty() {
        for counts in next {
            planner.options.report("choosing how to split", tried.len() as u64, all.len().min(MOST_TRIED) as u64);
            let trial = match planner.trial(&kinds.iter().copied().zip(counts.clone()).collect::<Vec<_>>()) {
                Err(Error::Options(why)) => {
                    refusals.push(why);
                    None
                }
                trial => Some(trial?),
            };
            tried.insert(counts, trial);
        }
        let best = tried.iter().filter_map(|(counts, it)| Some((counts, it.as_ref()?))).min_by(|a, b| order(a.1, b.1));
        let untried = all.iter().filter(|counts| tried.len() < MOST_TRIED && !tried.contains_key(*counts)).cloned();
        next = match best {
            Some((best, _)) => untried.filter(|counts| are_neighbours(best, counts)).take(1).collect(),
            None => untried.take(1).collect(),
        };
    }

    let mut trials: Vec<Trial> = tried.into_values().flatten().collect();
    trials.sort_by(order);
    if trials.is_empty() {
        refusals.dedup();
        let reasons: String = refusals.iter().take(Kind::ALL.len()).map(|why| format!("\n  {why}")).collect();
        return Err(Error::Options(format!("there is no way to split this model over {ranks} ranks:{reasons}")));
    }
    let candidate = |trial: &Trial| Candidate {
        shard: if ranks == 1 { "auto=1".into() } else { trial.mesh.to_string() },
        ms: trial.seconds.iter().map(|seconds| seconds * 1e3).collect(),
        memory_bytes: trial.memory.iter().copied().max().unwrap_or(0),
        fits: trial.excess.is_none(),
    };
    let choice = Choice {
        cluster: planner.seating.cluster.origin.clone(),
        sizes: planner.workloads.iter().map(|workload| workload.dynamic.clone()).collect(),
        candidates: trials.iter().map(candidate).collect(),
    };
    Ok((trials.swap_remove(0), choice))
}

/// What fits comes first. Times are multiplied, so that a tenth gained on a small batch weighs as on a large one.
fn order(a: &Trial, b: &Trial) -> Ordering {
    let [a_time, b_time] = [a, b].map(|trial| trial.seconds.iter().product::<f64>());
    a.times_over().total_cmp(&b.times_over()).then(a_time.total_cmp(&b_time))
}

/// Every way to write a number as a product of so many factors, in order.
fn factorisations(number: usize, factors: usize) -> Vec<Counts> {
    if factors == 0 {
        return vec![vec![]; usize::from(number == 1)];
    }
    let with_last = |last: usize| {
        factorisations(number / last, factors - 1).into_iter().map(move |others| [others, vec![last]].concat())
    };
    (1..=number).filter(|&last| number.is_multiple_of(last)).flat_map(with_last).collect()
}

/// In rising order, with their repeats.
fn primes(mut number: usize) -> Vec<usize> {
    let least =
        std::iter::from_fn(|| (2..=number).find(|&it| number.is_multiple_of(it)).inspect(|prime| number /= prime));
    least.collect()
}

/// All kinds evenly, and the one that exchanges the least alone.
fn starts(primes: &[usize], kinds: usize) -> Vec<Counts> {
    let dealt = |to: &dyn Fn(usize) -> usize| {
        let mut counts = vec![1; kinds];
        primes.iter().enumerate().for_each(|(turn, prime)| counts[to(turn)] *= prime);
        counts
    };
    vec![dealt(&|turn| turn % kinds), dealt(&|_| kinds - 1)]
}

/// Whether one prime factor moves from one kind to another.
fn are_neighbours(a: &[usize], b: &[usize]) -> bool {
    let changed: Vec<_> = a.iter().zip(b).filter(|(a, b)| a != b).collect();
    let [(&a, &b), _] = changed[..] else { return false };
    a.max(b).is_multiple_of(a.min(b)) && primes(a.max(b) / a.min(b)).len() == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_factorisation_is_listed_once_and_can_be_reached() {
        assert_eq!(factorisations(6, 2), [[6, 1], [3, 2], [2, 3], [1, 6]]);
        let all = factorisations(256 * 3, 3);
        assert_eq!(all.len(), 45 * 3);
        let mut reached = starts(&primes(256 * 3), 3);
        assert_eq!(reached, [[8, 8, 12], [1, 1, 768]]);
        while let Some(new) = all.iter().find(|a| !reached.contains(a) && reached.iter().any(|b| are_neighbours(a, b)))
        {
            reached.push(new.clone());
        }
        assert_eq!(reached.len(), all.len());
        assert!(!are_neighbours(&[4, 1, 1], &[1, 4, 1]) && !are_neighbours(&[4, 1, 1], &[1, 2, 2]));
    }
}
