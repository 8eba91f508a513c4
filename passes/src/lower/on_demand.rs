//! When weights are streamed, reads those of which a run needs only a part by part: tables by row, experts by expert.

use onrush_ir::artifact::{BufferId, Demand, Place, Rows, Step};
use onrush_ir::kernel::{Family, Loops, Tile};
use onrush_ir::{DType, Dim, Op, Value};

use super::body::Body;
use super::region::Region;
use super::storage::Storage;
use crate::fusion::Position;

impl Region<'_, '_, '_> {
    /// Stores a gather that [is read by row](crate::offload::is_read_by_row). A kernel lists the rows first.
    pub fn rows(&mut self, value: Value) {
        let (graph, operands) = (self.graph, &self.graph[value].operands);
        let table = graph.as_constant(operands[0]).expect("a table is constant");
        let (listed, row) = graph.shape(value).split_at(graph.rank(value) + 1 - table.shape().len());
        let (count, indices) = (listed.iter().product::<Dim>(), self.plan.temporary(DType::I64));
        self.steps.push(Step::Allocate { buffer: indices, bytes: self.plan.dim(&(&count * DType::I64.size() as i64)) });

        let mut body = Body::new(self, value);
        let outer = body.indices(listed);
        let at = Position::of(&outer);
        let index = body.element(operands[1], &at.moved([&at.index[..], &vec![Dim::ZERO; row.len()]].concat()));
        let loops = Family::Loops(Loops { outer, ..Loops::default() });
        body.finish(loops, &Storage::row_major(indices, listed), &at.index, index, None);

        let row_bytes = (table.len() / table.shape()[0] * table.dtype().size()) as u64;
        let (to, table, count) = (self.allocate(value).buffer, self.plan.shared.weight(table), self.plan.dim(&count));
        self.steps.push(Step::Rows(Rows { table, row_bytes, indices, count, to }));
    }

    /// Stores `value`, which ends the epilogue of the grouped product `anchor`, one group at a time. Before each
    /// dispatch goes a load that holds nothing but its demand, which [`crate::stream`] replaces.
    pub fn groups(&mut self, value: Value, anchor: Value) {
        let (graph, operands) = (self.graph, &self.graph[anchor].operands);
        let (counts, matrices) = (operands[3], &operands[Op::FIRST_MATRIX..]);
        let target = &self.plan.shared.settings.target;
        let panel = Tile::choose(target, [graph.dtype(operands[0]); 2], &graph.shape(anchor)[1]).columns;
        let groups = self.graph.shape(counts)[0].known().expect("a group has a matrix");
        for group in 0..groups {
            let before = self.steps.len();
            // A last group with no matrix gets zeros, and reads none of the one that it is given.
            let matrix = graph.as_constant(matrices[group as usize % matrices.len()]).expect("a matrix is constant");
            for piece in self.pieces(matrix, &[(1, panel)], 1.0) {
                self.grouped(value, anchor, Some((group as usize, &piece)));
            }
            let when = self.demand(counts, group);
            for step in self.steps.split_off(before) {
                if let Step::Dispatch(dispatch) = &step {
                    let load = |&buffer: &BufferId| match self.plan.plan.buffers[buffer.index()].place {
                        Place::Weight(weight) => Some(Step::Load { buffer, weight, when }),
                        _ => None,
                    };
                    self.steps.extend(dispatch.reads.iter().find_map(load));
                }
                self.steps.push(step);
            }
        }
    }

    /// Where the count of a group is, if a kernel has stored it. A sum that keeps its axis is stored before its reshape.
    fn demand(&mut self, mut counts: Value, group: i64) -> Option<Demand> {
        while !self.fusion.is_stored(counts) && matches!(self.graph[counts].op, Op::Reshape) {
            counts = self.graph[counts].operands[0];
        }
        let is_long = |size: &Dim| size.known() != Some(1);
        let shape = self.graph.shape(counts);
        let is_computed = self.fusion.is_stored(counts) && self.graph.as_constant(counts).is_none();
        if !is_computed || shape.iter().filter(|size| is_long(size)).count() > 1 {
            return None;
        }
        let index: Vec<_> = shape.iter().map(|size| Dim::new(if is_long(size) { group } else { 0 })).collect();
        let storage = self.storage(counts);
        Some(Demand { counts: storage.buffer, index: storage.offset(&index).known()?.try_into().ok()? })
    }
}
