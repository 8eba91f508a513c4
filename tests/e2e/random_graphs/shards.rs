//! Random graphs, split over ranks in random ways.

use fastrand::Rng;
use onrush::{Options, pipeline};

use super::generator::{Case, Generator};
use super::{assert_agrees, case, seeds};
use crate::ranks::Job;

const SHARDS: &[&str] = &[
    "tensor=2",
    "tensor=3",
    "data=2",
    "data=3",
    "sequence=2",
    "pipeline=2",
    "data=2,tensor=2",
    "sequence=2,tensor=2",
    "data=2,sequence=2",
    "pipeline=2,tensor=2",
    "pipeline=2,data=2",
];

#[test]
fn sharded_code_agrees_with_the_interpreter() {
    check_splits(200..260, SHARDS, case);
}

/// These graphs are long enough to have a product for each stage.
#[test]
fn pipelines_agree_with_the_interpreter() {
    let case = |seed| (Options::default(), Generator::longer_case(Rng::with_seed(seed), false, 16));
    check_splits(260..272, &["pipeline=2", "pipeline=3", "pipeline=4"], case);
}

/// A graph is split in the first way that finds something to split in it.
fn check_splits(usual: std::ops::Range<u64>, shards: &[&str], case: fn(u64) -> (Options, Case)) {
    let is_split = |&seed: &u64| {
        let ((mut options, case), file) = (case(seed), tempfile::NamedTempFile::new().unwrap());
        let mut shards = shards.to_vec();
        Rng::with_seed(seed).shuffle(&mut shards);
        shards.into_iter().any(|shard| {
            options.shard = Some(shard.parse().unwrap());
            let context = format!("seed {seed}, {shard}, without {:?}\n{}", options.disabled, case.model);
            match pipeline::compile(case.model.clone(), file.path(), &options) {
                Err(onrush::Error::Options(_)) => return false,
                result => result.unwrap_or_else(|error| panic!("{error}\n{context}")),
            };
            println!("seed {seed}, {shard}");
            for inputs in &case.runs {
                // A job does not outlive a refused input.
                let mut job = Job::start(file.path(), options.shard.as_ref().unwrap().ranks() as u32);
                assert_agrees(&case, inputs, job.run(inputs), &context);
            }
            true
        })
    };
    let outcomes = seeds(usual).map(|seed| (seed, std::panic::catch_unwind(|| is_split(&seed)).ok()));
    let outcomes: Vec<_> = outcomes.collect();
    let failed: Vec<u64> = outcomes.iter().filter(|(_, outcome)| outcome.is_none()).map(|(seed, _)| *seed).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    let split = outcomes.iter().filter(|(_, outcome)| *outcome == Some(true)).count();
    println!("{split} of {} were split", outcomes.len());
    assert!(split >= outcomes.len() / 3);
}
