//! Finds the steps at which the host must wait for a GPU.

use std::collections::BTreeSet;
use std::mem::replace;

use crate::{Demand, DimExpr, DimId, Manifest, Place, Plan, Step, VariableId};

impl Plan {
    /// For each variable, whether it sets a size or a condition. The others are only checked, by [`Step::Require`], so
    /// a run can go on without knowing them. The plan must be verified.
    pub fn steering_variables(&self) -> Vec<bool> {
        let mut used = vec![false; self.dims.len()];
        let mut mark = |dim: &DimId| used[dim.index()] = true;
        let (mut is_set, mut steering) = (vec![false; self.variables as usize], vec![false; self.variables as usize]);
        // The value of a variable that several steps set depends on the order in which they are heard of.
        let mut set = |variable: &VariableId| steering[variable.index()] = replace(&mut is_set[variable.index()], true);
        self.output_shapes.iter().flatten().for_each(&mut mark);
        Step::visit(&self.steps, &mut |step| match step {
            Step::Allocate { bytes, .. } | Step::Copy { bytes, .. } => mark(bytes),
            Step::Dispatch(dispatch) => dispatch.dims().for_each(|dim| mark(&dim)),
            Step::Assign(pairs) => pairs.iter().for_each(|(variable, dim)| {
                set(variable);
                mark(dim);
            }),
            Step::Branch { condition, .. } | Step::Loop { condition, .. } => drop(condition.map(&mut mark)),
            Step::Read { variable, .. } => set(variable),
            Step::Spill(slab) | Step::Fetch(slab) => slab.dims().iter().for_each(&mut mark),
            Step::Rows(rows) => mark(&rows.count),
            Step::Start(id) => self.collectives[id.index()].exchange.dims().for_each(|dim| mark(&dim)),
            Step::Require(_) | Step::Load { .. } | Step::Wait { .. } | Step::Finish(_) => {}
        });

        for (index, &expr) in self.dims.iter().enumerate().rev() {
            if used[index] {
                expr.operands().for_each(|operand| used[operand.index()] = true);
                if let DimExpr::Variable(variable) = expr {
                    steering[variable.index()] = true;
                }
            }
        }
        steering
    }
}

impl Manifest {
    /// The host steps of one of the plans: each [`Step::Read`] of a size or a condition that a GPU has computed, so
    /// that the host cannot launch the next kernel until the earlier ones have ended. Under a budget, a step that
    /// reads the rows or the experts that a GPU has chosen is one too. A plan for a CPU has none.
    pub fn host_steps<'a>(&self, plan: &'a Plan) -> Vec<&'a Step> {
        let mut found = Vec::new();
        if !self.target.is_cuda() {
            return found;
        }
        let is_on_host = |place| match place {
            Place::Input(input) => self.states.iter().all(|state| state.input != input),
            Place::Weight(_) => true,
            _ => false,
        };
        let (steering, mut demands) = (plan.steering_variables(), BTreeSet::new());
        Step::visit(&plan.steps, &mut |step| {
            let awaited = match *step {
                Step::Read { variable, from } if steering[variable.index()] => from,
                Step::Rows(rows) => rows.indices,
                // The loads of one layer's experts share a wait.
                Step::Load { when: Some(Demand { counts, .. }), .. } if demands.insert(counts) => counts,
                _ => return,
            };
            if !is_on_host(plan.buffers[awaited.index()].place) {
                found.push(step);
            }
        });
        found
    }
}
