//! Brings an artifact into memory, and tells the system how it will be read.

use std::io;

use memmap2::{Advice, Mmap, MmapMut, MmapOptions};

use crate::format::{HUGE_PAGE, Section};
use crate::source::Source;

/// The most that Linux reads for one request on every disk.
const REQUEST: u64 = 128 << 10;

pub(crate) fn copy(bytes: &[u8]) -> io::Result<Mmap> {
    let mut copy = MmapMut::map_anon(bytes.len())?;
    copy.advise(Advice::HugePage).ok();
    copy.copy_from_slice(bytes);
    copy.make_read_only()
}

/// Maps the whole file, so no offset in it depends on the size of a page. If `only` is given, no other section is read
/// ahead.
///
/// What must come from the disk enters the file cache as huge pages, which this and every later process maps with a
/// thirtieth of the faults.
pub(crate) fn map(source: &Source, only: Option<&[Section]>) -> io::Result<Mmap> {
    // SAFETY: the compiler never changes an artifact in place, and others are told not to, as for a library.
    let bytes = unsafe { MmapOptions::new().len(source.size() as usize).map(&source.file) }?;
    let advise =
        |advice, start: u64, end: u64| bytes.advise_range(advice, start as usize, (end - start) as usize).is_ok();
    let Some(sections) = only else {
        advise(Advice::HugePage, 0, source.size());
        return Ok(bytes);
    };
    advise(Advice::Random, 0, source.size());
    for section in sections {
        // A fault now reads the one huge page that it falls in. The ends of a section share theirs with others.
        let first = section.offset.next_multiple_of(HUGE_PAGE).min(section.end());
        let last = (section.end() / HUGE_PAGE * HUGE_PAGE).max(first);
        if first < last && !advise(Advice::HugePage, first, last) {
            advise(Advice::Normal, first, last);
        }
        for edge in [section.offset..first, last..section.end()] {
            for start in edge.clone().step_by(REQUEST as usize) {
                advise(Advice::WillNeed, start, edge.end.min(start + REQUEST));
            }
        }
    }
    Ok(bytes)
}
