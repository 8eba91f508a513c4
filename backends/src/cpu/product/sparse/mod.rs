//! The schedule for products with a sparse matrix, which is stored as [`Lists`].
//!
//! ```text
//! for each block of rows, and panel of columns            the grid of tiles
//!     transpose the rows into the scratch                 once for all the panels that a call takes
//!     for each block of the depth                         so that its part of the rows stays in the L1 cache
//!         for each group of columns
//!             add each listed weight times its slot
//!     transpose the sums back, and run the epilogue
//! ```
//!
//! A slot holds one element of the depth for all the block's rows, so vectors run along the rows and no lane multiplies a
//! zero. Slots come in a few widths, each with a loop of its own. The width depends on the block alone, so the bits of
//! a result do not depend on how the work was shared out.

mod walk;

use std::ops::Range;

use itertools::Itertools;
use onrush_ir::kernel::{Kernel, Lists, Product, Values, iterations};
use onrush_ir::{Cpu, DType, Dim};

use super::lhs::Lhs;
use crate::cpu::Schedule;
use crate::cpu::tiles::{Call, Part, Scratch};
use crate::element::Runs;
use crate::mlir::Value;

pub struct SparseSchedule<'k> {
    product: &'k Product,
    buffer: usize,
    lists: Lists,
    depth: usize,
    lanes: usize,
    /// The vectors of sums that may stay in registers.
    registers: usize,
    most_rows: usize,
    widths: Vec<usize>,
    lhs: Lhs,
    scratch: Scratch,
    /// For each block of the depth, its slots and then one of zeros.
    slots: Part,
    /// A slot for each column of the panel.
    sums: Part,
    /// The same by rows, for a vector of them.
    results: Part,
    /// The values of a group, if they are stored narrow.
    widened: Part,
}

impl<'k> SparseSchedule<'k> {
    pub fn new(kernel: &Kernel, product: &'k Product, buffer: usize, lists: Lists, target: &Cpu) -> Self {
        let depth = iterations(&product.depth).known().expect("a constant has a known depth") as usize;
        let (lanes, most_rows, mut scratch) = (product.tile.lanes, Lists::most_rows(target), Scratch::new());
        let widths = widths(&iterations(&product.rows), target);
        let widest = widths[widths.len() - 1];
        let lhs = Lhs::in_vectors(kernel, product, lanes.min(widest), &mut scratch);
        // Loads and stores are of whole vectors, which may reach past a narrow slot.
        let mut floats = |count: usize| scratch.add(DType::F32, (count + lanes) as i64);
        let slots = floats(depth.div_ceil(lists.depth) * (lists.depth + lanes) * widest);
        let (sums, results) = (floats(lists.columns * widest), floats(lanes * lists.columns));
        let widened = floats(if lists.values == Values::Floats(DType::F32) { 0 } else { lists.depth * Lists::GROUP });
        let registers = target.vector_registers * 3 / 4;
        Self {
            product,
            buffer,
            lists,
            depth,
            lanes,
            registers,
            most_rows,
            widths,
            lhs,
            scratch,
            slots,
            sums,
            results,
            widened,
        }
    }

    /// The first slot of a block of the depth, which starts on a vector.
    fn block<'b>(&self, call: &Call<'_, 'b>, number: Value<'b>, width: Value<'b>) -> Value<'b> {
        call.part(&self.slots).at(number * (self.lists.depth + self.lanes) * width)
    }

    /// Fills the slots. Lanes beyond the last row repeat it.
    fn transpose_rows<'b>(&self, call: &Call<'_, 'b>, rows: Range<Value<'b>>, width: Value<'b>) {
        let (b, lanes, block_depth) = (call.scope.builder(), self.lanes, self.lists.depth);
        let scope = call.scope.in_iteration(&self.product.batch, b.int(0));
        b.for_each(b.int(0)..width, lanes, |offset| {
            let top = (rows.start + offset).min(rows.end - 1);
            self.lhs.prepare(call, &scope, self.product, top..(top + lanes).min(rows.end), top);
            let address = |lane: usize| {
                let row = (top + lane).min(rows.end - 1);
                self.lhs.address(call, &scope.in_iteration(&self.product.rows, row), self.product, row - top, &[])
            };
            let sources: Vec<Value> = (0..lanes).map(address).collect();
            b.for_each(b.int(0)..b.int(self.depth.div_ceil(block_depth)), 1, |number| {
                let (slots, start) = (self.block(call, number, width).at(offset), number * block_depth);
                let depth = b.int(0)..(b.int(self.depth) - start).min(block_depth);
                let load = |source: &Value<'b>, at: Value<'b>| source.at(start + at).load(lanes);
                for &known in self.widths.iter().filter(|&&known| known < lanes) {
                    b.when(width.equals(known), || {
                        b.for_each(depth.clone(), lanes, |at| {
                            let vectors = sources[..known].iter().map(|source| load(source, at)).collect_vec();
                            slots.at(at * known).store(interleaved(&vectors));
                        });
                    });
                }
                b.when(width.at_least(lanes), || {
                    b.for_each(depth.clone(), lanes, |at| {
                        let vectors = b.transpose(sources.iter().map(|source| load(source, at)).collect());
                        let first = slots.at(at * width);
                        vectors.into_iter().enumerate().for_each(|(slot, vector)| first.at(width * slot).store(vector));
                    });
                });
                slots.at(width * block_depth).store(b.zero(DType::F32, lanes));
            });
        });
    }

    /// Computes the sums of a panel.
    fn multiply<'b>(&self, call: &Call<'_, 'b>, panel: Value<'b>, width: Value<'b>) {
        let (b, stored, sums) = (call.scope.builder(), call.scope.buffer(self.buffer), call.part(&self.sums));
        b.for_each(b.int(0)..width * self.lists.columns, self.lanes, |at| {
            sums.at(at).store(b.zero(DType::F32, self.lanes));
        });
        let start = stored.to(DType::I64).at(panel).load(1);
        for &known in &self.widths {
            b.when(width.equals(known), || {
                let blocks = b.int(0)..b.int(self.depth.div_ceil(self.lists.depth));
                b.fold(blocks, 1, &[start], |number, offset| {
                    let slots = self.block(call, number, b.int(known));
                    b.fold(b.int(0)..b.int(self.lists.columns), Lists::GROUP, offset, |_, offset| {
                        vec![offset[0] + self.add_group(call, stored.at(offset[0]), slots, known)]
                    })
                });
            });
        }
    }

    fn epilogue<'b>(&self, call: &Call<'_, 'b>, rows: Range<Value<'b>>, panel: Value<'b>, width: Value<'b>) {
        let (b, lanes, pitch) = (call.scope.builder(), self.lanes, self.lists.columns);
        let scope = call.scope.in_iteration(&self.product.batch, b.int(0));
        let (column, first, results) = (&self.product.column, panel * pitch, call.part(&self.results));
        // Two vectors at a time hide the latency of a long epilogue.
        let runs = Runs::new(first..(first + pitch).min(scope.extent(column)), 2 * lanes, column.extent());
        b.for_each(rows.clone(), lanes, |top| {
            b.for_each(b.int(0)..b.int(pitch), lanes, |at| {
                let sums = call.part(&self.sums).at(at * width + (top - rows.start));
                let vectors = b.transpose((0..lanes).map(|slot| sums.at(width * slot).load(lanes)).collect());
                vectors.into_iter().enumerate().for_each(|(row, sums)| results.at(at).plus(row * pitch).store(sums));
            });
            b.for_each(top..(top + lanes).min(rows.end), 1, |row| {
                let scope = scope.in_iteration(&self.product.rows, row);
                runs.for_each(|run| {
                    let sums = results.at((row - top) * pitch + (run.first - first)).load(run.lanes);
                    scope.across(column, run).with_result(sums).store();
                });
            });
        });
    }
}

impl Schedule for SparseSchedule<'_> {
    fn grid(&self) -> Vec<Dim> {
        let blocks = iterations(&self.product.rows).ceil_div(self.most_rows as i64);
        vec![blocks, self.product.column.extent().ceil_div(self.lists.columns as i64)]
    }

    fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    fn emit(&self, call: &Call) {
        let (b, widths) = (call.scope.builder(), &self.widths);
        call.for_stretches(&self.grid(), |stretch| {
            let top = stretch.outer[0] * self.most_rows;
            let rows = top..(top + self.most_rows).min(call.scope.index(&iterations(&self.product.rows)));
            let fitting = |wider, &width: &usize| (rows.end - top).below(width + 1).select(b.int(width), wider);
            let width = widths.iter().rev().skip(1).fold(b.int(widths[widths.len() - 1]), fitting);
            self.transpose_rows(call, rows.clone(), width);
            b.for_each(stretch.along, 1, |panel| {
                self.multiply(call, panel, width);
                self.epilogue(call, rows.clone(), panel, width);
            });
        });
    }
}

/// The first lane of each of some vectors, then the second, and so on. Their number is a power of two.
fn interleaved<'b>(vectors: &[Value<'b>]) -> Value<'b> {
    let joined = vectors.iter().copied().tree_reduce(|a, b| a.shuffle(b, 0..2 * a.lanes())).expect("there is a vector");
    let (count, lanes) = (vectors.len(), vectors[0].lanes());
    joined.shuffle(joined, (0..count * lanes).map(|at| at % count * lanes + at / count))
}

/// The widths of slot that some block of so many rows may need, narrowest first.
fn widths(rows: &Dim, target: &Cpu) -> Vec<usize> {
    let (range, most) = (rows.range(), Lists::most_rows(target) as i128);
    let least = range.min.max(1);
    let totals = least..=range.max.clamp(least, least + most);
    let counts = totals.flat_map(|total| [total.min(most), (total - 1) % most + 1]);
    counts.map(|count| Lists::width(target, count as usize)).sorted().dedup().collect()
}
