//! How the innermost loop of a product gets at its left operand.

use std::ops::Range;

use onrush_ir::kernel::{Dot, Expr, Kernel, Load, Product, Source, iterations};
use onrush_ir::{Cpu, DType, Dim};

use crate::cpu::tiles::{Call, Part, Scratch, rounded_up};
use crate::element::{Runs, Scope};
use crate::mlir::Value;

pub enum Lhs {
    /// It is in a buffer, with a constant stride along the last loop of the sum.
    InPlace {
        buffer: usize,
        load: Load,
        stride: Dim,
        /// What a row points to where a guard fails.
        zeros: Option<Part>,
    },
    /// It is computed, or widened, into the scratch, a block of rows at a time.
    Staged { block: Part, pitch: Dim },
}

impl Lhs {
    /// Also gives the most register tiles in a block of rows, which may be fewer than are `wanted`.
    pub fn new(kernel: &Kernel, product: &Product, target: &Cpu, wanted: usize, scratch: &mut Scratch) -> (Lhs, usize) {
        let (tile, dtype) = (product.tile, kernel.exprs.dtype(product.lhs));
        if let Some(in_place) = Self::in_place(kernel, product, scratch) {
            return (in_place, wanted);
        }
        let dtype = if tile.dot == Dot::Pairs { DType::I16 } else { dtype };
        // A row has room for a whole vector after its last element.
        let lanes = (tile.lanes * tile.dot.steps()) as i64;
        let pitch = rounded_up(&iterations(&product.depth), lanes as usize) + lanes;
        let tile_bytes = pitch.known().unwrap_or(1024) as usize * tile.rows * dtype.size();
        let tiles = (target.l2_bytes / 4 / tile_bytes).clamp(1, wanted);
        (Lhs::Staged { block: scratch.add(dtype, &pitch * (tiles * tile.rows) as i64), pitch }, tiles)
    }

    /// For a schedule that reads whole vectors of `height` rows at a time, as if the sum were one loop.
    pub fn in_vectors(kernel: &Kernel, product: &Product, height: usize, scratch: &mut Scratch) -> Lhs {
        let lanes = product.tile.lanes;
        let is_whole = matches!(&product.depth[..], [only] if only.extent().exact_div(lanes as i64).is_some());
        match Self::in_place(kernel, product, &mut Scratch::new()) {
            Some(Lhs::InPlace { buffer, load, stride, zeros: None }) if is_whole && stride == 1 => {
                Lhs::InPlace { buffer, load, stride, zeros: None }
            }
            _ => {
                let pitch = rounded_up(&iterations(&product.depth), lanes) + lanes as i64;
                Lhs::Staged { block: scratch.add(kernel.exprs.dtype(product.lhs), &pitch * height as i64), pitch }
            }
        }
    }

    fn in_place(kernel: &Kernel, product: &Product, scratch: &mut Scratch) -> Option<Lhs> {
        let Expr::Load(load @ Load { source: Source::Read(buffer), .. }) = &kernel.exprs[product.lhs] else {
            return None;
        };
        let last = product.depth.last()?;
        let stride = kernel.exprs.stride(&load.offset, last).filter(|stride| !stride.has_index())?;
        let suits = match product.tile.dot {
            Dot::Single | Dot::Chunks => stride == 1 || load.guards.is_empty(),
            Dot::Pairs => false,
            Dot::Quads => stride == 1 && last.extent().exact_div(4).is_some(),
        };
        let is_guarded_inside = load.guards.iter().any(|guard| kernel.exprs.indices_of(guard).contains(&last.id()));
        // With no steps there is no element to point at.
        let looks_up = !kernel.exprs.lookups_in(&load.offset).is_empty() && !Dim::ZERO.below(last.extent());
        (suits && !is_guarded_inside && !looks_up).then(|| {
            let room = last.extent() + product.tile.lanes as i64;
            let zeros = (!load.guards.is_empty()).then(|| scratch.add(kernel.reads[*buffer], room));
            Lhs::InPlace { buffer: *buffer, load: load.clone(), stride, zeros }
        })
    }

    /// The loops of the sum, in steps.
    pub fn steps(&self, product: &Product) -> Vec<Dim> {
        let mut loops = match self {
            Lhs::InPlace { .. } => product.depth.iter().map(|index| index.extent().clone()).collect(),
            Lhs::Staged { .. } => vec![iterations(&product.depth)],
        };
        let last = loops.last_mut().expect("a sum has a loop");
        *last = last.ceil_div(product.tile.dot.steps() as i64);
        loops
    }

    /// Elements from one step to the next.
    pub fn stride<'b>(&self, scope: &Scope<'_, 'b>, product: &Product) -> Value<'b> {
        let stride = if let Lhs::InPlace { stride, .. } = self { stride } else { &Dim::ONE };
        scope.index(stride) * product.tile.dot.steps()
    }

    /// What a call must do before anything else.
    pub fn start(&self, call: &Call, product: &Product) {
        if let (Lhs::InPlace { zeros: Some(zeros), .. }, Some(last)) = (self, product.depth.last()) {
            let (b, zeros, lanes) = (call.scope.builder(), call.part(zeros), product.tile.lanes);
            b.for_each(b.int(0)..call.scope.extent(last), lanes, |at| zeros.at(at).store(b.zero(zeros.dtype(), lanes)));
        }
    }

    /// Makes some rows of a block ready to be read.
    pub fn prepare<'b>(
        &self,
        call: &Call<'_, 'b>,
        scope: &Scope<'_, 'b>,
        product: &Product,
        rows: Range<Value<'b>>,
        block_start: Value<'b>,
    ) {
        let Lhs::Staged { block, pitch } = self else { return };
        // Bytes that are only copied go in full vectors. Whatever is computed may be 32 bits wide on the way.
        let is_copied = matches!(scope.kernel().exprs[product.lhs], Expr::Load(_));
        let fitting = product
            .depth
            .last()
            .and_then(|last| last.extent().known())
            .map_or(usize::MAX, |run| (run as usize).next_power_of_two());
        let widest = product.tile.lanes * if is_copied { product.tile.dot.steps() } else { 1 };
        let (b, lanes) = (scope.builder(), widest.min(fitting));
        b.for_each(rows, 1, |row| {
            let scope = scope.in_iteration(&product.rows, row);
            let start = call.part(block).at((row - block_start) * scope.index(pitch));
            let Some((last, outer)) = product.depth.split_last() else {
                return start.store(scope.value(product.lhs).cast(start.dtype()));
            };
            // Stores are whole vectors. What one leaves beyond its run is overwritten, or multiplied by zero.
            scope.fold_nest(outer, &[b.int(0)], &|scope, done| {
                scope.by_interior(product.lhs, last, |scope| {
                    Runs::new(b.int(0)..scope.extent(last), lanes, last.extent()).for_each(|run| {
                        let elements = scope.across(last, run).value(product.lhs).cast(start.dtype());
                        start.at(done[0] + run.first).store(elements.splat(lanes));
                    });
                });
                vec![done[0] + scope.extent(last)]
            });
        });
    }

    /// The address of step 0 of a row, given the position in the other loops of the sum. The scope is in that row,
    /// which is so far into its block.
    pub fn address<'b>(
        &self,
        call: &Call<'_, 'b>,
        scope: &Scope<'_, 'b>,
        product: &Product,
        in_block: Value<'b>,
        taps: &[Value<'b>],
    ) -> Value<'b> {
        match self {
            Lhs::Staged { block, pitch } => call.part(block).at(in_block * scope.index(pitch)),
            Lhs::InPlace { buffer, load, zeros, .. } => {
                let scope = scope.with_all(&product.depth, &[taps, &[scope.builder().int(0)]].concat());
                let address = scope.buffer(*buffer).at(scope.index(&load.offset));
                zeros.as_ref().map_or(address, |zeros| scope.inside(&load.guards).select(address, call.part(zeros)))
            }
        }
    }
}
