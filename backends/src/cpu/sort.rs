//! The schedule for sorting: a merge sort of each row, without branches on the data.
//!
//! When only the first `k` ranks are wanted, candidates collect in a short array that is sorted and cut to `k` whenever
//! it fills. An element that cannot beat the last of those costs one comparison.

use onrush_ir::kernel::{Sort, iterations};
use onrush_ir::{DType, Dim};

use super::Schedule;
use super::tiles::{Call, Part, Scratch};
use crate::element::ordinal;
use crate::mlir::Value;

/// The fewest candidates that are worth a sort.
const LEAST_ROOM: usize = 16;

pub struct SortSchedule<'k> {
    sort: &'k Sort,
    scratch: Scratch,
    /// Two arrays, to merge from and into, of pairs of a key and its position.
    arrays: [Part; 2],
}

impl<'k> SortSchedule<'k> {
    pub fn new(sort: &'k Sort) -> Self {
        let mut scratch = Scratch::new();
        // A merge reads one pair beyond the end of a run that is used up.
        let arrays = [(); 2].map(|()| scratch.add(DType::I64, (sort.position.extent() + 1) * 2));
        Self { sort, scratch, arrays }
    }

    fn sort_rows<'b>(&self, call: &Call<'_, 'b>) {
        let (b, Sort { rows, position, rank, key, .. }) = (call.scope.builder(), self.sort);
        let (count, wanted) = (call.scope.extent(position), call.scope.extent(rank));
        let [first, second] = [0, 1].map(|array| call.part(&self.arrays[array]));
        b.for_each(call.tiles.clone(), 1, |row| {
            let scope = call.scope.in_iteration(rows, row);
            let room = (wanted * 2).max(LEAST_ROOM).min(count);
            let round = |state: &[Value<'b>]| {
                let &[next, kept, array, spare] = state else { unreachable!("the state has four parts") };
                let last = array.at((kept - 1).max(0) * 2).load(1);
                let has_room = |state: &[Value<'b>]| state[0].below(count) & state[1].below(room);
                let filled = b.repeat_while(&[next, kept], has_room, |state| {
                    let ordinal = ordinal(scope.with(position, state[0]).value(*key), self.sort.descending);
                    array.at(state[1] * 2).store(ordinal);
                    array.at(state[1] * 2 + 1).store(state[0]);
                    vec![state[0] + 1, state[1] + (kept.equals(0) | ordinal.below(last)).cast(DType::I64)]
                });
                let sorted = b.repeat_while(
                    &[b.int(1), array, spare],
                    |state| state[0].below(filled[1]),
                    |state| {
                        merge_pass(state[1], state[2], state[0], filled[1], wanted);
                        vec![state[0] * 2, state[2], state[1]]
                    },
                );
                vec![filled[0], filled[1].min(wanted), sorted[1], sorted[2]]
            };
            let sorted = b.repeat_while(&[b.int(0), b.int(0), first, second], |state| state[0].below(count), round)[2];
            b.for_each(b.int(0)..wanted, 1, |at| {
                scope.with(rank, at).with_result(sorted.at(at * 2 + 1).load(1)).store()
            });
        });
    }
}

/// Merges neighbouring runs, each of which has `width` places and at most `wanted` elements.
fn merge_pass<'b>(from: Value<'b>, to: Value<'b>, width: Value<'b>, count: Value<'b>, wanted: Value<'b>) {
    let b = from.builder();
    b.for_each(b.int(0)..count.div_ceil(width * 2), 1, |pair| {
        let left = pair * width * 2;
        let right = (left + width).min(count);
        let (left_end, right_end) = (right.min(left + wanted), (right + width.min(wanted)).min(count));
        let merged = (left_end - left + right_end - right).min(wanted);
        b.fold(left..left + merged, 1, &[left, right], |place, heads| {
            let key = |head: Value<'b>| from.at(head * 2).load(1);
            let is_less = key(heads[1]).below(key(heads[0]));
            let takes_right = heads[0].at_least(left_end) | (heads[1].below(right_end) & is_less);
            to.at(place * 2).store(from.at(takes_right.select(heads[1], heads[0]) * 2).load(2));
            vec![heads[0] + (!takes_right).cast(DType::I64), heads[1] + takes_right.cast(DType::I64)]
        });
    });
}

impl Schedule for SortSchedule<'_> {
    fn grid(&self) -> Vec<Dim> {
        vec![iterations(&self.sort.rows)]
    }

    fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    fn emit(&self, call: &Call) {
        self.sort_rows(call);
    }
}
