//! The cache's folder.
//!
//! An entry is `KEY.rush`, and its modification time is that of its last use. Whoever loads, writes or deletes it holds
//! the lock on `KEY.lock`, so a model is compiled once however many processes ask for it. The system releases the lock
//! of a killed process. Deleting an artifact does not disturb those who have it loaded.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, io};

use onrush_artifact::Litter;

use crate::Error;

const DEFAULT_MIB: u64 = 8192;

/// An entry counts as at least this many bytes, which bounds the number of files too.
const MIN_CHARGE: u64 = 1 << 20;

pub(super) struct Store {
    folder: PathBuf,
    limit: u64,
}

impl Store {
    /// None where the cache is switched off, or the user has no home.
    pub fn from_environment() -> Result<Option<Self>, Error> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let mib = match variable("ONRUSH_CACHE_MIB") {
            None => DEFAULT_MIB,
            Some(text) => text.to_string_lossy().trim().parse().map_err(|_| {
                Error::Options(format!("ONRUSH_CACHE_MIB must be a whole number of MiB, and is {text:?}"))
            })?,
        };
        let standard = variable("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let standard = standard.or_else(|| Some(env::home_dir()?.join(".cache")));
        let folder = variable("ONRUSH_CACHE_DIR").map(PathBuf::from).or_else(|| Some(standard?.join("onrush")));
        Ok(folder.filter(|_| mib > 0).map(|folder| Self { folder, limit: mib.saturating_mul(1 << 20) }))
    }

    /// Waits until nobody else holds the entry.
    pub fn lock(&self, key: u128) -> io::Result<Entry> {
        // Artifacts are machine code, so nobody else may write here.
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        Entry::acquire(self.path(key), File::lock)
    }

    /// Deletes the entries least recently used until the rest fit. Those that are locked stay.
    pub fn evict(&self) {
        let mut entries = self.entries();
        let mut total: u64 = entries.iter().map(|&(_, size, _)| size).sum();
        entries.sort();
        for (_, size, path) in entries {
            if total <= self.limit {
                break;
            }
            if let Ok(entry) = Entry::acquire(path, |file| Ok(file.try_lock()?)) {
                entry.discard();
                total -= size;
            }
        }
    }

    /// The last use, size and path of each. Files that the cache did not name are not its own.
    fn entries(&self) -> Vec<(SystemTime, u64, PathBuf)> {
        let files = self.folder.read_dir().into_iter().flatten().flatten();
        let entries = files.filter_map(|file| {
            let (path, metadata) = (file.path(), file.metadata().ok()?);
            let key = u128::from_str_radix(path.file_stem()?.to_str()?, 16).ok()?;
            (path == self.path(key)).then_some((metadata.modified().ok()?, metadata.len().max(MIN_CHARGE), path))
        });
        entries.collect()
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}.rush"))
    }
}

/// A locked place for an artifact, which may or may not be there.
pub(super) struct Entry {
    path: PathBuf,
    lock: File,
    lock_name: Option<Litter>,
}

impl Entry {
    fn acquire(path: PathBuf, take: impl Fn(&File) -> io::Result<()>) -> io::Result<Self> {
        loop {
            let lock = File::options().append(true).create(true).open(path.with_extension("lock"))?;
            take(&lock)?;
            // Each holder deletes the lock file as it leaves, and a lock on a deleted file keeps nobody out.
            let held = lock.metadata()?.ino();
            if path.with_extension("lock").metadata().is_ok_and(|named| named.ino() == held) {
                return Ok(Self { lock_name: Some(Litter::new(path.with_extension("lock"))), path, lock });
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn touch(&self) {
        File::open(&self.path).and_then(|file| file.set_modified(SystemTime::now())).ok();
    }

    pub fn discard(&self) {
        fs::remove_file(&self.path).ok();
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.lock_name = None;
        // Closing is not enough when a forked child has inherited the descriptor.
        self.lock.unlock().ok();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_least_recently_used_entries_go_unless_they_are_locked() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store { folder: folder.path().to_owned(), limit: 3 * MIN_CHARGE };
        for key in 0..5 {
            let written = SystemTime::UNIX_EPOCH + Duration::from_secs(key as u64);
            File::create(store.path(key)).unwrap().set_modified(written).unwrap();
        }
        let foreign = folder.path().join("cafe.rush");
        File::create(&foreign).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        store.lock(1).unwrap().touch();
        let held = store.lock(0).unwrap();
        store.evict();
        drop(held);

        assert_eq!((0..5).filter(|&key| store.path(key).exists()).collect::<Vec<_>>(), [0, 1, 4]);
        assert!(foreign.exists());
        assert_eq!(folder.path().read_dir().unwrap().count(), 4);
    }

    #[test]
    fn an_entry_has_one_holder_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let (store, busy) = (Store { folder: folder.path().join("new"), limit: 1 }, AtomicBool::new(false));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..200 {
                        let _entry = store.lock(7).unwrap();
                        assert!(!busy.swap(true, SeqCst));
                        std::thread::yield_now();
                        busy.store(false, SeqCst);
                    }
                });
            }
        });
    }
}
