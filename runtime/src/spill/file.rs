//! The file that a model's sessions spill to. It never has a name, so no one else can open it, and the system frees it
//! when the process ends, however that happens.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::Error;

/// The file is handed out in pages of this size: enough that a read costs little more than its copy.
pub(super) const PAGE: usize = 64 << 10;

/// The position of a page in the file.
pub(super) type Page = u32;

/// Where a model's states spill. The file exists for as long as a state lies in it.
#[derive(Debug, Default)]
pub(crate) struct SpillFolder {
    chosen: Option<PathBuf>,
    file: Mutex<Weak<SpillFile>>,
}

impl SpillFolder {
    pub fn new(chosen: Option<PathBuf>) -> Self {
        Self { chosen, file: Mutex::default() }
    }

    pub(super) fn file(&self) -> Result<Arc<SpillFile>, Error> {
        let mut current = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = current.upgrade().filter(|file| file.check_usable().is_ok()) {
            return Ok(file);
        }
        let file = Arc::new(match &self.chosen {
            Some(folder) => SpillFile::create(folder)?,
            None => SpillFile::create_on_disk(&[std::env::temp_dir(), "/var/tmp".into()])?,
        });
        *current = Arc::downgrade(&file);
        Ok(file)
    }
}

#[derive(Debug)]
pub(super) struct SpillFile {
    file: File,
    folder: PathBuf,
    /// The child of a fork shares the file, and must leave it alone.
    process: u32,
    pages: Mutex<Pages>,
    /// Where the furthest write has ended.
    size: AtomicU64,
    /// The system's number for an error that has lost some of the contents, or 0.
    damage: AtomicI32,
}

#[derive(Debug, Default)]
struct Pages {
    count: Page,
    free: Vec<Page>,
}

impl SpillFile {
    fn create(folder: &Path) -> Result<Self, Error> {
        let file = nameless_file(folder).map_err(|cause| Error::Spill { folder: folder.into(), cause })?;
        let (pages, size, damage) = Default::default();
        Ok(Self { file, folder: folder.into(), process: std::process::id(), pages, size, damage })
    }

    /// In the first folder that will do. One that is itself in memory would only hide the bytes from the budget.
    fn create_on_disk(folders: &[PathBuf]) -> Result<Self, Error> {
        let create = |folder: &PathBuf| {
            let file = Self::create(folder)?;
            if file.is_in_memory() { Err(file.error(io::Error::other("the folder is in memory"))) } else { Ok(file) }
        };
        let first = create(&folders[0]);
        first.or_else(|error| folders[1..].iter().find_map(|folder| create(folder).ok()).ok_or(error))
    }

    fn is_in_memory(&self) -> bool {
        const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
        // SAFETY: zeros are a valid `statfs`, which is all that the call writes.
        unsafe {
            let mut facts: libc::statfs = std::mem::zeroed();
            libc::fstatfs(self.file.as_raw_fd(), &mut facts) == 0 && TMPFS_AND_RAMFS.contains(&(facts.f_type as u32))
        }
    }

    pub fn error(&self, cause: io::Error) -> Error {
        Error::Spill { folder: self.folder.clone(), cause }
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take_page(&self) -> io::Result<Page> {
        let mut pages = self.pages();
        if let Some(page) = pages.free.pop() {
            return Ok(page);
        }
        // A write beyond the process's limit would end it with a signal.
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the call writes only `limit`.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
        let count = pages.count.checked_add(1).filter(|&count| start(count) <= limit.rlim_cur);
        let count = count.ok_or_else(|| io::Error::from_raw_os_error(libc::EFBIG))?;
        Ok(std::mem::replace(&mut pages.count, count))
    }

    pub fn give_pages(&self, pages: impl Iterator<Item = Page>) {
        // After a fork, the lock may be held by a thread that is gone.
        if self.process == std::process::id() {
            self.pages().free.extend(pages);
        }
    }

    /// Fails unless all that has been written can still be read.
    pub fn check_usable(&self) -> io::Result<()> {
        if self.process != std::process::id() {
            return Err(io::Error::other("the state belongs to the process that this one was forked from; reset it"));
        }
        // A write that fails on its way from the cache to the disk is told once, to whoever asks. No page lies in this
        // range, so there is nothing to wait for.
        let (size, far) = (self.size.load(Relaxed), i64::MAX / 2);
        // SAFETY: the call takes no memory.
        let status = unsafe { libc::sync_file_range(self.file.as_raw_fd(), far, 1, libc::SYNC_FILE_RANGE_WAIT_BEFORE) };
        let lost = (status != 0).then(|| io::Error::last_os_error().raw_os_error()).flatten();
        if let Some(code @ (libc::EIO | libc::ENOSPC | libc::EDQUOT)) = lost {
            self.damage.store(code, Relaxed);
        } else if self.file.metadata()?.len() < size {
            // The next write would turn what was cut off into zeros.
            self.damage.store(libc::EIO, Relaxed);
        }
        match self.damage.load(Relaxed) {
            0 => Ok(()),
            code => Err(io::Error::other(format!("part of the file is lost: {}", io::Error::from_raw_os_error(code)))),
        }
    }

    pub fn write(&self, page: Page, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let at = start(page) + offset as u64;
        self.file.write_all_at(bytes, at)?;
        self.size.fetch_max(at + bytes.len() as u64, Relaxed);
        Ok(())
    }

    pub fn read(&self, page: Page, offset: usize, into: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(into, start(page) + offset as u64)
    }

    /// Has the system bring pages from the disk into its cache while kernels run. The first is the oldest, so if that is
    /// in the cache, the others are likely to be.
    pub fn read_ahead(&self, pages: &[Page]) {
        if pages.first().is_none_or(|&first| self.is_cached(first)) {
            return;
        }
        for &page in pages {
            // SAFETY: the call takes no memory, and only gives advice.
            unsafe {
                libc::posix_fadvise(self.file.as_raw_fd(), start(page) as i64, PAGE as i64, libc::POSIX_FADV_WILLNEED)
            };
        }
    }

    fn is_cached(&self, page: Page) -> bool {
        crate::offload::read_if_cached(&self.file, start(page), &mut [0]).unwrap_or(false)
    }
}

fn start(page: Page) -> u64 {
    u64::from(page) * PAGE as u64
}

fn nameless_file(folder: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    // With `O_EXCL` it can never be given a name.
    match options.clone().custom_flags(libc::O_TMPFILE | libc::O_EXCL).open(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::IsADirectory) => {}
        result => return result,
    }
    // This file system needs a name for a moment, while the file is empty.
    options.create_new(true);
    let mut attempt = 0;
    loop {
        let path = folder.join(format!(".onrush-spill-{}-{attempt}", std::process::id()));
        match options.open(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && attempt < 100 => attempt += 1,
            result => return result.and_then(|file| fs::remove_file(&path).map(|()| file)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_in_memory_is_used_only_when_it_is_chosen() {
        let (memory, disk) = (PathBuf::from("/dev/shm"), PathBuf::from(env!("CARGO_MANIFEST_DIR")));
        assert!(SpillFolder::new(Some(memory.clone())).file().unwrap().is_in_memory());
        let error = SpillFile::create_on_disk(std::slice::from_ref(&memory)).unwrap_err().to_string();
        assert!(error.contains("/dev/shm: the folder is in memory") && error.contains("--spill-dir"), "{error}");
        assert_eq!(SpillFile::create_on_disk(&[memory, disk.clone()]).unwrap().folder, disk);
    }
}
