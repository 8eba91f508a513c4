//! The life of worker threads: starting, waiting and stopping.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::board::Board;
use super::{Crew, Task};
use crate::cpu::DefaultFloatMode;

/// How long a worker with no tiles keeps its core to itself. Most waits between two kernels are shorter.
const SPIN: Duration = Duration::from_micros(20);

/// How long it then keeps looking while it offers the core to others. Waking a sleeper takes tens of microseconds, so
/// this bridges the serial parts of a run and the gap between runs that follow each other.
const LINGER: Duration = Duration::from_millis(1);

/// How long the caller spins for the last tiles of a job. It never yields, because a busy machine would keep the core
/// for a whole time slice. It sleeps instead, which frees the core for a worker that was descheduled with a claim.
const PATIENCE: Duration = Duration::from_micros(500);

struct Shared {
    board: Board,
    stop: AtomicBool,
    caller_sleeps: Mutex<bool>,
    finished: Condvar,
}

/// The threads with indexes from 1 up. The caller is thread 0.
pub(super) struct Workers {
    shared: Arc<Shared>,
    pub crew: Crew,
}

impl Workers {
    /// Starts `count - 1` threads, or as many as the system allows.
    pub fn start(count: usize) -> Self {
        let shared = Arc::new(Shared {
            board: Board::new(count),
            stop: AtomicBool::new(false),
            caller_sleeps: Mutex::new(false),
            finished: Condvar::new(),
        });
        let crew = Crew::start((1..count).map(|index| {
            let shared = shared.clone();
            (thread::Builder::new().name(format!("onrush-{index}")), move || serve(&shared, index))
        }));
        Self { shared, crew }
    }

    pub fn run(&mut self, tiles: usize, grain: usize, participants: usize, task: &Task) {
        let board = &self.shared.board;
        let helpers = self.crew.threads().take(participants - 1);
        // SAFETY: `&mut self` rules out another job, and each call waits below until its own is finished.
        unsafe { board.post(tiles, grain, helpers.len() + 1, task) };
        // This is a system call only for a thread that is asleep.
        helpers.for_each(Thread::unpark);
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
        if !self.crew.are_lost() {
            self.shared.stop.store(true, Relaxed);
            self.crew.threads().for_each(Thread::unpark);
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
