//! The life of worker threads: starting, waiting, stopping, and being lost in a fork.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Once};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Task;
use super::board::Board;
use crate::cpu::DefaultFloatMode;

/// How long a waiting thread keeps its core to itself. Most waits between two kernels are shorter.
const SPIN: Duration = Duration::from_micros(20);

/// How long it then keeps looking while it offers the core to others. Waking a sleeper takes tens of microseconds, so
/// this bridges the serial parts of a run and the gap between runs that follow each other.
const LINGER: Duration = Duration::from_millis(1);

/// How many forks lie between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

struct Shared {
    board: Board,
    stop: AtomicBool,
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
        let shared = Arc::new(Shared { board: Board::new(count), stop: AtomicBool::new(false) });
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
        board.work(0);
        wait_until(|| board.is_finished(), || thread::sleep(LINGER / 10));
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
    while !shared.stop.load(Relaxed) {
        shared.board.work(index);
        wait_until(|| shared.board.has_tiles_for(index) || shared.stop.load(Relaxed), thread::park);
    }
}

/// Spins, then yields, then calls `sleep` between looks.
fn wait_until(ready: impl Fn() -> bool, sleep: impl Fn()) {
    let mut start = None;
    loop {
        for _ in 0..32 {
            if ready() {
                return;
            }
            std::hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited < SPIN => {}
            waited if waited < LINGER => thread::yield_now(),
            _ => sleep(),
        }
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
