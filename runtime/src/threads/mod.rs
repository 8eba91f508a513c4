//! The threads that kernels run on.

mod board;
mod crew;
mod workers;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub(crate) use crew::Crew;
use workers::Workers;

use crate::trace;

/// What one core gets through in a nanosecond, roughly. These only decide whether work is worth sharing.
const FLOPS_PER_NANOSECOND: u64 = 32;
const BYTES_PER_NANOSECOND: u64 = 16;

/// The least work that is worth handing to another thread: several times the cost of the cache misses that it takes.
const MIN_SHARE_NANOSECONDS: u64 = 2_000;

/// Computes a range of tiles, on the thread with the given index.
type Task<'a> = dyn Fn(usize, Range<usize>) + Sync + 'a;

/// The size of a parallel loop.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    pub tiles: usize,
    pub flops: u64,
    pub bytes: u64,
}

/// A pool of threads, of which the caller of [`Session::run`](crate::Session::run) is one.
///
/// The others start when there is first enough work for them, sleep when there is none, and end when the last clone of
/// the pool is dropped. Sessions that share a pool never wait for it: a kernel that finds it busy runs on its caller
/// alone. They block the program's signals. The child of a `fork` starts threads of its own.
#[derive(Clone)]
pub struct Threads(Arc<Pool>);

struct Pool {
    count: usize,
    /// How many of them take part in the work.
    active: usize,
    workers: Mutex<Option<Workers>>,
}

impl Threads {
    /// Larger counts are reduced to this.
    pub const MAX: usize = 1024;

    /// A pool of `count` threads. With 0, one for each core that affinity and container limits let the process use.
    ///
    /// No more threads start than the caller's affinity has cores, since the others could only get in their way.
    pub fn new(count: usize) -> Self {
        let count = if count > 0 { count } else { std::thread::available_parallelism().map_or(1, usize::from) };
        Self::on_cores(count.min(Self::MAX), cores_in_affinity())
    }

    pub(crate) fn on_cores(count: usize, cores: usize) -> Self {
        Self(Arc::new(Pool { count, active: count.min(cores), workers: Mutex::new(None) }))
    }

    /// How many threads were asked for, the caller's among them.
    pub fn count(&self) -> usize {
        self.0.count
    }

    /// Calls `task` on disjoint ranges that cover the tiles, and returns when all are done. No two calls at the same
    /// time have the same thread index, and each index is below [`count`](Self::count). `task` must not panic.
    pub(crate) fn run(&self, work: Work, task: &Task) {
        let nanoseconds = (work.flops / FLOPS_PER_NANOSECOND).max(work.bytes / BYTES_PER_NANOSECOND);
        let shares = work.tiles.min((nanoseconds / MIN_SHARE_NANOSECONDS) as usize);
        let participants = shares.min(self.0.active);
        if participants > 1
            && let Ok(mut workers) = self.0.workers.try_lock()
        {
            workers.take_if(|workers| workers.crew.are_lost());
            let workers = workers.get_or_insert_with(|| Workers::start(self.0.active));
            let mut share = |task: &Task| workers.run(work.tiles, work.tiles / shares, participants, task);
            match trace::current() {
                None => share(task),
                Some(label) => share(&|thread, tiles| {
                    let (start, count) = (Instant::now(), tiles.len());
                    task(thread, tiles);
                    trace::record(label.clone(), start, Some(count));
                }),
            }
        } else if work.tiles > 0 {
            task(0, 0..work.tiles);
        }
    }
}

/// Unlike `available_parallelism`, this ignores a container's quota, which a short run may exceed to good effect.
fn cores_in_affinity() -> usize {
    #[cfg(target_os = "linux")]
    // SAFETY: a set of zeros is valid, and the call is told its size.
    unsafe {
        let mut set = std::mem::zeroed();
        if libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set) == 0 {
            return libc::CPU_COUNT(&set) as usize;
        }
    }
    Threads::MAX
}

impl Default for Threads {
    fn default() -> Self {
        Self::new(0)
    }
}

impl fmt::Debug for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Threads").field(&self.count()).finish()
    }
}

#[cfg(test)]
mod tests;
