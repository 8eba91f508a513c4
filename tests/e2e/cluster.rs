//! The cost model's choices, where the right one is obvious. Nothing here is timed.

use onrush::cluster::Prediction;
use onrush::{Cluster, Error, Options, Report, pipeline};
use onrush_ir::{DType, Dim, Graph, Model, Scalar, Symbol, Tensor, Type, Unary, Weight};

use crate::models;

const WIDTH: usize = 512;
const LAYERS: usize = 12;
const WEIGHT_BYTES: u64 = (LAYERS * WIDTH * WIDTH * 4) as u64;

const FAST: &str = "[node]\ncount = 256\n[network]\nlatency = \"1us\"\nbandwidth = \"100 GB/s\"";
const SLOW: &str = "[node]\ncount = 256\n[network]\nlatency = \"2ms\"\nbandwidth = \"100 MB/s\"";

/// Products of `[batch, 64, WIDTH]`.
fn perceptron() -> Model {
    let ty = Type::new(DType::F32, [Dim::from(Symbol::axis(0, 0, "batch")), 64.into(), Dim::new(WIDTH as i64)]);
    let (mut graph, mut rng) = (Graph::default(), fastrand::Rng::with_seed(0));
    let mut x = graph.input(0, ty.clone());
    for _ in 0..LAYERS {
        let diagonals = (0..2 * WIDTH).map(|_| Scalar::float(DType::F32, (rng.f64() - 0.5) / 8.0));
        let diagonals = Weight::new("w", Tensor::collect(DType::F32, &[2 * WIDTH], diagonals));
        let matrix = graph.constant(diagonals.view(&[WIDTH, WIDTH], 0, &[1, 1]));
        let product = graph.contract(x, matrix);
        x = graph.unary(Unary::Tanh, product);
    }
    graph.outputs = vec![x];
    models::of_graph(graph, &[ty])
}

fn options(shard: &str, cluster: &str, batch: Option<i64>) -> Options {
    let (file, mut options) = (tempfile::NamedTempFile::new().unwrap(), Options::default());
    std::fs::write(&file, cluster).unwrap();
    options.cluster = Some(Cluster::read(file.path()).unwrap());
    options.shard = Some(shard.parse().unwrap());
    options.typical.extend(batch.map(|batch| ("x0[0]".to_owned(), batch)));
    options
}

fn predicted(shard: &str, cluster: &str, batch: Option<i64>) -> Prediction {
    Prediction::of_model(perceptron(), &options(shard, cluster, batch)).unwrap()
}

fn compiled(options: &Options) -> Result<(Report, tempfile::TempPath), Error> {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    Ok((pipeline::compile(perceptron(), &path, options)?, path))
}

/// Two nodes, each with these keys.
fn pair(first: &str, second: &str) -> String {
    format!("[[node]]\n{first}\n[[node]]\n{second}\n")
}

#[test]
fn fast_links_split_the_products_and_slow_ones_the_batch() {
    assert_eq!(predicted("auto=2", FAST, Some(1)).shard, "tensor=2");
    assert_eq!(predicted("auto=2", SLOW, Some(256)).shard, "data=2");
}

#[test]
fn an_open_batch_is_split_in_a_way_that_also_helps_one_sample() {
    let prediction = predicted("auto=2", FAST, None);
    let batches: Vec<i64> = prediction.choice.unwrap().sizes.iter().map(|sizes| sizes["x0[0]"]).collect();
    assert_eq!(batches, [1, 8]);
    assert!(prediction.ms < 0.6 * prediction.unsharded_ms.unwrap());
}

#[test]
fn memory_rules_out_copies_of_the_weights_and_then_everything() {
    let with = |memory: u64| SLOW.replace("count", &format!("memory = \"{memory}B\"\ncount"));
    let prediction = predicted("auto=2", &with(WEIGHT_BYTES * 4 / 5), Some(8));
    assert_eq!(prediction.shard, "pipeline=2");
    let candidates = prediction.choice.unwrap().candidates;
    assert!(candidates.iter().any(|candidate| candidate.shard == "data=2" && !candidate.fits), "{candidates:?}");

    for (shard, how) in [("auto=2", "even with"), ("tensor=2", "with tensor=2,")] {
        let error = compiled(&options(shard, &with(WEIGHT_BYTES / 3), Some(1))).unwrap_err().to_string();
        assert!(error.contains(&format!("does not fit the nodes' `memory`: {how}")), "{error}");
        assert!(predicted(shard, &with(WEIGHT_BYTES / 3), Some(1)).rows.iter().all(|row| !row.fits));
    }
}

#[test]
fn a_node_of_twice_the_speed_gets_twice_the_share() {
    let cluster = pair("gflops = 200\nmemory_bandwidth = \"40 GB/s\"", "gflops = 100\nmemory_bandwidth = \"20 GB/s\"");
    for (kind, weights) in [("tensor", 2.0), ("pipeline", 2.0), ("data", 1.0)] {
        let rows = predicted(&format!("{kind}=2"), &cluster, Some(12)).rows;
        let ratio = rows[0].weight_bytes as f64 / rows[1].weight_bytes as f64;
        assert!((ratio / weights - 1.0).abs() < 0.1, "{kind}: {rows:?}");
        assert!((rows[0].compute_ms / rows[1].compute_ms - 1.0).abs() < 0.1, "{kind}: {rows:?}");
    }
}

#[test]
fn a_share_shrinks_until_it_fits_its_node_and_the_results_stay_right() {
    let room = WEIGHT_BYTES / 3;
    let cluster = pair("", &format!("memory = \"{room}B\""));
    let feed = [Tensor::collect(
        DType::F32,
        &[1, 64, WIDTH],
        (0..64 * WIDTH).map(|at| Scalar::int(DType::F32, at as i64 % 5)),
    )];
    let run = |shard: &str, ranks: u32| {
        let (report, path) = compiled(&options(shard, &cluster, Some(1))).unwrap();
        (report, crate::ranks::Job::start(&path, ranks).run(&feed).unwrap().remove(0))
    };
    let results = ["tensor=2", "pipeline=2"].map(|shard| run(shard, 2));
    for (report, _) in &results {
        assert!((room / 2..room).contains(&report.parts[1].weight_bytes), "{report:?}");
    }
    assert!(results[0].1.floats().zip(results[1].1.floats()).all(|(a, b)| (a - b).abs() < 1e-4));
}

#[test]
fn an_artifact_is_predicted_as_its_model_is_and_is_the_same_each_time() {
    let options = options("auto=4", FAST, Some(2));
    let [(report, first), (_, second)] = [(); 2].map(|()| compiled(&options).unwrap());
    assert!(std::fs::read(&first).unwrap() == std::fs::read(second).unwrap());
    let file = onrush_artifact::Container::open(&first).unwrap();
    let parts: Vec<_> = (0..4).map(|part| file.part(part).unwrap()).collect();
    let (found, chosen) = (Prediction::of_artifact(&parts, &options).unwrap(), &report.choice.unwrap().candidates[0]);
    assert_eq!((&found.shard, found.ms), (&chosen.shard, chosen.ms[0]));
    assert_eq!(found.ms, Prediction::of_model(perceptron(), &options).unwrap().ms);
}

#[test]
fn a_large_cluster_is_planned_by_a_few_ranks_and_shown_in_a_few_rows() {
    let prediction = predicted("tensor=4,data=64", FAST, Some(64));
    assert!(prediction.rows.len() <= 4 && prediction.notes[0].starts_with("4 ranks were planned"), "{prediction:?}");
    assert_eq!(prediction.rows.iter().map(|row| row.ranks.len()).sum::<usize>(), 256);
    // Every rank does what one does in a team that has one sample.
    let team = predicted("tensor=4", FAST, Some(1)).rows;
    let last = &prediction.rows[prediction.rows.len() - 1];
    assert_eq!((last.weight_bytes, last.collectives["all_reduce"]), (WEIGHT_BYTES / 4, LAYERS / 2));
    assert!((last.compute_ms / team[team.len() - 1].compute_ms - 1.0).abs() < 0.02);
}

#[test]
fn a_search_among_many_ways_finds_the_best_without_trying_all() {
    let choice = predicted("auto=64", FAST, Some(16)).choice.unwrap();
    assert!(choice.candidates.len() < 28 && choice.candidates[0].shard == "tensor=4,data=16", "{choice:?}");
}
