//! Collectives from a graph to the transport, with a graph written out for each rank.

use onrush_artifact::Step;
use onrush_ir::graph::{Carried, Loop};
use onrush_ir::{Binary, Condition, Fragment, Group, Op, Requirement, Unary};
use tempfile::TempPath;

use super::*;
use crate::ranks::Job;

pub const PAIR: Group = Group { stride: 1, size: 2 };

/// An artifact of a graph for each rank. They draw the same weights, in the order in which they ask for them.
pub fn sharded(ranks: u32, options: &Options, build: impl Fn(&mut Case, u32) -> Vec<Value>) -> TempPath {
    let program = |rank| {
        let mut case = Case::new(0);
        let outputs = build(&mut case, rank);
        let mut model = case.model(&outputs);
        if options.memory_budget.or(options.device_memory_budget).is_some() {
            model.inputs[0].shape.iter_mut().for_each(|extent| extent.max = 1);
        }
        pipeline::optimize(model, options).unwrap().0
    };
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    pipeline::write_ranks((0..ranks).map(program).collect(), &path, options).unwrap();
    path
}

/// Checks rank 0's outputs against those of a graph without collectives.
pub fn matches(job: &mut Job, sizes: &[[i64; 3]], whole: impl Fn(&mut Case) -> Vec<Value>) {
    let mut case = Case::new(0);
    let outputs = whole(&mut case);
    for &sizes in sizes {
        let feed = case.feed(sizes);
        let expected = interpret::run(&case.model(&outputs), &feed.iter().cloned().map(Some).collect::<Vec<_>>());
        for (found, expected) in job.run(&feed).unwrap().iter().zip(&expected.unwrap()) {
            assert_close(found, expected, 1e-5, &format!("{sizes:?}"));
        }
    }
}

fn scaled(case: &mut Case, x: Value, factor: u32) -> Value {
    let factor = case.graph.constant(Scalar::float(DType::F32, factor.into()));
    case.graph.binary(Binary::Mul, x, factor)
}

pub fn product(case: &mut Case, x: Value, columns: usize) -> Value {
    let depth = case.graph.shape(x)[1].known().unwrap() as usize;
    let matrix = case.weight(DType::F32, &[depth, columns]);
    case.graph.contract(x, matrix)
}

#[test]
fn each_collective_reaches_the_members_of_its_group() {
    exchange_in_groups(&Options::default());
}

pub fn exchange_in_groups(options: &Options) {
    let [a, b, _] = sizes();
    let (far, all) = (Group { stride: 2, size: 2 }, Group { stride: 1, size: 4 });
    let rows = |rank: u32| Dim::min(&a, i64::from(rank));
    let path = sharded(4, options, |case, rank| {
        let x = case.input(DType::F32, &[a.clone(), b.clone()]);
        let own = scaled(case, x, 1 << rank);
        let graph = &mut case.graph;
        let (turned, part) = (graph.transpose(own, &[1, 0]), graph.narrow(own, 0, 0, rows(rank)));
        let ty = graph[own].ty.clone();
        let relayed = match rank {
            0 => graph.receive(all, 3, ty.clone()),
            3 => (graph.send(own, far, 0), graph.send(x, all, 0), own).2,
            1 => graph.receive(far, 1, ty.clone()),
            _ => own,
        };
        vec![
            graph.all_reduce(own, PAIR),
            graph.all_reduce(turned, far),
            graph.all_gather(part, all, (0..4).map(rows).collect()),
            graph.shift(own, all, (rank + 1) % 4, (rank + 3) % 4, ty.clone()),
            graph.shift(relayed, PAIR, 1 - rank % 2, 1 - rank % 2, ty),
            relayed,
        ]
    });
    matches(&mut Job::start(&path, 4), &[[5, 7, 1], [2, 3, 1], [0, 3, 1], [4, 0, 1]], |case| {
        let x = case.input(DType::F32, &[a.clone(), b.clone()]);
        let part = |rank: u32| {
            let own = scaled(case, x, 1 << rank);
            case.graph.narrow(own, 0, 0, rows(rank))
        };
        let parts: Vec<_> = (0..4).map(part).collect();
        let [near, far, last] = [1 + 2, 1 + 4, 8].map(|factor| scaled(case, x, factor));
        vec![near, case.graph.transpose(far, &[1, 0]), case.graph.concat(&parts, 0), last, last, x]
    });
}

#[test]
fn an_all_reduce_adds_any_type() {
    add_each_type(&Options::default());
}

pub fn add_each_type(options: &Options) {
    let dtypes = [DType::F16, DType::F64, DType::U8, DType::I32, DType::U64];
    let inputs = |case: &mut Case| dtypes.map(|dtype| case.input(dtype, &[sizes()[0].clone()]));
    let path = sharded(2, options, |case, _| inputs(case).map(|x| case.graph.all_reduce(x, PAIR)).into());
    let whole = |case: &mut Case| inputs(case).map(|x| case.graph.binary(Binary::Add, x, x)).into();
    matches(&mut Job::start(&path, 2), &[[37, 1, 1]], whole);
}

#[test]
fn a_loop_exchanges_in_each_round() {
    let [a, b, _] = sizes();
    let doubling = |case: &mut Case, double: &dyn Fn(&mut Graph, Value) -> Value| {
        let ty = Type::new(DType::F32, [a.clone()]);
        let (x, mut body, round) = (case.input(ty.dtype, &ty.shape), Graph::default(), Symbol::variable(0));
        let carried = body.input(0, ty.clone());
        body.outputs = vec![double(&mut body, carried)];
        let next = Dim::from(&round) + 1;
        let variables = vec![Carried { symbol: round, initial: Dim::ZERO, next: next.clone() }];
        let repeat = Loop { condition: Condition::AtMost(next, b.clone()), body: body.into(), variables };
        let repeat = case.graph.add(Op::Loop(repeat.into()), &[x], Type::nothing());
        vec![case.graph.add(Op::Result(0), &[repeat], ty)]
    };
    let path = sharded(2, &Options::default(), |case, _| doubling(case, &|body, x| body.all_reduce(x, PAIR)));
    let mut job = Job::start(&path, 2);
    matches(&mut job, &[[6, 3, 1], [6, 0, 1]], |case| doubling(case, &|body, x| body.binary(Binary::Add, x, x)));
    let sums = job.take_traffic().into_iter().filter(|sent| sent.rank == 0 && sent.kind == "all_reduce");
    assert_eq!(sums.map(|sent| sent.bytes).collect::<Vec<_>>(), [24; 3]);
}

/// The kernels, copies, starts and finishes of a plan.
fn timeline(case: &Case, outputs: &[Value]) -> String {
    let mut options = case.options.clone();
    options.disabled.push(onrush::Pass::Simplify);
    let lowered = pipeline::lower(&pipeline::optimize(case.model(outputs), &options).unwrap().0, &options);
    let name = |step: &Step| match step {
        Step::Dispatch(dispatch) => Some(dispatch.nodes.join("+")),
        Step::Copy { .. } => Some("copy".into()),
        Step::Start(id) => Some(format!("<{}", id.0)),
        Step::Finish(id) => Some(format!("{}>", id.0)),
        _ => None,
    };
    lowered.entries[0].plans[0].steps.iter().filter_map(name).collect::<Vec<_>>().join(" ")
}

fn named_product(case: &mut Case, name: &str, x: Value) -> Value {
    case.graph.origin = name.into();
    product(case, x, 16)
}

#[test]
fn work_that_a_collective_does_not_need_is_done_while_it_is_in_flight() {
    let mut case = Case::new(0);
    let x = case.input(DType::F32, &[sizes()[0].clone(), 16.into()]);
    let before = named_product(&mut case, "before", x);
    let partial = named_product(&mut case, "partial", x);
    let sum = case.graph.all_reduce(partial, PAIR);
    let user = named_product(&mut case, "user", sum);
    let after = named_product(&mut case, "after", x);
    // With the addition as its epilogue, this product would have to wait.
    let beside = named_product(&mut case, "beside", x);
    case.graph.origin = "add".into();
    let joined = case.graph.binary(Binary::Add, beside, sum);
    assert_eq!(timeline(&case, &[before, user, after, joined]), "partial <0 before after beside 0> user add");
    // An operand that is needed afterwards is not overwritten.
    assert_eq!(timeline(&case, &[partial, user]), "partial copy <0 0> user");
}

#[test]
fn a_ring_works_on_one_block_while_the_next_arrives_and_a_send_waits_until_the_end() {
    let mut case = Case::new(0);
    let mut block = case.input(DType::F32, &[sizes()[0].clone(), 16.into()]);
    let (ty, mut outputs) = (case.graph[block].ty.clone(), vec![]);
    for name in ["first", "second"] {
        outputs.push(named_product(&mut case, name, block));
        block = case.graph.shift(block, PAIR, 1, 1, ty.clone());
    }
    case.graph.send(outputs[0], PAIR, 1);
    outputs.push(named_product(&mut case, "third", block));
    assert_eq!(timeline(&case, &outputs), "<0 first 0> <1 <2 second 1> third 2>");
}

#[test]
fn collectives_go_with_streamed_weights_and_tiled_activations() {
    let block = |case: &mut Case, double: &dyn Fn(&mut Graph, Value) -> Value| {
        let mut x = case.input(DType::F32, &[1536.into(), 8.into()]);
        for _ in 0..2 {
            let wide = product(case, x, 2048);
            let wide = case.graph.unary(Unary::Tanh, wide);
            let partial = product(case, wide, 8);
            x = double(&mut case.graph, partial);
        }
        let bias = case.weight(DType::F32, &[1536, 8]);
        vec![x, double(&mut case.graph, bias)]
    };
    let mut options = Options::default();
    options.memory_budget = Some(31 << 20);
    let path = sharded(2, &options, |case, _| block(case, &|graph, x| graph.all_reduce(x, PAIR)));
    let mut job = Job::start(&path, 2);
    let steps = &job.model.artifact().manifest().entries[0].plans[0].steps;
    assert_eq!(steps.iter().filter(|step| matches!(step, Step::Loop { .. })).count(), 2);

    let mut case = Case::new(0);
    let outputs = block(&mut case, &|graph, x| graph.binary(Binary::Add, x, x));
    let feed = case.feed([1; 3]);
    let expected = run(&compile(case.model(&outputs), &Options::default()), &feed, 1).unwrap();
    for (found, expected) in job.run(&feed).unwrap().iter().zip(&expected) {
        assert_close(found, expected, 1e-4, "a budget");
    }
}

#[test]
fn an_input_goes_only_to_the_ranks_that_read_it() {
    let path = sharded(3, &Options::default(), |case, rank| {
        let [all, some, first] = [100, 200, 300].map(|size| case.input(DType::I32, &[size.into()]));
        vec![all, [some, all, some][rank as usize], if rank == 0 { first } else { all }]
    });
    let mut job = Job::start(&path, 3);
    matches(&mut job, &[[1; 3]], |case| [100, 200, 300].map(|size| case.input(DType::I32, &[size.into()])).into());
    let large = job.take_traffic().into_iter().filter(|sent| sent.bytes >= 400);
    assert_eq!(large.map(|sent| (sent.kind, sent.bytes)).collect::<Vec<_>>(), [("broadcast", 400), ("send", 800)]);
}

#[test]
fn a_call_fails_if_any_rank_refuses_it_even_after_its_last_message() {
    let path = sharded(2, &Options::default(), |case, rank| {
        let x = case.input(DType::F32, &[sizes()[0].clone()]);
        let sum = case.graph.all_reduce(x, PAIR);
        if rank == 1 {
            let condition = Condition::AtMost(sizes()[0].clone(), 3.into());
            case.graph.require(Requirement { condition, message: vec![Fragment::Text("too long".into())] });
        }
        vec![sum]
    });
    let (mut job, mut case) = (Job::start(&path, 2), Case::new(0));
    case.input(DType::F32, &[sizes()[0].clone()]);
    // What rank 0 refuses by itself leaves the others as they were.
    assert!(job.run(&case.feed([3, 1, 1])[..1]).unwrap_err().contains("input 'x1' is missing"));
    job.run(&case.feed([3, 1, 1])).unwrap();
    assert_eq!(job.run(&case.feed([4, 1, 1])).unwrap_err(), "too long");
    assert!(job.session.run(&[]).is_err());
}

#[test]
fn ranks_refuse_artifacts_that_differ_in_their_weights() {
    let [first, second] = [3, 5].map(|factor| {
        sharded(2, &Options::default(), |case, _| {
            let weight = case.weight(DType::F32, &[64]);
            vec![scaled(case, weight, factor)]
        })
    });
    assert!(Job::of(&[&first, &second]).err().unwrap().starts_with("ranks 0 and 1 have loaded different artifacts"));
}

#[test]
fn every_rank_follows_steps_truncation_and_resets() {
    let mut options = Options::default();
    options.states = vec![("x1".into(), "y0".into())];
    let path = sharded(2, &options, |case, _| {
        let [past, new] = [1, 2].map(|input| case.input(DType::I64, &[Symbol::axis(input, 0, "n").into()]));
        let cache = case.graph.concat(&[past, new], 0);
        vec![cache, case.graph.all_reduce(cache, PAIR)]
    });
    let numbers =
        |all: &[i64]| Tensor::collect(DType::I64, &[all.len()], all.iter().map(|&it| Scalar::int(DType::I64, it)));
    let unused = Tensor::new(DType::Bool, &[0; 3][..], vec![]);
    let step =
        |job: &mut Job, new: &[i64]| job.step(&[("x0", &unused), ("x2", &numbers(new))]).map(|mut it| it.remove(0));
    let mut job = Job::start(&path, 2);
    assert_eq!(step(&mut job, &[1, 2]), Ok(numbers(&[2, 4])));
    assert_eq!(step(&mut job, &[3]), Ok(numbers(&[2, 4, 6])));
    job.session.truncate(1).unwrap();
    assert_eq!(job.run(&[unused.clone(), numbers(&[7]), numbers(&[8])]).unwrap()[1], numbers(&[14, 16]));
    assert_eq!(step(&mut job, &[5]), Ok(numbers(&[2, 10])));

    let given = job.step(&[("x0", &unused), ("x1", &numbers(&[1])), ("x2", &numbers(&[1]))]).unwrap_err();
    let refusals =
        [given, job.session.state("x1").unwrap_err().to_string(), job.session.try_clone().unwrap_err().to_string()];
    assert!(refusals.iter().all(|refusal| refusal.contains("spread over 2 ranks")), "{refusals:?}");

    let first = std::mem::replace(&mut job.session, Session::new(&job.model));
    assert_eq!(step(&mut job, &[9]), Ok(numbers(&[18])));
    job.session = first;
    assert!(step(&mut job, &[1]).unwrap_err().contains("another has stepped since"));
    job.session.reset();
    assert_eq!(step(&mut job, &[4]), Ok(numbers(&[8])));
}
