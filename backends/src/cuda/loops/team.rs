//! The threads that share a row, and how they combine what each has found.

use onrush_ir::{DType, Dim};

use super::THREADS;
use crate::cuda::{Call, WARP};
use crate::mlir::Value;

/// A thread with this many accesses in flight keeps the memory busy.
const ACCESSES_PER_THREAD: usize = 4;

pub enum Team {
    /// So many consecutive threads, a power of two: for rows whose elements are neighbours in memory.
    Along(Dim),
    /// The same lane of each warp: for rows that are neighbours of each other.
    Across,
}

impl Team {
    /// For rows of some length, which are read so many elements at a time.
    pub fn along(length: &Dim, lanes: usize) -> Team {
        let Some(length) = length.known() else {
            let beyond = |accesses: usize| (length - 1).max(0).floor_div((accesses * lanes) as i64);
            let long = beyond(THREADS * 2).if_zero(WARP as i64, THREADS as i64);
            return Team::Along(beyond(8).if_zero(4, long));
        };
        let accesses = (length as usize).div_ceil(lanes).next_power_of_two();
        Team::Along(Dim::new((accesses / ACCESSES_PER_THREAD).clamp(accesses.min(WARP), THREADS) as i64))
    }

    fn size(&self) -> Dim {
        match self {
            Team::Along(size) => size.clone(),
            Team::Across => Dim::new((THREADS / WARP) as i64),
        }
    }

    pub fn per_block(&self) -> Dim {
        Dim::new(THREADS as i64).floor_div(self.size())
    }

    /// How many elements of shared memory [`Team::combine`] needs.
    pub fn partials(&self) -> usize {
        match self {
            Team::Along(size) if size.at_most(WARP as i64) => 0,
            Team::Along(_) => THREADS / WARP,
            Team::Across => THREADS,
        }
    }

    /// The number of a thread's team in the block, and its place in the team with the team's size.
    pub fn locate<'b>(&self, call: &Call<'_, 'b>) -> (Value<'b>, [Value<'b>; 2]) {
        let size = call.scope.index(&self.size()).cast(DType::I32);
        match self {
            Team::Along(_) => (call.thread / size, [call.thread & (size - 1), size]),
            Team::Across => (call.thread % WARP, [call.thread / WARP, size]),
        }
    }

    /// Gives each member the combination of all their values, in an order that is the same at every run. The whole block
    /// must get here, with an array that it has not used before.
    pub fn combine<'b>(
        &self,
        call: &Call<'_, 'b>,
        value: Value<'b>,
        partials: Value<'b>,
        combine: impl Fn(Value<'b>, Value<'b>) -> Value<'b>,
    ) -> Value<'b> {
        let (b, (team, [_, size])) = (call.scope.builder(), self.locate(call));
        if let Team::Across = self {
            partials.at(call.thread).store(value);
            b.barrier();
            let each = (0..THREADS / WARP).map(|warp| partials.at(team).plus(warp * WARP).load(1));
            return each.reduce(combine).expect("a block has a warp");
        }
        let among = |value: Value<'b>, count: Value<'b>, most: usize| {
            (0..most.ilog2()).map(|power| 1usize << power).fold(value, |value, bit| match b.int32(bit).below(count) {
                matters if matters.known() == Some(0) => value,
                matters => matters.select(combine(value, value.exchange(bit)), value),
            })
        };
        let value = among(value, size, WARP);
        if self.partials() == 0 {
            return value;
        }
        let across_warps = || {
            let (warps, lane) = (size / WARP, call.thread % WARP);
            partials.at(call.thread / WARP).store_if(value, Some(lane.equals(0)));
            b.barrier();
            vec![among(partials.at(team * warps + (lane & (warps - 1))).load(1), warps, THREADS / WARP)]
        };
        b.choose(b.int32(WARP).below(size), across_warps, || vec![value])[0]
    }
}
