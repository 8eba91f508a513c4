//! Pipelines on ranks whose sends block, against the interpreter.

use onrush_ir::graph::{Carried, If, Loop, Merged};
use onrush_ir::{Binary, Condition, Fragment, MAX_ELEMENTS, Op, Reducer, Requirement, Unary};
use tempfile::TempPath;

use super::*;
use crate::ranks::Job;

const WIDTH: i64 = 48;
const LAYER_BYTES: u64 = (WIDTH * WIDTH * 4) as u64;

struct Sharded {
    model: Model,
    path: TempPath,
    job: Job,
    /// How many layers' weights each rank has.
    layers: Vec<u64>,
}

impl Sharded {
    fn new(model: Model, options: &Options, shard: &str) -> Sharded {
        let (mut options, path) = (options.clone(), tempfile::NamedTempFile::new().unwrap().into_temp_path());
        options.shard = Some(shard.parse().unwrap());
        let report = pipeline::compile(model.clone(), &path, &options).unwrap();
        let layers: Vec<u64> = report.parts.iter().map(|part| part.weight_bytes / LAYER_BYTES).collect();
        Sharded { job: Job::start(&path, layers.len() as u32), model, path, layers }
    }

    /// Compares the outputs, or the refusal, with the interpreter's.
    fn check(&mut self, feed: &[Tensor]) {
        let context = format!("{} ranks, {:?}", self.layers.len(), feed[0].shape());
        match interpreted(&self.model, feed) {
            Ok(expected) => {
                let found = self.job.run(feed).unwrap_or_else(|error| panic!("{error}, with {context}"));
                found.iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected, 1e-3, &context));
            }
            Err(refusal) => {
                let error = self.job.run(feed).unwrap_err();
                assert!(error.contains(&refusal.to_string()), "{error}");
                self.job = Job::start(&self.path, self.layers.len() as u32);
            }
        }
    }
}

/// Rows of a batch, which each have a sequence. They take the place of the input that only gives sizes.
fn rows(case: &mut Case) -> Value {
    let [batch, length, _] = sizes();
    case.inputs.clear();
    case.input(DType::F32, &[batch, length, WIDTH.into()])
}

/// Each has a matrix of its own, scaled so that errors do not grow.
fn layers(graph: &mut Graph, rng: &mut Rng, x: Value, count: usize) -> Value {
    (0..count).fold(x, |x, _| {
        let elements = (0..WIDTH * WIDTH).map(|_| Scalar::float(DType::F32, (rng.f64() - 0.5) * 0.6));
        let matrix = graph.constant(Weight::new("w", Tensor::collect(DType::F32, &[WIDTH as usize; 2], elements)));
        let product = graph.contract(x, matrix);
        graph.unary(Unary::Tanh, product)
    })
}

/// Four layers with a skip over all but the first. The outputs are the last layer's, the second's with its batch on
/// another axis, and one that is the same for every row.
fn skipping(case: &mut Case) -> Model {
    let (x, other) = (rows(case), case.input(DType::F32, &[3.into()]));
    let Case { graph, rng, .. } = case;
    let first = layers(graph, rng, x, 1);
    let second = layers(graph, rng, first, 1);
    let last = layers(graph, rng, second, 2);
    let outputs =
        [graph.binary(Binary::Add, first, last), graph.transpose(second, &[1, 2, 0]), graph.unary(Unary::Exp, other)];
    case.model(&outputs)
}

#[test]
fn micro_batches_cover_every_batch() {
    for shard in ["pipeline=2", "pipeline=3", "pipeline=4", "pipeline=2,data=3", "pipeline=2,tensor=2"] {
        let mut case = Case::new(0);
        let mut sharded = Sharded::new(skipping(&mut case), &case.options, shard);
        for sizes in [[8, 32, 0], [0, 32, 0], [1, 40, 0], [2, 0, 0], [7, 10, 0], [3, 2, 0], [101, 1, 0], [35, 33, 0]] {
            sharded.check(&case.feed(sizes));
        }
    }
}

#[test]
fn a_micro_batch_is_as_small_as_keeps_the_products_busy() {
    let on_cpus = [(8, 32, vec![1; 8]), (8, 4, vec![8]), (7, 14, vec![3, 3, 1]), (32, 40, vec![2; 16])];
    let streaming = [(8, 32, vec![8]), (15, 40, vec![8, 7])];
    for (budget, cases) in [(None, &on_cpus[..]), (Some(1 << 30), &streaming[..])] {
        let mut case = Case::new(0);
        let x = rows(&mut case);
        let y = layers(&mut case.graph, &mut case.rng, x, 2);
        let model = crate::limits::bound(&case.model(&[y]), [32, 40, WIDTH]);
        case.options.memory_budget = budget;
        let mut sharded = Sharded::new(model, &case.options, "pipeline=2");
        assert_eq!(sharded.layers, [1, 1]);
        for (batch, length, expected) in cases {
            sharded.job.take_traffic();
            sharded.check(&case.feed([*batch, *length, 0]));
            let sends = sharded.job.take_traffic().into_iter().filter(|sent| sent.rank == 1 && sent.kind == "send");
            assert_eq!(sends.map(|sent| sent.bytes as i64 / (length * WIDTH * 4)).collect::<Vec<_>>(), *expected);
        }
    }
}

#[test]
fn stages_run_on_gpus() {
    let mut case = Case::on_gpu(0);
    let mut sharded = Sharded::new(skipping(&mut case), &case.options, "pipeline=3");
    [[13, 40, 0], [0, 3, 0]].into_iter().for_each(|sizes| sharded.check(&case.feed(sizes)));
}

#[test]
fn a_size_that_comes_from_data_reaches_the_later_stages_with_its_check() {
    let mut case = Case::new(1);
    let x = rows(&mut case);
    let Case { graph, rng, .. } = &mut case;
    let first = layers(graph, rng, x, 1);
    // As many rows stay as begin with a positive number, which makes the rows depend on each other.
    let (corner, zero) = (graph.narrow(first, 2, 0, 1), graph.constant(Scalar::zero(DType::F32)));
    let greatest = graph.reduce(Reducer::Max, corner, &[1]);
    let is_positive = graph.binary(Binary::Less, zero, greatest);
    let ones = graph.cast(is_positive, DType::I64);
    let count = graph.reduce(Reducer::Sum, ones, &[0]);
    let count = graph.measure(Symbol::variable(0).within(0, MAX_ELEMENTS), count);
    let message = vec![Fragment::Value(count.clone()), Fragment::Text(" rows are too many".into())];
    graph.require(Requirement { condition: Condition::AtMost(count.clone(), 9.into()), message });
    let kept = graph.narrow(first, 0, 0, count.min(&sizes()[0]));
    let outputs = [layers(graph, rng, kept, 3), graph.iota(&[count], 0)];

    for shard in ["pipeline=2", "pipeline=4"] {
        let mut sharded = Sharded::new(case.model(&outputs), &case.options, shard);
        for sizes in [[9, 1, 0], [0, 1, 0], [60, 2, 0], [5, 2, 0]] {
            sharded.check(&case.feed(sizes));
        }
    }
}

#[test]
fn a_model_that_is_one_branch_is_cut_inside_both_arms() {
    let mut case = Case::new(2);
    let (x, [batch, length, _]) = (rows(&mut case), sizes());
    let kept = Symbol::variable(0).within(0, MAX_ELEMENTS);
    let [then, otherwise] = [&length, &length.min(2)].map(|length| {
        let mut arm = Graph::default();
        let x = arm.input(0, case.graph[x].ty.clone());
        let x = arm.narrow(x, 1, 0, length);
        arm.outputs = vec![layers(&mut arm, &mut case.rng, x, 6)];
        arm.into()
    });
    let variables = vec![Merged { symbol: kept.clone(), then: length.clone(), otherwise: length.min(2) }];
    let branch = If { condition: Condition::AtMost(batch.clone(), 2.into()), then, otherwise, variables };
    let branch = case.graph.add(Op::If(branch.into()), &[x], Type::nothing());
    let y = case.graph.add(Op::Result(0), &[branch], Type::new(DType::F32, [batch, kept.into(), WIDTH.into()]));

    for (shard, layers) in [("pipeline=2", vec![6; 2]), ("pipeline=3", vec![4; 3])] {
        let mut sharded = Sharded::new(case.model(&[y]), &case.options, shard);
        assert_eq!(sharded.layers, layers);
        [[1, 5, 0], [3, 5, 0], [0, 1, 0]].into_iter().for_each(|sizes| sharded.check(&case.feed(sizes)));
    }
}

#[test]
fn a_model_that_is_mostly_one_loop_is_cut_inside_its_body() {
    let mut case = Case::new(3);
    let x = rows(&mut case);
    let Case { graph, rng, .. } = &mut case;
    let (first, mut body, round) = (layers(graph, rng, x, 1), Graph::default(), Symbol::variable(0).within(0, 3));
    let carried = body.input(0, graph[first].ty.clone());
    body.outputs = vec![layers(&mut body, rng, carried, 4)];
    let next = Dim::from(&round) + 1;
    let condition = Condition::AtMost(next.clone(), sizes()[1].min(3));
    let repeat =
        Loop { condition, body: body.into(), variables: vec![Carried { symbol: round, initial: Dim::ZERO, next }] };
    let repeat = graph.add(Op::Loop(repeat.into()), &[first], Type::nothing());
    let result = graph.add(Op::Result(0), &[repeat], graph[first].ty.clone());
    let y = layers(graph, rng, result, 1);

    for (shard, layers) in [("pipeline=2", vec![3, 3]), ("pipeline=4", vec![2, 1, 1, 2])] {
        let mut sharded = Sharded::new(case.model(&[y]), &case.options, shard);
        assert_eq!(sharded.layers, layers);
        [[2, 1, 0], [3, 5, 0], [2, 0, 0]].into_iter().for_each(|sizes| sharded.check(&case.feed(sizes)));
    }
}

/// Four layers that each add the greatest of all their results so far, which they keep in a cache. A last input, which
/// each step replaces, sums up the second layer's.
fn remembering(case: &mut Case) -> Model {
    let ([batch, new, _], past) = (sizes(), Dim::from(Symbol::axis(1, 1, "past")));
    let shape = |length: &Dim| [batch.clone(), length.clone(), WIDTH.into()];
    case.inputs.clear();
    let (mut x, mut outputs, mut hidden) = (case.input(DType::F32, &shape(&new)), vec![], vec![]);
    for _ in 0..4 {
        let (before, graph) = (case.input(DType::F32, &shape(&past)), &mut case.graph);
        let y = layers(graph, &mut case.rng, x, 1);
        outputs.push(graph.concat(&[before, y], 1));
        let greatest = graph.reduce(Reducer::Max, outputs[outputs.len() - 1], &[1]);
        let greatest = graph.broadcast(greatest, &shape(&new));
        x = graph.binary(Binary::Sub, y, greatest);
        hidden.push(x);
    }
    let (total, graph) = (case.input(DType::F32, &shape(&Dim::ONE)), &mut case.graph);
    let sum = graph.reduce(Reducer::Sum, hidden[1], &[1]);
    let total = graph.binary(Binary::Add, total, sum);
    let spread = graph.broadcast(total, &shape(&new));
    outputs.extend([total, graph.binary(Binary::Add, x, spread)]);
    case.options.states = vec![("x5".into(), "y4".into())];
    case.model(&outputs)
}

#[test]
fn each_cache_stays_on_its_stage_and_a_replaced_state_reaches_all() {
    for shard in ["pipeline=2", "pipeline=3", "pipeline=4", "pipeline=2,data=2"] {
        let mut case = Case::new(4);
        let mut sharded = Sharded::new(remembering(&mut case), &case.options, shard);
        let empty = |length| random(&mut Rng::with_seed(0), DType::F32, &[3, length, WIDTH as usize]);
        let zeros = Tensor::new(DType::F32, &[3, 1, WIDTH as usize], vec![0; 3 * 4 * WIDTH as usize]);
        let mut states = vec![empty(0), empty(0), empty(0), empty(0), zeros];
        for new in [37, 1, 2] {
            let x = random(&mut case.rng, DType::F32, &[3, new, WIDTH as usize]);
            let feed = [vec![x.clone()], states].concat();
            sharded.check(&feed);
            states = interpreted(&sharded.model, &feed).unwrap();

            sharded.job.take_traffic();
            assert_close(&sharded.job.step(&[("x0", &x)]).unwrap()[0], &states.pop().unwrap(), 1e-3, shard);
            let largest = sharded.job.take_traffic().iter().map(|sent| sent.bytes).max();
            assert!(new > 2 || largest <= Some(x.bytes().len().max(1024)), "a cache travels under {shard}");
        }
        assert_eq!(sharded.job.session.length(), 40);
    }
}
