//! A session's memory under a budget. Nothing in it grows: each part is as large as the verifier proved that it must be.

use onrush_artifact::{Artifact, Layout, READ_ALIGNMENT, Rows, SlotId, WeightId};

use super::Offload;
use super::file::Transfer;
use super::region::Region;
use super::resident::Resident;
use super::staging::Staging;
use crate::execute::{Address, Run};
use crate::memory::Block;
use crate::{Error, Threads};

/// What a session keeps between runs of one entry.
#[derive(Debug)]
pub(crate) struct Room {
    entry: usize,
    arena: Region,
    /// The size of the buffer in each slot.
    sizes: Vec<usize>,
    scratch: Region,
    staging: Staging,
    /// The first rows of the runs that a [`Rows`] step did not find in the cache, and their lengths.
    missed: Vec<(usize, usize)>,
}

/// A room, as one plan lays it out.
pub(crate) struct Furnished<'a> {
    room: &'a mut Room,
    offload: &'a Offload,
    artifact: &'a Artifact,
    resident: &'a Resident,
    layout: &'a Layout,
    threads: &'a Threads,
}

impl Room {
    fn new(entry: usize, layouts: &[Layout], threads: &Threads) -> Result<Self, Error> {
        let most = |part: fn(&Layout) -> u64| layouts.iter().map(part).max().unwrap_or(0);
        Ok(Self {
            entry,
            arena: Region::new(most(Layout::arena_size))?,
            sizes: vec![0; most(|layout| layout.arena.len() as u64) as usize],
            scratch: Region::new(most(|layout| layout.scratch).saturating_mul(threads.count() as u64))?,
            staging: Staging::new(most(Layout::staging_size), most(|layout| layout.staging.len() as u64) as usize)?,
            missed: Vec::new(),
        })
    }

    /// Prepares a session's room for a run, unless the model has no budget. The threads must be the same each time.
    pub fn enter<'a>(
        room: &'a mut Option<Self>,
        run: &Run<'a>,
        threads: &'a Threads,
    ) -> Result<Option<Furnished<'a>>, Error> {
        let (Some(offload), artifact) = (run.model.offload(), run.model.artifact()) else { return Ok(None) };
        let entry = position_in(&artifact.manifest().entries, run.entry);
        let (resident, layouts) = (offload.resident(artifact, threads)?, &offload.footprint.layouts[entry]);
        let layout = &layouts[position_in(&run.entry.plans, run.plan)];
        room.take_if(|room| room.entry != entry);
        let room = match room {
            Some(room) => room,
            None => room.insert(Self::new(entry, layouts, threads)?),
        };
        Ok(Some(Furnished { room, offload, artifact, resident, layout, threads }))
    }
}

impl Furnished<'_> {
    pub fn allocate(&mut self, slot: SlotId, bytes: usize) -> Result<(), Error> {
        check_bound(bytes, self.layout.arena[slot.index() + 1] - self.layout.arena[slot.index()])?;
        self.room.sizes[slot.index()] = bytes;
        Ok(())
    }

    /// A state gets all its room at once, so that it is never in memory twice as it moves.
    pub fn grow(&self, state: usize, block: &mut Block, bytes: usize) -> Result<(), Error> {
        let most = self.offload.footprint.layouts[self.room.entry].iter().map(|it| it.states[state]).max().unwrap_or(0);
        check_bound(bytes, most)?;
        block.reserve(most as usize)?;
        block.grow(bytes)
    }

    pub fn scratch(&self, bytes_per_thread: usize) -> Result<Address, Error> {
        check_bound(bytes_per_thread, self.layout.scratch).map(|()| self.room.scratch.at(0))
    }

    pub fn slot(&self, slot: SlotId) -> (Address, usize) {
        (self.room.arena.at(self.layout.arena[slot.index()]), self.room.sizes[slot.index()])
    }

    pub fn staged(&self, slot: SlotId) -> (Address, usize) {
        self.room.staging.contents(slot.index())
    }

    pub fn pinned(&self, weight: WeightId) -> (Address, usize) {
        self.resident.get(weight).expect("a weight that a plan names is resident")
    }

    /// Without `is_wanted`, the slot holds arbitrary bytes instead of the weight.
    pub fn load(&mut self, slot: SlotId, weight: WeightId, is_wanted: bool) {
        let (staging, offset) = (&mut self.room.staging, self.artifact.weight_offset(weight));
        let to = staging.at(self.layout.staging[slot.index()] + offset % READ_ALIGNMENT);
        let size = self.artifact.manifest().weights[weight.index()].size as usize;
        match (self.resident.get(weight), &self.offload.file) {
            (None, Some(file)) if is_wanted => {
                let (threads, cores) = (self.threads.count(), self.offload.cores);
                // SAFETY: the layout gives the slot the blocks of each weight that is loaded into it. The verifier has
                // proved that nothing uses the slot before the wait, and a run that ends sooner cancels the load.
                unsafe { staging.load(slot.index(), file, Transfer { offset, size, to }, threads, cores) }
            }
            (resident, _) => staging.stand_for(slot.index(), resident.unwrap_or((to, size))),
        }
    }

    /// Returns how many bytes were read. No kernel sees them unless the file is still the one that was loaded.
    pub fn wait(&mut self, slot: SlotId) -> Result<usize, Error> {
        let Some(file) = &self.offload.file else { return Ok(0) };
        let read = self.room.staging.wait(slot.index(), file, self.threads);
        self.checked(read.map_err(|cause| self.offload.error(cause))?)
    }

    /// `to` has a row for each index. Returns how many bytes were read.
    pub fn rows(&mut self, rows: &Rows, indices: &[i64], to: &mut [u8]) -> Result<usize, Error> {
        let (artifact, offload, row) = (self.artifact, self.offload, rows.row_bytes as usize);
        let last = artifact.manifest().weights[rows.table.index()].size as usize / row - 1;
        let start_of = |position: usize| indices[position].clamp(0, last as i64) as usize * row;
        let (None, Some(file)) = (self.resident.get(rows.table), &offload.file) else {
            let (table, size) = self.pinned(rows.table);
            // SAFETY: a resident weight is that long, and never changes.
            let table = unsafe { std::slice::from_raw_parts(table.0, size) };
            to.chunks_exact_mut(row).enumerate().for_each(|(at, to)| to.copy_from_slice(&table[start_of(at)..][..row]));
            return Ok(0);
        };

        // The disk fetches all the missing rows at once, while the first pass goes on.
        let (table, mut first) = (artifact.weight_offset(rows.table), 0);
        self.room.missed.clear();
        while first < indices.len() {
            let follows = |next: &usize| start_of(*next) == start_of(next - 1) + row;
            let length = 1 + (first + 1..indices.len()).take_while(follows).count();
            let part = &mut to[first * row..][..length * row];
            if !file.read_if_cached(table + start_of(first) as u64, part).unwrap_or(false) {
                self.room.missed.push((first, length));
            }
            first += length;
            if self.room.missed.len() == MOST_MISSED || first == indices.len() {
                for (first, length) in self.room.missed.drain(..) {
                    let part = &mut to[first * row..][..length * row];
                    artifact.read_weight(rows.table, start_of(first) as u64, part).map_err(|it| offload.error(it))?;
                }
            }
        }
        self.checked(to.len())
    }

    fn checked(&self, bytes_read: usize) -> Result<usize, Error> {
        if bytes_read > 0 {
            self.artifact.check_unchanged().map_err(|cause| self.offload.error(cause))?;
        }
        Ok(bytes_read)
    }
}

impl Drop for Furnished<'_> {
    fn drop(&mut self) {
        self.room.staging.cancel();
    }
}

/// As many reads as a disk takes at once.
const MOST_MISSED: usize = 256;

fn position_in<T>(all: &[T], one: &T) -> usize {
    all.iter().position(|other| std::ptr::eq(other, one)).expect("it is one of them")
}

pub(crate) fn check_bound(bytes: usize, most: u64) -> Result<(), Error> {
    if bytes as u64 > most {
        return Err(Error::Internal(format!("a buffer needs {bytes} bytes, and the budget was proved with {most}")));
    }
    Ok(())
}
