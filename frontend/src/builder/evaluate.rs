//! Evaluates small tensors while importing, with dims for the elements that depend on sizes.
//!
//! This works on our own ops rather than ONNX's, so every operator that is built from them takes part. It is what makes
//! `Shape -> Gather -> Concat -> Reshape` vanish.

use std::sync::Arc;

use itertools::Itertools;
use onrush_ir::dim::known_sizes;
use onrush_ir::graph::Coordinate;
use onrush_ir::{Binary, DType, Dim, Graph, Node, Op, Scalar, ScalarOp, Type, Unary, Value, Weight};

use super::ratio::Ratio;
use super::scope::Scope;
use crate::limits::{MAX_ELEMENTS, MAX_RANK};

/// Enough for the pads of a tensor of the highest rank.
const MAX_EVALUATED: usize = 2 * MAX_RANK;

#[derive(Clone, PartialEq)]
pub enum Element {
    Constant(Scalar),
    /// An `I64`, an `I32` or a `Bool`. It is never a constant.
    Dim(Dim),
    /// An `F32` or an `F64` that is computed from sizes.
    Ratio(Ratio),
    /// Data decides it. Its neighbours may be known all the same.
    Unknown,
}

pub type Elements = Arc<[Element]>;

impl Element {
    fn of(dtype: DType, dim: Dim) -> Element {
        dim.known().map_or(Element::Dim(dim), |value| Element::Constant(Scalar::int(dtype, value)))
    }

    pub fn constant(&self) -> Option<Scalar> {
        match self {
            Element::Constant(scalar) => Some(*scalar),
            _ => None,
        }
    }

    pub fn dim(&self) -> Option<Dim> {
        match self {
            Element::Constant(scalar) if scalar.dtype().is_float() || scalar.dtype().is_storage_only() => None,
            Element::Constant(scalar) => i64::try_from(scalar.to_i128()).ok().map(Dim::new),
            Element::Dim(dim) => Some(dim.clone()),
            Element::Ratio(_) | Element::Unknown => None,
        }
    }

    fn ratio(&self) -> Option<Ratio> {
        match self {
            Element::Constant(scalar) => Ratio::of_constant(*scalar),
            Element::Dim(dim) => Ratio::whole(dim.clone()),
            Element::Ratio(ratio) => Some(ratio.clone()),
            Element::Unknown => None,
        }
    }
}

/// The elements of a node's result, if it is small and some follow from those of its operands.
pub fn elements(scope: &Scope, node: &Node) -> Option<Elements> {
    let (dtype, shape) = (node.ty.dtype, known_sizes(&node.ty.shape)?);
    let count = count_of(&shape);
    if count > MAX_EVALUATED || node.op.has_effect() {
        return None;
    }
    let facts = |operand: &Value| scope.facts[operand.index()].elements.as_deref();
    if !node.operands.is_empty() && node.operands.iter().all(|operand| facts(operand).is_none()) {
        return None;
    }
    let unknown = [const { Element::Unknown }; MAX_EVALUATED];
    let operands = node.operands.iter().map(|operand| {
        let shape = known_sizes(scope.graph.shape(*operand))?;
        Some(Small { elements: facts(operand).or_else(|| unknown.get(..count_of(&shape)))?, shape })
    });
    let operands: Vec<Small> = operands.collect::<Option<_>>()?;
    let each = |element: &dyn Fn(usize, Vec<i64>) -> Option<Element>| -> Option<Elements> {
        let all = (0..count).map(|offset| element(offset, position(offset, &shape)).unwrap_or(Element::Unknown));
        Some(all.collect::<Elements>()).filter(|all| count == 0 || all.iter().any(|x| *x != Element::Unknown))
    };
    let known = |dims: &[Dim]| dims.iter().map(Dim::known).collect::<Option<Vec<i64>>>();
    let looked_up = |coordinates: &[Coordinate], indices: &[Small], offset: usize, at: &[i64]| -> Option<Vec<i64>> {
        let mut indices = indices.iter();
        let along = coordinates.iter().map(|coordinate| match coordinate {
            Coordinate::Axis(axis) => Some(at[*axis]),
            Coordinate::Lookup => indices.next()?.elements.get(offset)?.dim()?.known(),
        });
        along.collect()
    };
    match &node.op {
        Op::Constant(weight) => Some(weight.to_tensor().iter().map(Element::Constant).collect()),
        Op::Iota => each(&|offset, _| Some(Element::of(dtype, Dim::new(offset as i64)))),
        Op::DimValue(dim) => Some([Element::of(dtype, dim.clone())].into()),
        Op::Map(op) => each(&|offset, _| {
            let elements = operands.iter().map(|x| &x.elements[if x.shape.is_empty() { 0 } else { offset }]);
            apply(*op, dtype, &elements.collect_vec())
        }),
        Op::Reshape => (operands[0].elements.len() == count).then(|| operands[0].elements.into()),
        Op::Transpose { order } => {
            each(&|_, at| operands[0].get(order.iter().zip(at).sorted().map(|(_, position)| position)))
        }
        Op::Broadcast => each(&|_, at| {
            operands[0].get(at.iter().zip(&operands[0].shape).map(|(&at, &size)| if size == 1 { 0 } else { at }))
        }),
        Op::Slice { starts, steps } => {
            let (starts, steps) = (known(starts)?, known(steps)?);
            each(&|_, at| operands[0].get((0..at.len()).map(|a| starts[a].wrapping_add(at[a].wrapping_mul(steps[a])))))
        }
        Op::Pad { before } => {
            let before = known(before)?;
            each(&|_, at| {
                let inside = operands[0].get(at.iter().zip(&before).map(|(at, before)| at.saturating_sub(*before)));
                inside.or_else(|| operands[1].get([]))
            })
        }
        Op::Concat { axis } => each(&|_, mut at| {
            operands.iter().find_map(|part| {
                let found = part.get(at.iter().copied());
                at[*axis] -= part.shape[*axis] as i64;
                found
            })
        }),
        Op::Gather { coordinates } => {
            each(&|offset, at| operands[0].get(looked_up(coordinates, &operands[1..], offset, &at)?))
        }
        Op::Scatter { coordinates, combine: None } => {
            let mut result = operands[0].elements.to_vec();
            for (offset, update) in operands[1].elements.iter().enumerate() {
                let at = looked_up(coordinates, &operands[2..], offset, &position(offset, &operands[1].shape))?;
                result[operands[0].offset(at)?] = update.clone();
            }
            Some(result.into())
        }
        Op::Reduce { reducer, axes } => each(&|_, at| {
            let mut terms = operands[0].elements.iter().enumerate().filter(|&(offset, _)| {
                let from = position(offset, &operands[0].shape);
                (0..at.len()).all(|axis| axes.contains(&axis) || from[axis] == at[axis])
            });
            let identity = Element::Constant(reducer.identity(dtype));
            terms.try_fold(identity, |total, (_, term)| apply(reducer.binary().into(), dtype, &[&total, term]))
        }),
        Op::Scan { reducer, .. } if shape.len() == 1 => each(&|offset, _| {
            let (first, rest) = operands[0].elements[..=offset].split_first()?;
            rest.iter().try_fold(first.clone(), |total, term| apply(reducer.binary().into(), dtype, &[&total, term]))
        }),
        _ => None,
    }
}

fn count_of(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size))
}

struct Small<'a> {
    elements: &'a [Element],
    shape: Vec<usize>,
}

impl Small<'_> {
    fn offset(&self, position: impl IntoIterator<Item = i64>) -> Option<usize> {
        position.into_iter().zip(&self.shape).try_fold(0, |offset: usize, (at, &size)| {
            offset.checked_mul(size)?.checked_add(usize::try_from(at).ok().filter(|&at| at < size)?)
        })
    }

    /// The element at a position, if that is in range.
    fn get(&self, position: impl IntoIterator<Item = i64>) -> Option<Element> {
        self.elements.get(self.offset(position)?).cloned()
    }
}

fn position(mut offset: usize, shape: &[usize]) -> Vec<i64> {
    let mut position = vec![0; shape.len()];
    for (at, size) in position.iter_mut().zip(shape).rev() {
        (*at, offset) = ((offset % size) as i64, offset / size);
    }
    position
}

fn apply(op: ScalarOp, result: DType, operands: &[&Element]) -> Option<Element> {
    if let Some(constants) = operands.iter().map(|operand| operand.constant()).collect::<Option<Vec<_>>>() {
        return Some(Element::Constant(op.evaluate(&constants)));
    }
    if let (ScalarOp::Select, Some(condition)) = (op, operands[0].constant()) {
        return Some(operands[if condition.bits() != 0 { 1 } else { 2 }].clone());
    }
    if matches!(result, DType::F32 | DType::F64) {
        let ratios: Vec<Ratio> = operands.iter().map(|operand| operand.ratio()).collect::<Option<_>>()?;
        return Ratio::apply(op, &ratios).map(Element::Ratio);
    }
    if !matches!(result, DType::I64 | DType::I32 | DType::Bool) {
        return None;
    }
    let dims: Vec<Dim> = operands.iter().map(|operand| operand.dim()).collect::<Option<_>>()?;
    let dim = apply_to_dims(op, result == DType::Bool, &dims)?;
    (dims.contains(&dim) || is_tame(&dim)).then(|| Element::of(result, dim))
}

fn apply_to_dims(op: ScalarOp, gives_bool: bool, operands: &[Dim]) -> Option<Dim> {
    let is_positive = |dim: Dim| dim.min(1).max(0);
    let is_natural = |dim: &Dim| Dim::ZERO.at_most(dim);
    Some(match (op, operands) {
        (ScalarOp::Cast(DType::Bool), [a]) => a.if_zero(0, 1),
        (ScalarOp::Cast(_), [a]) => a.clone(),
        (ScalarOp::Select, [condition, a, b]) => condition.if_zero(b, a),
        (ScalarOp::Unary(Unary::Neg), [a]) => -a,
        (ScalarOp::Unary(Unary::Abs), [a]) => a.max(-a),
        (ScalarOp::Unary(Unary::Not), [a]) if gives_bool => -a + 1,
        (ScalarOp::Binary(op), [a, b]) => match op {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            Binary::Div if is_natural(a) && is_natural(b) => a.floor_div(b),
            Binary::Div if is_natural(b) => a.max(0).floor_div(b) - (-a).max(0).floor_div(b),
            Binary::Rem if is_natural(a) && is_natural(b) => a.modulo(b),
            Binary::Pow if *b == 2 => a * a,
            Binary::Min => a.min(b),
            Binary::Max => a.max(b),
            Binary::And if gives_bool => a.min(b),
            Binary::Or if gives_bool => a.max(b),
            Binary::Xor if gives_bool => (a - b).if_zero(0, 1),
            Binary::Equal if a.below(b) || b.below(a) => Dim::ZERO,
            Binary::Equal => (a - b).if_zero(1, 0),
            Binary::Less => is_positive(b - a),
            Binary::LessOrEqual => is_positive(b - a + 1),
            _ => return None,
        },
        _ => return None,
    })
}

/// Whether a dim is like a size: simple, and far from the overflow at which kernels wrap while dims saturate.
pub fn is_tame(dim: &Dim) -> bool {
    dim.terms().len() <= 16
        && dim.all_terms().all(|term| term.factors.len() <= 8 && term.coefficient.unsigned_abs() <= MAX_ELEMENTS as u64)
        && is_short(dim)
}

/// Whether a dim's formula is short when written out. Formulas share their parts, so one can double with each layer.
pub fn is_short(dim: &Dim) -> bool {
    fn spend(dim: &Dim, budget: usize) -> Option<usize> {
        dim.terms().iter().flat_map(|term| &term.factors).try_fold(budget, |left, atom| {
            atom.kind().operands().into_iter().try_fold(left.checked_sub(1)?, |left, operand| spend(operand, left))
        })
    }
    spend(dim, 100).is_some()
}

/// The simplest nodes that give known elements.
pub enum Spelling {
    Constant(Weight),
    Dims(Vec<Dim>, Type),
}

impl Spelling {
    pub fn of(elements: &[Element], ty: &Type) -> Option<Spelling> {
        let shape = known_sizes(&ty.shape)?;
        Some(match elements.iter().map(Element::constant).collect::<Option<Vec<_>>>() {
            Some(all) => Spelling::Constant(Weight::new("", onrush_ir::Tensor::collect(ty.dtype, &shape, all))),
            None => Spelling::Dims(elements.iter().map(Element::dim).collect::<Option<_>>()?, ty.clone()),
        })
    }

    pub fn add_to(self, graph: &mut Graph) -> Value {
        match self {
            Spelling::Constant(weight) => graph.constant(weight),
            Spelling::Dims(dims, ty) => {
                let list = dims_value(graph, &dims);
                let shaped = graph.reshape(list, &ty.shape);
                graph.cast(shaped, ty.dtype)
            }
        }
    }
}

/// Dims as an `I64` of rank 1.
pub fn dims_value(graph: &mut Graph, dims: &[Dim]) -> Value {
    if let Some(known) = dims.iter().map(|dim| Some(Scalar::int(DType::I64, dim.known()?))).collect::<Option<Vec<_>>>()
    {
        return graph.constant(Weight::new("", onrush_ir::Tensor::collect(DType::I64, &[dims.len()], known)));
    }
    let parts = dims.iter().map(|dim| {
        let value = graph.dim_value(dim);
        graph.reshape(value, &[Dim::ONE])
    });
    let parts = parts.collect_vec();
    graph.concat(&parts, 0)
}
