//! Graphs for tests, written as formulas, and the comparison of a rewritten graph with its original.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use fastrand::Rng;
use itertools::{Itertools, izip};
use onrush_ir::dim::{dims, known_sizes};
use onrush_ir::graph::WindowAxis;
use onrush_ir::interpret::run_graph;
use onrush_ir::{Binary, DType, Dim, Graph, Op, Reducer, Scalar, ScalarOp, Tensor, Type, Unary, Value, Weight};

#[derive(Default)]
pub struct Sketch {
    graph: RefCell<Graph>,
}

#[derive(Clone, Copy)]
pub struct Handle<'a> {
    sketch: &'a Sketch,
    value: Value,
}

/// The graph whose outputs `build` returns.
pub fn sketch<const N: usize>(build: impl FnOnce(&Sketch) -> [Handle<'_>; N]) -> Graph {
    let sketch = Sketch::default();
    let outputs = build(&sketch).map(|output| output.value);
    let mut graph = sketch.graph.take();
    graph.outputs = outputs.to_vec();
    graph.verify().unwrap();
    graph
}

/// Ordinary values, and with `special` also the ones that identities tend to fail for.
pub fn random(rng: &mut Rng, dtype: DType, shape: &[usize], special: bool) -> Tensor {
    let rare = [0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let element = |_| match dtype {
        DType::Bool => Scalar::bool(rng.bool()),
        _ if special && !dtype.is_float() => Scalar::from_bits(dtype, rng.u64(..)),
        _ if special && rng.u8(..8) == 0 => Scalar::float(dtype, rare[rng.usize(..rare.len())]),
        _ => Scalar::float(dtype, 6.0 * rng.f64() - 3.0),
    };
    Tensor::collect(dtype, shape, (0..shape.iter().product()).map(element))
}

impl Sketch {
    fn add(&self, build: impl FnOnce(&mut Graph) -> Value) -> Handle<'_> {
        Handle { sketch: self, value: build(&mut self.graph.borrow_mut()) }
    }

    pub fn typed_input(&self, dtype: DType, shape: &[i64]) -> Handle<'_> {
        self.add(|graph| graph.input(inputs(graph).len(), Type::new(dtype, dims(shape))))
    }

    pub fn input(&self, shape: &[i64]) -> Handle<'_> {
        self.typed_input(DType::F32, shape)
    }

    pub fn constant(&self, weight: impl Into<Weight>) -> Handle<'_> {
        self.add(|graph| graph.constant(weight))
    }

    /// A new constant of random elements.
    pub fn typed_weight(&self, dtype: DType, shape: &[usize]) -> Handle<'_> {
        let mut rng = Rng::with_seed(self.graph.borrow().len() as u64);
        self.constant(Weight::new("w", random(&mut rng, dtype, shape, false)))
    }

    pub fn weight(&self, shape: &[usize]) -> Handle<'_> {
        self.typed_weight(DType::F32, shape)
    }

    pub fn iota(&self, shape: &[i64], axis: usize) -> Handle<'_> {
        self.add(|graph| graph.iota(&dims(shape), axis))
    }
}

impl<'a> Handle<'a> {
    /// Adds nodes to this one's graph.
    pub fn with<const N: usize>(
        self,
        others: [Self; N],
        build: impl FnOnce(&mut Graph, Value, [Value; N]) -> Value,
    ) -> Self {
        self.sketch.add(|graph| build(graph, self.value, others.map(|other| other.value)))
    }

    fn then(self, build: impl FnOnce(&mut Graph, Value) -> Value) -> Self {
        self.sketch.add(|graph| build(graph, self.value))
    }

    pub fn number(self, value: f64) -> Self {
        self.then(|graph, x| graph.constant(Scalar::float(graph.dtype(x), value)))
    }

    /// A map with numpy's broadcasting.
    pub fn map<const N: usize>(self, op: impl Into<ScalarOp>, others: [Self; N]) -> Self {
        self.with(others, |graph, first, others| {
            let operands = [&[first], &others[..]].concat();
            let size = |back| operands.iter().filter_map(|&x| graph.shape(x).iter().nth_back(back)?.known()).max();
            let shape = (0..).map_while(size).map(Dim::new).collect_vec().into_iter().rev().collect_vec();
            let operands = operands.iter().map(|&x| if graph.rank(x) == 0 { x } else { graph.broadcast(x, &shape) });
            let operands = operands.collect_vec();
            graph.map(op, &operands)
        })
    }

    pub fn unary(self, op: Unary) -> Self {
        self.map(op, [])
    }

    pub fn pow(self, exponent: f64) -> Self {
        self.map(Binary::Pow, [self.number(exponent)])
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.map(ScalarOp::Cast(dtype), [])
    }

    pub fn select(self, then: Self, otherwise: Self) -> Self {
        self.map(ScalarOp::Select, [then, otherwise])
    }

    pub fn reshape(self, shape: &[i64]) -> Self {
        self.then(|graph, x| graph.reshape(x, &dims(shape)))
    }

    pub fn transpose(self, order: &[usize]) -> Self {
        self.then(|graph, x| graph.transpose(x, order))
    }

    pub fn broadcast(self, shape: &[i64]) -> Self {
        self.then(|graph, x| graph.broadcast(x, &dims(shape)))
    }

    pub fn narrow(self, axis: usize, start: i64, length: i64) -> Self {
        self.then(|graph, x| graph.narrow(x, axis, start, length))
    }

    pub fn pad(self, before: &[i64], shape: &[i64], fill: f64) -> Self {
        self.with([self.number(fill)], |graph, x, [fill]| graph.pad(x, &dims(before), &dims(shape), fill))
    }

    pub fn concat(self, other: Self, axis: usize) -> Self {
        self.with([other], |graph, a, [b]| graph.concat(&[a, b], axis))
    }

    pub fn reduce(self, reducer: Reducer, axis: usize) -> Self {
        self.then(|graph, x| graph.reduce(reducer, x, &[axis]))
    }

    pub fn softmax(self, axis: usize) -> Self {
        let powers = (self - self.reduce(Reducer::Max, axis)).unary(Unary::Exp);
        powers / powers.reduce(Reducer::Sum, axis)
    }

    pub fn dot(self, rhs: Self) -> Self {
        self.with([rhs], |graph, a, [b]| graph.contract(a, b))
    }

    /// A convolution along one axis, with `margin` zeros on each side.
    pub fn conv(self, filters: Self, margin: i64) -> Self {
        self.with([filters], |graph, x, [filters]| {
            let ([n, _, length], [out, _, size]) = (graph.shape(x), graph.shape(filters)) else { panic!("rank 3") };
            let shape = [n.clone(), out.clone(), length - size + 2 * margin + 1];
            let axis = WindowAxis { size: size.clone(), stride: 1, dilation: 1, before: margin.into() };
            graph.conv(x, filters, 1, vec![axis], &shape)
        })
    }
}

macro_rules! operators {
    ($($op:ident $method:ident),*) => {$(
        impl $op for Handle<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.map(Binary::$op, [other])
            }
        }

        impl $op<f64> for Handle<'_> {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                self.map(Binary::$op, [self.number(other)])
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Handle<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

fn inputs(graph: &Graph) -> Vec<&Type> {
    graph.nodes().filter(|(_, node)| matches!(node.op, Op::Input(_))).map(|(_, node)| &node.ty).collect()
}

/// The names of the ops that do any work, in order.
pub fn work(graph: &Graph) -> String {
    let ops = graph.nodes().map(|(_, node)| node).filter(|node| !node.operands.is_empty() && node.op != Op::Broadcast);
    ops.map(|node| if let Op::Map(op) = node.op { op.to_string() } else { node.op.name().into() }).join(" ")
}

/// Checks that two graphs give the same on random inputs: within a tolerance, or with 0 to the bit.
#[track_caller]
pub fn assert_equivalent(original: &Graph, rewritten: &Graph, tolerance: f64) {
    rewritten.verify().unwrap();
    let mut rng = Rng::with_seed(0);
    for round in 0..24 {
        let tensor = |ty: &Type| random(&mut rng, ty.dtype, &known_sizes(&ty.shape).unwrap(), round % 3 != 0);
        let inputs = inputs(original).into_iter().map(tensor).collect_vec();
        for (expected, found) in izip!(run_graph(original, &inputs).unwrap(), run_graph(rewritten, &inputs).unwrap()) {
            assert_eq!((expected.dtype(), expected.shape()), (found.dtype(), found.shape()));
            for (a, b) in izip!(expected.iter(), found.iter()) {
                let (x, y) = (a.to_f64(), b.to_f64());
                let is_near = x.is_finite() && (x - y).abs() < tolerance * x.abs().max(1.0);
                assert!(a == b || is_near || (x.is_nan() && y.is_nan()), "{b} instead of {a} from\n{rewritten}");
            }
        }
    }
}
