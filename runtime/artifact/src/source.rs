//! Reads a file by position, and notices when it is no longer the file that was opened.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::Xxh3Default;

use crate::ReadError;
use crate::format::Section;

/// The bytes that are in memory at once while a section's checksum is computed.
const CHUNK: u64 = 128 << 10;

#[derive(Debug)]
pub(crate) struct Source {
    pub file: File,
    opened: Metadata,
    /// The last time of a change to the file's inode that left its contents alone.
    harmless_change: AtomicI64,
}

impl Source {
    pub fn new(file: File, opened: Metadata) -> Self {
        Self { file, harmless_change: change_time(&opened).into(), opened }
    }

    pub fn size(&self) -> u64 {
        self.opened.len()
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), ReadError> {
        self.file.read_exact_at(into, offset).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => ReadError::Changed,
            _ => error.into(),
        })
    }

    pub fn checksum(&self, section: &Section) -> Result<u64, ReadError> {
        let (mut hasher, mut buffer) = (Xxh3Default::new(), vec![0; CHUNK.min(section.size) as usize]);
        for start in (section.offset..section.end()).step_by(CHUNK as usize) {
            let chunk = &mut buffer[..CHUNK.min(section.end() - start) as usize];
            self.read(start, chunk)?;
            hasher.update(chunk);
        }
        Ok(hasher.digest())
    }

    /// Fails unless all that has been read from `weights` so far is what the file held when it was opened.
    ///
    /// A write sets the time of modification before it changes a byte. A program can set that time back, but not the
    /// time of the inode's last change. Since renaming or deleting the file moves the latter too, the checksum decides.
    pub fn check_unchanged(&self, weights: &[Section]) -> Result<(), ReadError> {
        let (now, stamp) = (self.file.metadata()?, |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec()));
        if stamp(&now) != stamp(&self.opened) {
            return Err(ReadError::Changed);
        }
        if change_time(&now) != self.harmless_change.load(Relaxed) {
            for section in weights {
                if self.checksum(section)? != section.checksum {
                    return Err(ReadError::Changed);
                }
            }
            self.harmless_change.store(change_time(&now), Relaxed);
        }
        Ok(())
    }
}

fn change_time(file: &Metadata) -> i64 {
    file.ctime().wrapping_mul(1_000_000_000).wrapping_add(file.ctime_nsec())
}
