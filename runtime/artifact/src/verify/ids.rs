//! The checks that do not depend on the order of steps: ids, types, nesting, and what may be written.

use super::{MAX_NESTING, Result, ensure, states};
use crate::{
    BufferId, Collective, Condition, DType, DimExpr, DimId, Entry, Exchange, Fragment, MAIN_ENTRY, Manifest, Place,
    Plan, Slab, Step, VariableId, WeightId,
};

/// A session sizes tables by the counts of slots and variables, so they are bounded.
const MAX_TABLE: u32 = 1 << 20;

pub(super) fn check(manifest: &Manifest, entry: &Entry, plan: &Plan) -> Result {
    ensure!(plan.slots.max(plan.staging_slots).max(plan.variables) <= MAX_TABLE, "it has too many slots or variables");
    ensure!(plan.variable_ranges.iter().all(|(min, max)| min <= max), "a variable has an empty range");
    let checker = Checker { manifest, entry, plan };
    checker.dims()?;
    checker.buffers()?;
    for (index, collective) in plan.collectives.iter().enumerate() {
        checker.collective(collective).map_err(|error| error.within(format_args!("c{index}")))?;
    }
    plan.guards.iter().try_for_each(|guard| checker.condition(guard, 0))?;
    checker.steps(&plan.steps, 0)?;

    ensure!(plan.output_shapes.len() == entry.outputs.len(), "it does not give one shape per output");
    for (shape, output) in plan.output_shapes.iter().zip(&entry.outputs) {
        ensure!(shape.len() == output.shape.len(), "it gives output '{}' the wrong rank", output.name);
        shape.iter().try_for_each(|&dim| checker.dim(dim))?;
    }
    Ok(())
}

struct Checker<'a> {
    manifest: &'a Manifest,
    entry: &'a Entry,
    plan: &'a Plan,
}

impl Checker<'_> {
    fn dims(&self) -> Result {
        let input = |input: u32| self.entry.inputs.get(input as usize);
        for (index, &expr) in self.plan.dims.iter().enumerate() {
            ensure!(expr.operands().all(|operand| operand.index() < index), "d{index} refers to itself or a later dim");
            let exists = match expr {
                DimExpr::Axis { input: i, axis } => input(i).is_some_and(|port| (axis as usize) < port.shape.len()),
                DimExpr::Given { input: i } => input(i).is_some(),
                DimExpr::Variable(variable) => variable.0 < self.plan.variables,
                _ => true,
            };
            ensure!(exists, "d{index} refers to an input, axis or variable that does not exist");
        }
        Ok(())
    }

    fn buffers(&self) -> Result {
        let mut buffers_of_output = vec![0_usize; self.entry.outputs.len()];
        for (index, buffer) in self.plan.buffers.iter().enumerate() {
            let exists = match buffer.place {
                Place::Input(input) => (input as usize) < self.entry.inputs.len(),
                Place::Weight(weight) => weight.index() < self.manifest.weights.len(),
                Place::Output(output) => buffers_of_output.get_mut(output as usize).map(|count| *count += 1).is_some(),
                Place::Slot(slot) => slot.0 < self.plan.slots,
                Place::Staging(slot) => slot.0 < self.plan.staging_slots,
                Place::State(state) => states::in_place(self.manifest, self.entry, state as usize)
                    .map(|state| buffers_of_output[state.output as usize] += 1)
                    .is_some(),
            };
            ensure!(exists, "b{index} lies in {}, which does not exist", buffer.place);
        }
        for (count, output) in buffers_of_output.into_iter().zip(&self.entry.outputs) {
            ensure!(count == 1, "output '{}' has {count} buffers", output.name);
        }
        Ok(())
    }

    fn collective(&self, Collective { group, exchange, .. }: &Collective) -> Result {
        ensure!(group.stride > 0 && group.size > 0, "its group has no members");
        exchange.dims().try_for_each(|dim| self.dim(dim))?;
        exchange.source().map_or(Ok(()), |buffer| self.buffer(buffer))?;
        exchange.destination().map_or(Ok(()), |buffer| self.writable(buffer))?;
        match exchange {
            Exchange::AllReduce { buffer, .. } => {
                let dtype = self.plan.buffers[buffer.index()].dtype;
                ensure!(Exchange::SUMMED.contains(&dtype), "ranks cannot add {dtype}");
                return Ok(());
            }
            Exchange::AllGather { bytes, .. } => {
                ensure!(bytes.len() == group.size as usize, "it does not give one size per member");
            }
            Exchange::Messages { send, receive } => {
                let last = send.iter().chain(receive).map(|message| message.peer).max();
                ensure!(last.is_some_and(|peer| peer < group.size), "it has no peer in its group");
            }
        }
        let place = |buffer: BufferId| self.plan.buffers[buffer.index()].place;
        ensure!(exchange.source().map(place) != exchange.destination().map(place), "it receives over what it sends");
        Ok(())
    }

    fn steps(&self, steps: &[Step], depth: usize) -> Result {
        ensure!(depth <= MAX_NESTING, "steps nest more than {MAX_NESTING} deep");
        for (index, step) in steps.iter().enumerate() {
            self.step(step, depth).map_err(|error| error.within(format_args!("step {index}")))?;
        }
        Ok(())
    }

    fn step(&self, step: &Step, depth: usize) -> Result {
        match step {
            Step::Allocate { buffer, bytes } => self.writable(*buffer).and(self.dim(*bytes)),
            Step::Dispatch(dispatch) => {
                let kernels = &self.manifest.target.kernels;
                ensure!(dispatch.kernel.index() < kernels.len(), "there is no kernel {}", dispatch.kernel.0);
                dispatch.reads.iter().try_for_each(|&buffer| self.buffer(buffer))?;
                dispatch.writes.iter().try_for_each(|&buffer| self.writable(buffer))?;
                dispatch.dims().try_for_each(|dim| self.dim(dim))
            }
            Step::Copy { from, to, bytes } => self.buffer(*from).and(self.writable(*to)).and(self.dim(*bytes)),
            Step::Read { variable, from } => {
                self.buffer(*from)?;
                let dtype = self.plan.buffers[from.index()].dtype;
                ensure!(matches!(dtype, DType::I64 | DType::Bool), "a variable cannot be read from {dtype}");
                self.variable(*variable)
            }
            Step::Load { buffer, weight, when } => {
                self.staged(*buffer).and(self.streamed(*weight))?;
                when.map_or(Ok(()), |demand| self.integers(demand.counts))
            }
            Step::Wait { buffer } => self.staged(*buffer),
            Step::Spill(slab) => self.slab(slab).and(self.buffer(slab.buffer)),
            Step::Fetch(slab) => self.slab(slab).and(self.writable(slab.buffer)),
            Step::Rows(rows) => {
                self.streamed(rows.table).and(self.integers(rows.indices))?;
                self.dim(rows.count).and(self.writable(rows.to))?;
                let size = self.manifest.weights[rows.table.index()].size;
                ensure!(size > 0 && size.is_multiple_of(rows.row_bytes), "w{} is not made of such rows", rows.table.0);
                ensure!(rows.indices != rows.to, "rows are written over their indices");
                Ok(())
            }
            Step::Start(id) | Step::Finish(id) => {
                ensure!(id.index() < self.plan.collectives.len(), "there is no collective c{}", id.0);
                Ok(())
            }
            Step::Assign(pairs) => {
                pairs.iter().try_for_each(|&(variable, dim)| self.variable(variable).and(self.dim(dim)))
            }
            Step::Require(requirement) => {
                self.condition(&requirement.condition, 0)?;
                requirement.message.iter().try_for_each(|fragment| match fragment {
                    Fragment::Text(_) => Ok(()),
                    Fragment::Value(dim) => self.dim(*dim),
                })
            }
            Step::Branch { condition, then, otherwise } => {
                self.condition(condition, 0)?;
                self.steps(then, depth + 1)?;
                self.steps(otherwise, depth + 1)
            }
            Step::Loop { condition, body } => {
                self.condition(condition, 0)?;
                self.steps(body, depth + 1)
            }
        }
    }

    fn condition(&self, condition: &Condition<DimId>, depth: usize) -> Result {
        ensure!(depth <= MAX_NESTING, "conditions nest more than {MAX_NESTING} deep");
        match condition {
            Condition::Equal(a, b) | Condition::AtMost(a, b) => self.dim(*a).and(self.dim(*b)),
            Condition::Any(parts) | Condition::All(parts) => {
                parts.iter().try_for_each(|part| self.condition(part, depth + 1))
            }
        }
    }

    fn dim(&self, dim: DimId) -> Result {
        ensure!(dim.index() < self.plan.dims.len(), "there is no dim d{}", dim.0);
        Ok(())
    }

    fn variable(&self, variable: VariableId) -> Result {
        ensure!(variable.0 < self.plan.variables, "there is no variable v{}", variable.0);
        Ok(())
    }

    fn buffer(&self, buffer: BufferId) -> Result {
        ensure!(buffer.index() < self.plan.buffers.len(), "there is no buffer b{}", buffer.0);
        ensure!(!self.is_spilled(buffer), "b{} lies in a file, and is used as memory", buffer.0);
        Ok(())
    }

    fn slab(&self, slab: &Slab) -> Result {
        let is_state = self.plan.buffers.get(slab.state.index()).is_some_and(|it| matches!(it.place, Place::State(_)));
        ensure!(is_state && self.is_spilled(slab.state), "b{} is not a state that spills", slab.state.0);
        slab.dims().into_iter().try_for_each(|dim| self.dim(dim))
    }

    fn is_spilled(&self, buffer: BufferId) -> bool {
        let states = if self.entry.name == MAIN_ENTRY { &[][..] } else { &self.manifest.states };
        let state = match self.plan.buffers[buffer.index()].place {
            Place::State(state) => states.get(state as usize),
            Place::Input(input) => states.iter().find(|state| state.input == input),
            _ => None,
        };
        state.is_some_and(|state| state.spills.is_some())
    }

    fn streamed(&self, weight: WeightId) -> Result {
        ensure!(self.manifest.budget.is_some(), "a weight is streamed, and there is no budget");
        ensure!(weight.index() < self.manifest.weights.len(), "there is no weight w{}", weight.0);
        Ok(())
    }

    fn staged(&self, buffer: BufferId) -> Result {
        self.buffer(buffer)?;
        let place = self.plan.buffers[buffer.index()].place;
        ensure!(matches!(place, Place::Staging(_)), "b{} is loaded, but lies in {place}", buffer.0);
        Ok(())
    }

    fn integers(&self, buffer: BufferId) -> Result {
        self.buffer(buffer)?;
        let dtype = self.plan.buffers[buffer.index()].dtype;
        ensure!(dtype == DType::I64, "b{} holds {dtype} and not int64", buffer.0);
        Ok(())
    }

    fn writable(&self, buffer: BufferId) -> Result {
        self.buffer(buffer)?;
        let place = self.plan.buffers[buffer.index()].place;
        ensure!(
            !matches!(place, Place::Input(_) | Place::Weight(_) | Place::Staging(_)),
            "b{} is written, but {place} is read-only",
            buffer.0
        );
        Ok(())
    }
}
