//! The schedule for a loop nest: maps, reductions, windows, gathers, scatters and scans.
//!
//! The outer loops are the grid of tiles, and the innermost runs across the lanes of a vector, unless a reduction has
//! better use for them.

use std::ops::Range;

use onrush_ir::kernel::{Expr, Kernel, Loops, iterations};
use onrush_ir::{Cpu, Dim, Symbol};

use super::Schedule;
use super::tiles::{Call, Part, Scratch};
use super::transpose::{Rectangle, pays_to_transpose};
use crate::element::{Run, Runs, Scope, is_better_scalar, scattered_loads};
use crate::mlir::Value;

/// Vectors that go through a long reduction side by side, to hide its latency and use whole cache lines.
const SIDE_BY_SIDE: usize = 4;

pub struct LoopSchedule {
    /// Every loop, outermost first. The first `parallel` make the grid.
    nest: Vec<Symbol>,
    parallel: usize,
    innermost: Innermost,
    lanes: usize,
    scratch: Scratch,
}

enum Innermost {
    Scalar,
    /// So many vectors at a time.
    Vectors(usize),
    /// The last two loops go in squares, which are loaded along one and stored along the other.
    Transposed(Part),
}

/// The lanes of a vector: as many as fit the kernel's widest data, where indices count as 32 bits wide.
pub fn lanes(kernel: &Kernel, target: &Cpu) -> usize {
    let widest = kernel.exprs.iter().map(|(id, _)| kernel.exprs.dtype(id).size()).max().unwrap_or(4);
    target.vector_bytes / widest.min(4)
}

impl LoopSchedule {
    pub fn new(kernel: &Kernel, loops: &Loops, target: &Cpu) -> LoopSchedule {
        let mut nest = [&loops.outer[..], &loops.ordered, &loops.inner].concat();
        let (lanes, mut scratch) = (lanes(kernel, target), Scratch::new());
        let reductions: Vec<_> = kernel.exprs.iter().filter(|(_, expr)| matches!(expr, Expr::Reduce { .. })).collect();

        // A reduction is computed in the innermost loop that it depends on. Tiles must not cut the loops inside that.
        let depth = |id| nest.iter().rposition(|index| kernel.exprs.depends_on(id, index)).map_or(0, |last| last + 1);
        let mut parallel =
            reductions.iter().map(|&(id, _)| depth(id)).filter(|&depth| depth > 0).fold(loops.outer.len(), usize::min);

        let is_independent = loops.ordered.is_empty() || !loops.inner.is_empty();
        let Some(last) = nest.last().filter(|_| is_independent).cloned() else {
            return LoopSchedule { nest, parallel, innermost: Innermost::Scalar, lanes, scratch };
        };
        let inside = reductions.iter().filter(|(id, _)| kernel.exprs.depends_on(*id, &last));
        let inside: Vec<_> = inside
            .filter_map(|(_, expr)| if let Expr::Reduce { over, body, .. } = expr { Some((over, *body)) } else { None })
            .collect();
        let is_plain = reductions.is_empty() && loops.ordered.is_empty() && kernel.store.when.is_none();
        let along_loads =
            (0..nest.len() - 1).filter(|&axis| pays_to_transpose(kernel, kernel.store.value, &nest[axis], &last));
        let along_loads = along_loads.min_by_key(|&axis| scattered_loads(kernel, kernel.store.value, &nest[axis]));

        let innermost = if is_better_scalar(kernel, kernel.store.value, &last) {
            Innermost::Scalar
        } else if let Some(axis) = along_loads.filter(|_| is_plain) {
            let (end, lanes) = (nest.len() - 1, lanes.min(16));
            nest[axis..end].rotate_left(1);
            let square = Innermost::Transposed(scratch.add(kernel.written(), (lanes * lanes) as i64));
            return LoopSchedule { nest, parallel: end, innermost: square, lanes, scratch };
        } else {
            let has_long_reduction = inside.iter().any(|(over, _)| !iterations(over).below(32));
            Innermost::Vectors(if has_long_reduction { SIDE_BY_SIDE } else { 1 })
        };

        // A short innermost loop is not worth the cost of finding each of its rows among the tiles.
        if parallel == nest.len() && nest.len() > 1 && matches!(innermost, Innermost::Vectors(_)) {
            let has_many_rows =
                nest[..parallel - 1].iter().filter_map(|index| index.extent().known()).product::<i64>() >= 32;
            parallel -= usize::from(last.extent().at_most(if has_many_rows {
                2048
            } else if inside.is_empty() {
                128
            } else {
                16
            }));
        }
        let fitting = last.extent().known().map_or(lanes, |extent| (extent as usize).next_power_of_two().max(2));
        LoopSchedule { nest, parallel, innermost, lanes: lanes.min(fitting), scratch }
    }

    /// How many values of the last parallel loop make a tile.
    fn unit(&self) -> usize {
        match self.innermost {
            Innermost::Vectors(count) if self.parallel == self.nest.len() => self.lanes * count,
            Innermost::Transposed(_) => self.lanes,
            _ => 1,
        }
    }

    /// Runs the loops from `depth` inwards, the first of them over `range` if there is one.
    fn emit_from<'b>(&self, call: &Call<'_, 'b>, scope: &Scope<'_, 'b>, depth: usize, range: Option<Range<Value<'b>>>) {
        let Some(index) = self.nest.get(depth) else { return scope.store() };
        let b = scope.builder();
        let range = range.unwrap_or_else(|| b.int(0)..scope.extent(index));
        match (&self.innermost, &self.nest[depth + 1..]) {
            (Innermost::Vectors(count), []) => {
                let runs = Runs::new(range, self.lanes, index.extent());
                let store = |run: Run<'b>| scope.across(index, run).store();
                if *count == 1 || index.extent().below((self.lanes * count) as i64) {
                    let value = scope.kernel().store.value;
                    return scope
                        .by_interior(value, index, |scope| runs.for_each(|run| scope.across(index, run).store()));
                }
                let (wide, rest) = runs.widened(*count);
                wide.for_each(store);
                rest.for_each_masked(store);
            }
            (Innermost::Transposed(square), [column]) => {
                let columns = (column, b.int(0)..scope.extent(column));
                let rectangle =
                    Rectangle { rows: (index, range), columns, lanes: self.lanes, square: call.part(square) };
                let store = |row, run, vector| scope.with(index, row).across(column, run).store_value(vector);
                rectangle.evaluate(scope, scope.kernel().store.value, store);
            }
            _ => b.for_each(range, 1, |value| self.emit_from(call, &scope.with(index, value), depth + 1, None)),
        }
    }
}

impl Schedule for LoopSchedule {
    fn grid(&self) -> Vec<Dim> {
        let mut grid: Vec<Dim> = self.nest[..self.parallel].iter().map(|index| index.extent().clone()).collect();
        let last = grid.pop().map_or(Dim::ONE, |last| last.ceil_div(self.unit() as i64));
        // With nothing to store, not even what is computed outside the loops may be read.
        grid.push(last * iterations(&self.nest[self.parallel..]).if_zero(0, 1));
        grid
    }

    fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    fn emit(&self, call: &Call) {
        let Some((cut, outer)) = self.nest[..self.parallel].split_last() else {
            return self.emit_from(call, &call.scope, 0, None);
        };
        call.for_stretches(&self.grid(), |stretch| {
            let (scope, unit) = (call.scope.with_all(outer, &stretch.outer), self.unit());
            let range = stretch.along.start * unit..(stretch.along.end * unit).min(scope.extent(cut));
            self.emit_from(call, &scope, outer.len(), Some(range));
        });
    }
}
