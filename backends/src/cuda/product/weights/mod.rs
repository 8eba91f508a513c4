//! Reads packed weights.
//!
//! A matrix lies in panels of 8 columns. A panel is a run of steps, and a step holds 16 bytes of each column, along the
//! sum. So 8 threads that take one column each read 128 bytes in a row, and those are one fragment of a tensor core.

mod feed;

use itertools::Itertools;
use onrush_ir::DType;
use onrush_ir::kernel::{ExprId, Kernel, Product, Rhs, Tile, WORD_DEPTH};

use super::engine::{Engine, Unit};
use super::{CHUNK, Work};
use crate::mlir::Value;

pub const PANEL: usize = Tile::GPU.columns;

/// The bytes of the positions of a part of a 2:4 matrix.
pub fn positions_bytes(columns: usize, depth: usize) -> usize {
    columns * depth / WORD_DEPTH * 4
}

pub struct Weights<'k> {
    product: &'k Product,
    /// What the elements are stored as. Codes stand for `F32`s.
    dtype: DType,
}

/// One thread's column of the weights.
pub struct Column<'w, 'f, 'b> {
    work: &'w Work<'f, 'b>,
    /// Counted across all the matrices.
    panel: Value<'b>,
    in_panel: Value<'b>,
}

impl<'b> Column<'_, '_, 'b> {
    /// Where a buffer has this column's part of the step that holds a position in the sum, if a step covers `depth`
    /// positions with `elements` of the buffer.
    fn step(&self, buffer: usize, position: Value<'b>, depth: usize, elements: usize) -> Value<'b> {
        let scope = &self.work.scope;
        let steps = scope.index(&self.work.full_depth.ceil_div(depth as i64));
        let first = scope.buffer(buffer).at(self.panel * steps * (PANEL * elements)).at(self.in_panel * elements);
        first.at(position / depth * (PANEL * elements))
    }

    /// The address of a position in a buffer whose steps are chunks, and whose elements each cover `share` positions.
    fn element(&self, buffer: usize, position: Value<'b>, share: usize) -> Value<'b> {
        let lanes = CHUNK / self.work.scope.buffer(buffer).dtype().size();
        self.step(buffer, position, lanes * share, lanes).at(position / share % lanes)
    }
}

impl<'k> Weights<'k> {
    /// Fails with the right operand if that is an expression.
    pub fn new(kernel: &Kernel, product: &'k Product) -> Result<Self, ExprId> {
        let dtype = match product.rhs {
            Rhs::Packed(values) | Rhs::Masked { values, .. } | Rhs::Paired { values, .. } => kernel.reads[values],
            Rhs::Quantized { .. } => DType::F32,
            Rhs::Computed(rhs) => return Err(rhs),
            Rhs::Lists { .. } => unreachable!("lowering keeps lists for CPUs"),
        };
        Ok(Weights { product, dtype })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether an engine multiplies the weights as they are stored.
    pub fn are_copied(&self, engine: &Engine) -> bool {
        engine.unit == Unit::Sparse || (matches!(self.product.rhs, Rhs::Packed(_)) && self.dtype == engine.operands[1])
    }

    /// The positions in the sum that a thread reads at once in the sum for few rows: a chunk's worth, if it can.
    pub fn run(&self) -> usize {
        match self.product.rhs {
            Rhs::Quantized { bits, .. } => CHUNK * 8 / bits,
            Rhs::Masked { .. } => 8,
            Rhs::Paired { .. } => 2 * CHUNK / self.dtype.size(),
            _ => CHUNK / self.dtype.size(),
        }
    }

    /// Whether the sum is one loop of whole runs. A convolution with windows has few rows too seldom to be worth the code.
    pub fn suit_few_rows(&self) -> bool {
        matches!(&self.product.depth[..], [only] if only.extent().exact_div(self.run() as i64).is_some())
    }

    /// The column that is so far into the tile. Panels beyond the end repeat the first. Their sums are never stored.
    pub fn column<'w, 'f, 'b>(&self, work: &'w Work<'f, 'b>, in_tile: Value<'b>) -> Column<'w, 'f, 'b> {
        let (first, panels) = (work.columns.start / PANEL, work.columns.end.div_ceil(PANEL));
        let panel = first + (in_tile / PANEL).cast(DType::I64);
        Column {
            work,
            panel: work.matrix * panels + panel.below(panels).select(panel, first),
            in_panel: in_tile % PANEL,
        }
    }

    /// Starts to load the mask that covers a position, if there are masks.
    pub fn locate<'b>(&self, column: &Column<'_, '_, 'b>, position: Value<'b>) -> Option<Value<'b>> {
        let Rhs::Masked { masks, .. } = self.product.rhs else { return None };
        Some(column.step(masks, position, WORD_DEPTH, 2).read(2))
    }

    /// Starts the loads for `count` weights from a multiple of that on. If the first value that it gives is replaced
    /// by zeros, the weights are finite.
    pub fn fetch<'b>(
        &self,
        column: &Column<'_, '_, 'b>,
        first: Value<'b>,
        count: usize,
        mask: Option<Value<'b>>,
    ) -> Vec<Value<'b>> {
        match self.product.rhs {
            Rhs::Packed(values) => vec![column.element(values, first, 1).read(count)],
            Rhs::Quantized { codes, scales, zeros, bits, block } => {
                let words = column.element(codes, first, 8 / bits).to(DType::U32).read(count * bits / 32);
                let parameters =
                    (0..count).step_by(self.alike(count)).cartesian_product([scales].into_iter().chain(zeros));
                let read = |(further, buffer): (usize, usize)| column.step(buffer, first + further, block, 1).read(1);
                [words].into_iter().chain(parameters.map(read)).collect()
            }
            Rhs::Masked { values, .. } => {
                let entry = mask.expect("the mask was located").elements();
                let skipped = (first % WORD_DEPTH).cast(DType::U32);
                let bits = entry[0] >> skipped;
                // Every position loads the next nonzero, whether it is its own or not, which takes no branch.
                let mut next = entry[1] + (entry[0] ^ (bits << skipped)).count_ones();
                let read = |position: usize| {
                    let value = column.work.scope.buffer(values).at(next.cast(DType::I64)).read(1);
                    next = next + ((bits >> position) & 1);
                    value
                };
                [bits].into_iter().chain((0..count).map(read)).collect()
            }
            Rhs::Paired { values, positions } => {
                let word = column.step(positions, first, WORD_DEPTH, 1).read(1);
                vec![column.element(values, first, 2).read(count / 2), word >> (first % WORD_DEPTH).cast(DType::U32)]
            }
            Rhs::Lists { .. } | Rhs::Computed(_) => unreachable!("these are a GPU's weights"),
        }
    }

    /// How many of `count` aligned codes in a row share their scale.
    fn alike(&self, count: usize) -> usize {
        if let Rhs::Quantized { block, .. } = self.product.rhs { count.min(1 << block.trailing_zeros()) } else { count }
    }

    /// The weights that were fetched, as scalars of a type that holds them exactly.
    pub fn decode<'b>(&self, fetched: &[Value<'b>], count: usize, dtype: DType) -> Vec<Value<'b>> {
        let (b, first) = (fetched[0].builder(), fetched[0].elements());
        let weight = |position: usize| match self.product.rhs {
            Rhs::Quantized { zeros, bits, .. } => {
                let parameters = &fetched[1 + position / self.alike(count) * (1 + zeros.iter().len())..];
                let code = code(first[position * bits / 32], position * bits % 32, bits);
                zeros.map_or(code, |_| code - parameters[1].cast(DType::F32)) * parameters[0].cast(DType::F32)
            }
            Rhs::Masked { .. } => {
                (!(first[0] & (1 << position)).equals(0)).select(fetched[1 + position].cast(dtype), 0)
            }
            Rhs::Paired { .. } => {
                // The first of a pair is never at the last position of its four, nor the second at the first.
                let (pair, within) = (position / 4 * 2, position % 4);
                [pair, pair + 1].into_iter().filter(|kept| within != 3 - kept % 2 * 3).fold(
                    b.zero(dtype, 1),
                    |other, kept| {
                        (fetched[1] & (3 << (2 * kept)))
                            .equals(within << (2 * kept))
                            .select(first[kept].cast(dtype), other)
                    },
                )
            }
            _ => first[position].cast(dtype),
        };
        (0..count).map(weight).collect()
    }
}

/// The signed code that starts at a bit of a word, as an `F32`. A GPU converts integers at a fraction of the rate at
/// which it adds, so the code is instead biased, put into the low bits of a float, and freed of what is above it.
fn code(word: Value<'_>, start: usize, bits: usize) -> Value<'_> {
    let signs = (0..32).step_by(bits).fold(0_usize, |signs, start| signs | 1 << (start + bits - 1));
    let (half, start) = ((word ^ signs) >> (start / 16 * 16), start % 16);
    // In a float of this size, bit `start` is worth 1.
    let above = 2_f32.powi(23 - start as i32);
    let float = (half & (((1_usize << bits) - 1) << start)) | above.to_bits() as usize;
    float.bitcast(DType::F32) - (f64::from(above) + f64::from(1 << (bits - 1)))
}
