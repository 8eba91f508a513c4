//! The steps that bring weights from the file to the device, under a budget for its memory.
//!
//! The host runs ahead of the device, so one thread is enough to keep the disk, the bus and the kernels busy together.
//! A load only asks the system to fetch the bytes, and marks the point at which the kernels are done with the slot. The
//! wait first launches all that comes before it, and copies the weight while those kernels run.

use std::os::fd::AsRawFd;
use std::time::Instant;

use onrush_artifact::{Artifact, BufferId, Demand, Rows, WeightId};

use super::execute::Cuda;
use super::handles::Event;
use super::queue::Location;
use super::workspace::{Cost, Workspace};
use crate::Error;
use crate::execute::Run;

/// A staging slot.
#[derive(Debug)]
pub(super) struct Stage {
    /// Where the slot's buffer is, and its size.
    pub contents: (Location, usize),
    /// The weight that the next wait must bring.
    pending: Option<WeightId>,
    /// The end of the kernels that read what the slot held before.
    vacated: Event,
}

impl Stage {
    pub fn new(vacated: Event) -> Self {
        Self { contents: (Location::Fixed(0), 0), pending: None, vacated }
    }
}

impl Cuda<'_, '_> {
    pub(super) fn start_load(
        &mut self,
        run: &mut Run,
        buffer: BufferId,
        weight: WeightId,
        when: Option<Demand>,
    ) -> Result<(), Error> {
        let (artifact, slot) = (run.model.artifact(), run.staging_slot(buffer));
        let size = artifact.manifest().weights[weight.index()].size as usize;
        let resident = self.program.weights.resident(weight);
        let is_wanted = resident.is_none() && when.map_or(Ok(true), |demand| self.is_demanded(run, demand))?;
        if is_wanted {
            fetch_ahead(artifact, weight, 0, size);
            self.submit(run)?;
        }
        let Workspace { stages, stream, regions, .. } = self.workspace;
        let stage = &mut stages[slot.index()];
        stage.contents = (resident.map_or(Location::Region(regions.staging(slot)), Location::Fixed), size);
        stage.pending = is_wanted.then_some(weight);
        if is_wanted { stream.record(&stage.vacated) } else { Ok(()) }
    }

    /// The experts of a layer share their counts, so the host waits only for the first.
    fn is_demanded(&mut self, run: &mut Run, Demand { counts, index }: Demand) -> Result<bool, Error> {
        let is_known = |(buffer, known): &(BufferId, Vec<i64>)| *buffer == counts && (index as usize) < known.len();
        let known = match self.counts.take().filter(is_known) {
            Some((_, known)) => known,
            None => {
                let count = self.locate(run, counts).1 / size_of::<i64>();
                self.integers(run, counts, count.max(index as usize + 1))?
            }
        };
        Ok(self.counts.insert((counts, known)).1[index as usize] != 0)
    }

    pub(super) fn finish_load(&mut self, run: &mut Run, buffer: BufferId) -> Result<(), Error> {
        let slot = run.staging_slot(buffer);
        let Some(weight) = self.workspace.stages[slot.index()].pending.take() else { return Ok(()) };
        self.submit(run)?;
        let Workspace { stages, stream, link, arena, regions, .. } = self.workspace;
        let (stage, start) = (&stages[slot.index()], Instant::now());
        link.stream.follow(&stage.vacated)?;
        self.program.weights.upload(run.model.artifact(), weight, arena.address(regions.staging(slot)), link)?;
        link.precede(stream)?;
        let bytes = stage.contents.1;
        self.profile_reading(run, "wait", start, bytes)
    }

    pub(super) fn read_rows(&mut self, run: &mut Run, rows: &Rows, count: usize) -> Result<(), Error> {
        let (artifact, weights, row) = (run.model.artifact(), &self.program.weights, rows.row_bytes as usize);
        let to = self.locate_at_least(run, rows.to, count.saturating_mul(row))?;
        self.will_write(rows.to);
        let last = artifact.manifest().weights[rows.table.index()].size as usize / row - 1;
        let indices = self.integers(run, rows.indices, count)?;
        let start_of = |position: usize| indices[position].clamp(0, last as i64) as usize * row;

        if let Some(table) = weights.resident(rows.table) {
            for position in 0..count {
                self.workspace.queue.copy(Location::Fixed(table + start_of(position) as u64), to, position * row, row);
                self.queued(run, Some(Cost { dispatch: None, flops: 0, bytes: 2 * row as u64 }))?;
            }
            return Ok(());
        }
        (0..count).for_each(|position| fetch_ahead(artifact, rows.table, start_of(position), row));
        self.submit(run)?;
        let (to, start) = (self.workspace.address(to, self.program, run.held), Instant::now());
        let Workspace { stream, link, .. } = self.workspace;
        link.follow(stream)?;
        link.upload_with(count * row, to, &mut |mut offset, mut piece| {
            while let Some(part) =
                piece.split_off_mut(..piece.len().min(row - offset % row)).filter(|it| !it.is_empty())
            {
                weights.read(artifact, rows.table, start_of(offset / row) + offset % row, part)?;
                offset += part.len();
            }
            Ok(())
        })?;
        weights.check_unchanged(artifact)?;
        link.precede(stream)?;
        self.profile_reading(run, "rows", start, count * row)
    }

    /// A profile waits for each batch, so this is the whole time of the reading, and not what it adds to a run.
    fn profile_reading(
        &mut self,
        run: &mut Run,
        kind: &'static str,
        start: Instant,
        bytes: usize,
    ) -> Result<(), Error> {
        if let Some(profiler) = &mut run.profiler {
            self.workspace.link.finish()?;
            profiler.record_move(kind, start.elapsed(), bytes as u64);
        }
        Ok(())
    }

    /// The first elements of a buffer of `I64`.
    fn integers(&mut self, run: &mut Run, buffer: BufferId, count: usize) -> Result<Vec<i64>, Error> {
        let bytes = self.bytes(run, buffer, count.saturating_mul(size_of::<i64>()))?;
        Ok(bytes.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)).collect())
    }
}

/// Lets the disk work on a part of a weight while the host does something else.
fn fetch_ahead(artifact: &Artifact, weight: WeightId, offset: usize, len: usize) {
    if let Some(file) = artifact.file().filter(|_| len > 0) {
        let start = artifact.weight_offset(weight) + offset as u64;
        // SAFETY: this is only advice, about a file that is open.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), start as i64, len as i64, libc::POSIX_FADV_WILLNEED) };
    }
}
