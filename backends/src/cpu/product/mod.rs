//! The schedule for matrix products and convolutions.
//!
//! ```text
//! for each batch, block of rows, and panel of columns     the grid of tiles, down to register tiles
//!     for each block of the depth                         so that the part of the panel stays in the L2 cache
//!         for each register tile of rows
//!             sum over the block, prefetching the next
//!             after the last block, run the epilogue
//! ```
//!
//! The left operand is read where it lies, through a pointer for each row. A convolution moves the pointers from tap
//! to tap, and points those in the padding at zeros, so there is no im2col buffer.

mod grouped;
mod lhs;
mod rhs;
mod sparse;

use std::ops::Range;

use lhs::Lhs;
use onrush_ir::kernel::{Dot, Kernel, Product, Rhs, iterations};
use onrush_ir::{Cpu, DType, Dim};
use rhs::Panel;
pub use sparse::SparseSchedule;

use super::Schedule;
use super::blocks::{Blocks, Strip};
use super::register_tile::{RegisterTile, Steps};
use super::tiles::{Call, Part, Scratch, Stretch, at_most};
use crate::element::{Run, Runs, Scope};
use crate::mlir::Value;

/// The most rows that go through one panel before the next. More would save little on reading weights, and would push
/// the rows themselves out of the cache.
const BLOCK_ROWS: usize = 256;

/// Two multiply-adds start in each cycle, and take four.
const SUMS_IN_FLIGHT: usize = 8;

pub struct ProductSchedule<'k> {
    product: &'k Product,
    registers: RegisterTile,
    /// Whether the weights are stored in fewer bits than they are multiplied in.
    is_narrow: bool,
    lhs: Lhs,
    /// The loops of the sum, counted in steps. The first goes in chunks, if the panel is too deep for the cache.
    steps: Vec<Dim>,
    chunk: Option<i64>,
    blocks: Blocks,
    scratch: Scratch,
    /// Sums between blocks of the depth, and on their way to the epilogue.
    sums: Part,
    /// A block of a panel that is packed or widened at run time, and a square of vectors to transpose it in.
    panel: Part,
    square: Part,
}

/// Stores the results for a run of columns, given its offset in the panel.
type StoreRun<'a, 'b> = dyn Fn(Run<'b>, Value<'b>) + 'a;

/// The right operand at one position of the batch.
struct Matrix<'b> {
    number: Value<'b>,
    /// The length of the first loop of the sum.
    steps: Value<'b>,
    /// How many rows it multiplies.
    rows: Value<'b>,
}

/// Some rows of one panel, for one block of the depth.
struct Pass<'f, 'b> {
    scope: Scope<'f, 'b>,
    rows: Range<Value<'b>>,
    /// The first row of the block that the rows are in.
    block_start: Value<'b>,
    column: Value<'b>,
    /// A range of the first loop of the sum.
    depth: Range<Value<'b>>,
    all_steps: Value<'b>,
    panel: Panel<'b>,
    /// Stands for the number of rows in the product, which tells the register tiles which heights they need.
    all_rows: Dim,
}

impl<'k> ProductSchedule<'k> {
    pub fn new(kernel: &Kernel, product: &'k Product, target: &Cpu) -> Self {
        let tile = product.tile;
        let is_bytes = matches!(kernel.exprs.dtype(product.lhs), DType::I8 | DType::U8);
        let dtype = if is_bytes { DType::I32 } else { kernel.exprs.dtype(product.lhs) };
        let registers = RegisterTile::new(tile, dtype, target);
        // What the register tiles read, which is the scratch unless they can take the weights as they are.
        let (rhs_dtype, is_narrow) = match product.rhs {
            Rhs::Packed(_) if tile.dot == Dot::Pairs => (DType::I16, true),
            Rhs::Packed(buffer) if is_bytes => (kernel.reads[buffer], false),
            Rhs::Packed(buffer) => (dtype, kernel.reads[buffer] != dtype),
            Rhs::Quantized { .. } => (dtype, true),
            Rhs::Lists { .. } | Rhs::Masked { .. } | Rhs::Paired { .. } => {
                unreachable!("sparse products have a schedule of their own")
            }
            Rhs::Computed(rhs) => (kernel.exprs.dtype(rhs), false),
        };

        let mut scratch = Scratch::new();
        let (lhs, most_tiles) = Lhs::new(kernel, product, target, BLOCK_ROWS / tile.rows, &mut scratch);
        let rows = if product.group.is_some() { grouped::any_rows() } else { iterations(&product.rows) };
        let blocks = Blocks::new(rows, product.column.extent(), tile, most_tiles);

        let steps = lhs.steps(product);
        let inner: Dim = steps[1..].iter().product();
        let fitting = (target.l2_bytes / 4 / (registers.step_size() * rhs_dtype.size())) as i64;
        let most = inner.known().map_or(1, |inner| fitting / inner.max(1)).max(1);
        let chunk = match steps[0].known() {
            Some(all) if all <= most + most / 2 => None,
            Some(all) if steps.len() == 1 => {
                Some(((all as u64).div_ceil((all as u64).div_ceil(most as u64))).next_multiple_of(16) as i64)
            }
            _ if steps.len() == 1 => Some((most as u64).next_multiple_of(16) as i64),
            _ => Some(most),
        };

        let sums = scratch.add(dtype, (if chunk.is_some() { most_tiles } else { 1 } * tile.rows * tile.columns) as i64);
        let packed_steps = match product.rhs {
            Rhs::Packed(_) if !is_narrow => Dim::ZERO,
            _ => chunk.map_or(steps[0].clone(), |chunk| steps[0].min(chunk)) * inner,
        };
        let panel = scratch.add(rhs_dtype, packed_steps * registers.step_size() as i64);
        let square = scratch.add(dtype, (tile.lanes * tile.lanes) as i64);
        Self { product, registers, is_narrow, lhs, steps, chunk, blocks, scratch, sums, panel, square }
    }

    /// Up to so many rows, reading the weights takes all the time, and they are best widened in registers. More rows
    /// share one widening into the scratch.
    fn few_rows(&self) -> usize {
        (self.product.tile.rows - 1).min(4)
    }

    /// Steps for each value of the first loop of the sum.
    fn inner_steps(&self) -> Dim {
        self.steps[1..].iter().product()
    }

    fn emit_stretch<'b>(&self, call: &Call<'_, 'b>, stretch: &Stretch<'b>) {
        let batch = stretch.outer[0];
        let scope = call.scope.in_iteration(&self.product.batch, batch);
        let matrix = Matrix { number: batch, steps: scope.index(&self.steps[0]), rows: scope.index(&self.blocks.rows) };
        self.emit_strip(call, &scope, &matrix, self.blocks.strip(&scope, stretch));
    }

    fn emit_strip<'b>(&self, call: &Call<'_, 'b>, scope: &Scope<'_, 'b>, matrix: &Matrix<'b>, strip: Strip<'b>) {
        let (b, Strip { rows, block_start, panel, column, is_new, wanted }) = (scope.builder(), strip);
        b.when(is_new, || self.lhs.prepare(call, scope, self.product, wanted, block_start));

        let (all, number) = (matrix.steps, matrix.number * scope.index(&self.blocks.panels) + panel);
        let pass = |depth: Range<Value<'b>>| {
            let emit = |panel: Panel<'b>, all_rows: Dim| {
                let (scope, rows, depth) = (scope.clone(), rows.clone(), depth.clone());
                self.emit_pass(
                    call,
                    &Pass { scope, rows, block_start, column, depth, all_steps: all, panel, all_rows },
                );
            };
            let wide = || emit(self.wide_panel(call, scope, number, column, depth.clone()), self.blocks.rows.clone());
            if !self.is_narrow {
                return wide();
            }
            let few = self.few_rows();
            let narrow = || {
                emit(
                    Panel::Narrow { number },
                    if self.blocks.rows.known().is_some() { self.blocks.rows.clone() } else { at_most(few) },
                )
            };
            b.either(matrix.rows.below(few + 1), narrow, wide);
        };
        match self.chunk {
            None => pass(b.int(0)..all),
            // An empty sum still needs its epilogue.
            Some(chunk) => {
                b.for_each(b.int(0)..all.max(1), chunk as usize, |start| pass(start..(start + chunk).min(all)))
            }
        }
    }

    fn emit_pass<'b>(&self, call: &Call<'_, 'b>, pass: &Pass<'_, 'b>) {
        let (b, tile, scope) = (call.scope.builder(), self.product.tile, &pass.scope);
        let (is_first, is_last) = (pass.depth.start.equals(0), pass.depth.end.equals(pass.all_steps));
        let is_last = if self.chunk.is_some() { is_last } else { is_first };
        b.for_each(pass.rows.clone(), tile.rows, |first| {
            let rows = first..(first + tile.rows).min(pass.rows.end);
            let origin = if self.chunk.is_some() { pass.block_start } else { first };
            let sums_of = |row: Value<'b>| call.part(&self.sums).at((row - origin) * tile.columns);
            self.registers.cover(rows.clone(), &pass.all_rows, |top, height| {
                let row_of = |row: usize| sums_of(top).plus(row * tile.columns);
                let start = match self.chunk {
                    None => self.registers.zeros(top, height),
                    Some(_) => {
                        self.registers.load(height, |row| is_first.select(b.zeros(self.registers.dtype), row_of(row)))
                    }
                };
                let inner = scope.index(&self.inner_steps());
                let steps = pass.depth.start * inner..pass.depth.end * inner;
                let stream = self.weights(scope, &pass.panel).filter(|_| height == tile.rows);
                let ahead = stream.map(|stream| self.registers.ahead(stream, steps, pass.rows.clone(), first));
                self.registers.store(&self.sum(call, pass, top, &start, ahead), row_of);
            });
            b.when(is_last, || self.epilogue(pass, rows, sums_of));
        });
    }

    /// Adds the pass's block of the depth to the sums of some rows.
    fn sum<'b>(
        &self,
        call: &Call<'_, 'b>,
        pass: &Pass<'_, 'b>,
        top: Value<'b>,
        sums: &[Value<'b>],
        ahead: Option<(Value<'b>, Value<'b>)>,
    ) -> Vec<Value<'b>> {
        let (b, scope) = (top.builder(), &pass.scope);
        let height = sums.len() / self.product.tile.vectors();
        let rows = scope.in_iterations(&self.product.rows, top, height);
        let (innermost, outer) = self.steps.split_last().expect("a sum has a loop");
        let run = |taps: &[Value<'b>], first_step: Value<'b>, range: Range<Value<'b>>, sums: &[Value<'b>]| {
            let address =
                |(row, scope)| self.lhs.address(call, scope, self.product, top - pass.block_start + row, taps);
            let lhs: Vec<Value> = rows.iter().enumerate().map(address).collect();
            let (unroll, chains) = match pass.panel {
                Panel::Narrow { .. } => {
                    let unroll = self.narrow_unroll(innermost);
                    (unroll, (SUMS_IN_FLIGHT / sums.len()).clamp(1, unroll))
                }
                Panel::Wide { .. } => (self.registers.unroll(height, innermost), 1),
            };
            let steps = Steps {
                range,
                unroll,
                chains,
                lhs: &lhs,
                lhs_stride: self.lhs.stride(scope, self.product),
                rhs: &|first, step| {
                    if height < self.product.tile.rows {
                        self.stream(scope, &pass.panel, first_step + first, step);
                    }
                    self.read(scope, &pass.panel, first_step + first, step)
                },
                ahead: ahead.map(|(start, stride)| (start.at(first_step * stride), stride)),
            };
            self.registers.accumulate(sums, &steps)
        };
        if outer.is_empty() {
            return run(&[], b.int(0), pass.depth.clone(), sums);
        }
        let extents: Vec<Value> = outer.iter().map(|extent| scope.index(extent)).collect();
        let length = scope.index(innermost);
        fold_taps(pass.depth.clone(), &extents[1..], &mut vec![], sums, &|taps, sums| {
            let tap = taps.iter().zip(&extents).fold(b.int(0), |tap, (&position, &extent)| tap * extent + position);
            run(taps, tap * length, b.int(0)..length, sums)
        })
    }

    fn epilogue<'b>(&self, pass: &Pass<'_, 'b>, rows: Range<Value<'b>>, sums_of: impl Fn(Value<'b>) -> Value<'b>) {
        let (b, Product { tile, column, .. }) = (pass.scope.builder(), self.product);
        let end = pass.scope.extent(column);
        // A convolution's results usually lie in one run, and then a row need not be told apart into its position.
        let is_flat = pass.scope.kernel().stores_as_one(&self.product.rows);
        let for_rows = |columns: &dyn Fn(&StoreRun<'_, 'b>)| {
            b.for_each(rows.clone(), 1, |row| {
                let scope = match self.product.rows.split_last().filter(|_| is_flat) {
                    Some((last, outer)) => pass.scope.with_all(outer, &vec![b.int(0); outer.len()]).with(last, row),
                    None => pass.scope.in_iteration(&self.product.rows, row),
                };
                columns(&|run, offset| {
                    scope.across(column, run).with_result(sums_of(row).at(offset).load(tile.lanes)).store()
                });
            });
        };
        let whole = || {
            let first = pass.column.pinned();
            let runs: Vec<_> = (0..tile.columns).step_by(tile.lanes).map(|offset| (first + offset, offset)).collect();
            for_rows(&|store| {
                runs.iter().for_each(|&(first, offset)| store(Run::full(first, tile.lanes), b.int(offset)))
            });
        };
        let ragged = || {
            let runs = Runs::new(pass.column..end, tile.lanes, column.extent());
            for_rows(&|store| runs.for_each(|run| store(run, run.first - pass.column)));
        };
        match column.extent() {
            extent if extent.exact_div(tile.columns as i64).is_some() => whole(),
            extent if extent.below(tile.columns as i64) => ragged(),
            _ => b.either(end.at_least(pass.column + tile.columns), whole, ragged),
        }
    }
}

/// Runs a nest whose first loop covers a range, and whose others start at 0.
fn fold_taps<'b>(
    range: Range<Value<'b>>,
    inner: &[Value<'b>],
    taps: &mut Vec<Value<'b>>,
    state: &[Value<'b>],
    body: &impl Fn(&[Value<'b>], &[Value<'b>]) -> Vec<Value<'b>>,
) -> Vec<Value<'b>> {
    let b = range.start.builder();
    b.fold(range, 1, state, |tap, state| {
        taps.push(tap);
        match inner.split_first() {
            Some((&extent, inner)) => fold_taps(b.int(0)..extent, inner, taps, state, body),
            None => body(taps, state),
        }
    })
}

impl Schedule for ProductSchedule<'_> {
    fn grid(&self) -> Vec<Dim> {
        let inner = if self.product.group.is_some() { vec![self.blocks.panels.clone()] } else { self.blocks.grid() };
        [vec![iterations(&self.product.batch)], inner].concat()
    }

    fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    fn emit(&self, call: &Call) {
        self.lhs.start(call, self.product);
        call.for_stretches(&self.grid(), |stretch| match &self.product.group {
            Some(group) => self.emit_group(call, group, &stretch),
            None => self.emit_stretch(call, &stretch),
        });
    }
}
