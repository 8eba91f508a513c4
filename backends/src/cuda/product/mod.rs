//! The schedule for matrix products and convolutions.
//!
//! ```text
//! for each batch and tile of the result      one block each, in the shape that suits the sizes of this run
//!     sum the tile into shared memory        `tiled`, or `few` if there are few rows
//!     for each row of the tile               the epilogue, with neighbouring threads on neighbouring columns
//! ```
//!
//! A chunk is 16 bytes of one row or column: the most that a thread moves at once.
//!
//! | file | job |
//! |---|---|
//! | `shape` | the shapes of tile, and which one a run takes |
//! | `tiled` | the pipeline that takes both operands through shared memory |
//! | `slab` | how an operand lies there |
//! | `operand`, `weights` | how expressions and packed weights get there |
//! | `engine` | the multiplication, by multiply-adds or on tensor cores |
//! | `few` | the sum for few rows, which reads weights straight into registers |
//! | `epilogue` | from sums to stored results |

mod engine;
mod epilogue;
mod few;
mod operand;
mod shape;
mod slab;
mod tiled;
mod weights;

use std::ops::Range;

use engine::Engine;
use epilogue::Sums;
use onrush_ir::kernel::{Kernel, Product, iterations};
use onrush_ir::{DType, Dim, Gpu};
use operand::Operand;
use shape::{Shape, Shapes};
use tiled::Pipeline;
use weights::Weights;

use super::{ACCESS_BYTES as CHUNK, Call, Schedule, Shared, WARP};
use crate::element::Scope;
use crate::mlir::Value;

/// Two such blocks fit a multiprocessor however many registers they take, so one can compute while the other waits.
const THREADS: usize = 128;
const WARPS: usize = THREADS / WARP;

/// Blocks go down so many tiles before they move to the right, so that those which run together share their operands.
const BAND: usize = 8;

struct ProductSchedule<'k> {
    product: &'k Product,
    engine: Engine,
    lhs: Operand<'k>,
    rhs: Right<'k>,
    shapes: Shapes,
}

enum Right<'k> {
    Weights(Weights<'k>),
    Computed(Operand<'k>),
}

/// What one block has to do.
#[derive(Clone)]
struct Work<'f, 'b> {
    /// In the block's batch.
    scope: Scope<'f, 'b>,
    thread: Value<'b>,
    /// From the first of the tile to the end of the batch's.
    rows: Range<Value<'b>>,
    columns: Range<Value<'b>>,
    /// Which of the packed matrices is the right operand.
    matrix: Value<'b>,
    /// The number of terms in the sum, in the type that positions in it are counted in.
    depth: Value<'b>,
    /// What `depth` is unless it is 0.
    full_depth: Dim,
    /// The block's shared memory, as bytes.
    shared: Value<'b>,
}

impl<'b> Work<'_, 'b> {
    /// Whether the sum has a term at a position, given that it has one in the aligned `span` around it.
    fn reaches(&self, position: Value<'b>, span: usize) -> Value<'b> {
        match self.full_depth.exact_div(span as i64) {
            Some(_) => position.builder().bool(true),
            None => position.below(self.depth),
        }
    }
}

pub fn schedule<'k>(kernel: &'k Kernel, product: &'k Product, gpu: &Gpu) -> Box<dyn Schedule + 'k> {
    let (stored, rhs) = match Weights::new(kernel, product) {
        Ok(weights) => (weights.dtype(), Right::Weights(weights)),
        Err(rhs) => {
            let columns = std::slice::from_ref(&product.column);
            (kernel.exprs.dtype(rhs), Right::Computed(Operand::new(kernel, rhs, columns, &product.depth)))
        }
    };
    let lhs = Operand::new(kernel, product.lhs, &product.rows, &product.depth);
    let engine = Engine::new([kernel.exprs.dtype(product.lhs), stored], product.rhs, gpu);
    let shapes = Shapes::new(product, &engine, &rhs, gpu);
    Box::new(ProductSchedule { product, engine, lhs, rhs, shapes })
}

impl ProductSchedule<'_> {
    /// The work of this block, whose tile is so high and wide.
    fn work<'f, 'b>(&self, call: &Call<'f, 'b>, height: Value<'b>, width: Value<'b>) -> Work<'f, 'b> {
        let (product, batch) = (self.product, call.block[0].cast(DType::I64));
        let scope = call.scope.in_iteration(&product.batch, batch);
        let (rows, columns) = (scope.index(&iterations(&product.rows)), scope.extent(&product.column));

        let tiles = |all: Value<'b>, size: Value<'b>| all.div_ceil(size.cast(DType::I64)).cast(DType::I32);
        let per_band = tiles(columns, width) * BAND;
        let (top, in_band) = (call.block[1] / per_band * BAND, call.block[1] % per_band);
        let band = (tiles(rows, height) - top).min(BAND);
        let first = |tile: Value<'b>, size: Value<'b>| tile.cast(DType::I64) * size.cast(DType::I64);
        let (row, column) = (first(top + in_band % band, height), first(in_band / band, width));

        let full_depth = iterations(&product.depth);
        // Positions in the sum run a little past its end, and are scaled into offsets within a panel.
        let counter = scope.counter(&((&full_depth + 1024) * 16));
        let (mut rows, mut matrix, mut depth) = (rows, batch, scope.index(&full_depth).cast(counter));
        if let Some(group) = &product.group {
            (rows, matrix) = (scope.value(group.rows).min(rows), scope.value(group.matrix));
            depth = matrix.below(group.matrices).select(depth, 0);
        }
        let shared = call.shared(&Shared::default().add(DType::U8, self.shared_bytes()));
        let (rows, columns) = (row..rows, column..columns);
        Work { scope, thread: call.thread, rows, columns, matrix, depth, full_depth, shared }
    }

    /// Leaves the sums of the block's tile in shared memory.
    fn sum(&self, work: &Work, shape: &Shape) {
        // What depends on the thread alone stays in the branch for this shape, where it takes no other's registers.
        let work = Work { thread: work.thread.pinned(), ..work.clone() };
        let b = work.thread.builder();
        let sums = Sums::new(&work, self.engine.sum, |size| b.int32(size(shape)));
        match &self.rhs {
            Right::Weights(weights) if shape.is_few() => few::sum(&work, shape, self.product, weights, &sums),
            _ => Pipeline::new(self, shape).sum(&work, &sums),
        }
    }
}

impl Schedule for ProductSchedule<'_> {
    fn grid(&self) -> Vec<Dim> {
        vec![iterations(&self.product.batch), self.shapes.tiles(self.product)]
    }

    fn threads(&self) -> usize {
        THREADS
    }

    /// The sums take the place of the operands.
    fn shared_bytes(&self) -> usize {
        let operands = |shape: &Shape| if shape.is_few() { 0 } else { Pipeline::new(self, shape).shared_bytes() };
        self.shapes.all().map(|shape| operands(shape).max(shape.sums() * self.engine.sum.size())).max().unwrap_or(0)
    }

    fn emit(&self, call: &Call) {
        let (b, choice) = (call.scope.builder(), self.shapes.choice(&call.scope));
        let work = self.work(call, choice.size(|shape| shape.rows), choice.size(|shape| shape.columns));
        let has_rows = self.product.group.as_ref().map(|_| work.rows.start.below(work.rows.end));
        b.when(has_rows.unwrap_or(b.bool(true)), || {
            choice.branch(&|shape| self.sum(&work, shape));
            b.barrier();
            Sums::new(&work, self.engine.sum, |size| choice.size(size)).finish(&work, self.product);
        });
    }
}
