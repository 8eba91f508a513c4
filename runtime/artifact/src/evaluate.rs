//! Evaluates a plan's dims.

use crate::{DimExpr, DimId, Plan, VariableId};

impl DimExpr {
    /// The dims that this one is computed from.
    pub fn operands(self) -> impl Iterator<Item = DimId> {
        let operands = match self {
            Self::Constant(_) | Self::Axis { .. } | Self::Given { .. } | Self::Variable(_) => [None; 3],
            Self::Add(a, b) | Self::Mul(a, b) | Self::Div(a, b) | Self::Min(a, b) | Self::Max(a, b) => {
                [Some(a), Some(b), None]
            }
            Self::IfZero(test, zero, other) => [Some(test), Some(zero), Some(other)],
        };
        operands.into_iter().flatten()
    }
}

/// The values of one plan's dims during a run. The plan must be verified.
///
/// Dims that depend on the inputs alone are computed once, by [`start`](Self::start). Those that depend on a variable
/// are computed when asked for and remembered until a variable changes, so a step costs only what it uses. Starting
/// again reuses the memory.
#[derive(Clone, Debug, Default)]
pub struct DimValues {
    values: Vec<i64>,
    /// The last epoch in which each value is right.
    valid_until: Vec<u64>,
    /// Advances whenever a variable changes.
    epoch: u64,
    variables: Vec<i64>,
    pending: Vec<DimId>,
}

impl DimValues {
    /// Begins a run, given each input's size along an axis and whether the caller gave it. Variables start at 0.
    pub fn start(&mut self, plan: &Plan, size: impl Fn(usize, usize) -> i64, given: impl Fn(usize) -> bool) {
        self.values.clear();
        self.valid_until.clear();
        self.variables.clear();
        self.variables.resize(plan.variables as usize, 0);
        self.epoch = 0;
        for &expr in &plan.dims {
            let value = match expr {
                DimExpr::Axis { input, axis } => size(input as usize, axis as usize),
                DimExpr::Given { input } => i64::from(given(input as usize)),
                _ => self.compute(expr),
            };
            let valid_until = match expr {
                DimExpr::Variable(_) => self.epoch,
                _ => expr.operands().map(|operand| self.valid_until[operand.index()]).min().unwrap_or(u64::MAX),
            };
            self.values.push(value);
            self.valid_until.push(valid_until);
        }
    }

    /// The current value of a dim of the plan that was last started.
    #[inline]
    pub fn get(&mut self, plan: &Plan, dim: DimId) -> i64 {
        if self.is_stale(dim) {
            self.refresh(plan, dim);
        }
        self.values[dim.index()]
    }

    pub fn set(&mut self, variable: VariableId, value: i64) {
        self.variables[variable.index()] = value;
        self.epoch += 1;
    }

    fn is_stale(&self, dim: DimId) -> bool {
        self.valid_until[dim.index()] < self.epoch
    }

    /// Works from a stack of its own, because a chain of dims may be as long as the plan.
    fn refresh(&mut self, plan: &Plan, dim: DimId) {
        self.pending.push(dim);
        while let Some(&dim) = self.pending.last() {
            let expr = plan.dims[dim.index()];
            if let Some(operand) = expr.operands().find(|&operand| self.is_stale(operand)) {
                self.pending.push(operand);
            } else {
                self.values[dim.index()] = self.compute(expr);
                self.valid_until[dim.index()] = self.epoch;
                self.pending.pop();
            }
        }
    }

    fn compute(&self, expr: DimExpr) -> i64 {
        let value = |dim: DimId| self.values[dim.index()];
        match expr {
            DimExpr::Axis { .. } | DimExpr::Given { .. } => unreachable!("facts about inputs never go stale"),
            DimExpr::Constant(constant) => constant,
            DimExpr::Variable(variable) => self.variables[variable.index()],
            DimExpr::Add(a, b) => value(a).saturating_add(value(b)),
            DimExpr::Mul(a, b) => value(a).saturating_mul(value(b)),
            DimExpr::Div(a, b) => floor_div(value(a), value(b)),
            DimExpr::Min(a, b) => value(a).min(value(b)),
            DimExpr::Max(a, b) => value(a).max(value(b)),
            DimExpr::IfZero(test, zero, other) => value(if value(test) == 0 { zero } else { other }),
        }
    }
}

/// What [`DimExpr::Div`] computes.
#[inline]
pub fn floor_div(a: i64, b: i64) -> i64 {
    if b == 0 {
        return 0;
    }
    let rounded_up = a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
    a.saturating_div(b) - i64::from(rounded_up)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn division_rounds_down_and_never_traps() {
        let cases =
            [(7, 2, 3), (-7, 2, -4), (7, -2, -4), (-7, -2, 3), (-6, 2, -3), (5, 0, 0), (i64::MIN, -1, i64::MAX)];
        for (a, b, quotient) in cases {
            assert_eq!(floor_div(a, b), quotient, "{a} / {b}");
        }
    }

    #[test]
    fn a_long_chain_follows_its_variable() {
        let mut dims = vec![DimExpr::Axis { input: 0, axis: 1 }, DimExpr::Variable(VariableId(0))];
        dims.extend((1..=100_000).map(|previous| DimExpr::Add(DimId(previous), DimId(0))));
        let last = DimId(dims.len() as u32 - 1);
        let plan = Plan { dims, variables: 1, ..Plan::default() };

        let mut values = DimValues::default();
        values.start(&plan, |_, axis| [9, 2][axis], |_| true);
        assert_eq!(values.get(&plan, last), 200_000);
        values.set(VariableId(0), 5);
        assert_eq!(values.get(&plan, last), 200_005);
        values.set(VariableId(0), i64::MAX - 1);
        assert_eq!(values.get(&plan, last), i64::MAX);
        values.start(&plan, |_, _| 1, |_| true);
        assert_eq!(values.get(&plan, last), 100_000);
    }
}
