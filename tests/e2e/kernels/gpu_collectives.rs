//! Collectives on NCCL's stand-in, which faults on a missing event and wherever ranks disagree.

use onrush_ir::{Binary, Condition, Fragment, Reducer, Requirement};

use super::collectives::{PAIR, add_each_type, exchange_in_groups, matches, product, sharded};
use super::*;
use crate::ranks::Job;

fn on_gpus() -> Options {
    Case::on_gpu(0).options
}

#[test]
fn each_collective_reaches_the_members_of_its_group() {
    exchange_in_groups(&on_gpus());
}

#[test]
fn an_all_reduce_adds_any_type() {
    add_each_type(&on_gpus());
}

#[test]
fn any_type_is_gathered_and_shifted() {
    let (dtypes, [a, ..]) = ([DType::Bool, DType::BF16, DType::I16, DType::F64], sizes());
    let inputs = |case: &mut Case| dtypes.map(|dtype| case.input(dtype, std::slice::from_ref(&a)));
    let path = sharded(2, &on_gpus(), |case, rank| {
        let (inputs, graph, other) = (inputs(case), &mut case.graph, 1 - rank);
        let exchange = |x: Value| {
            let shifted = graph.shift(x, PAIR, other, other, graph[x].ty.clone());
            graph.all_gather(shifted, PAIR, vec![a.clone(); 2])
        };
        inputs.map(exchange).into()
    });
    matches(&mut Job::start(&path, 2), &[[7, 1, 1]], |case| inputs(case).map(|x| case.graph.concat(&[x, x], 0)).into());
}

/// Layers of two products, whose results are doubled.
fn layers(case: &mut Case, rows: Dim, width: usize, double: &dyn Fn(&mut Graph, Value) -> Value) -> Vec<Value> {
    let mut x = case.input(DType::F32, &[rows, 16.into()]);
    for _ in 0..3 {
        let wide = product(case, x, width);
        let wide = case.graph.unary(onrush_ir::Unary::Tanh, wide);
        let partial = product(case, wide, 16);
        // This keeps one layer from magnifying the rounding errors of the last.
        let factor = case.graph.constant(Scalar::float(DType::F32, 1.0 / width as f64));
        let partial = case.graph.binary(Binary::Mul, partial, factor);
        x = double(&mut case.graph, partial);
    }
    vec![x]
}

fn sum(graph: &mut Graph, x: Value) -> Value {
    graph.all_reduce(x, PAIR)
}

fn doubled(graph: &mut Graph, x: Value) -> Value {
    graph.binary(Binary::Add, x, x)
}

#[test]
fn the_kernels_between_collectives_are_replayed_and_the_host_waits_once() {
    let rows = || sizes()[0].clone();
    let path = sharded(2, &on_gpus(), |case, _| layers(case, rows(), 16, &sum));
    let mut job = Job::start(&path, 2);
    let machine = job.machine.take().unwrap();
    matches(&mut job, &[[3, 1, 1]; 3], |case| layers(case, rows(), 16, &doubled));
    machine.take_counters();
    matches(&mut job, &[[3, 1, 1]], |case| layers(case, rows(), 16, &doubled));
    let counters = machine.take_counters();
    assert_eq!([counters.collectives, counters.graph_launches, counters.syncs, counters.allocations], [3, 3, 1, 0]);

    drop(job);
    let left = machine.take_counters();
    assert_eq!([left.live_bytes, left.live_handles], [0, 0]);
}

#[test]
fn the_arena_may_grow_while_a_collective_is_in_flight() {
    let [a, b, _] = sizes();
    let build = |case: &mut Case, double: fn(&mut Graph, Value) -> Value| {
        let [x, y] = [&a, &b].map(|rows| case.input(DType::F32, &[rows.clone(), 16.into()]));
        let partial = product(case, x, 16);
        let (first, wide) = (double(&mut case.graph, partial), product(case, y, 64));
        let total = case.graph.reduce(Reducer::Max, wide, &[1]);
        vec![double(&mut case.graph, total), first]
    };
    let path = sharded(2, &on_gpus(), |case, _| build(case, sum));
    matches(&mut Job::start(&path, 2), &[[4, 2, 1], [4, 40, 1], [9, 90, 1]], |case| build(case, doubled));
}

#[test]
fn a_budget_holds_with_collectives_between_streamed_weights() {
    let (mut options, budget) = (on_gpus(), 640 << 10);
    options.device_memory_budget = Some(budget);
    // The weights take 768 KiB.
    let path = sharded(2, &options, |case, _| layers(case, 1.into(), 2048, &sum));
    let mut job = Job::start(&path, 2);
    matches(&mut job, &[[1; 3]; 2], |case| layers(case, 1.into(), 2048, &doubled));
    let counters = job.machine.as_ref().unwrap().take_counters();
    assert!(counters.peak_bytes <= budget && counters.collectives == 6, "{counters:?}");
}

#[test]
fn a_rank_that_waits_in_a_collective_learns_that_its_peer_has_failed() {
    let path = sharded(2, &on_gpus(), |case, rank| {
        let x = case.input(DType::F32, &[sizes()[0].clone()]);
        if rank == 1 {
            let condition = Condition::AtMost(sizes()[0].clone(), 3.into());
            case.graph.require(Requirement { condition, message: vec![Fragment::Text("too long".into())] });
        }
        vec![sum(&mut case.graph, x)]
    });
    let mut job = Job::start(&path, 2);
    let unused = runtime::Tensor::zeros(DType::Bool, &[4, 1, 1]).unwrap();
    let x = runtime::Tensor::zeros(DType::F32, &[4]).unwrap();
    let error = job.session.run(&[("x0", unused.view()), ("x1", x.view())]).unwrap_err().to_string();
    assert!(error.starts_with("NCCL cannot finish a collective: ") && error.contains("rank 1"), "{error}");
}
