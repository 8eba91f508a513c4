//! The checks that follow the order of steps, on a plan whose ids are in range.
//!
//! This is a forward analysis of what is certain on every path. Each slot, output, variable, dim and collective is a
//! cell with one [`Fact`]. Changes are logged, so a branch or a loop costs what its steps touch and not the size of the
//! state.
//!
//! Writes may be partial, so "written" means written at all. For the same reason a buffer that is allocated before a
//! loop and filled inside it counts as written afterwards: with no iterations it has no elements.

use std::collections::{BTreeMap, BTreeSet};

use super::{Result, ensure};
use crate::{BufferId, CollectiveId, Condition, DimExpr, DimId, Fragment, Place, Plan, Step, VariableId};

pub(super) fn check(plan: &Plan) -> Result {
    let cells = plan.dims.len() + plan.variables as usize + plan.slots as usize + plan.output_shapes.len();
    let cells = cells + plan.staging_slots as usize + plan.collectives.len();
    let mut flow =
        Flow { plan, facts: vec![Fact::Unknown; cells], in_flight: BTreeSet::new(), log: Vec::new(), checking: true };
    plan.guards.iter().try_for_each(|guard| flow.condition(guard)).map_err(|error| error.within("guard"))?;
    flow.steps(&plan.steps)?;
    flow.finish().map_err(|error| error.within("at the end"))
}

#[derive(Clone, Copy, PartialEq)]
enum Fact {
    Unknown,
    /// A variable is set; or all the variables that a dim reads are.
    Defined,
    Allocated(BufferId),
    Written(BufferId),
    Loading(BufferId),
    /// A collective is in flight.
    Started,
    /// A load or a collective is under way on some paths.
    Unsettled,
}

impl Fact {
    /// What is certain where two paths join.
    fn meet(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Allocated(a), Self::Written(b)) | (Self::Written(a), Self::Allocated(b)) if a == b => {
                Self::Allocated(a)
            }
            _ if self.is_busy() || other.is_busy() => Self::Unsettled,
            _ => Self::Unknown,
        }
    }

    fn is_busy(self) -> bool {
        matches!(self, Self::Loading(_) | Self::Started | Self::Unsettled)
    }
}

struct Flow<'a> {
    plan: &'a Plan,
    /// For dims, then variables, then slots, then outputs, then staging slots, then collectives.
    facts: Vec<Fact>,
    /// The collectives whose facts are busy.
    in_flight: BTreeSet<usize>,
    /// Each changed cell, and what it held before.
    log: Vec<(usize, Fact)>,
    /// Off while a loop's body is walked only to learn its effect.
    checking: bool,
}

impl Flow<'_> {
    fn steps(&mut self, steps: &[Step]) -> Result {
        for (index, step) in steps.iter().enumerate() {
            self.step(step).map_err(|error| error.within(format_args!("step {index}")))?;
        }
        Ok(())
    }

    fn step(&mut self, step: &Step) -> Result {
        match step {
            Step::Allocate { buffer, bytes } => {
                self.evaluate(*bytes)?;
                self.check_landed(*buffer, true)?;
                if let Some(cell) = self.buffer_cell(*buffer) {
                    let is_empty = self.plan.dims[bytes.index()] == DimExpr::Constant(0);
                    self.set(cell, if is_empty { Fact::Written(*buffer) } else { Fact::Allocated(*buffer) });
                }
            }
            Step::Dispatch(dispatch) => {
                dispatch.dims().try_for_each(|dim| self.evaluate(dim))?;
                dispatch.reads.iter().try_for_each(|&buffer| self.read(buffer))?;
                dispatch.writes.iter().try_for_each(|&buffer| self.write(buffer))?;
            }
            Step::Copy { from, to, bytes } => {
                self.evaluate(*bytes)?;
                self.read(*from)?;
                self.write(*to)?;
            }
            Step::Read { variable, from } => {
                self.read(*from)?;
                self.set(self.variable_cell(*variable), Fact::Defined);
            }
            Step::Load { buffer, when, .. } => {
                when.map_or(Ok(()), |demand| self.read(demand.counts))?;
                self.check_landed(*buffer, true)?;
                let cell = self.buffer_cell(*buffer).expect("it lies in a staging slot");
                let is_busy = self.checking && self.facts[cell].is_busy();
                ensure!(!is_busy, "b{} is loaded into a slot that another load may be filling", buffer.0);
                self.set(cell, Fact::Loading(*buffer));
            }
            Step::Wait { buffer } => {
                let cell = self.buffer_cell(*buffer).expect("it lies in a staging slot");
                let is_loading = !self.checking || self.facts[cell] == Fact::Loading(*buffer);
                ensure!(is_loading, "b{} is not being loaded on every path to here", buffer.0);
                self.set(cell, Fact::Written(*buffer));
            }
            Step::Spill(slab) | Step::Fetch(slab) => {
                slab.dims().into_iter().try_for_each(|dim| self.evaluate(dim))?;
                if let Step::Spill(_) = step { self.read(slab.buffer)? } else { self.write(slab.buffer)? }
            }
            Step::Rows(rows) => {
                self.evaluate(rows.count)?;
                self.read(rows.indices)?;
                self.write(rows.to)?;
            }
            Step::Start(id) => {
                let (exchange, cell) = (&self.plan.collectives[id.index()].exchange, self.collective_cell(*id));
                ensure!(!self.checking || !self.facts[cell].is_busy(), "c{} is started again before its finish", id.0);
                exchange.dims().try_for_each(|dim| self.evaluate(dim))?;
                exchange.source().map_or(Ok(()), |buffer| self.read(buffer))?;
                exchange.destination().map_or(Ok(()), |buffer| self.write(buffer))?;
                self.set(cell, Fact::Started);
            }
            Step::Finish(id) => {
                let cell = self.collective_cell(*id);
                let is_started = !self.checking || self.facts[cell] == Fact::Started;
                ensure!(is_started, "c{} is not in flight on every path to here", id.0);
                self.set(cell, Fact::Unknown);
            }
            Step::Assign(pairs) => {
                pairs.iter().try_for_each(|&(_, dim)| self.evaluate(dim))?;
                pairs.iter().for_each(|&(variable, _)| self.set(self.variable_cell(variable), Fact::Defined));
            }
            Step::Require(requirement) => {
                self.condition(&requirement.condition)?;
                for fragment in &requirement.message {
                    if let Fragment::Value(dim) = fragment {
                        self.evaluate(*dim)?;
                    }
                }
            }
            Step::Branch { condition, then, otherwise } => {
                self.condition(condition)?;
                self.branch(then, otherwise)?;
            }
            Step::Loop { condition, body } => {
                self.condition(condition)?;
                self.repeat(body)?;
            }
        }
        Ok(())
    }

    fn branch(&mut self, then: &[Step], otherwise: &[Step]) -> Result {
        let then = self.effect(then).map_err(|error| error.within("then"))?;
        let otherwise = self.effect(otherwise).map_err(|error| error.within("otherwise"))?;
        let only_otherwise = otherwise.keys().filter(|cell| !then.contains_key(cell));
        for &cell in then.keys().chain(only_otherwise) {
            let after = |arm: &BTreeMap<usize, Fact>| arm.get(&cell).copied().unwrap_or(self.facts[cell]);
            self.set(cell, after(&then).meet(after(&otherwise)));
        }
        Ok(())
    }

    /// A step sets a cell to a fact that does not depend on the one before, so one pass over the body finds all that
    /// any number of iterations can do.
    fn repeat(&mut self, body: &[Step]) -> Result {
        let checking = std::mem::replace(&mut self.checking, false);
        let effect = self.effect(body)?;
        self.checking = checking;

        for (&cell, &after) in &effect {
            self.set(cell, self.facts[cell].meet(after));
        }
        if checking {
            self.effect(body).map_err(|error| error.within("loop"))?;
        }
        for (cell, after) in effect {
            if matches!((self.facts[cell], after), (Fact::Allocated(a), Fact::Written(b)) if a == b) {
                self.set(cell, after);
            }
        }
        Ok(())
    }

    /// Walks the steps and undoes them. Returns what they left in the cells that they changed.
    fn effect(&mut self, steps: &[Step]) -> Result<BTreeMap<usize, Fact>> {
        let mark = self.log.len();
        self.steps(steps)?;
        let mut effect = BTreeMap::new();
        for (cell, before) in self.log.split_off(mark).into_iter().rev() {
            let after = self.replace(cell, before);
            effect.entry(cell).or_insert(after);
        }
        Ok(effect)
    }

    fn finish(&mut self) -> Result {
        let plan = self.plan;
        ensure!(self.in_flight.is_empty(), "a collective has no finish");
        ensure!(!self.facts.iter().any(|fact| fact.is_busy()), "a load has no wait");
        for (id, buffer) in (0..).map(BufferId).zip(&plan.buffers) {
            if let Place::Output(_) = buffer.place {
                self.read(id)?;
            }
        }
        plan.output_shapes.iter().flatten().try_for_each(|&dim| self.evaluate(dim))
    }

    fn read(&self, buffer: BufferId) -> Result {
        self.check_landed(buffer, false)?;
        let Some(cell) = self.buffer_cell(buffer) else { return Ok(()) };
        self.check_owner(buffer, cell)?;
        ensure!(
            !self.checking || self.facts[cell] == Fact::Written(buffer),
            "b{} is read before it is written",
            buffer.0
        );
        Ok(())
    }

    fn write(&mut self, buffer: BufferId) -> Result {
        self.check_landed(buffer, true)?;
        let Some(cell) = self.buffer_cell(buffer) else { return Ok(()) };
        self.check_owner(buffer, cell)?;
        self.set(cell, Fact::Written(buffer));
        Ok(())
    }

    /// Fails if a collective in flight writes where a buffer lies, or reads there and the step in hand `changes` it.
    fn check_landed(&self, buffer: BufferId, changes: bool) -> Result {
        let place = |buffer: BufferId| self.plan.buffers[buffer.index()].place;
        for &index in self.in_flight.iter().filter(|_| self.checking) {
            let exchange = &self.plan.collectives[index].exchange;
            let mut held = exchange.destination().into_iter().chain(exchange.source().filter(|_| changes));
            let is_held = held.any(|other| place(other) == place(buffer));
            ensure!(!is_held, "b{} is used while c{index} may be in flight in {}", buffer.0, place(buffer));
        }
        Ok(())
    }

    fn check_owner(&self, buffer: BufferId, cell: usize) -> Result {
        if self.checking {
            let place = self.plan.buffers[buffer.index()].place;
            let fact = self.facts[cell];
            ensure!(!fact.is_busy(), "b{} is used before the wait for {place}", buffer.0);
            ensure!(fact != Fact::Unknown, "b{} does not hold {place} on every path to here", buffer.0);
            if let Fact::Allocated(owner) | Fact::Written(owner) = fact {
                ensure!(owner == buffer, "b{} is used while b{} holds {place}", buffer.0, owner.0);
            }
        }
        Ok(())
    }

    fn condition(&mut self, condition: &Condition<DimId>) -> Result {
        condition.try_for_each(&mut |&dim| self.evaluate(dim))
    }

    fn evaluate(&mut self, dim: DimId) -> Result {
        if !self.checking || self.facts[dim.index()] == Fact::Defined {
            return Ok(());
        }
        let mut pending = vec![dim];
        while let Some(dim) = pending.pop() {
            let expr = self.plan.dims[dim.index()];
            if let DimExpr::Variable(variable) = expr {
                ensure!(
                    self.facts[self.variable_cell(variable)] == Fact::Defined,
                    "v{} is read before it is set",
                    variable.0
                );
            }
            self.set(dim.index(), Fact::Defined);
            pending.extend(expr.operands().filter(|operand| self.facts[operand.index()] != Fact::Defined));
        }
        Ok(())
    }

    fn set(&mut self, cell: usize, fact: Fact) {
        let before = self.replace(cell, fact);
        self.log.push((cell, before));
    }

    fn replace(&mut self, cell: usize, fact: Fact) -> Fact {
        match cell.checked_sub(self.collective_cell(CollectiveId(0))) {
            Some(collective) if fact.is_busy() => _ = self.in_flight.insert(collective),
            Some(collective) => _ = self.in_flight.remove(&collective),
            None => {}
        }
        std::mem::replace(&mut self.facts[cell], fact)
    }

    fn collective_cell(&self, collective: CollectiveId) -> usize {
        self.facts.len() - self.plan.collectives.len() + collective.index()
    }

    fn variable_cell(&self, variable: VariableId) -> usize {
        self.plan.dims.len() + variable.index()
    }

    /// None for the places that always have contents.
    fn buffer_cell(&self, buffer: BufferId) -> Option<usize> {
        let first_slot = self.plan.dims.len() + self.plan.variables as usize;
        let first_output = first_slot + self.plan.slots as usize;
        match self.plan.buffers[buffer.index()].place {
            Place::Input(_) | Place::Weight(_) | Place::State(_) => None,
            Place::Slot(slot) => Some(first_slot + slot.index()),
            Place::Output(output) => Some(first_output + output as usize),
            Place::Staging(slot) => Some(first_output + self.plan.output_shapes.len() + slot.index()),
        }
    }
}
