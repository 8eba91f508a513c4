//! Maps a model's files, and keeps the pages that have been read from piling up in the process.
//!
//! The system would take those pages back when it needs them, but until then they count as the compiler's memory, which
//! would seem to need as much as the model is large.

use std::fs::{self, File};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use memmap2::{Mmap, UncheckedAdvice};

/// With more of files than this in the process, all their pages are let go. They stay in the file cache.
const MOST_RESIDENT: usize = 768 << 20;
/// In this time a core maps less than that, even when it only samples weights and each fault brings in many pages.
const PERIOD: Duration = Duration::from_millis(2);

static MAPPINGS: Mutex<Mappings> = Mutex::new(Mappings { all: Vec::new(), is_watched: false });

struct Mappings {
    all: Vec<Weak<Mmap>>,
    is_watched: bool,
}

struct Mapping(Arc<Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: The mapping is read-only and treated as plain bytes. That a model does not change while it is compiled
    // is a stated condition of `import`.
    let mapping = Arc::new(unsafe { Mmap::map(file) }?);
    // With huge pages, reading a few elements of each weight would map gigabytes within one period.
    #[cfg(target_os = "linux")]
    mapping.advise(memmap2::Advice::NoHugePage).ok();
    let mut mappings = lock();
    mappings.all.push(Arc::downgrade(&mapping));
    if mappings.if_large().is_some() && !mappings.is_watched {
        mappings.is_watched = std::thread::Builder::new().name("onrush-pages".into()).spawn(watch).is_ok();
    }
    Ok(Bytes::from_owner(Mapping(mapping)))
}

fn lock() -> MutexGuard<'static, Mappings> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Mappings {
    /// Those that are alive, if they could exceed the limit.
    fn if_large(&mut self) -> Option<Vec<Arc<Mmap>>> {
        self.all.retain(|mapping| mapping.strong_count() > 0);
        let alive: Vec<_> = self.all.iter().filter_map(Weak::upgrade).collect();
        (alive.iter().map(|mapping| mapping.len()).sum::<usize>() > MOST_RESIDENT).then_some(alive)
    }
}

fn watch() {
    loop {
        std::thread::sleep(PERIOD);
        let mut mappings = lock();
        let alive = mappings.if_large();
        mappings.is_watched = alive.is_some();
        drop(mappings);
        let Some(alive) = alive else { return };
        if resident_in_files() <= MOST_RESIDENT {
            continue;
        }
        for mapping in alive {
            // SAFETY: the mapping is shared and read-only, so a page that is touched again has the same bytes.
            unsafe { mapping.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
        }
    }
}

fn resident_in_files() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let sizes = status.lines().filter_map(|line| line.strip_prefix("RssFile:").or(line.strip_prefix("RssShmem:")));
    sizes.filter_map(|size| size.trim().strip_suffix(" kB")?.parse::<usize>().ok()).sum::<usize>() << 10
}
