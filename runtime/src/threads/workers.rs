//! The life of worker threads: starting, waiting, stopping, and being lost in a fork.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, Once, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Task;
use super::board::Board;
use crate::cpu::DefaultFloatMode;

/// How long a worker with no tiles keeps its core to itself. Most waits between two kernels are shorter.
const SPIN: Duration = Duration::from_micros(20);

/// How long it then keeps looking while it offers the core to others. Waking a sleeper takes tens of microseconds, so
/// this bridges the serial parts of a run and the gap between runs that follow each other.
const LINGER: Duration = Duration::from_millis(1);

/// How long the caller spins for the last tiles of a job. It never yields, because a busy machine would keep the core
/// for a whole time slice. It sleeps instead, which frees the core for a worker that was descheduled with a claim.
const PATIENCE: Duration = Duration::from_micros(500);

/// How many forks lie between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

struct Shared {
    board: Board,
    stop: AtomicBool,
    caller_sleeps: Mutex<bool>,
    finished: Condvar,
}

/// The threads with indexes from 1 up. The caller is thread 0.
pub(super) struct Workers {
    shared: Arc<Shared>,
    handles: Vec<JoinHandle<()>>,
    forks: usize,
}

impl Workers {
    /// Starts `count - 1` threads, or as many as the system allows.
    pub fn start(count: usize) -> Self {
        count_forks();
        let shared = Arc::new(Shared {
            board: Board::new(count),
            stop: AtomicBool::new(false),
            caller_sleeps: Mutex::new(false),
            finished: Condvar::new(),
        });
        let handles = (1..count).map_while(|index| {
            let shared = shared.clone();
            thread::Builder::new().name(format!("onrush-{index}")).spawn(move || serve(&shared, index)).ok()
        });
        Self { handles: handles.collect(), shared, forks: FORKS.load(Relaxed) }
    }

    /// Whether the threads belong to an ancestor of this process.
    pub fn are_lost(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    pub fn run(&mut self, tiles: usize, grain: usize, participants: usize, task: &Task) {
        let board = &self.shared.board;
        let helpers = &self.handles[..self.handles.len().min(participants - 1)];
        // SAFETY: `&mut self` rules out another job, and each call waits below until its own is finished.
        unsafe { board.post(tiles, grain, helpers.len() + 1, task) };
        for helper in helpers {
            // This is a system call only for a thread that is asleep.
            helper.thread().unpark();
        }
        if board.work(0) || poll(PATIENCE, || board.is_finished(), || ()) {
            return;
        }
        let mut sleeps = self.shared.caller_sleeps.lock().unwrap_or_else(PoisonError::into_inner);
        *sleeps = true;
        let sleeps = self.shared.finished.wait_while(sleeps, |_| !board.is_finished());
        *sleeps.unwrap_or_else(PoisonError::into_inner) = false;
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if self.are_lost() {
            return self.handles.drain(..).for_each(std::mem::forget);
        }
        self.shared.stop.store(true, Relaxed);
        self.handles.iter().for_each(|handle| handle.thread().unpark());
        for handle in self.handles.drain(..) {
            handle.join().ok();
        }
    }
}

fn serve(shared: &Shared, index: usize) {
    let _mode = DefaultFloatMode::enter();
    let is_needed = || shared.board.has_tiles_for(index) || shared.stop.load(Relaxed);
    while !shared.stop.load(Relaxed) {
        if shared.board.work(index) && *shared.caller_sleeps.lock().unwrap_or_else(PoisonError::into_inner) {
            shared.finished.notify_one();
        }
        if !poll(SPIN, is_needed, || ()) && !poll(LINGER, is_needed, thread::yield_now) {
            while !is_needed() {
                thread::park();
            }
        }
    }
}

/// Spins until `ready`, with a call of `pause` now and then. Returns false if the time runs out first.
fn poll(limit: Duration, ready: impl Fn() -> bool, pause: impl Fn()) -> bool {
    let mut start = None;
    loop {
        for _ in 0..32 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > limit {
            return false;
        }
        pause();
    }
}

fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    static REGISTER: Once = Once::new();
    // SAFETY: the handler does nothing but an atomic add, which is allowed in the child of a fork.
    REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}
