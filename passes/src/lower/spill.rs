//! The two ways to a state that lies in a file: its update, and a copy of it or of a slice of it.

use onrush_ir::artifact::{BufferId, Slab, Step};
use onrush_ir::dim::linearize;
use onrush_ir::{Dim, Op, Value};

use super::region::Region;
use super::storage::Storage;

impl Region<'_, '_, '_> {
    /// If a value is a spilled state or a slice of one: that state, and the index in it at which the value starts.
    pub fn in_spilled_state(&mut self, mut value: Value) -> Option<(Storage, Vec<Dim>)> {
        let mut index = vec![Dim::ZERO; self.graph.rank(value)];
        while let Op::Slice { starts, .. } = &self.graph[value].op {
            index.iter_mut().zip(starts).for_each(|(position, start)| *position = &*position + start);
            value = self.graph[value].operands[0];
        }
        let may_be =
            !self.plan.spilled.is_empty() && matches!(self.graph[value].op, Op::Input(_) | Op::UpdateSlice { .. });
        let storage =
            may_be.then(|| self.storage(value)).filter(|storage| self.plan.spilled.contains(&storage.buffer))?;
        Some((storage, index))
    }

    /// Writes the new rows of an update, which are stored row-major.
    pub fn spill(&mut self, update: Value, state: Storage, starts: &[Dim]) {
        let rows = self.graph[update].operands[1];
        let buffer = self.storage(rows).buffer;
        let slab = self.slab(&state, starts, rows, buffer);
        self.steps.push(Step::Spill(slab));
        self.place(update, state);
    }

    pub fn fetch(&mut self, copy: Value, state: &Storage, starts: &[Dim]) {
        let buffer = self.allocate(copy).buffer;
        let slab = self.slab(state, starts, copy, buffer);
        self.steps.push(Step::Fetch(slab));
    }

    /// `part` must take one run of each row.
    fn slab(&mut self, state: &Storage, starts: &[Dim], part: Value, buffer: BufferId) -> Slab {
        let (shape, size) = (self.graph.shape(part), self.graph.dtype(part).size() as i64);
        let (first, run) = (linearize(&starts[1..], &state.strides[1..]), shape[1..].iter().product::<Dim>());
        let [first_row, rows, first_byte, bytes] =
            [&starts[0], &shape[0], &(first * size), &(run * size)].map(|dim| self.plan.dim(dim));
        Slab { state: state.buffer, buffer, first_row, rows, first_byte, bytes }
    }
}
