//! Ends a program at once when it is told to stop, and leaves nothing behind.
//!
//! No work is asked to wind down, since a kernel or LLVM may not return for a long time. Outputs take their names only
//! when they are whole, so all that remains to do is to delete the [`Litter`] and to erase a progress line.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use onrush_artifact::Litter;

/// Whether the terminal's current line holds a progress bar.
pub static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);

pub(crate) fn install() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler makes only calls that are allowed in one.
        unsafe {
            // A job that was started in the background, or by `nohup`, is meant to go on.
            if libc::signal(signal, stop as extern "C" fn(c_int) as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

/// Dies of the signal itself, which tells a shell to stop its script too.
extern "C" fn stop(signal: c_int) {
    const ERASE_LINE: &[u8] = b"\r\x1b[2K";
    Litter::sweep();
    // SAFETY: each call is async-signal-safe, and is given memory that outlives it. A set of zeros is valid.
    unsafe {
        if SHOWS_PROGRESS.load(Relaxed) {
            libc::write(libc::STDERR_FILENO, ERASE_LINE.as_ptr().cast(), ERASE_LINE.len());
        }
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
        libc::raise(signal);
        // The first process of a container does not die of a signal.
        libc::_exit(128 + signal);
    }
}
