//! Records what each thread of the process does, and when. For Onrush's own programs; it may change in any release.
//!
//! While no recording is under way, each hook is one load of a flag.

use std::cell::{OnceCell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// A viewer copes with about so many. Later ones are left out.
pub const MOST_SPANS: usize = 1_000_000;

static IS_ON: AtomicBool = AtomicBool::new(false);
static SPANS: AtomicUsize = AtomicUsize::new(0);
static TRACKS: Mutex<Vec<Arc<Mutex<Track>>>> = Mutex::new(Vec::new());

thread_local! {
    /// Each thread has its own, so that workers do not wait for each other.
    static TRACK: OnceCell<Arc<Mutex<Track>>> = const { OnceCell::new() };
    /// The innermost span that the thread is in.
    static CURRENT: RefCell<Option<Arc<Label>>> = const { RefCell::new(None) };
}

/// What one thread did. A span comes after those that lie inside it.
#[derive(Debug)]
pub struct Track {
    pub thread: String,
    pub spans: Vec<Span>,
}

#[derive(Debug)]
pub struct Span {
    pub label: Arc<Label>,
    pub start: Instant,
    pub end: Instant,
    /// Set if this is one thread's part of the work that the label names.
    pub tiles: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Label {
    pub category: &'static str,
    pub name: String,
    /// The nodes or the weight that the work is for.
    pub subject: String,
    pub figures: Vec<(&'static str, u64)>,
    pub flight: Option<Flight>,
}

/// Marks the ends of work that goes on between two spans. No two that are under way have the same number.
#[derive(Clone, Copy, Debug)]
pub enum Flight {
    Starts(u32),
    Ends(u32),
}

/// Starts a recording.
pub fn start() {
    stop();
    IS_ON.store(true, Relaxed);
}

/// Ends the recording. Returns the tracks that have spans, and whether any were left out.
pub fn stop() -> (Vec<Track>, bool) {
    IS_ON.store(false, Relaxed);
    let take = |track: &Arc<Mutex<Track>>| {
        let mut track = lock(track);
        Track { thread: track.thread.clone(), spans: std::mem::take(&mut track.spans) }
    };
    let tracks = lock(&TRACKS).iter().map(take).filter(|track| !track.spans.is_empty()).collect();
    (tracks, SPANS.swap(0, Relaxed) > MOST_SPANS)
}

#[inline]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Does `work`, as a span if there is a recording.
#[inline]
pub(crate) fn span<T>(label: impl FnOnce() -> Label, work: impl FnOnce() -> T) -> T {
    let open = is_on().then(|| Open::new(label()));
    let result = work();
    drop(open);
    result
}

/// A span that ends when this is dropped.
pub(crate) struct Open {
    outer: Option<Arc<Label>>,
    start: Instant,
}

impl Open {
    #[cold]
    pub fn new(label: Label) -> Self {
        Self { outer: CURRENT.replace(Some(Arc::new(label))), start: Instant::now() }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        CURRENT.replace(self.outer.take()).into_iter().for_each(|label| record(label, self.start, None));
    }
}

/// The label for the parts that other threads take of what this one is doing.
#[inline]
pub(crate) fn current() -> Option<Arc<Label>> {
    if is_on() { CURRENT.with_borrow(Clone::clone) } else { None }
}

/// Adds a span that ends now to the thread's track.
pub(crate) fn record(label: Arc<Label>, start: Instant, tiles: Option<usize>) {
    let span = Span { label, start, end: Instant::now(), tiles };
    let new_track = || {
        let thread = std::thread::current().name().unwrap_or("caller").to_owned();
        let track = Arc::new(Mutex::new(Track { thread, spans: Vec::new() }));
        lock(&TRACKS).push(track.clone());
        track
    };
    if SPANS.fetch_add(1, Relaxed) < MOST_SPANS {
        TRACK.with(|track| lock(track.get_or_init(new_track)).spans.push(span));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
