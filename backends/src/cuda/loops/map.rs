//! Each thread computes one vector of results by itself, going through the ordered loops if there are any.

use onrush_ir::kernel::{Kernel, Loops, iterations};
use onrush_ir::{Dim, Symbol};

use super::THREADS;
use super::sweep::Sweep;
use crate::cuda::{Call, Schedule};

pub struct MapSchedule<'k> {
    /// Iterations that differ in these loops never touch the same element, whatever the ordered ones do.
    independent: Sweep,
    ordered: &'k [Symbol],
}

impl<'k> MapSchedule<'k> {
    pub fn new(kernel: &Kernel, loops: &'k Loops) -> Self {
        Self {
            independent: Sweep::storing(kernel, &[&loops.outer[..], &loops.inner].concat()),
            ordered: &loops.ordered,
        }
    }

    fn per_block(&self) -> usize {
        THREADS * self.independent.lanes
    }
}

impl Schedule for MapSchedule<'_> {
    fn grid(&self) -> Vec<Dim> {
        // With nothing to store, not even what is computed outside the loops may be read.
        vec![self.independent.iterations().ceil_div(self.per_block() as i64) * iterations(self.ordered).if_zero(0, 1)]
    }

    fn threads(&self) -> usize {
        THREADS
    }

    fn emit(&self, call: &Call) {
        let (scope, count) = (&call.scope, call.scope.count(&self.independent.iterations()));
        let start = call.block[0].cast(count.dtype()) * self.per_block();
        let (range, place) =
            (start..(start + self.per_block()).min(count), [call.thread, scope.builder().int32(THREADS)]);
        self.independent.fold(scope, range, place, &[], &|scope, _, _| {
            scope.fold_nest(self.ordered, &[], &|scope, _| {
                scope.store();
                vec![]
            })
        });
    }
}
