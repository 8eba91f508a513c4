//! The schedules for a loop nest.
//!
//! | file | for | a thread takes |
//! |---|---|---|
//! | `map` | maps, gathers, windows, scatters, scans across rows | one vector of results |
//! | `rows` | reductions, and the softmaxes and norms around them | its share of a row, in a team |
//! | `transpose` | operands that lie the other way in memory | a few elements of a square in shared memory |
//! | `scan` | scans along rows | every so-manyth element of a row |

mod map;
mod rows;
mod scan;
mod sweep;
mod team;
mod transpose;

use onrush_ir::kernel::{Kernel, Loops};

use super::Schedule;

/// Eight warps: enough to hide the latency of memory, and few enough that several blocks share a multiprocessor.
const THREADS: usize = 256;

pub(super) fn schedule<'k>(kernel: &'k Kernel, loops: &'k Loops) -> Box<dyn Schedule + 'k> {
    if let Some(scan) = scan::ScanSchedule::new(kernel, loops) {
        Box::new(scan)
    } else if let Some(rows) = rows::RowSchedule::new(kernel, loops) {
        Box::new(rows)
    } else if let Some(transpose) = transpose::TransposeSchedule::new(kernel, loops) {
        Box::new(transpose)
    } else {
        Box::new(map::MapSchedule::new(kernel, loops))
    }
}
