//! Which of two equal terms is the better.

use egg::{CostFunction, Id, Language};
use itertools::Itertools;
use onrush_ir::kernel::instructions;
use onrush_ir::{Binary, Op, ScalarOp};

use super::terms::{Term, Terms};
use crate::estimate::Estimator;

/// Compared field by field.
#[derive(Clone, Debug, Default, PartialEq, PartialOrd)]
pub(super) struct Cost {
    /// Quarters of an instruction, over all elements.
    work: u128,
    /// For each map, the transposes and reshapes beneath it. Fewer means that those are further out.
    buried_views: u64,
    terms: u64,
    views: u64,
    is_product: bool,
}

pub(super) struct Model<'a> {
    pub terms: &'a Terms,
    pub estimator: &'a Estimator,
}

impl CostFunction<Term> for Model<'_> {
    type Cost = Cost;

    fn cost<C: FnMut(Id) -> Cost>(&mut self, term: &Term, costs: C) -> Cost {
        let operands = term.children().iter().copied().unique().map(costs).collect_vec();
        let op = self.terms.op(term.head);
        let per_element = match op {
            // The sum is fused with the product.
            Op::Map(ScalarOp::Binary(Binary::Add)) if operands.iter().any(|operand| operand.is_product) => 1,
            // A tree counts the base of `x * x * x` twice, which must not keep a power alive.
            Op::Map(ScalarOp::Binary(Binary::Pow)) => 4096,
            Op::Map(op) => 4 * instructions(op),
            // These are copies, or branches in the kernel that reads them.
            Op::Pad { .. } | Op::Concat { .. } => 32,
            _ => 0,
        };
        let class = self.terms.egraph.lookup(term.clone()).expect("the term is in the e-graph");
        let elements = if per_element == 0 { 0.0 } else { self.estimator.product(self.terms.shape(class)) };
        let sum = |part: fn(&Cost) -> u64| operands.iter().map(part).fold(0, u64::saturating_add);
        let work = operands
            .iter()
            .map(|operand| operand.work)
            .fold(u128::from(elements as u64) * u128::from(per_element), u128::saturating_add);
        Cost {
            work,
            buried_views: sum(|x| x.buried_views).saturating_add(if let Op::Map(_) = op {
                sum(|x| x.views)
            } else {
                0
            }),
            terms: sum(|x| x.terms).saturating_add(1),
            views: sum(|x| x.views).saturating_add(matches!(op, Op::Transpose { .. } | Op::Reshape).into()),
            is_product: op == Op::Map(Binary::Mul.into()),
        }
    }
}
