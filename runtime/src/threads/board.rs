//! How the tiles of one job are shared out, without locks.
//!
//! Each thread has a home range of tiles. It claims them from the front, in ascending order and in shrinking chunks,
//! so that prefetches pay off and consecutive kernels find their rows in the same core's cache. A thread that is done
//! claims from the back of the others' ranges.
//!
//! The job ends when its tiles are done. A thread that is asleep or descheduled delays nothing unless it holds a claim.
//!
//! A thread reads the job only while it holds a claim, and the job is replaced only when no tile is unfinished. So a
//! thread that dozed off during one job and claims a range of the next is simply working on the next.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::Task;

/// Keeps a value off the cache lines of its neighbours, and off the lines that are fetched in a pair with theirs.
#[repr(align(128))]
#[derive(Default)]
struct Padded<T>(T);

#[derive(Clone, Copy)]
struct Job {
    task: *const Task<'static>,
    tiles: usize,
    /// Ranges count in units of this many tiles, which is more than 1 only where tiles would overflow 32 bits.
    unit: usize,
}

/// The unclaimed part of one thread's range.
#[derive(Default)]
struct Home {
    /// The start in the low half, and the end in the high half.
    range: AtomicU64,
    /// The fewest units that are worth a claim. Only a hint: a stale value does no harm.
    grain: AtomicUsize,
}

impl Home {
    /// Takes half of what is left, or all of it if that is little.
    fn claim(&self, from_front: bool) -> Option<Range<usize>> {
        let mut word = self.range.load(Relaxed);
        loop {
            let left = unpack(word);
            if left.is_empty() {
                return None;
            }
            let count = left.len().div_ceil(2).max(self.grain.load(Relaxed)).min(left.len());
            let cut = if from_front { left.start + count } else { left.end - count };
            let (front, back) = (left.start..cut, cut..left.end);
            let (claimed, rest) = if from_front { (front, back) } else { (back, front) };
            match self.range.compare_exchange_weak(word, pack(rest), Acquire, Relaxed) {
                Ok(_) => return Some(claimed),
                Err(current) => word = current,
            }
        }
    }
}

fn pack(range: Range<usize>) -> u64 {
    range.start as u64 | (range.end as u64) << 32
}

fn unpack(word: u64) -> Range<usize> {
    word as u32 as usize..(word >> 32) as usize
}

pub(super) struct Board {
    job: Padded<UnsafeCell<Option<Job>>>,
    unfinished: Padded<AtomicUsize>,
    homes: Box<[Padded<Home>]>,
}

// SAFETY: the job is written only while nobody may read it (see the module's header), and its task is `Sync`.
unsafe impl Sync for Board {}
// SAFETY: as above.
unsafe impl Send for Board {}

impl Board {
    pub fn new(threads: usize) -> Self {
        Self {
            job: Padded::default(),
            unfinished: Padded::default(),
            homes: (0..threads).map(|_| Padded::default()).collect(),
        }
    }

    /// Deals the tiles to the first `participants` threads. `grain` is the fewest tiles that are worth a claim.
    ///
    /// # Safety
    /// The board must be [finished](Self::is_finished), with no other call of this under way, and `task` must live
    /// until the board is finished again.
    pub unsafe fn post(&self, tiles: usize, grain: usize, participants: usize, task: &Task) {
        let unit = tiles.div_ceil(u32::MAX as usize);
        let units = tiles.div_ceil(unit);
        // SAFETY: only the lifetime changes, and the caller vouches for it. With no tile unfinished nobody holds a
        // claim, so nobody reads the job.
        unsafe {
            *self.job.0.get() = Some(Job { task: std::mem::transmute::<&Task, &Task<'static>>(task), tiles, unit })
        };
        self.unfinished.0.store(units, Relaxed);
        // The poster is thread 0. It deals to itself last, so that the others start sooner.
        for (thread, home) in self.homes[..participants].iter().enumerate().rev() {
            home.0.grain.store(grain / unit, Relaxed);
            home.0.range.store(pack(units * thread / participants..units * (thread + 1) / participants), Release);
        }
    }

    pub fn has_tiles_for(&self, thread: usize) -> bool {
        !unpack(self.homes[thread].0.range.load(Relaxed)).is_empty()
    }

    /// Once this is true, everything that the job's tasks wrote is visible.
    pub fn is_finished(&self) -> bool {
        self.unfinished.0.load(Acquire) == 0
    }

    /// Works through the thread's own tiles, then through any that others have left. Returns whether that
    /// finished the job, in which case everything that its tasks wrote is visible.
    pub fn work(&self, thread: usize) -> bool {
        for owner in (thread..self.homes.len()).chain(0..thread) {
            let mut done = 0;
            while let Some(units) = self.homes[owner].0.claim(owner == thread) {
                done += units.len();
                // SAFETY: the claim acquired what `post` released, and the job and its task stay as they are until this
                // thread reports the claim done.
                let (job, task) = unsafe {
                    let job = (*self.job.0.get()).expect("tiles are dealt after their job is posted");
                    (job, &*job.task)
                };
                task(thread, units.start * job.unit..job.tiles.min(units.end * job.unit));
            }
            if done > 0 && self.unfinished.0.fetch_sub(done, AcqRel) == done {
                return true;
            }
        }
        false
    }
}
