//! Lets Ctrl-C stop the compiler.
//!
//! Python runs its signal handlers only when its main thread asks, so the caller's thread keeps asking while another
//! compiles. Once a handler raises, the compiler's next report of progress unwinds. That frees what it holds and
//! deletes its unfinished file, as an error would.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use onrush::Options;
use pyo3::prelude::*;

const POLL: Duration = Duration::from_millis(50);
/// As much as a main thread has. The passes recurse over expressions.
const STACK_BYTES: usize = 8 << 20;

/// Does the work with the GIL released. The error is what a signal handler raised; the work has then ended too.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    mut options: Options,
    work: impl FnOnce(&Options) -> T + Send,
) -> PyResult<T> {
    let stop = Arc::new(AtomicBool::new(false));
    let stopped = stop.clone();
    options.progress = Some(Arc::new(move |_, _, _| {
        if stopped.load(Ordering::Relaxed) {
            resume_unwind(Box::new(()));
        }
    }));
    py.detach(|| {
        thread::scope(|scope| {
            let (working, ended) = mpsc::channel::<()>();
            let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
                let _working = working;
                work(&options)
            })?;
            while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                if let Some(Err(exception)) = Python::try_attach(|py| py.check_signals()) {
                    stop.store(true, Ordering::Relaxed);
                    drop(worker.join());
                    return Err(exception);
                }
            }
            Ok(worker.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    })
}
