//! The shapes of tile that a product can take.
//!
//! A large tile does the most arithmetic for each byte that it loads, but a small product has too few of them to fill
//! a GPU. Sizes may be known only at run time, so a kernel holds every shape that they could call for, and the plan and
//! the kernel work out the choice from the same [`Dim`]s.

use onrush_ir::kernel::{Product, iterations};
use onrush_ir::{Dim, Gpu};

use super::engine::{Engine, Unit};
use super::weights::PANEL;
use super::{Right, WARPS};
use crate::element::Scope;
use crate::mlir::{Builder, Value};

/// The rows that share one reading of the weights in the sum for few rows, and the most for which it is taken.
const FEW_HEIGHT: usize = 4;
const FEW_ROWS: i64 = 8;

/// A row of a narrower tile's sums would not span the banks of shared memory.
const NARROWEST: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub rows: usize,
    pub columns: usize,
    /// The warps lie so many side by side, in so many slices that share the sum, and the rest one below another.
    pub across: usize,
    pub slices: usize,
    /// How deep a stage of the pipeline is, in chunks of the left operand. 0 if there is no pipeline.
    pub chunks: usize,
    /// Elements from one row of sums in shared memory to the next.
    pub pitch: usize,
}

impl Shape {
    pub fn is_few(&self) -> bool {
        self.chunks == 0
    }

    /// The rows and columns that one warp sums.
    pub fn of_warp(&self) -> [usize; 2] {
        [self.rows * self.across * self.slices / WARPS, self.columns / self.across]
    }

    /// The elements of shared memory that the sums take.
    pub fn sums(&self) -> usize {
        self.slices * self.rows * self.pitch
    }

    fn tiles(&self, rows: &Dim, columns: &Dim) -> Dim {
        rows.ceil_div(self.rows as i64) * columns.ceil_div(self.columns as i64)
    }
}

pub struct Shapes {
    /// A run takes the first shape whose dim is not negative.
    preferred: Vec<(Dim, Shape)>,
    otherwise: Shape,
}

impl Shapes {
    pub fn new(product: &Product, engine: &Engine, rhs: &Right, gpu: &Gpu) -> Shapes {
        let (batch, columns) = (iterations(&product.batch), product.column.extent());
        // The groups of a grouped product share its rows.
        let rows = iterations(&product.rows).ceil_div(if product.group.is_some() { batch.max(1) } else { Dim::ONE });
        // A smaller tile loses more than a quarter of the multiprocessors would add.
        let enough = (3 * gpu.multiprocessors).div_ceil(4) as i64;
        let tiled = |rows, columns, across, slices, chunks| Shape {
            rows,
            columns,
            across,
            slices,
            chunks,
            pitch: columns + engine.padding(),
        };
        let filling = |shape: Shape| {
            let spare_blocks = &batch * shape.tiles(&rows, columns) - enough;
            (spare_blocks.min(&rows - (shape.rows / 2 + 1) as i64), shape)
        };

        let mut candidates = vec![];
        if matches!(rhs, Right::Weights(weights) if weights.suit_few_rows()) {
            // A block takes more panels, with fewer warps on each, as long as that leaves several waves of blocks.
            let leaves_waves = |&across: &usize| Dim::new(4 * enough * (across * PANEL) as i64).at_most(columns);
            let across = [WARPS, 2].into_iter().find(leaves_waves).unwrap_or(1);
            let (columns, slices) = (across * PANEL, WARPS / across);
            let few = Shape { rows: FEW_HEIGHT, columns, across, slices, chunks: 0, pitch: columns };
            candidates.push((Dim::new(FEW_ROWS) - &rows, few));
        }
        // The sums of 128 x 128 take half a thread's registers, which leaves too few to widen weights in, or to
        // follow the windows of a convolution.
        let is_copied = !matches!(rhs, Right::Weights(weights) if !weights.are_copied(engine));
        let widest = if engine.unit != Unit::Scalar && is_copied && product.depth.len() == 1 { 128 } else { 64 };
        let width = fitting_width(columns, widest);
        if engine.sum.size() <= 4 {
            candidates.push(filling(tiled(128, width, width.div_ceil(64), 1, 4)));
        }
        if width > NARROWEST {
            candidates.push(filling(tiled(64, 64, 2, 1, 8)));
        }
        // In the smallest tiles, each warp has all the rows and columns, and a slice of the depth.
        let sliced = |rows| tiled(rows, NARROWEST, 1, WARPS, 4 * WARPS);
        candidates.push(filling(sliced(32)));

        // Any shape is right for any size. Where a size is 0 there are no blocks, so that case needs no shape of its own.
        let in_use = |margin: &Dim| margin.substitute(|size| Some(Dim::from(size).max(1)));
        let mut shapes = Shapes { preferred: vec![], otherwise: sliced(16) };
        for (margin, shape) in candidates.into_iter().filter(|(margin, _)| !in_use(margin).below(0)) {
            if Dim::ZERO.at_most(in_use(&margin)) {
                shapes.otherwise = shape;
                break;
            }
            shapes.preferred.push((margin, shape));
        }
        shapes
    }

    pub fn all(&self) -> impl Iterator<Item = &Shape> {
        self.preferred.iter().map(|(_, shape)| shape).chain([&self.otherwise])
    }

    /// The tiles of one batch.
    pub fn tiles(&self, product: &Product) -> Dim {
        let tiles = |shape: &Shape| shape.tiles(&iterations(&product.rows), product.column.extent());
        let preferring = |others: Dim, (margin, shape): &(Dim, Shape)| margin.min(0).if_zero(tiles(shape), others);
        self.preferred.iter().rfold(tiles(&self.otherwise), preferring)
    }

    pub fn choice<'b>(&self, scope: &Scope<'_, 'b>) -> Choice<'_, 'b> {
        let preferred = self.preferred.iter().map(|(margin, shape)| (scope.index(margin).at_least(0), shape));
        Choice { b: scope.builder(), preferred: preferred.collect(), otherwise: &self.otherwise }
    }
}

/// The widest tile that does not hang far over the last column.
fn fitting_width(columns: &Dim, widest: usize) -> usize {
    let Some(columns) = columns.known() else { return widest };
    let covered = |width: usize| (columns as usize).next_multiple_of(width);
    [widest, widest / 2].into_iter().find(|&width| 4 * covered(width) <= 5 * covered(NARROWEST)).unwrap_or(NARROWEST)
}

/// The shape that this run takes.
pub struct Choice<'s, 'b> {
    b: &'b Builder,
    preferred: Vec<(Value<'b>, &'s Shape)>,
    otherwise: &'s Shape,
}

impl<'b> Choice<'_, 'b> {
    /// One of its sizes, as an `I32`.
    pub fn size(&self, size: fn(&Shape) -> usize) -> Value<'b> {
        let of = |shape: &Shape| self.b.int32(size(shape));
        self.preferred.iter().rfold(of(self.otherwise), |others, (is_taken, shape)| is_taken.select(of(shape), others))
    }

    /// Emits something for each shape, in a branch of its own.
    pub fn branch(&self, emit: &dyn Fn(&Shape)) {
        let Some((&(is_taken, shape), others)) = self.preferred.split_first() else { return emit(self.otherwise) };
        self.b.either(is_taken, || emit(shape), || Choice { preferred: others.to_vec(), ..*self }.branch(emit));
    }
}
