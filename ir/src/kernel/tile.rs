//! The register tile of a product, which decides how its weights are packed.

use itertools::Itertools;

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

/// A lower tile reads its panel faster than the second-level cache delivers it.
const LEAST_ROWS: usize = 4;

impl Tile {
    /// A GPU chooses its tiles at run time, from whole panels. A step of a panel is one line of its caches and one
    /// fragment of its tensor cores, and narrow panels let a narrow matrix be shared among many blocks.
    pub const GPU: Tile = Tile { rows: 1, columns: 8, lanes: 1, dot: Dot::Chunks };

    /// The tile for a product with a weight, whose panels are as wide as those of the target's [peers](Cpu::peers).
    pub fn choose(target: &Target, operands: [DType; 2], columns: &Dim) -> Tile {
        let Some(cpu) = target.cpu() else { return Tile::GPU };
        let own = Tile::for_cpu(cpu, operands, columns);
        // Another kind of step needs another layout anyway.
        let bests = cpu.sharers().iter().map(|peer| (peer, Tile::for_cpu(peer, operands, columns)));
        let bests = bests.filter(|(_, best)| best.dot == own.dot).collect_vec();
        if bests.iter().all(|(_, best)| best.columns == own.columns) {
            return own;
        }
        // The panel is a whole number of the widest vectors, and slows the peers down the least.
        let unit = bests.iter().map(|(_, best)| best.lanes).fold(own.lanes, usize::max);
        let tiles = |width| bests.iter().map(move |&(peer, best)| (best.with_width(peer, width), best));
        let slowdown = |&width: &usize| -> u64 {
            tiles(width).map(|(tile, best)| 1000 * tile.cost(columns) / best.cost(columns).max(1)).sum()
        };
        let wider = (2..=4).map(|units| units * unit).filter(|&width| tiles(width).all(|it| it.0.rows >= LEAST_ROWS));
        own.with_width(cpu, [unit].into_iter().chain(wider).min_by_key(slowdown).unwrap_or(unit))
    }

    /// The tile that gets through `columns` columns soonest. It does not depend on the number of rows, so that one copy
    /// of the weights serves every input.
    pub fn for_cpu(target: &Cpu, operands: [DType; 2], columns: &Dim) -> Tile {
        let (dot, size) = match operands[0] {
            DType::I8 | DType::U8 if Dot::quads_of_cpu(target) == Some(operands) => (Dot::Quads, 4),
            DType::I8 | DType::U8 => (Dot::Pairs, 4),
            dtype => (Dot::Single, dtype.size()),
        };
        let lanes = target.vector_bytes / size;
        let tile = |vectors: usize| Tile { rows: 0, columns: 0, lanes, dot }.with_width(target, vectors * lanes);
        let widest = target.vector_registers / 8;
        if columns.known().is_none() {
            return tile(widest);
        }
        let candidates = [widest].into_iter().chain((1..=widest + 1).rev()).map(tile);
        candidates.min_by_key(|tile| tile.cost(columns)).expect("there are candidates")
    }

    /// The same for panels of this width, with as many rows as the registers hold beside a step of the operands.
    fn with_width(self, target: &Cpu, columns: usize) -> Tile {
        let vectors = columns / self.lanes;
        let (for_all, for_each_row) = match self.dot {
            // NEON multiplies the two steps of a pair apart, each in a register of its own.
            Dot::Pairs if target.multiplies_by_lane() => (2 * vectors + 2, vectors),
            // A row keeps its next steps in a register, which one load fills. That makes 5x16 floats, with a load for
            // every four multiply-adds.
            _ if target.multiplies_by_lane() => (vectors + 1, vectors + 1),
            // One register holds the broadcast left element, and another a product that cannot be added in one go.
            dot => (vectors + if dot == Dot::Pairs || !target.has_fma() { 2 } else { 1 }, vectors),
        };
        let rows = target.vector_registers.saturating_sub(for_all) / for_each_row;
        Tile { rows: rows.clamp(1, MOST_ROWS), columns, ..self }
    }

    /// The relative time for one row of so many columns.
    fn cost(&self, columns: &Dim) -> u64 {
        (columns.known().unwrap_or(1 << 20) as u64).div_ceil(self.columns as u64) * self.cost_of_panel() as u64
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_agree_on_panels_and_keep_their_own_heights() {
        let alone = ["x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"].map(|name| name.parse::<Target>().unwrap());
        let peers = alone.iter().filter_map(Target::cpu).cloned().collect_vec();
        let together = peers.iter().map(|cpu| Target::Cpu(Cpu { peers: peers.clone(), ..cpu.clone() })).collect_vec();
        let shapes = |targets: &[Target], operands, columns: i64| {
            let tiles = targets.iter().map(|target| Tile::choose(target, operands, &columns.into()));
            tiles.map(|tile| (tile.rows, tile.columns)).collect_vec()
        };
        assert_eq!(shapes(&alone, [DType::F32; 2], 1024), [(6, 8), (4, 24), (6, 64), (5, 16)]);
        assert_eq!(shapes(&together, [DType::F32; 2], 1024), [(2, 16), (6, 16), (8, 16), (5, 16)]);
        for operands in [[DType::F32; 2], [DType::F64; 2], [DType::U8, DType::I8]] {
            assert!((0..200).all(|columns| shapes(&together, operands, columns).iter().map(|it| it.1).all_equal()));
        }
    }
}
