//! The schedule for sorting: a block merge-sorts a row. In each pass every element finds its own place, by a binary
//! search of the neighbouring run.
//!
//! When only the first `k` ranks are wanted, each run keeps `k` elements, so the passes get ever shorter.

use onrush_ir::kernel::{Sort, iterations};
use onrush_ir::{DType, Dim, Gpu};

use super::call::Array;
use super::{Call, Schedule, Shared, WARP};
use crate::element::{Scope, ordinal};
use crate::mlir::Value;

const MOST_THREADS: usize = 512;

/// Rows up to this length are sorted in shared memory, and others in the scratch.
const SHORT: i128 = 1024;

/// An element is a key and its position, and there is an array to merge from and one to merge into.
const WORDS_PER_ELEMENT: usize = 4;

pub struct SortSchedule<'k> {
    sort: &'k Sort,
    /// Enough to fill the GPU. They take turns at further rows, which bounds the scratch.
    most_blocks: usize,
    arrays: Option<Array>,
    shared: Shared,
}

impl<'k> SortSchedule<'k> {
    pub fn new(sort: &'k Sort, gpu: &Gpu) -> Self {
        let (longest, mut shared) = (sort.position.extent().range().max, Shared::default());
        let arrays = (longest <= SHORT).then(|| shared.add(DType::I64, longest.max(0) as usize * WORDS_PER_ELEMENT));
        Self { sort, most_blocks: gpu.multiprocessors * if arrays.is_some() { 32 } else { 2 }, arrays, shared }
    }

    fn sort_row<'b>(&self, call: &Call<'_, 'b>, scope: &Scope<'_, 'b>) {
        let (b, Sort { position, rank, key, descending, .. }) = (scope.builder(), self.sort);
        let count = scope.count(position.extent());
        let [wanted, thread, one] = [scope.extent(rank), call.thread, b.int(1)].map(|value| value.cast(count.dtype()));
        let first = self.arrays.as_ref().map_or(call.scratch.to(DType::I64), |arrays| call.shared(arrays));

        b.for_each(thread..count, self.threads(), |at| {
            let key = ordinal(scope.with(position, at).value(*key), *descending);
            first.at(at * 2).store(b.vector(&[key, at.cast(DType::I64)]));
        });
        b.barrier();
        let passes = |state: &[Value<'b>]| {
            let &[width, from, to] = state else { unreachable!("the state has three parts") };
            let kept = width.min(wanted);
            b.for_each(thread..count.div_ceil(width) * kept, self.threads(), |item| {
                let (run, within) = (item / kept, item % kept);
                b.when((run * width + within).below(count), || {
                    let element = from.at((run * width + within) * 2).load(2);
                    let other = (run ^ 1) * width;
                    let length = (count - other).max(0).min(kept);
                    let place = within + preceding(from.at(other * 2), length, element.lane(0), (run & 1).equals(1));
                    to.at(((run & -2) * width + place) * 2).store_if(element, Some(place.below(wanted)));
                });
            });
            b.barrier();
            vec![width * 2, to, from]
        };
        let sorted = b.repeat_while(&[one, first, first.at(count * 2)], |state| state[0].below(count), passes)[1];
        b.for_each(thread..wanted, self.threads(), |at| {
            scope.with(rank, at).with_result(sorted.at(at * 2 + 1).load(1)).store();
        });
        b.barrier();
    }
}

/// How many elements of a sorted run go before a key. Equal ones do if the run comes first, which keeps the sort stable.
fn preceding<'b>(run: Value<'b>, length: Value<'b>, key: Value<'b>, comes_first: Value<'b>) -> Value<'b> {
    let b = run.builder();
    let halve = |bounds: &[Value<'b>]| {
        let middle = (bounds[0] + bounds[1]) / 2;
        let other = run.at(middle * 2).load(1);
        let precedes = other.below(key) | (comes_first & other.equals(key));
        vec![precedes.select(middle + 1, bounds[0]), precedes.select(bounds[1], middle)]
    };
    b.repeat_while(&[b.zero(length.dtype(), 1), length], |bounds| bounds[0].below(bounds[1]), halve)[0]
}

impl Schedule for SortSchedule<'_> {
    fn grid(&self) -> Vec<Dim> {
        vec![iterations(&self.sort.rows).min(self.most_blocks as i64) * self.sort.rank.extent().if_zero(0, 1)]
    }

    fn threads(&self) -> usize {
        (self.sort.position.extent().range().max.clamp(1, MOST_THREADS as i128) as usize).next_multiple_of(WARP)
    }

    fn shared_bytes(&self) -> usize {
        self.shared.bytes
    }

    fn scratch(&self) -> Dim {
        if self.arrays.is_some() { Dim::ZERO } else { self.sort.position.extent() * (8 * WORDS_PER_ELEMENT) as i64 }
    }

    fn emit(&self, call: &Call) {
        let rows = call.scope.count(&iterations(&self.sort.rows));
        call.scope.builder().for_each(call.block[0].cast(rows.dtype())..rows, self.most_blocks, |row| {
            self.sort_row(call, &call.scope.in_iteration(&self.sort.rows, row));
        });
    }
}
