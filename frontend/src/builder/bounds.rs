//! Bounds on the elements of integer tensors, which spare an index its check at run time.

use onrush_ir::{Binary, DType, Dim, Graph, Node, Op, Reducer, ScalarOp, Value};

use super::evaluate::{Elements, is_tame};
use super::scope::Scope;

/// The largest constant whose elements are read to find its bounds.
const MAX_SCANNED: usize = 1 << 20;

/// Inclusive, and true of every element. They say nothing if there is none.
#[derive(Clone)]
pub struct Bounds {
    pub min: Dim,
    pub max: Dim,
}

impl Bounds {
    fn between(min: impl Into<Dim>, max: impl Into<Dim>) -> Option<Bounds> {
        Some(Bounds { min: min.into(), max: max.into() })
    }

    fn union(self, other: Bounds) -> Bounds {
        Bounds { min: self.min.min(other.min), max: self.max.max(other.max) }
    }
}

pub fn of(scope: &Scope, node: &Node, elements: Option<&Elements>) -> Option<Bounds> {
    let bounds = match node.ty.dtype {
        DType::Bool => return Bounds::between(0, 1),
        DType::U8 => return Bounds::between(0, 255),
        DType::I64 | DType::I32 => derive(scope, node, elements)?,
        _ => return None,
    };
    // A result that may have wrapped around has no bounds.
    let width = if node.ty.dtype == DType::I32 { i32::MAX.into() } else { i128::MAX };
    let fits = |dim: &Dim| is_tame(dim) && dim.range().min >= -width && dim.range().max <= width;
    (fits(&bounds.min) && fits(&bounds.max)).then_some(bounds)
}

fn derive(scope: &Scope, node: &Node, elements: Option<&Elements>) -> Option<Bounds> {
    let operand = |position: usize| scope.facts[node.operands[position].index()].bounds.clone();
    let union = |all: &mut dyn Iterator<Item = Option<Bounds>>| all.reduce(|a, b| Some(a?.union(b?)))?;
    match &node.op {
        Op::Constant(weight) if weight.len() <= MAX_SCANNED => {
            let values = weight.to_tensor();
            let (min, max) = itertools::Itertools::minmax(values.iter().map(|x| x.to_i128() as i64)).into_option()?;
            Bounds::between(min, max)
        }
        _ if elements.is_some_and(|elements| elements.len() == 1 && elements[0].dim().is_some()) => {
            let only = elements?[0].dim()?;
            Bounds::between(&only, &only)
        }
        Op::Iota => Bounds::between(0, &node.ty.shape[0] - 1),
        Op::Sort { .. } => Bounds::between(0, node.ty.shape.last()? - 1),
        Op::Slice { starts, .. } => {
            scope.facts[sliced_part(&scope.graph, node, starts).unwrap_or(node.operands[0]).index()].bounds.clone()
        }
        Op::Reshape | Op::Transpose { .. } | Op::Broadcast | Op::Gather { .. } => operand(0),
        Op::Map(ScalarOp::Cast(_)) => operand(0),
        Op::Pad { .. } | Op::Concat { .. } => union(&mut (0..node.operands.len()).map(operand)),
        Op::Map(ScalarOp::Select) => union(&mut (1..3).map(operand)),
        Op::Scatter { combine: None, .. } => union(&mut (0..2).map(operand)),
        Op::Reduce { reducer: Reducer::Min | Reducer::Max, axes } => {
            let shape = scope.graph.shape(node.operands[0]);
            operand(0).filter(|_| axes.iter().all(|&axis| shape[axis].range().min > 0))
        }
        Op::Map(ScalarOp::Binary(op)) => combine(*op, operand(0)?, operand(1)?),
        _ => None,
    }
}

/// The one part that a slice reads of a concatenation, transposed or not. That is how a list of positions is unzipped.
fn sliced_part(graph: &Graph, slice: &Node, starts: &[Dim]) -> Option<Value> {
    let source = &graph[slice.operands[0]];
    let (joined, order) = match &source.op {
        Op::Transpose { order } => (&graph[source.operands[0]], Some(order)),
        _ => (source, None),
    };
    let Op::Concat { axis } = joined.op else { return None };
    let along = order.map_or(Some(axis), |order| order.iter().position(|&from| from == axis))?;
    let mut position = starts[along].known().filter(|_| slice.ty.shape[along] == 1)?;
    for &part in &joined.operands {
        position = position.saturating_sub(graph.shape(part)[axis].known()?);
        if position < 0 {
            return Some(part);
        }
    }
    None
}

fn combine(op: Binary, a: Bounds, b: Bounds) -> Option<Bounds> {
    let are_natural = a.min.range().min >= 0 && b.min.range().min >= 0;
    match op {
        Binary::Add => Bounds::between(a.min + b.min, a.max + b.max),
        Binary::Sub => Bounds::between(a.min - b.max, a.max - b.min),
        Binary::Mul if are_natural => Bounds::between(a.min * b.min, a.max * b.max),
        Binary::Div if are_natural && b.min.range().min > 0 => Bounds::between(0, a.max.floor_div(b.min)),
        Binary::Rem if are_natural => Bounds::between(0, (b.max - 1).max(0)),
        Binary::Min => Bounds::between(a.min.min(b.min), a.max.min(b.max)),
        Binary::Max => Bounds::between(a.min.max(b.min), a.max.max(b.max)),
        _ => None,
    }
}
