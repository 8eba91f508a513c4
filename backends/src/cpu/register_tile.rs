//! The innermost loop of every product: a block of sums that stays in registers.
//!
//! Each step loads a row of vectors from a panel of the right operand, and multiplies it by one broadcast element for
//! each row of the left. A sum in one chain takes its terms in the same order whatever the shape of its tile, and only
//! a product with few rows in all uses more chains. So the bits of a result do not depend on how the work was shared out.

use std::ops::Range;

use onrush_ir::kernel::{Dot, Tile};
use onrush_ir::{Cpu, DType, Dim};

use crate::mlir::Value;

/// Steps in one round of the loop, which keeps its counting from competing with the arithmetic.
const UNROLL: i64 = 4;

/// A sum this short is written out.
const MOST_UNROLLED: i64 = 8;

pub const CACHE_LINE: usize = 64;

#[derive(Clone)]
pub struct RegisterTile {
    pub tile: Tile,
    /// The type of the sums.
    pub dtype: DType,
    target: Cpu,
}

/// The operands for some steps of the sum.
pub struct Steps<'a, 'b> {
    pub range: Range<Value<'b>>,
    /// Steps in a round of the loop. The range starts at a multiple of this, and has a whole number of rounds.
    pub unroll: usize,
    /// Separate sums that the steps of a round take turns to add to, for a tile with too few to hide their latency.
    pub chains: usize,
    /// For each row, where step 0 would be, and the elements from one step to the next.
    pub lhs: &'a [Value<'b>],
    pub lhs_stride: Value<'b>,
    /// The vectors of a panel, given the first step of a round and the position in the round.
    pub rhs: &'a dyn Fn(Value<'b>, usize) -> Vec<Value<'b>>,
    /// Memory to bring into the second-level cache meanwhile: a byte pointer for step 0, and the bytes per step.
    pub ahead: Option<(Value<'b>, Value<'b>)>,
}

impl RegisterTile {
    pub fn new(tile: Tile, dtype: DType, target: &Cpu) -> RegisterTile {
        RegisterTile { tile, dtype, target: target.clone() }
    }

    /// How far to unroll a sum of `count` steps for a tile of this height. Only full tiles are worth the code.
    pub fn unroll(&self, height: usize, count: &Dim) -> usize {
        match count.known() {
            // LLVM would regroup the integer additions of several steps, and run out of registers.
            _ if self.tile.dot == Dot::Pairs => 1,
            Some(count @ 1..=MOST_UNROLLED) => count as usize,
            _ if height < self.tile.rows => 1,
            _ => [UNROLL, 2].into_iter().find(|&factor| count.exact_div(factor).is_some()).unwrap_or(1) as usize,
        }
    }

    /// Reads a panel, given where its step 0 would be.
    pub fn panel<'b>(&self, start: Value<'b>) -> impl Fn(Value<'b>, usize) -> Vec<Value<'b>> {
        move |first, step| self.right(start.at(first * self.step_size()).plus(step * self.step_size()))
    }

    /// Elements in one step of a panel.
    pub fn step_size(&self) -> usize {
        self.tile.columns * self.tile.dot.steps()
    }

    /// Covers up to a tile's worth of rows with whole tiles: the full one, or some of 4, 2 and 1 rows. `all` is the
    /// number of rows that the range was cut from, in steps of a full tile.
    pub fn cover<'b>(&self, rows: Range<Value<'b>>, all: &Dim, body: impl Fn(Value<'b>, usize)) {
        let (b, full) = (rows.start.builder(), self.tile.rows);
        let count = rows.end - rows.start;
        let rest = all.modulo(full as i64).known();
        let partly = || {
            let count = rest.map_or(count, |rest| b.int(rest));
            for height in [4, 2, 1].into_iter().filter(|&height| height < full) {
                b.when(!(count & height).equals(0), || {
                    body((rows.start + (count & !(2 * height as i64 - 1))).pinned(), height)
                });
            }
        };
        match rest {
            Some(0) => body(rows.start, full),
            _ if all.below(full as i64) => partly(),
            _ => b.either(count.equals(full), || body(rows.start.pinned(), full), partly),
        }
    }

    /// Cuts rows that start on a full tile into tiles.
    pub fn for_tiles<'b>(&self, rows: Range<Value<'b>>, all: &Dim, body: impl Fn(Value<'b>, usize)) {
        let full = self.tile.rows;
        rows.start
            .builder()
            .for_each(rows.clone(), full, |first| self.cover(first..(first + full).min(rows.end), all, &body));
    }

    pub fn zeros<'b>(&self, like: Value<'b>, rows: usize) -> Vec<Value<'b>> {
        vec![like.builder().zero(self.dtype, self.tile.lanes); rows * self.tile.vectors()]
    }

    /// Loads sums, given the address of each row of them.
    pub fn load<'b>(&self, rows: usize, address: impl Fn(usize) -> Value<'b>) -> Vec<Value<'b>> {
        let (lanes, vectors) = (self.tile.lanes, self.tile.vectors());
        (0..rows * vectors).map(|at| address(at / vectors).plus(at % vectors * lanes).load(lanes)).collect()
    }

    pub fn store<'b>(&self, sums: &[Value<'b>], address: impl Fn(usize) -> Value<'b>) {
        let vectors = self.tile.vectors();
        sums.iter()
            .enumerate()
            .for_each(|(at, &sum)| address(at / vectors).plus(at % vectors * sum.lanes()).store(sum));
    }

    /// What the full tile at row `top` should prefetch, when the tiles of `rows` all go through these steps of a panel:
    /// its share of the weights that come next in memory. Those belong to the next pass, or to the next product, so
    /// weights stream in while the arithmetic runs. The panel comes with its bytes per step.
    pub fn ahead<'b>(
        &self,
        (panel, step_bytes): (Value<'b>, usize),
        steps: Range<Value<'b>>,
        rows: Range<Value<'b>>,
        top: Value<'b>,
    ) -> (Value<'b>, Value<'b>) {
        let height = self.tile.rows;
        let stride = top.builder().int(step_bytes).div_ceil((rows.end - rows.start) / height).min(CACHE_LINE);
        let done = (top - rows.start) / height * (steps.end - steps.start);
        (panel.to(DType::U8).at(steps.end * step_bytes + (done - steps.start) * stride), stride)
    }

    /// Adds the products of some steps to the sums, which are in row-major order.
    pub fn accumulate<'b>(&self, sums: &[Value<'b>], steps: &Steps<'_, 'b>) -> Vec<Value<'b>> {
        let b = steps.lhs_stride.builder();
        let start =
            [sums.to_vec(), vec![b.zero(self.dtype, self.tile.lanes); sums.len() * (steps.chains - 1)]].concat();
        let chains = b.fold(steps.range.clone(), steps.unroll, &start, |first, chains| {
            let (first, mut chains) = (first.pinned(), chains.to_vec());
            // Where a factor may be any lane, one load fetches as many steps of a row as a vector has lanes.
            let (lanes, mut held) = (self.tile.lanes, steps.lhs.to_vec());
            let by_lane =
                self.target.multiplies_by_lane() && steps.lhs_stride.known() == Some(self.tile.dot.steps() as i64);
            let steps_by_lane = if by_lane { steps.unroll / lanes * lanes } else { 0 };
            for step in 0..steps.unroll {
                if let Some((start, stride)) = steps.ahead {
                    start.at(first * stride + stride * step).prefetch(2);
                }
                let rhs = (steps.rhs)(first, step);
                let rows = chains[step % steps.chains * sums.len()..].chunks_mut(rhs.len());
                for ((row, held), sums) in steps.lhs.iter().zip(&mut held).zip(rows) {
                    let address = row.at(first * steps.lhs_stride).at(steps.lhs_stride * step);
                    let lhs = if step < steps_by_lane {
                        if step % lanes == 0 {
                            *held = self.whole_steps(address).load(lanes);
                        }
                        held.shuffle(*held, vec![step % lanes; lanes])
                    } else {
                        self.whole_steps(address).load(1).splat(lanes)
                    };
                    let lhs = lhs.bitcast(address.dtype());
                    sums.iter_mut().zip(&rhs).for_each(|(sum, &rhs)| *sum = self.multiply_add(lhs, rhs, *sum));
                }
            }
            chains
        });
        let total = |sum: usize| {
            chains[sum..].iter().copied().step_by(sums.len()).reduce(|a, b| a + b).expect("there is a chain")
        };
        (0..sums.len()).map(total).collect()
    }

    /// The usual sum: in one chain, along rows and a panel that are both in order.
    pub fn multiply<'b>(
        &self,
        sums: &[Value<'b>],
        lhs: &[Value<'b>],
        panel: Value<'b>,
        (count, size): (Value<'b>, &Dim),
        ahead: Option<(Value<'b>, Value<'b>)>,
    ) -> Vec<Value<'b>> {
        let (b, unroll, rhs) = (count.builder(), self.unroll(lhs.len(), size), &self.panel(panel));
        self.accumulate(
            sums,
            &Steps { range: b.int(0)..count, unroll, chains: 1, lhs, lhs_stride: b.int(1), rhs, ahead },
        )
    }

    /// An address in a row, as that of elements that each are a step. A step of several elements fills 32 bits.
    fn whole_steps<'b>(&self, address: Value<'b>) -> Value<'b> {
        if self.tile.dot.steps() == 1 { address } else { address.to(DType::I32) }
    }

    /// One step of a panel, widened if it is stored narrow.
    fn right<'b>(&self, address: Value<'b>) -> Vec<Value<'b>> {
        let elements = self.tile.lanes * self.tile.dot.steps();
        let dtype = match self.tile.dot {
            Dot::Single | Dot::Chunks => self.dtype,
            Dot::Pairs => DType::I16,
            Dot::Quads => address.dtype(),
        };
        (0..self.tile.vectors()).map(|vector| address.plus(vector * elements).load(elements).cast(dtype)).collect()
    }

    fn multiply_add<'b>(&self, lhs: Value<'b>, rhs: Value<'b>, sum: Value<'b>) -> Value<'b> {
        let (b, target, bits) = (sum.builder(), &self.target, 32 * self.tile.lanes);
        let has_vnni = target.has("avx512vnni") || (bits < 512 && target.has("avxvnni"));
        let accumulating = |name: &str| b.intrinsic(name, &[sum, lhs, rhs], sum.ty());
        let adding = |name: &str| sum + b.intrinsic(name, &[lhs, rhs], sum.ty());
        match (self.tile.dot, bits) {
            (Dot::Single, _) => lhs.mul_add(rhs, sum),
            (Dot::Quads, _) if has_vnni => accumulating(&format!("llvm.x86.avx512.vpdpbusd.{bits}")),
            // Only the last factor can be a lane.
            (Dot::Quads, 128) if target.has("dotprod") => {
                b.intrinsic("llvm.aarch64.neon.sdot", &[sum, rhs, lhs], sum.ty())
            }
            (Dot::Pairs, _) if has_vnni => accumulating(&format!("llvm.x86.avx512.vpdpwssd.{bits}")),
            (Dot::Pairs, 512) if target.has("avx512bw") => adding("llvm.x86.avx512.pmaddw.d.512"),
            (Dot::Pairs, 256) if target.has("avx2") => adding("llvm.x86.avx2.pmadd.wd"),
            (Dot::Pairs, 128) if target.has("sse3") => adding("llvm.x86.sse2.pmadd.wd"),
            // On NEON, each step becomes one widening multiply-add by a lane.
            (dot, _) => (0..dot.steps()).fold(sum, |sum, step| {
                let lhs = lhs.shuffle(lhs, vec![step; sum.lanes()]);
                let rhs = rhs.shuffle(rhs, (step..rhs.lanes()).step_by(dot.steps()));
                sum + lhs.cast(DType::I32) * rhs.cast(DType::I32)
            }),
        }
    }
}
