//! The innermost loops of a sparse product, which walk the lists of one group of columns.

use itertools::Itertools;
use onrush_ir::DType;
use onrush_ir::kernel::{Lists, Values};

use super::SparseSchedule;
use crate::cpu::product::SUMS_IN_FLIGHT;
use crate::cpu::product::rhs::STREAM_DISTANCE;
use crate::cpu::register_tile::CACHE_LINE;
use crate::cpu::tiles::Call;
use crate::mlir::Value;

const GROUP: usize = Lists::GROUP;
const STEPS: usize = Lists::STEPS;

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
            walk.side_by_side(self.lanes.min(GROUP * width));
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
                let row = widened.at(number * (STEPS * GROUP));
                (0..STEPS).for_each(|step| row.plus(step * GROUP).store(self.values(round, step)));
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
                let values = if is_narrow { widened.at(number * (STEPS * GROUP)) } else { round.to(DType::F32) };
                let (rows, mut sums) = (if self.lists.is_shared { round } else { round.at(first) }, sums.to_vec());
                for (step, member) in (0..STEPS).cartesian_product(0..members) {
                    let weight = values.at(first).plus(step * GROUP + member).load(1).splat(lanes);
                    let slot = self.slot(rows, step, member);
                    for (at, sum) in sums[member * vectors..][..vectors].iter_mut().enumerate() {
                        *sum = slot.plus(at * lanes).load(lanes).mul_add(weight, *sum);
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
        let (members, vectors) = (lanes / width, GROUP * width / lanes);
        let chains = if vectors * STEPS <= SUMS_IN_FLIGHT / 2 { STEPS } else { 1 };
        let sums = self.fold(&vec![b.zero(DType::F32, lanes); chains * vectors], |_, round, sums| {
            self.prefetch(round, self.lists.round_bytes());
            let mut sums = sums.to_vec();
            for step in 0..STEPS {
                let values = self.values(round, step);
                for (at, sum) in sums[step % chains * vectors..][..vectors].iter_mut().enumerate() {
                    let repeated = |member: usize| match self.slot(round, step, at * members + member).load(width) {
                        slot if width == 1 => slot.splat(lanes),
                        slot => slot.shuffle(slot, (0..lanes).map(|lane| lane % width)),
                    };
                    let distinct = if self.lists.is_shared { 1 } else { members };
                    let slots = blended(&(0..distinct).map(repeated).collect_vec(), width);
                    let weights = values.shuffle(values, (0..lanes).map(|lane| at * members + lane / width));
                    *sum = slots.mul_add(weights, *sum);
                }
            }
            sums
        });
        for at in 0..vectors {
            let sum = sums[at..].iter().copied().step_by(vectors).reduce(|a, b| a + b).expect("there is a chain");
            // The columns of shared lists are in order.
            let run = if self.lists.is_shared { lanes } else { width };
            for lane in (0..lanes).step_by(run) {
                let home = self.home(b.int(at * members + lane / width));
                home.store(home.load(run) + sum.shuffle(sum, lane..lane + run));
            }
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

    /// The slot that an element multiplies.
    fn slot(&self, round: Value<'b>, step: usize, member: usize) -> Value<'b> {
        self.slots.at(round.plus(self.lists.row_at(step, member)).load(1).cast(DType::I64) * self.width)
    }

    /// The values of a step, as `F32`.
    fn values(&self, round: Value<'b>, step: usize) -> Value<'b> {
        let (bits, block, scales, zeros) = match self.lists.values {
            Values::Floats(dtype) => return round.to(dtype).plus(step * GROUP).load(GROUP).cast(DType::F32),
            Values::Codes { bits, block, scales, zeros } => (bits, block, scales, zeros),
        };
        let bytes = |at: usize| round.to(DType::I8).plus(at).load(GROUP).cast(DType::I32);
        let codes = if bits == 8 { bytes(step * GROUP) } else { (bytes(0) << (28 - 4 * step)) >> 28 };
        let rows = round.plus(self.lists.row_at(step, 0)).load(if self.lists.is_shared { 1 } else { GROUP });
        let rows = rows.cast(DType::I32).splat(GROUP);
        let parameter = |start: usize, dtype: DType| {
            let of = |number: usize| self.group.plus(start).to(dtype).plus(number * GROUP).read(GROUP).cast(DType::F32);
            (1..self.lists.depth / block)
                .fold(of(0), |earlier, number| rows.below(number * block).select(earlier, of(number)))
        };
        let codes = codes.cast(DType::F32);
        zeros.map_or(codes, |zeros| codes - parameter(self.lists.zeros_at(), zeros))
            * parameter(Lists::SCALES_AT, scales)
    }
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
