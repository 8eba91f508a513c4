//! Files that must not outlive the process, even if a signal ends it.

use std::ffi::{CString, c_char};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

/// A signal handler may take no lock, so the paths lie in a table of fixed size. A command has three at most.
static PATHS: [AtomicPtr<c_char>; 16] = [const { AtomicPtr::new(null_mut()) }; 16];

/// A path whose file is deleted when this is dropped, or by [`sweep`](Self::sweep).
#[derive(Debug)]
pub struct Litter {
    path: PathBuf,
    /// Its place in the table, unless that was full.
    listed: Option<(usize, CString)>,
}

impl Litter {
    /// The file need not exist yet.
    pub fn new(path: PathBuf) -> Self {
        let list = |name: CString| {
            let pointer = name.as_ptr().cast_mut();
            let takes = |slot: &AtomicPtr<_>| slot.compare_exchange(null_mut(), pointer, SeqCst, SeqCst).is_ok();
            Some((PATHS.iter().position(takes)?, name))
        };
        Self { listed: CString::new(path.as_os_str().as_bytes()).ok().and_then(list), path }
    }

    /// A hidden name in `folder` that no file has, and that nobody can foresee.
    pub fn unique(folder: &Path) -> Self {
        Self::new(folder.join(format!(".onrush-{:016x}.tmp", RandomState::new().hash_one(std::process::id()))))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Deletes all the files, for a process that is about to end. A signal handler may call this.
    pub fn sweep() {
        for name in PATHS.iter().map(|slot| slot.swap(null_mut(), SeqCst)).filter(|name| !name.is_null()) {
            // SAFETY: it is a C string, which its owner leaks on finding that it has been taken from the table.
            unsafe { libc::unlink(name) };
        }
    }
}

impl Drop for Litter {
    fn drop(&mut self) {
        std::fs::remove_file(&self.path).ok();
        if let Some((slot, name)) = self.listed.take()
            && PATHS[slot].compare_exchange(name.as_ptr().cast_mut(), null_mut(), SeqCst, SeqCst).is_err()
        {
            std::mem::forget(name);
        }
    }
}
