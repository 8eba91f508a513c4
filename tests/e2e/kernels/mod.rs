//! Each family of kernel against the reference interpreter, on seeded random shapes, for each shape of vector unit and
//! on the simulated GPU.

mod attention;
mod channels;
mod collectives;
mod convolution;
mod emulated;
mod fusion;
mod gpu;
mod gpu_collectives;
mod gpu_product;
mod gpu_sparse;
mod grouped;
mod loops;
mod peers;
mod pieces;
mod pipelines;
mod product;
mod ring;
mod sparse;
mod spill;
mod tiles;
mod traffic;

use fastrand::Rng;
use onrush::runtime::{self, Session, TensorView, Threads};
use onrush::{Options, Target, pipeline};
use onrush_ir::{Cpu, DType, Dim, Graph, Model, Scalar, Symbol, Tensor, Type, Value, Weight, interpret};

use crate::models::interpreted;

/// Around the lanes of a vector, the height and width of a register tile, and a block of queries.
const AWKWARD: &[i64] = &[2, 3, 5, 6, 7, 9, 13, 15, 16, 17, 23, 25, 33, 47, 63, 64, 65, 79, 97, 130];

/// What a weight takes in each form, with its share of the scales.
const BITS_OF_FORMS: [(onrush::Weights, f64); 5] = {
    use onrush::Weights::*;
    [(Exact, 32.0), (F16, 16.0), (BF16, 16.0), (Int8, 8.5), (Int4, 4.5)]
};

/// The host's instructions with the schedules of other processors, and real older instruction sets where they run.
fn cpus() -> Vec<Target> {
    let shaped = |vector_bytes, vector_registers, l2_bytes| {
        Target::Cpu(Cpu { vector_bytes, vector_registers, l2_bytes, ..Cpu::host() })
    };
    let v3 = "x86-64-v3".parse::<Target>().unwrap();
    let runs_v3 = v3.cpu().unwrap().features.iter().all(|feature| Cpu::host().has(feature));
    vec![shaped(64, 32, 1 << 20), shaped(16, 32, 32 << 10), if runs_v3 { v3 } else { shaped(32, 16, 512 << 10) }]
}

/// A graph with three dynamic sizes, which an input of no other use sets.
struct Case {
    graph: Graph,
    inputs: Vec<Type>,
    rng: Rng,
    options: Options,
    /// What [`Case::check`] compiles for.
    targets: Vec<Target>,
    /// Relative to the largest finite element of an output.
    tolerance: f64,
    /// Changes the random inputs of a run.
    adjust: fn(&mut [Tensor], &mut Rng),
}

fn sizes() -> [Dim; 3] {
    [0, 1, 2].map(|axis| Symbol::axis(0, axis, ["a", "b", "c"][axis as usize]).into())
}

fn random(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let element = |_| match dtype {
        DType::Bool => Scalar::bool(rng.bool()),
        DType::I8 | DType::U8 => Scalar::from_bits(dtype, rng.u64(..)),
        _ if dtype.is_float() => Scalar::float(dtype, rng.f64() * 2.0 - 1.0),
        _ => Scalar::int(dtype, rng.i64(-3..20)),
    };
    Tensor::collect(dtype, shape, (0..shape.iter().product()).map(element))
}

impl Case {
    fn new(seed: u64) -> Case {
        let (inputs, rng) = (vec![Type::new(DType::Bool, sizes())], Rng::with_seed(seed));
        let (options, targets) = (Options::default(), [cpus(), vec![crate::gpu::target(seed)]].concat());
        Case { graph: Graph::default(), inputs, rng, options, targets, tolerance: 1e-5, adjust: |_, _| () }
    }

    /// A case for the GPU alone.
    fn on_gpu(seed: u64) -> Case {
        let mut case = Case { targets: vec![crate::gpu::target(seed)], ..Case::new(seed) };
        case.options.target = crate::gpu::target(seed);
        case
    }

    fn input(&mut self, dtype: DType, shape: &[Dim]) -> Value {
        self.inputs.push(Type::new(dtype, shape));
        self.graph.input(self.inputs.len() - 1, Type::new(dtype, shape))
    }

    fn data(&mut self, dtype: DType, shape: &[usize]) -> Weight {
        Weight::new("w", random(&mut self.rng, dtype, shape))
    }

    fn weight(&mut self, dtype: DType, shape: &[usize]) -> Value {
        let data = self.data(dtype, shape);
        self.graph.constant(data)
    }

    fn awkward(&mut self) -> i64 {
        AWKWARD[self.rng.usize(..AWKWARD.len())]
    }

    fn model(&self, outputs: &[Value]) -> Model {
        let mut graph = self.graph.clone();
        graph.outputs = outputs.to_vec();
        crate::models::of_graph(graph, &self.inputs)
    }

    /// The model that gives the right answers, which rounding the weights changes.
    fn reference(&self, outputs: &[Value]) -> Model {
        let (model, mut rounding) = (self.model(outputs), Options::default());
        if self.options.weights == onrush::Weights::Exact {
            return model;
        }
        rounding.weights = self.options.weights;
        pipeline::optimize(model, &rounding).unwrap().0.entries.swap_remove(0).1
    }

    fn lowered(&self, outputs: &[Value]) -> onrush_passes::Lowered {
        pipeline::lower(&pipeline::optimize(self.model(outputs), &self.options).unwrap().0, &self.options)
    }

    fn weight_bytes(&self, outputs: &[Value]) -> usize {
        weight_sizes(&self.lowered(outputs)).iter().sum()
    }

    /// The kind of each kernel that the plan dispatches, in order.
    fn dispatches(&self, outputs: &[Value]) -> Vec<&'static str> {
        let lowered = self.lowered(outputs);
        let kind = |step: &onrush_artifact::Step| match step {
            onrush_artifact::Step::Dispatch(dispatch) => Some(lowered.kernels[dispatch.kernel.index()].kind()),
            _ => None,
        };
        lowered.entries[0].plans[0].steps.iter().filter_map(kind).collect()
    }

    fn feed(&mut self, sizes: [i64; 3]) -> Vec<Tensor> {
        let size = |dim: &Dim| {
            dim.evaluate(|symbol| {
                sizes[self::sizes().iter().position(|size| size.as_symbol() == Some(symbol)).unwrap()]
            }) as usize
        };
        let shapes: Vec<Vec<usize>> = self.inputs.iter().map(|ty| ty.shape.iter().map(size).collect()).collect();
        let mut tensors: Vec<Tensor> =
            self.inputs.iter().zip(&shapes).map(|(ty, shape)| random(&mut self.rng, ty.dtype, shape)).collect();
        (self.adjust)(&mut tensors, &mut self.rng);
        tensors
    }

    /// Runs with each size 0 in turn, with all 1, with the given sizes, and with random awkward ones up to those.
    fn check(&mut self, kind: &str, outputs: &[Value], largest: [i64; 3]) {
        assert!(self.dispatches(outputs).contains(&kind), "no {kind} kernel among {:?}", self.dispatches(outputs));
        let mut runs = vec![[0, 3, 2], [2, 0, 3], [3, 2, 0], [1, 1, 1], [1, 2, 5], largest];
        runs.extend((0..4).map(|_| largest.map(|most| 1 + (self.awkward() - 1) % most)).collect::<Vec<_>>());

        // Each emulated run starts a process, so it has one of each kind of size.
        let runner = emulated::Runner::from_environment();
        if runner.is_some() {
            runs = [0, 4, 5, 6].map(|kind| runs[kind]).to_vec();
        }

        let (model, reference) = (self.model(outputs), self.reference(outputs));
        let feeds: Vec<Vec<Tensor>> = runs.iter().map(|&sizes| self.feed(sizes)).collect();
        let expected: Vec<_> = feeds.iter().map(|feed| interpreted(&reference, feed)).collect();

        if let Some(runner) = runner {
            return runner.check(self, &model, &feeds, &expected);
        }
        for target in &self.targets {
            let (mut options, _machine) = (self.options.clone(), crate::gpu::machine(target));
            let context = format!("{target:?}");
            options.target = target.clone();
            let compiled = compile(model.clone(), &options);
            for ((sizes, feed), expected) in runs.iter().zip(&feeds).zip(&expected) {
                let context = format!("{context}, sizes {sizes:?}\n{model}");
                let (found, expected) = match (run(&compiled, feed, 1), expected) {
                    (Ok(found), Ok(expected)) => (found, expected),
                    (Err(found), Err(interpret::Error::Refused(expected))) if found.to_string() == *expected => {
                        continue;
                    }
                    (found, expected) => {
                        panic!("{:?} instead of {:?}, {context}", found.err(), expected.as_ref().err())
                    }
                };
                assert_all_close(&found, expected, self.tolerance, &context);
                assert!(run(&compiled, feed, 5).unwrap() == found, "threads change the bits, {context}");
            }
        }
    }

    /// What the simulator counts for each kernel of one run on the GPU, whose results are checked too.
    fn counters(&mut self, outputs: &[Value], sizes: [i64; 3]) -> Vec<gpu_sim::KernelCounters> {
        let machine = crate::gpu::machine(&self.options.target).expect("the case is for a GPU");
        let (model, feed) = (self.model(outputs), self.feed(sizes));
        let expected = interpreted(&model, &feed).unwrap();
        let found = run(&compile(model, &self.options), &feed, 1).unwrap();
        assert_all_close(&found, &expected, self.tolerance, "counters");
        machine.take_counters().kernels
    }
}

fn compile(model: Model, options: &Options) -> runtime::Model {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.rush");
    pipeline::compile(model, &path, options).unwrap();
    runtime::Model::load(path).unwrap()
}

fn run(model: &runtime::Model, feed: &[Tensor], threads: usize) -> Result<Vec<Tensor>, runtime::Error> {
    let owned: Vec<runtime::Tensor> =
        feed.iter().map(|x| runtime::Tensor::from_bytes(x.dtype(), x.shape(), x.bytes()).unwrap()).collect();
    let named: Vec<(&str, TensorView)> =
        model.inputs().iter().zip(&owned).map(|(port, x)| (&port.name[..], x.view())).collect();
    let outputs = Session::with_threads(model, Threads::new(threads)).run(&named)?;
    Ok(outputs.iter().map(|y| Tensor::new(y.dtype(), y.shape(), y.bytes().to_vec())).collect())
}

/// The size of each weight as it is stored.
fn weight_sizes(lowered: &onrush_passes::Lowered) -> Vec<usize> {
    lowered.weights.iter().map(|weight| weight.len() * weight.dtype().size()).collect()
}

fn assert_all_close(found: &[Tensor], expected: &[Tensor], tolerance: f64, context: &str) {
    assert_eq!(found.len(), expected.len(), "{context}");
    found.iter().zip(expected).for_each(|(found, expected)| assert_close(found, expected, tolerance, context));
}

fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f64, context: &str) {
    assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()), "{context}");
    let largest = expected.iter().map(|x| x.to_f64().abs()).filter(|x| x.is_finite()).fold(1.0, f64::max);
    let allowed = if expected.dtype().is_float() { tolerance * largest } else { 0.0 };
    for (at, (a, b)) in found.iter().zip(expected.iter()).enumerate() {
        assert!(onrush::verify::distance(a, b) <= allowed, "element {at} is {a}, not {b}, with {context}");
    }
}

#[test]
fn every_family_compiles_and_links_for_every_target() {
    let mut case = Case::new(0);
    let [a, b, _] = sizes();
    let image = case.input(DType::F32, &[a.clone(), 32.into(), 12.into(), 12.into()]);
    let [q, k, v] = [(); 3].map(|()| case.input(DType::F32, &[a.clone(), b.clone(), 24.into()]));
    let bytes = case.input(DType::U8, &[a, 40.into()]);
    let (codes, half) = (case.weight(DType::I8, &[40, 20]), case.graph.cast(q, DType::F16));
    let outputs = [
        convolution::conv(&mut case, image, [32, 32, 3, 3], 1, 1, 1),
        case.graph.add(attention::op(None, false, false), &[q, k, v], case.graph[q].ty.clone()),
        case.graph.contract(bytes, codes),
        case.graph.sort(q, true),
        case.graph.unary(onrush_ir::Unary::Sin, half),
        case.graph.cast(q, DType::U64),
    ];
    for name in ["x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64", "cuda:sm_80", "cuda:sm_90"] {
        case.options.target = name.parse().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let report = pipeline::compile(case.model(&outputs), &folder.path().join("model.rush"), &case.options).unwrap();
        assert!(report.kernels >= outputs.len(), "{name}");
    }
}
