//! Threads that the runtime starts in someone else's program: they take none of its signals, and are lost in its forks.

use std::sync::Once;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Builder, JoinHandle, Thread};

/// How many forks lie between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Those that a thread causes itself, and the one by which profilers sample it.
const OWN_SIGNALS: [libc::c_int; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS, libc::SIGPROF];

/// Dropping a crew waits for its threads, so its owner tells them to stop first, unless they [are lost](Self::are_lost).
#[derive(Debug)]
pub(crate) struct Crew {
    handles: Vec<JoinHandle<()>>,
    forks: usize,
}

impl Crew {
    /// Starts a thread for each member, or as many as the system allows.
    pub fn start(members: impl Iterator<Item = (Builder, impl FnOnce() + Send + 'static)>) -> Self {
        count_forks();
        let handles = without_signals(|| members.map_while(|(builder, work)| builder.spawn(work).ok()).collect());
        Self { handles, forks: FORKS.load(Relaxed) }
    }

    pub fn threads(&self) -> impl ExactSizeIterator<Item = &Thread> {
        self.handles.iter().map(JoinHandle::thread)
    }

    /// Whether the threads belong to an ancestor of this process.
    pub fn are_lost(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if self.are_lost() {
            return self.handles.drain(..).for_each(std::mem::forget);
        }
        for handle in self.handles.drain(..) {
            handle.join().ok();
        }
    }
}

/// A new thread inherits its starter's mask. With an open one, it would get the signals that the program blocks in
/// its own threads in order to `sigwait` for them, and most of those would end the process.
fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: zeros are a valid set, and the calls write only the sets.
    let before = unsafe {
        let (mut blocked, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for signal in OWN_SIGNALS {
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        before
    };
    let started = start();
    // SAFETY: the set is the mask that the thread had.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    started
}

fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    static REGISTER: Once = Once::new();
    // SAFETY: the handler does nothing but an atomic add, which is allowed in the child of a fork.
    REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}
