//! Requirements on values that only the device knows, such as that an index is in range.
//!
//! To wait for each would stall the device. So the value is set aside in a cell, the run goes on, and the requirement
//! is checked when the host next has to wait. Kernels clamp their indices, so going on is safe; and the checks are made
//! in their order, so the error is the one that the CPU gives.

use onrush_artifact::{Condition, DType, DimExpr, DimId, DimValues, Plan, Requirement, VariableId};

use crate::Error;
use crate::execute::Run;

/// The bytes of a cell.
pub(super) const CELL: usize = 8;

/// With this many reads and requirements outstanding, the host waits.
pub(super) const MAX_OUTSTANDING: usize = 256;

/// What the host can do without in one plan.
#[derive(Debug)]
pub(super) struct Deferrable {
    variables: Vec<bool>,
    /// Those that depend on such a variable.
    dims: Vec<bool>,
}

impl Deferrable {
    pub fn of(plan: &Plan) -> Self {
        let variables: Vec<bool> = plan.steering_variables().into_iter().map(|steers| !steers).collect();
        let mut dims = Vec::with_capacity(plan.dims.len());
        for &expr in &plan.dims {
            dims.push(match expr {
                DimExpr::Variable(variable) => variables[variable.index()],
                _ => expr.operands().any(|operand| dims[operand.index()]),
            });
        }
        Self { variables, dims }
    }

    pub fn has(&self, variable: VariableId) -> bool {
        self.variables[variable.index()]
    }

    /// Whether the condition holds, if the other dims settle that.
    pub fn verdict(&self, condition: &Condition<DimId>, run: &mut Run) -> Option<bool> {
        let (parts, decisive) = match condition {
            Condition::Equal(a, b) | Condition::AtMost(a, b) => {
                let is_known = !self.dims[a.index()] && !self.dims[b.index()];
                return is_known.then(|| condition.holds(&mut |&dim| run.dim(dim)));
            }
            Condition::Any(parts) => (parts, true),
            Condition::All(parts) => (parts, false),
        };
        let mut verdict = Some(!decisive);
        for part in parts {
            match self.verdict(part, run) {
                Some(holds) if holds == decisive => return Some(decisive),
                Some(_) => {}
                None => verdict = None,
            }
        }
        verdict
    }
}

/// What is outstanding, in the order of the steps.
#[derive(Default)]
pub(super) struct Checks<'a> {
    /// The variable and the type of each cell.
    pub reads: Vec<(VariableId, DType)>,
    /// Each with the dims as they were, and the number of reads before it.
    requirements: Vec<(&'a Requirement<DimId>, DimValues, usize)>,
}

impl<'a> Checks<'a> {
    pub fn is_full(&self) -> bool {
        self.reads.len() + self.requirements.len() >= MAX_OUTSTANDING
    }

    pub fn defer(&mut self, requirement: &'a Requirement<DimId>, run: &Run) {
        self.requirements.push((requirement, run.dims.clone(), self.reads.len()));
    }

    /// Makes the checks and sets the variables, given the bytes of the cells.
    pub fn settle(self, cells: &[[u8; CELL]], run: &mut Run) -> Result<(), Error> {
        let set = |dims: &mut DimValues, count: usize| {
            for (&(variable, dtype), cell) in self.reads[..count].iter().zip(cells) {
                dims.set(variable, integer(dtype, cell));
            }
        };
        for (requirement, mut dims, reads) in self.requirements {
            set(&mut dims, reads);
            requirement.check(&mut |&dim| dims.get(run.plan, dim)).map_err(Error::Input)?;
        }
        set(run.dims, self.reads.len());
        Ok(())
    }
}

/// The first element of bytes that hold `Bool` or `I64`.
pub(super) fn integer(dtype: DType, bytes: &[u8]) -> i64 {
    match bytes.first_chunk() {
        Some(&bytes) if dtype != DType::Bool => i64::from_le_bytes(bytes),
        _ => i64::from(bytes[0] != 0),
    }
}
