//! Interval arithmetic over the dims of a plan.

use crate::evaluate::floor_div;
use crate::{DimExpr, DimId, Plan, Port};

/// The least and the most that each dim can be, over all the inputs that the ports allow.
#[derive(Clone, Debug)]
pub struct Bounds(Vec<(i64, i64)>);

impl Bounds {
    /// The plan's ids must be in range.
    pub fn new(plan: &Plan, inputs: &[Port]) -> Self {
        Self::limited(plan, inputs, &[])
    }

    /// The same, given the most that each of the first dims is known to be.
    pub fn limited(plan: &Plan, inputs: &[Port], limits: &[i64]) -> Self {
        let mut all: Vec<(i64, i64)> = Vec::with_capacity(plan.dims.len());
        for &expr in &plan.dims {
            let of = |dim: DimId| all[dim.index()];
            let (min, max) = match expr {
                DimExpr::Constant(value) => (value, value),
                DimExpr::Axis { input, axis } => {
                    let (port, axis) = (&inputs[input as usize], axis as usize);
                    let given = (port.shape[axis].min, port.shape[axis].max);
                    port.default.as_ref().map_or(given, |it| union(given, (it.shape[axis], it.shape[axis])))
                }
                DimExpr::Given { .. } => (0, 1),
                DimExpr::Variable(variable) => {
                    plan.variable_ranges.get(variable.index()).copied().unwrap_or((i64::MIN, i64::MAX))
                }
                DimExpr::Add(a, b) => corners(of(a), of(b), i64::saturating_add),
                DimExpr::Mul(a, b) => corners(of(a), of(b), i64::saturating_mul),
                DimExpr::Div(a, b) => quotient(of(a), of(b)),
                DimExpr::Min(a, b) => corners(of(a), of(b), i64::min),
                DimExpr::Max(a, b) => corners(of(a), of(b), i64::max),
                DimExpr::IfZero(test, zero, other) => match of(test) {
                    (0, 0) => of(zero),
                    (..=0, 0..) => union(of(zero), of(other)),
                    _ => of(other),
                },
            };
            let limit = limits.get(all.len()).copied().unwrap_or(i64::MAX);
            all.push((min.min(limit), max.min(limit)));
        }
        Self(all)
    }

    /// The most that a dim can be as a size. A negative one fails the run.
    pub fn most(&self, dim: DimId) -> u64 {
        self.0[dim.index()].1.max(0) as u64
    }
}

fn union(a: (i64, i64), b: (i64, i64)) -> (i64, i64) {
    (a.0.min(b.0), a.1.max(b.1))
}

/// For a function that is monotonic in each argument while the other is fixed.
fn corners(a: (i64, i64), b: (i64, i64), f: fn(i64, i64) -> i64) -> (i64, i64) {
    let [first, others @ ..] = [f(a.0, b.0), f(a.0, b.1), f(a.1, b.0), f(a.1, b.1)].map(|value| (value, value));
    others.into_iter().fold(first, union)
}

/// Division is monotonic while the divisor keeps its sign.
fn quotient(dividend: (i64, i64), (low, high): (i64, i64)) -> (i64, i64) {
    let signs = [(low, high.min(-1)), (low.max(0), high.min(0)), (low.max(1), high)];
    let parts = signs.into_iter().filter(|(low, high)| low <= high);
    parts.map(|divisor| corners(dividend, divisor, floor_div)).reduce(union).unwrap_or((0, 0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DimValues, VariableId};

    #[test]
    fn every_value_lies_within_its_bounds() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..300 {
            let variable_ranges: Vec<_> = (0..3).map(|_| random.i64(-6..4)).map(|low| (low, low + 5)).collect();
            let mut dims: Vec<_> = (0..3).map(|id| DimExpr::Variable(VariableId(id))).collect();
            for known in 3..24 {
                let [a, b, c] = [(); 3].map(|()| DimId(random.u32(..known)));
                use DimExpr::*;
                let constant = Constant([random.i64(-3..4), i64::MAX, i64::MIN][random.usize(..8).saturating_sub(5)]);
                let choices = [constant, Add(a, b), Mul(a, b), Div(a, b), Min(a, b), Max(a, b), IfZero(a, b, c)];
                dims.push(choices[random.usize(..choices.len())]);
            }
            let plan = Plan { dims, variables: 3, variable_ranges, ..Plan::default() };
            let (bounds, mut values) = (Bounds::new(&plan, &[]), DimValues::default());
            values.start(&plan, |_, _| 0, |_| true);
            for _ in 0..40 {
                (0..)
                    .zip(&plan.variable_ranges)
                    .for_each(|(id, it)| values.set(VariableId(id), random.i64(it.0..=it.1)));
                for (dim, &(low, high)) in (0..).zip(&bounds.0) {
                    assert!((low..=high).contains(&values.get(&plan, DimId(dim))), "d{dim} of {plan}");
                }
            }
        }
    }
}
