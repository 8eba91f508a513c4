//! Recognising a tensor that is made from 8-bit codes.

use itertools::Itertools;
use onrush_ir::dim::reshape_index;
use onrush_ir::{Binary, DType, Dim, Graph, Op, Reducer, ScalarOp, Symbol, Type, Value};

use super::{int, spread};

/// The tensor `(codes - zero) * scale`. The parameters have rank 0 or that of the codes.
#[derive(Clone, Copy)]
pub(super) struct Coded {
    pub codes: Value,
    /// An `I32` that the type of the codes can hold.
    pub zero: Option<Value>,
    pub scale: Option<Value>,
}

impl Coded {
    /// Takes a value apart, with its codes shifted into `dtype`, which is `I8` or `U8`.
    pub fn find(graph: &mut Graph, value: Value, dtype: DType) -> Option<Coded> {
        let node = graph[value].clone();
        if node.op.is_view() {
            let Coded { codes, zero, scale } = Coded::find(graph, node.operands[0], dtype)?;
            let view = |graph: &mut Graph, x: Value| {
                graph.add(node.op.clone(), &[x], Type::new(graph.dtype(x), node.ty.shape.clone()))
            };
            let [zero, scale] = [zero, scale].map(|x| x.map(|x| if graph.rank(x) == 0 { x } else { view(graph, x) }));
            let codes = view(graph, codes);
            return Some(Coded { codes, zero, scale });
        }
        let (difference, scale) = operands_of(graph, value, Binary::Mul).map_or((value, None), |(x, y)| (x, Some(y)));
        let (wide, zero) =
            operands_of(graph, difference, Binary::Sub).map_or((difference, None), |(x, y)| (x, Some(y)));
        let codes = widened_byte(graph, wide).filter(|&codes| graph.shape(codes) == node.ty.shape)?;
        let shift = match (graph.dtype(codes), dtype) {
            (DType::I8, DType::U8) => 128,
            (DType::U8, DType::I8) => -128,
            _ => 0,
        };
        let zero = match zero.map_or(Some(Zero::Known(0)), |zero| Zero::of(graph, zero, graph.dtype(codes)))? {
            Zero::Known(zero) => (zero + shift != 0).then(|| int(graph, DType::I32, zero + shift)),
            Zero::Varying(zero) => {
                let (zero, offset) = (smallest(graph, zero), int(graph, DType::I32, shift));
                let zero = graph.cast(zero, DType::I32);
                Some(if shift == 0 { zero } else { graph.binary(Binary::Add, zero, offset) })
            }
        };
        let codes = if shift == 0 { codes } else { flip_sign(graph, codes, dtype) };
        Some(Coded { codes, zero, scale: scale.map(|scale| smallest(graph, scale)) })
    }

    /// The same with parameters of size 1 along these axes, unless they vary along one.
    pub fn uniform_along(self, graph: &mut Graph, axes: &[usize]) -> Option<Coded> {
        let mut first = |parameter: Option<Value>| match parameter {
            Some(x) if graph.rank(x) > 0 => axes
                .iter()
                .try_fold(x, |narrowed, &axis| {
                    (repeats(graph, x, axis) && Dim::ONE.at_most(&graph.shape(x)[axis]))
                        .then(|| graph.narrow(narrowed, axis, 0, 1))
                })
                .map(Some),
            _ => Some(parameter),
        };
        Some(Coded { codes: self.codes, zero: first(self.zero)?, scale: first(self.scale)? })
    }

    /// The sum of `codes - zero` along axes over which the zero point is uniform.
    pub fn sum(self, graph: &mut Graph, axes: &[usize]) -> Value {
        let wide = graph.cast(self.codes, DType::I32);
        let sum = graph.reduce(Reducer::Sum, wide, axes);
        let Some(zero) = self.zero else { return sum };
        let count = graph.dim_value(&axes.iter().map(|&axis| &graph.shape(wide)[axis]).product());
        let count = graph.cast(count, DType::I32);
        let excess = graph.binary(Binary::Mul, zero, count);
        spread(graph, Binary::Sub, sum, excess)
    }
}

enum Zero {
    Known(i64),
    Varying(Value),
}

impl Zero {
    /// What is subtracted from codes of a type, if each of its elements is such a code too.
    fn of(graph: &Graph, zero: Value, dtype: DType) -> Option<Zero> {
        let source = graph.beneath_views(zero);
        let source = widened_byte(graph, source).map_or(source, |byte| graph.beneath_views(byte));
        let Some(constant) = graph.as_constant(source) else {
            return (graph.dtype(source) == dtype).then_some(Zero::Varying(zero));
        };
        let elements = constant.to_tensor();
        elements
            .iter()
            .all(|x| x.cast(dtype).to_f64() == x.to_f64())
            .then(|| elements.iter().all_equal_value().map_or(Zero::Varying(zero), |x| Zero::Known(x.to_i128() as i64)))
    }
}

fn operands_of(graph: &Graph, value: Value, op: Binary) -> Option<(Value, Value)> {
    let node = &graph[value];
    (node.op == Op::Map(op.into())).then(|| (node.operands[0], node.operands[1]))
}

/// The `I8` or `U8` tensor of which this is a cast.
fn widened_byte(graph: &Graph, value: Value) -> Option<Value> {
    let Op::Map(ScalarOp::Cast(DType::I32 | DType::F32)) = graph[value].op else { return None };
    Some(graph[value].operands[0]).filter(|&x| matches!(graph.dtype(x), DType::I8 | DType::U8))
}

/// Adds 128 to signed codes, or takes it from unsigned ones.
fn flip_sign(graph: &mut Graph, codes: Value, dtype: DType) -> Value {
    let (codes, sign) = (graph.map(ScalarOp::Bitcast(dtype), &[codes]), int(graph, dtype, 0x80));
    graph.binary(Binary::Xor, codes, sign)
}

/// The single element that a tensor repeats, or else the tensor.
fn smallest(graph: &mut Graph, value: Value) -> Value {
    let source = graph.beneath_views(value);
    if graph[source].ty.elements() == 1 { graph.reshape(source, &[]) } else { value }
}

/// Whether a tensor is, by its construction, the same at every position along an axis.
fn repeats(graph: &Graph, value: Value, axis: usize) -> bool {
    let (node, shape) = (&graph[value], graph.shape(value));
    if shape.is_empty() || shape[axis] == 1 {
        return true;
    }
    match &node.op {
        Op::Broadcast | Op::Slice { .. } | Op::Map(_) => node.operands.iter().all(|&x| repeats(graph, x, axis)),
        Op::Transpose { order } => repeats(graph, node.operands[0], order[axis]),
        Op::Reshape => {
            let symbols: Vec<Symbol> = (0..).zip(shape).map(|(id, size)| Symbol::index(id, size)).collect();
            let index: Vec<Dim> = symbols.iter().map(Dim::from).collect();
            let source = reshape_index(&index, shape, graph.shape(node.operands[0]));
            source.iter().positions(|x| x.mentions(&symbols[axis])).all(|axis| repeats(graph, node.operands[0], axis))
        }
        _ => false,
    }
}
