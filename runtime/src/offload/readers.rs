//! Threads that read while kernels run. They spend their time waiting for the disk, and sleep when there is no request.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use super::file::{Transfer, WeightFile, Whereabouts};
use crate::threads::Crew;
use crate::trace::{self, Label};

/// With two, the disk has a request while one of them waits for a core.
pub(super) const READERS: usize = 2;

const STACK_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub(super) struct Readers {
    shared: Arc<Shared>,
    crew: Crew,
}

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    requested: Condvar,
    finished: Condvar,
}

#[derive(Debug, Default)]
struct State {
    queue: VecDeque<Request>,
    /// How many requests have left the queue and have no answer yet.
    reading: usize,
    answers: Vec<(usize, io::Result<Whereabouts>)>,
    stop: bool,
}

#[derive(Debug)]
pub(super) struct Request {
    /// Tells the request from the others that have not been waited for.
    pub ticket: usize,
    pub transfer: Transfer,
    /// Unless the reader is to find out.
    pub whereabouts: Option<Whereabouts>,
}

impl Readers {
    /// None if the system allows no thread.
    pub fn start(file: &Arc<WeightFile>) -> Option<Self> {
        let shared = Arc::<Shared>::default();
        let crew = Crew::start((0..READERS).map(|_| {
            let (shared, file) = (shared.clone(), file.clone());
            (thread::Builder::new().name("onrush-reader".into()).stack_size(STACK_BYTES), move || serve(&shared, &file))
        }));
        let has_started = crew.threads().len() > 0;
        has_started.then_some(Self { shared, crew })
    }

    pub fn are_lost(&self) -> bool {
        self.crew.are_lost()
    }

    /// # Safety
    /// The memory must be as [`WeightFile::read_direct`] needs it, until the request has been waited for or cancelled.
    pub unsafe fn request(&self, request: Request) {
        self.shared.lock().queue.push_back(request);
        self.shared.requested.notify_one();
    }

    /// Tells where the bytes were.
    pub fn wait(&self, ticket: usize) -> io::Result<Whereabouts> {
        let mut state = self.shared.lock();
        loop {
            if let Some(position) = state.answers.iter().position(|(other, _)| *other == ticket) {
                return state.answers.swap_remove(position).1;
            }
            state = self.shared.finished.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Forgets every request, and returns when no memory is being written any more.
    pub fn cancel(&self) {
        let mut state = self.shared.lock();
        state.queue.clear();
        let idle = self.shared.finished.wait_while(state, |state| state.reading > 0);
        idle.unwrap_or_else(PoisonError::into_inner).answers.clear();
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        if !self.are_lost() {
            self.shared.lock().stop = true;
            self.shared.requested.notify_all();
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn serve(shared: &Shared, file: &WeightFile) {
    let mut state = shared.lock();
    while !state.stop {
        let Some(Request { ticket, transfer, whereabouts }) = state.queue.pop_front() else {
            state = shared.requested.wait(state).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        state.reading += 1;
        drop(state);
        let whereabouts = whereabouts.unwrap_or_else(|| file.probe(transfer));
        let is_direct = whereabouts == Whereabouts::Disk;
        let label = || Label {
            category: "weights",
            name: if is_direct { "read from the disk" } else { "read through the cache" }.into(),
            figures: vec![("bytes", transfer.size as u64)],
            ..Label::default()
        };
        // SAFETY: whoever made the request vouches for the memory until its answer.
        let read = || unsafe { if is_direct { file.read_direct(transfer) } else { file.read(transfer) } };
        let result = trace::span(label, read);
        state = shared.lock();
        state.reading -= 1;
        state.answers.push((ticket, result.map(|()| whereabouts)));
        shared.finished.notify_one();
    }
}
