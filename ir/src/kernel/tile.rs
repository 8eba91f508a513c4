//! The register tile of a product, which decides how its weights are packed.

use crate::{Architecture, Binary, Cpu, DType, Dim, Quantized, Scalar, Target, Weight};

/// The block of a product's result that stays in registers while the sum runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub rows: usize,
    /// The width of a panel of the right operand: a whole number of vectors.
    pub columns: usize,
    /// Elements of the result in one vector.
    pub lanes: usize,
    pub dot: Dot,
}

/// How many steps of the sum one instruction takes. All are exact for integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dot {
    /// A multiply-add in the result's type.
    Single,
    /// Bytes widened to 16 bits, multiplied, and added in pairs.
    Pairs,
    /// Bytes multiplied and added in fours: VNNI, or Arm's dot product.
    Quads,
    /// On a GPU, a thread takes 16 bytes of a column at once, however many steps those are.
    Chunks,
}

impl Dot {
    /// For a chunk, the fewest. See [`Tile::step`].
    pub fn steps(self) -> usize {
        match self {
            Dot::Single | Dot::Chunks => 1,
            Dot::Pairs => 2,
            Dot::Quads => 4,
        }
    }

    /// The types of the left and right bytes that the target multiplies in fours, if it does.
    pub fn quad_types(target: &Target) -> Option<[DType; 2]> {
        match target {
            Target::Cpu(cpu) => Dot::quads_of_cpu(cpu),
            Target::Gpu(_) => None,
        }
    }

    fn quads_of_cpu(target: &Cpu) -> Option<[DType; 2]> {
        match target.architecture {
            Architecture::X86_64 => {
                (target.has("avx512vnni") || target.has("avxvnni")).then_some([DType::U8, DType::I8])
            }
            Architecture::Aarch64 => target.has("dotprod").then_some([DType::I8, DType::I8]),
        }
    }
}

/// Each row of a convolution's tile has an address of its own, and x86 has general registers for no more.
const MOST_ROWS: usize = 8;

impl Tile {
    /// A GPU chooses its tiles at run time, from whole panels. A step of a panel is one line of its caches and one
    /// fragment of its tensor cores, and narrow panels let a narrow matrix be shared among many blocks.
    pub const GPU: Tile = Tile { rows: 1, columns: 8, lanes: 1, dot: Dot::Chunks };

    /// The tile that gets through `columns` columns soonest. It does not depend on the number of rows, so that one copy
    /// of the weights serves every input.
    pub fn choose(target: &Target, operands: [DType; 2], columns: &Dim) -> Tile {
        match target {
            Target::Cpu(cpu) => Tile::for_cpu(cpu, operands, columns),
            Target::Gpu(_) => Tile::GPU,
        }
    }

    pub fn for_cpu(target: &Cpu, operands: [DType; 2], columns: &Dim) -> Tile {
        let (dot, size) = match operands[0] {
            DType::I8 | DType::U8 if Dot::quads_of_cpu(target) == Some(operands) => (Dot::Quads, 4),
            DType::I8 | DType::U8 => (Dot::Pairs, 4),
            dtype => (Dot::Single, dtype.size()),
        };
        let lanes = target.vector_bytes / size;
        // One register holds the broadcast left element, and another a product that cannot be added in one go.
        let spare = if dot == Dot::Pairs || !target.has_fma() { 2 } else { 1 };
        let tile = |vectors: usize| {
            let rows = ((target.vector_registers - vectors - spare) / vectors).min(MOST_ROWS);
            Tile { rows, columns: vectors * lanes, lanes, dot }
        };
        let widest = target.vector_registers / 8;
        let Some(columns) = columns.known() else { return tile(widest) };
        let cost = |tile: &Tile| (columns as usize).div_ceil(tile.columns) * tile.cost_of_panel();
        [widest].into_iter().chain((1..=widest + 1).rev()).map(tile).min_by_key(cost).expect("there are candidates")
    }

    /// The relative time for one row of one panel. A step takes as long as its multiply-adds, plus a little for each
    /// load, and at least as long as the latency of a multiply-add, which is that of eight independent ones.
    fn cost_of_panel(&self) -> usize {
        let (products, loads) = (self.rows * self.vectors(), self.rows + self.vectors());
        (8 * products.max(loads).max(8) + 2 * loads) * 100 / self.rows
    }

    pub fn vectors(&self) -> usize {
        self.columns / self.lanes
    }

    /// Lays out `[batch, depth, columns]` as `[batch, panel, step, column in the panel, element in the step]`, padded
    /// with zeros, which is the order in which the sum reads it.
    pub fn pack(&self, weight: &Weight) -> Weight {
        self.pack_in_steps(weight, self.step(weight.dtype()))
    }

    /// The elements of a column in one step of a packed matrix of this type.
    pub fn step(&self, dtype: DType) -> usize {
        if self.dot == Dot::Chunks { 16 / dtype.size() } else { self.dot.steps() }
    }

    pub(super) fn pack_in_steps(&self, weight: &Weight, group: usize) -> Weight {
        let [batch, depth, columns] = weight.shape()[..] else { panic!("packing {weight:?}, which is not of rank 3") };
        let (panels, steps) = (columns.div_ceil(self.columns), depth.div_ceil(group));
        let padded = padded_to(&padded_to(weight, 1, steps * group), 2, panels * self.columns);
        let row = panels * self.columns;
        let strides = [steps * group * row, self.columns, group * row, 1, row].map(|stride| stride as isize);
        padded.view(&[batch, panels, steps, self.columns, group], 0, &strides)
    }

    /// Packs `[depth, columns]`, as a batch of one.
    pub fn pack_matrix(&self, matrix: &Weight) -> Weight {
        self.pack(&matrix.reshape(&[&[1], matrix.shape()].concat()))
    }

    /// Packs each part of a matrix. Eight 4-bit codes of a column fill 32 bits, from the lowest bits up.
    pub fn pack_quantized(&self, matrix: &Quantized) -> Quantized {
        let codes = if matrix.bits == 8 {
            self.pack_matrix(&matrix.codes)
        } else {
            let (columns, shape) = (matrix.codes.shape()[1], [matrix.codes.shape()[0] / 2, matrix.codes.shape()[1]]);
            let half = |row: usize, op: Binary, operand: i32| {
                let codes = matrix.codes.view(&shape, row * columns, &[2 * columns as isize, 1]);
                Weight::map(op.into(), &[codes, Weight::from(Scalar::int(DType::I8, operand)).broadcast(&shape)])
            };
            let bytes = Weight::map(Binary::Or.into(), &[half(0, Binary::And, 15), half(1, Binary::Mul, 16)]);
            Tile { dot: if self.dot == Dot::Chunks { self.dot } else { Dot::Quads }, ..*self }.pack_matrix(&bytes)
        };
        let singly = |part: &Weight| Tile { dot: Dot::Single, ..*self }.pack_matrix(part);
        Quantized { codes, scales: singly(&matrix.scales), zeros: matrix.zeros.as_ref().map(singly), ..*matrix }
    }
}

fn padded_to(weight: &Weight, axis: usize, size: usize) -> Weight {
    let mut missing = weight.shape().to_vec();
    missing[axis] = size - missing[axis];
    if missing[axis] == 0 {
        return weight.clone();
    }
    let zeros = Weight::from(Scalar::zero(weight.dtype())).view(&missing, 0, &vec![0; missing.len()]);
    Weight::concat(&[weight.clone(), zeros], axis)
}
