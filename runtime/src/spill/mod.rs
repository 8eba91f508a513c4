//! States that lie in a file.
//!
//! A state is a matrix of bytes with a row for each position. The file holds it in strips of columns, one for each
//! attention head, so that reading a head is reading whole pages. As in memory, appending leaves the earlier rows alone,
//! so a step that fails changes nothing.

mod file;

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub(crate) use file::SpillFolder;
use file::{PAGE, Page, SpillFile};

use crate::threads::Work;
use crate::{Error, Threads};

/// The bytes that are moved at a time between a strip and rows that are wider.
const BOUNCE: usize = 16 << 10;

#[derive(Debug)]
pub(crate) struct Spilled {
    file: Arc<SpillFile>,
    row_bytes: usize,
    /// The last strip may be narrower.
    strip_bytes: usize,
    /// The pages of each strip, which holds its part of one row after another.
    strips: Vec<Vec<Page>>,
}

/// Some rows of a state, and some bytes of each. In memory, such a block is dense.
pub(crate) struct Extent {
    pub rows: Range<usize>,
    pub bytes: Range<usize>,
}

/// A run of one strip, which holds parts of several rows of a block.
struct Run {
    strip: usize,
    start: usize,
    len: usize,
    /// Where the first row's part is in the block, and how long each part is.
    in_block: usize,
    width: usize,
}

impl Spilled {
    /// A state of `rows` rows, which are `bytes`.
    pub fn new(
        folder: &SpillFolder,
        row_bytes: usize,
        strip_bytes: u32,
        rows: usize,
        bytes: &[u8],
    ) -> Result<Self, Error> {
        let strip_bytes = row_bytes.min(strip_bytes as usize).max(1);
        let mut state = Self { file: folder.file()?, row_bytes, strip_bytes, strips: Vec::new() };
        state.write(&state.first_rows(rows), bytes)?;
        Ok(state)
    }

    pub fn first_rows(&self, rows: usize) -> Extent {
        Extent { rows: 0..rows, bytes: 0..self.row_bytes }
    }

    pub fn write(&mut self, extent: &Extent, block: &[u8]) -> Result<(), Error> {
        self.check(extent, block)?;
        if block.is_empty() {
            return Ok(());
        }
        self.strips.resize(self.row_bytes.div_ceil(self.strip_bytes), Vec::new());
        let written = self.make_room(extent.rows.end).and_then(|()| {
            let mut bounce = [0; BOUNCE];
            self.runs(extent).try_for_each(|run| {
                let parts = block[run.in_block..].chunks(extent.bytes.len());
                bounce[..run.len]
                    .chunks_mut(run.width)
                    .zip(parts)
                    .for_each(|(to, from)| to.copy_from_slice(&from[..run.width]));
                self.for_pages(run.strip, run.start, run.len, |page, at, part| self.file.write(page, at, &bounce[part]))
            })
        });
        written.map_err(|cause| self.file.error(cause))
    }

    /// The threads share the reading of a whole strip.
    pub fn read(&self, extent: &Extent, block: &mut [u8], threads: Option<&Threads>) -> Result<(), Error> {
        self.check(extent, block)?;
        let strip = extent.bytes.start / self.strip_bytes;
        let read = match threads.filter(|_| extent.bytes == self.columns(strip)) {
            _ if block.is_empty() => Ok(()),
            Some(threads) => self.read_strip(strip, extent.rows.start * extent.bytes.len(), block, threads),
            None => {
                let mut bounce = [0; BOUNCE];
                self.runs(extent).try_for_each(|run| {
                    self.for_pages(run.strip, run.start, run.len, |page, at, part| {
                        self.file.read(page, at, &mut bounce[part])
                    })?;
                    let parts = block[run.in_block..].chunks_mut(extent.bytes.len());
                    bounce[..run.len]
                        .chunks(run.width)
                        .zip(parts)
                        .for_each(|(from, to)| to[..run.width].copy_from_slice(from));
                    Ok(())
                })
            }
        };
        read.map_err(|cause| self.file.error(cause))
    }

    /// Starts the disk on the strip in which a byte of each row lies. Returns whether there is one.
    pub fn read_ahead(&self, byte: usize) -> bool {
        let strip = self.strips.get(byte / self.strip_bytes).filter(|_| byte < self.row_bytes);
        strip.inspect(|pages| self.file.read_ahead(pages)).is_some()
    }

    /// A copy of the first rows, which takes no more memory than a page.
    pub fn try_clone(&self, rows: usize) -> Result<Self, Error> {
        let mut copy = Self { file: self.file.clone(), strips: vec![Vec::new(); self.strips.len()], ..*self };
        let mut buffer = vec![0; PAGE];
        let copied = self.file.check_usable().and_then(|()| copy.make_room(rows)).and_then(|()| {
            (0..self.strips.len()).try_for_each(|strip| {
                let mut targets = copy.strips[strip].iter();
                self.for_pages(strip, 0, rows * self.columns(strip).len(), |page, _, part| {
                    self.file.read(page, 0, &mut buffer[..part.len()])?;
                    self.file.write(*targets.next().expect("room was made"), 0, &buffer[..part.len()])
                })
            })
        });
        copied.map(|()| copy).map_err(|cause| self.file.error(cause))
    }

    fn check(&self, Extent { rows, bytes }: &Extent, block: &[u8]) -> Result<(), Error> {
        let fits =
            rows.len().checked_mul(bytes.len()) == Some(block.len()) && rows.end.checked_mul(self.row_bytes).is_some();
        if !fits || (bytes.end > self.row_bytes && !block.is_empty()) {
            return Err(Error::Internal(format!("bytes {bytes:?} of rows {rows:?} are no block of a spilled state")));
        }
        self.file.check_usable().map_err(|cause| self.file.error(cause))
    }

    /// The bytes of a row that a strip holds.
    fn columns(&self, strip: usize) -> Range<usize> {
        strip * self.strip_bytes..self.row_bytes.min((strip + 1) * self.strip_bytes)
    }

    fn make_room(&mut self, rows: usize) -> io::Result<()> {
        for strip in 0..self.strips.len() {
            while self.strips[strip].len() * PAGE < rows * self.columns(strip).len() {
                self.strips[strip].push(self.file.take_page()?);
            }
        }
        Ok(())
    }

    /// Cuts a block that is not empty into runs of at most [`BOUNCE`] bytes.
    fn runs<'a>(&'a self, Extent { rows, bytes }: &'a Extent) -> impl Iterator<Item = Run> + 'a {
        (bytes.start / self.strip_bytes..bytes.end.div_ceil(self.strip_bytes)).flat_map(move |strip| {
            let all = self.columns(strip);
            let (first, end) = (all.start.max(bytes.start), all.end.min(bytes.end));
            // Parts of neighbouring rows touch only if they fill the strip.
            let together = if end - first == all.len() { (BOUNCE / all.len()).max(1) } else { 1 };
            let (left, pitch) = (all.start, all.len());
            rows.clone().step_by(together).flat_map(move |row| {
                (first..end).step_by(BOUNCE).map(move |byte| {
                    let (width, count) = (BOUNCE.min(end - byte), together.min(rows.end - row));
                    let in_block = (row - rows.start) * bytes.len() + byte - bytes.start;
                    Run { strip, start: row * pitch + byte - left, len: width * count, in_block, width }
                })
            })
        })
    }

    /// Visits the pages of a run of a strip, each with the offset in it and its part of the run.
    fn for_pages(
        &self,
        strip: usize,
        start: usize,
        len: usize,
        mut visit: impl FnMut(Page, usize, Range<usize>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut done = 0;
        while done < len {
            let (page, offset) = ((start + done) / PAGE, (start + done) % PAGE);
            let page = self.strips.get(strip).and_then(|pages| pages.get(page)).ok_or(io::ErrorKind::UnexpectedEof)?;
            let end = len.min(done + PAGE - offset);
            visit(*page, offset, done..end)?;
            done = end;
        }
        Ok(())
    }

    fn read_strip(&self, strip: usize, start: usize, block: &mut [u8], threads: &Threads) -> io::Result<()> {
        let work = Work { tiles: block.len().div_ceil(PAGE), flops: 0, bytes: 2 * block.len() as u64 };
        let (pending, failure) = (Mutex::new(block.chunks_mut(PAGE).enumerate()), OnceLock::new());
        let next = || pending.lock().unwrap_or_else(PoisonError::into_inner).next();
        threads.run(work, &|_, tiles| {
            for (number, into) in tiles.filter_map(|_| next()) {
                let (start, len) = (start + number * PAGE, into.len());
                let read =
                    self.for_pages(strip, start, len, |page, at, part| self.file.read(page, at, &mut into[part]));
                read.unwrap_or_else(|error| drop(failure.set(error)));
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

impl Drop for Spilled {
    fn drop(&mut self) {
        self.file.give_pages(self.strips.drain(..).flatten());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_block_reads_as_it_was_written_whatever_the_strips() {
        let directory = tempfile::tempdir().unwrap();
        let (folder, threads) = (SpillFolder::new(Some(directory.path().into())), Threads::new(2));
        let mut rng = fastrand::Rng::with_seed(5);
        for (row_bytes, strip_bytes, rows) in
            [(768, 256, 700), (100, 7, 90), (50_000, u32::MAX, 5), (40_000, 17_000, 6)]
        {
            let all: Vec<u8> = (0..row_bytes * rows).map(|_| rng.u8(..)).collect();
            let (first, rest) = all.split_at(2 * row_bytes);
            let mut state = Spilled::new(&folder, row_bytes, strip_bytes, 2, first).unwrap();
            state.write(&Extent { rows: 2..rows, bytes: 0..row_bytes }, rest).unwrap();
            let copy = state.try_clone(rows).unwrap();
            state.write(&state.first_rows(rows), &vec![0; all.len()]).unwrap();
            for round in 0..20 {
                let mut range = |end: usize| {
                    let start = rng.usize(..=end);
                    start..rng.usize(start..=end)
                };
                let bytes = if round % 2 == 0 { copy.columns(round % copy.strips.len()) } else { range(row_bytes) };
                let extent = Extent { rows: range(rows), bytes };
                let rows = all.chunks(row_bytes).take(extent.rows.end).skip(extent.rows.start);
                let expected: Vec<u8> = rows.flat_map(|row| &row[extent.bytes.clone()]).copied().collect();
                let mut found = vec![0; expected.len()];
                copy.read(&extent, &mut found, Some(&threads)).unwrap();
                assert!(found == expected, "bytes {:?} of rows {:?}", extent.bytes, extent.rows);
            }
        }
    }
}
