//! The ways to read weights: through the file cache, which costs a copy, or straight from the disk, which costs next to
//! no processor time.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::OnceLock;

use onrush_artifact::READ_ALIGNMENT;

use crate::Threads;
use crate::execute::Address;
use crate::threads::Work;

/// The bytes in one tile of a read that threads share.
const READ_TILE: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct WeightFile {
    cached: File,
    /// The same file opened to bypass the cache, if its file system allows that.
    direct: Option<File>,
}

/// Bytes of the file, and the memory that they go to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub offset: u64,
    pub size: usize,
    pub to: Address,
}

/// Where the bytes of a transfer are likely to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Whereabouts {
    Cache,
    /// On the disk, although they were asked for so lately that the cache could have kept them.
    WorthCaching,
    Disk,
}

impl WeightFile {
    pub fn new(file: &File) -> io::Result<Self> {
        // The path may name another file by now.
        let direct =
            File::options().read(true).custom_flags(libc::O_DIRECT).open(format!("/proc/self/fd/{}", file.as_raw_fd()));
        Ok(Self { cached: file.try_clone()?, direct: direct.ok() })
    }

    /// Looking for a page makes the system fetch it. So the first page that this looks at marks the weight as having
    /// been asked for, to this process and to later ones, for as long as the cache keeps things.
    pub fn probe(&self, transfer: Transfer) -> Whereabouts {
        let look = |quarters: u64| self.read_if_cached(transfer.offset + transfer.size as u64 / 4 * quarters, &mut [0]);
        match look(1) {
            Ok(true) if look(3).unwrap_or(true) => Whereabouts::Cache,
            Ok(false) => Whereabouts::Disk,
            // Some file systems will not tell.
            Ok(true) | Err(_) => Whereabouts::WorthCaching,
        }
    }

    pub fn read_if_cached(&self, offset: u64, into: &mut [u8]) -> io::Result<bool> {
        read_if_cached(&self.cached, offset, into)
    }

    /// # Safety
    /// The memory must be writable, and nothing else may use it meanwhile.
    pub unsafe fn read(&self, Transfer { offset, size, to }: Transfer) -> io::Result<()> {
        // SAFETY: the caller vouches for it.
        self.cached.read_exact_at(unsafe { std::slice::from_raw_parts_mut(to.0, size) }, offset)
    }

    /// Reads on all the threads, each of which then has a part in its own cache.
    ///
    /// # Safety
    /// As for [`Self::read`].
    pub unsafe fn read_shared(&self, Transfer { offset, size, to }: Transfer, threads: &Threads) -> io::Result<()> {
        let failure = OnceLock::new();
        threads.run(Work { tiles: size.div_ceil(READ_TILE), flops: 0, bytes: 2 * size as u64 }, &|_, tiles| {
            let (begin, end) = (tiles.start * READ_TILE, size.min(tiles.end * READ_TILE));
            let part = Transfer { offset: offset + begin as u64, size: end - begin, to: Address(to.at(begin)) };
            // SAFETY: the threads' parts of the caller's memory are disjoint.
            if let Err(error) = unsafe { self.read(part) } {
                failure.set(error).ok();
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Bypasses the cache if it can.
    ///
    /// # Safety
    /// As for [`Self::read`], but for all the blocks that the memory reaches into. It must lie in them as the bytes lie
    /// in the blocks of the file.
    pub unsafe fn read_direct(&self, transfer: Transfer) -> io::Result<()> {
        let before = (transfer.offset % READ_ALIGNMENT) as usize;
        let size = (before + transfer.size).next_multiple_of(READ_ALIGNMENT as usize);
        // SAFETY: the caller vouches for these blocks.
        let blocks = unsafe { std::slice::from_raw_parts_mut(transfer.to.0.sub(before), size) };
        match self.direct.as_ref().map(|file| file.read_exact_at(blocks, transfer.offset - before as u64)) {
            Some(Ok(())) => Ok(()),
            // A disk with larger blocks refuses. Any other fault shows again.
            // SAFETY: the caller vouches for it.
            None | Some(Err(_)) => unsafe { self.read(transfer) },
        }
    }
}

/// Fills `into` if that needs no wait for the disk. Otherwise it starts the disk, and returns false.
pub(crate) fn read_if_cached(file: &File, offset: u64, into: &mut [u8]) -> io::Result<bool> {
    let vector = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    // SAFETY: the one vector describes memory that is borrowed for the call.
    let count = unsafe { libc::preadv2(file.as_raw_fd(), &vector, 1, offset as i64, libc::RWF_NOWAIT) };
    match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        count => Ok(count? == into.len()),
    }
}
