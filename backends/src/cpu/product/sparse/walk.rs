//! The innermost loops of a sparse product, which walk the lists of one group of columns.

use std::ops::Range;

use itertools::Itertools;
use onrush_ir::DType;
use onrush_ir::kernel::{Lists, Values};

use super::SparseSchedule;
use crate::cpu::product::rhs::STREAM_DISTANCE;
use crate::cpu::register_tile::CACHE_LINE;
use crate::cpu::tiles::Call;
use crate::mlir::Value;

const GROUP: usize = Lists::GROUP;
const STEPS: usize = Lists::STEPS;
const ENTRIES: usize = Lists::ENTRIES;

/// The entries whose values are read with one load. Loads are what bounds these loops.
const QUAD: usize = 4;

/// A group, with the slots of its block and of the panel's sums.
struct Walk<'b> {
    lists: Lists,
    group: Value<'b>,
    rounds: Value<'b>,
    slots: Value<'b>,
    sums: Value<'b>,
    width: usize,
}

impl SparseSchedule<'_> {
    /// Adds a group's products to the sums, and gives its bytes.
    pub(super) fn add_group<'b>(
        &self,
        call: &Call<'_, 'b>,
        group: Value<'b>,
        slots: Value<'b>,
        width: usize,
    ) -> Value<'b> {
        let (lists, rounds) = (self.lists, group.to(DType::U32).load(1).cast(DType::I64));
        let walk = Walk { lists, group, rounds, slots, sums: call.part(&self.sums), width };
        if width < self.lanes {
            walk.side_by_side(self.lanes);
        } else {
            walk.by_broadcasts(self.lanes, self.registers, call.part(&self.widened));
        }
        rounds * lists.round_bytes() + lists.rounds_at()
    }
}

impl<'b> Walk<'b> {
    /// For slots of whole vectors: each weight is broadcast, and the columns go in as few passes as registers allow.
    fn by_broadcasts(&self, lanes: usize, registers: usize, widened: Value<'b>) {
        let (b, vectors) = (self.group.builder(), self.width / lanes);
        let is_narrow = self.lists.values != Values::Floats(DType::F32);
        if is_narrow {
            self.fold(&[], |number, round, _| {
                widened.at(number * ENTRIES).store(self.values(round));
                vec![]
            });
        }
        let members = GROUP.min(1 << (registers / vectors).ilog2());
        let (passes, bytes) = (GROUP / members, self.lists.round_bytes());
        b.for_each(b.int(0)..b.int(GROUP), members, |first| {
            let homes = (0..members).map(|member| self.home(first + member));
            let homes = homes.cartesian_product(0..vectors).map(|(home, at)| home.plus(at * lanes)).collect_vec();
            let start = homes.iter().map(|home| home.load(lanes)).collect_vec();
            let sums = self.fold(&start, |number, round, sums| {
                // Each pass prefetches its share.
                self.prefetch(round.at(first * (bytes / GROUP)), bytes / passes);
                let values = if is_narrow { widened.at(number * ENTRIES) } else { round.to(DType::F32) };
                let (count, mut sums) = (QUAD.min(members * STEPS), sums.to_vec());
                for (start, sums) in (0..).step_by(count).zip(sums.chunks_mut(count / STEPS * vectors)) {
                    let weights = self.broadcasts(values.at(first * STEPS).plus(start), count, lanes);
                    let slots = self.slots(round, first * STEPS, start..start + count, vectors > 2);
                    for (entry, (weight, slot)) in weights.into_iter().zip(slots).enumerate() {
                        for (at, sum) in sums[entry / STEPS * vectors..][..vectors].iter_mut().enumerate() {
                            *sum = slot.plus(at * lanes).load(lanes).mul_add(weight, *sum);
                        }
                    }
                }
                sums
            });
            homes.iter().zip(sums).for_each(|(home, sum)| home.store(sum));
        });
    }

    /// For slots narrower than a vector: those of several columns share one. Blending loads is quicker than a gather
    /// instruction, and every target has it.
    fn side_by_side(&self, lanes: usize) {
        let (b, width) = (self.group.builder(), self.width);
        // A vector takes every so many entries, so that spreading their values moves none far.
        let vectors = (0..ENTRIES).step_by(lanes).cartesian_product(0..width).map(|(chunk, offset)| chunk + offset);
        let sums = self.fold(&vec![b.zero(DType::F32, lanes); ENTRIES * width / lanes], |_, round, sums| {
            self.prefetch(round, self.lists.round_bytes());
            let values = self.values(round);
            let repeated = |entry: usize| match self.slots(round, b.int(0), entry..entry + 1, false)[0].load(width) {
                slot if width == 1 => slot.splat(lanes),
                slot if 2 * width == lanes => slot.shuffle(slot, (0..lanes).map(|lane| lane % width)),
                slot => fenced(slot.shuffle(slot, (0..lanes).map(|lane| lane % width))),
            };
            let distinct = if self.lists.is_shared { STEPS.div_ceil(width) } else { lanes / width };
            let added = |(first, &sum): (usize, &Value<'b>)| {
                let slots = blended(&(first..).step_by(width).take(distinct).map(repeated).collect_vec(), width);
                slots.mul_add(values.shuffle(values, (0..lanes).map(|lane| first + lane / width * width)), sum)
            };
            vectors.clone().zip(sums).map(added).collect()
        });
        let of_entry = |entry: usize| {
            let (sum, lane) = (sums[entry / lanes * width + entry % width], entry % lanes / width * width);
            sum.shuffle(sum, lane..lane + width)
        };
        for member in 0..GROUP {
            let home = self.home(b.int(member));
            home.store(home.load(width) + (of_entry(member * STEPS) + of_entry(member * STEPS + 1)));
        }
    }

    /// Threads a state through the rounds. The body gets the number and the address of each.
    fn fold(
        &self,
        state: &[Value<'b>],
        body: impl FnOnce(Value<'b>, Value<'b>, &[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let (b, first) = (self.group.builder(), self.group.plus(self.lists.rounds_at()));
        b.fold(b.int(0)..self.rounds, 1, state, |number, state| {
            body(number, first.at(number * self.lists.round_bytes()), state)
        })
    }

    fn prefetch(&self, from: Value<'b>, bytes: usize) {
        (0..bytes).step_by(CACHE_LINE).for_each(|line| from.plus(STREAM_DISTANCE + line).prefetch(1));
    }

    /// Where the sums of a member of the group are.
    fn home(&self, member: Value<'b>) -> Value<'b> {
        self.sums.at(self.group.plus(Lists::COLUMNS_AT).at(member).load(1).cast(DType::I64) * self.width)
    }

    /// The slots that some entries multiply, counted from the round's entry `first`. Reading their rows `at_once`
    /// trades loads for shifts, which pays where each slot takes many loads.
    fn slots(&self, round: Value<'b>, first: Value<'b>, entries: Range<usize>, at_once: bool) -> Vec<Value<'b>> {
        let rows = round.plus(self.lists.rows_at());
        let row = |entry: usize| match self.lists.is_shared {
            true => rows.plus(entry % STEPS).read(1).cast(DType::I64),
            false if at_once && entries.len() == QUAD => {
                let word = rows.at(first).plus(entries.start).to(DType::U32).read(1).cast(DType::I64);
                word >> ((entry - entries.start) * 8) & 255
            }
            false => rows.at(first).plus(entry).read(1).cast(DType::I64),
        };
        entries.clone().map(|entry| self.slots.at(row(entry) * self.width)).collect()
    }

    /// Each of up to a quad of `F32` values in every lane. Shared lists have loads to spare.
    fn broadcasts(&self, values: Value<'b>, count: usize, lanes: usize) -> Vec<Value<'b>> {
        if self.lists.is_shared || count < QUAD {
            return (0..count).map(|entry| values.plus(entry).load(1).splat(lanes)).collect();
        }
        let quad = values.load(QUAD);
        let quads = fenced(quad.shuffle(quad, (0..lanes).map(|lane| lane % QUAD)));
        (0..QUAD).map(|entry| quads.shuffle(quads, (0..lanes).map(|lane| lane / QUAD * QUAD + entry))).collect()
    }

    /// The values of a round, as `F32`.
    fn values(&self, round: Value<'b>) -> Value<'b> {
        let (bits, block, scales, zeros) = match self.lists.values {
            Values::Floats(dtype) => return round.to(dtype).load(ENTRIES).cast(DType::F32),
            Values::Codes { bits, block, scales, zeros } => (bits, block, scales, zeros),
        };
        let codes = round.to(DType::I8).load(ENTRIES * bits / 8).cast(DType::I32);
        let codes = match bits {
            8 => codes,
            _ => (codes << 28 >> 28).shuffle(codes >> 4, (0..ENTRIES).map(|at| at % STEPS * GROUP + at / STEPS)),
        };
        let distinct = if self.lists.is_shared { STEPS } else { ENTRIES };
        let rows = round.plus(self.lists.rows_at()).load(distinct).cast(DType::I32);
        let rows = rows.shuffle(rows, (0..ENTRIES).map(|entry| entry % distinct));
        let parameter = |start: usize, dtype: DType| {
            let of = |number: usize| {
                let by_column = self.group.plus(start).to(dtype).plus(number * GROUP).read(GROUP).cast(DType::F32);
                by_column.shuffle(by_column, (0..ENTRIES).map(|entry| entry / STEPS))
            };
            let pick = |earlier, number: usize| rows.below(number * block).select(earlier, of(number));
            (1..self.lists.depth / block).fold(of(0), pick)
        };
        let codes = codes.cast(DType::F32);
        zeros.map_or(codes, |zeros| codes - parameter(self.lists.zeros_at(), zeros))
            * parameter(Lists::SCALES_AT, scales)
    }
}

/// The same vector, but LLVM cannot merge the shuffles before and after it, which it would turn into slower ones.
fn fenced(vector: Value) -> Value {
    vector.builder().intrinsic("llvm.arithmetic.fence", &[vector], vector.ty())
}

/// The vector whose runs of `width` lanes come from each of some vectors in turn.
fn blended<'b>(vectors: &[Value<'b>], width: usize) -> Value<'b> {
    if let [only] = vectors {
        return *only;
    }
    let (lower, upper) = vectors.split_at(vectors.len() / 2);
    let (lanes, half) = (vectors[0].lanes(), lower.len() * width);
    let sources = (0..lanes).map(|lane| if lane & half == 0 { lane } else { lanes + lane });
    blended(lower, width).shuffle(blended(upper, width), sources)
}
