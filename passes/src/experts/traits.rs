//! What one walk over a graph can tell of each value. It only saves time: nothing is proved by it.

use std::ops::Index;

use itertools::Itertools;
use onrush_ir::{Binary, DType, Graph, Op, Reducer, ScalarOp, Value};

#[derive(Clone, Copy, Default)]
pub struct Trait {
    /// No input has a part in it.
    pub is_fixed: bool,
    /// Its elements may be known, except where some condition holds.
    pub is_gated: bool,
    /// A sort has a part in it.
    pub is_ranked: bool,
    /// It comes from a product with a fixed matrix, by way of no other product.
    pub is_projected: bool,
    /// The nodes that use it, and one more if it is an output.
    pub users: usize,
}

pub struct Traits(Vec<Trait>);

impl Traits {
    pub fn new(graph: &Graph) -> Traits {
        let mut all: Vec<Trait> = Vec::with_capacity(graph.len());
        for ((_, node), users) in graph.nodes().zip(graph.users()) {
            let operands = node.operands.iter().map(|operand| all[operand.index()]).collect_vec();
            let any = |has: fn(&Trait) -> bool| operands.iter().any(has);
            let is_gated = match node.op {
                _ if node.ty.dtype == DType::Bool => true,
                Op::Scatter { .. } | Op::Sort { .. } | Op::Map(ScalarOp::Select) => true,
                Op::Contract | Op::Map(ScalarOp::Binary(Binary::Mul | Binary::Div)) => any(|it| it.is_gated),
                _ => any(|it| it.is_gated) && operands.iter().all(|it| it.is_gated || it.is_fixed),
            };
            let is_projected = match node.op {
                Op::Contract => operands[1].is_fixed,
                Op::Conv { .. } | Op::Attention(_) | Op::Sort { .. } => false,
                _ => any(|it| it.is_projected),
            };
            let is_fixed = !matches!(node.op, Op::Input(_) | Op::Result(_)) && operands.iter().all(|it| it.is_fixed);
            let is_ranked = matches!(node.op, Op::Sort { .. }) || any(|it| it.is_ranked);
            all.push(Trait { is_fixed, is_gated, is_ranked, is_projected, users: users.iter().dedup().count() });
        }
        graph.outputs.iter().for_each(|output| all[output.index()].users += 1);
        Traits(all)
    }

    /// The values that may be the result of a mixture.
    pub fn candidates<'a>(&'a self, graph: &'a Graph) -> impl DoubleEndedIterator<Item = Value> + 'a {
        let is_candidate = |value: &Value| {
            let node = &graph[*value];
            let any = |has: fn(&Trait) -> bool| node.operands.iter().any(|&operand| has(&self[operand]));
            let is_sum = match node.op {
                Op::Map(ScalarOp::Binary(Binary::Add)) => any(|it| it.is_gated && it.is_projected),
                Op::Reduce { reducer: Reducer::Sum, .. } | Op::Contract => any(|it| it.is_gated),
                Op::Scatter { .. } | Op::Gather { .. } => true,
                _ => false,
            };
            is_sum && node.ty.dtype.is_float() && any(|it| it.is_projected)
        };
        graph.nodes().map(|(value, _)| value).filter(is_candidate)
    }
}

impl Index<Value> for Traits {
    type Output = Trait;

    fn index(&self, value: Value) -> &Trait {
        &self.0[value.index()]
    }
}
