//! Shared memory: bounds, unwritten bytes and races.
//!
//! Time advances at each barrier and each `bar.warp.sync`. An access is ordered before a later one if the same thread
//! made both, if a barrier lies between them, or if they are in one warp and a `bar.warp.sync` does.

use super::access::{put, sixteen};
use super::{Data, Mask, lanes};
use crate::error::{Code, Error, Result};

/// The address of the first byte. Devices reserve this much of each block's memory.
pub const SHARED_BASE: u64 = 1024;

/// A party is a thread's index, or with this bit several threads of that thread's warp.
const WARP: u16 = 1 << 10;
/// Threads of several warps.
const MANY: u16 = 1 << 12;
/// A writer that does not race with its like.
const ATOMIC: u16 = 1 << 13;
/// The time of a write by a `cp.async` that has not been waited for.
const IN_FLIGHT: u32 = u32::MAX;

/// The last write of one grain of memory, and the reads since.
#[derive(Clone, Copy, Default)]
struct Cell {
    written_at: u32,
    read_at: u32,
    writer: u16,
    reader: u16,
}

#[derive(Default)]
struct Times {
    now: u32,
    block: u32,
    barrier: u32,
    warps: [u32; 32],
}

impl Times {
    #[inline(always)]
    fn ordered(&self, at: u32, party: u16, later: u16) -> bool {
        let same_warp = (party ^ later) & !(WARP | 31) == 0;
        at < self.barrier
            || party == later && later < WARP
            || same_warp && at < self.warps[usize::from(later >> 5 & 31)]
    }

    fn check_read(&self, cell: &Cell, reader: u16, offset: usize) -> std::result::Result<(), String> {
        if cell.written_at < self.block {
            Err(format!("uninitialised shared memory: offset {offset}"))
        } else if cell.written_at == IN_FLIGHT || !self.ordered(cell.written_at, cell.writer, reader) {
            Err(race_with_write(cell, offset))
        } else {
            Ok(())
        }
    }
}

#[cold]
fn race_with_write(cell: &Cell, offset: usize) -> String {
    let writer = party(cell.writer);
    match cell.written_at {
        IN_FLIGHT => format!("shared-memory race: offset {offset} is the target of an unfinished cp.async of {writer}"),
        _ => format!("shared-memory race: offset {offset} was written by {writer}, with no barrier since"),
    }
}

fn party(party: u16) -> String {
    match party {
        MANY => "several warps".into(),
        ATOMIC => "an atomic".into(),
        WARP.. => format!("warp {}", party >> 5 & 31),
        _ => format!("thread {party}"),
    }
}

fn fault(thread: usize, text: String) -> Box<Error> {
    Code::LaunchFailed.in_lane(thread % 32, text)
}

pub struct Shared {
    size: usize,
    bytes: Vec<u8>,
    cells: Vec<Cell>,
    /// The logarithm of the bytes in a cell.
    grain: u32,
    times: Times,
}

impl Shared {
    pub(super) fn new(size: usize, grain: usize) -> Self {
        let cells = vec![Cell::default(); size.div_ceil(grain)];
        Shared { size, bytes: vec![0; size + 16], cells, grain: grain.ilog2(), times: Times::default() }
    }

    pub(super) fn start_block(&mut self) {
        self.barrier();
        self.times.block = self.times.now;
        self.cells.iter_mut().filter(|cell| cell.written_at == IN_FLIGHT).for_each(|cell| cell.written_at = 0);
    }

    pub(super) fn barrier(&mut self) {
        self.times.now += 1;
        self.times.barrier = self.times.now;
    }

    pub fn sync_warp(&mut self, warp: usize) {
        self.times.now += 1;
        self.times.warps[warp] = self.times.now;
    }

    /// The offset of an access, and its cells.
    #[inline(always)]
    fn locate(&self, address: u64, width: usize, thread: usize) -> Result<(usize, std::ops::Range<usize>)> {
        let (offset, size) = (address.wrapping_sub(SHARED_BASE) as usize, self.size);
        if offset >= size || offset + width > size {
            let offset = offset as isize;
            let text = format!("out of bounds: {width} bytes at offset {offset} of {size} bytes of shared memory");
            return Err(Code::IllegalAddress.in_lane(thread % 32, text));
        }
        Ok((offset, offset >> self.grain..((offset + width - 1) >> self.grain) + 1))
    }

    /// With `by_warp`, the whole warp counts as the reader of each lane's bytes.
    pub(super) fn load(
        &mut self,
        addresses: &[u64; 32],
        mask: Mask,
        width: usize,
        warp: usize,
        by_warp: bool,
        data: &mut Data,
    ) -> Result {
        for lane in lanes(mask) {
            let thread = warp * 32 + lane;
            let reader = if by_warp { WARP | (warp * 32) as u16 } else { thread as u16 };
            let (offset, cells) = self.locate(addresses[lane], width, thread)?;
            let times = &self.times;
            for cell in &mut self.cells[cells] {
                if cell.written_at.wrapping_sub(times.block) >= times.barrier - times.block {
                    times.check_read(cell, reader, offset).map_err(|text| fault(thread, text))?;
                }
                cell.reader = if cell.read_at < times.barrier {
                    reader
                } else if (cell.reader ^ reader) & !(WARP | 31) != 0 {
                    MANY
                } else if cell.reader == reader || cell.read_at < times.warps[warp & 31] {
                    reader
                } else {
                    reader | WARP
                };
                cell.read_at = times.now;
            }
            data[lane] = sixteen(&self.bytes, offset);
        }
        Ok(())
    }

    /// Records a write, and returns its offset. Writes of the `value` that is there already do not race with each other.
    #[inline(always)]
    fn claim(&mut self, address: u64, width: usize, thread: usize, at: u32, value: Option<&[u8; 16]>) -> Result<usize> {
        let (offset, cells) = self.locate(address, width, thread)?;
        let (times, writer) = (&self.times, thread as u16);
        for cell in &mut self.cells[cells] {
            let same = || value.is_some_and(|value| self.bytes[offset..offset + width] == value[..width]);
            if cell.written_at == IN_FLIGHT || !times.ordered(cell.written_at, cell.writer, writer) && !same() {
                return Err(fault(thread, race_with_write(cell, offset)));
            }
            if !times.ordered(cell.read_at, cell.reader, writer) {
                return Err(fault(thread, race_with_read(cell, offset)));
            }
            (cell.written_at, cell.writer) = (at, writer);
        }
        Ok(offset)
    }

    #[inline(always)]
    pub(super) fn store(&mut self, address: u64, width: usize, thread: usize, value: &[u8; 16]) -> Result {
        let offset = self.claim(address, width, thread, self.times.now, Some(value))?;
        put(&mut self.bytes, offset, value, width);
        Ok(())
    }

    /// Takes the target of a `cp.async`, which nothing may touch until `land`.
    pub(super) fn reserve(&mut self, address: u64, width: usize, thread: usize) -> Result {
        self.claim(address, width, thread, IN_FLIGHT, None).map(drop)
    }

    pub(super) fn land(&mut self, address: u64, width: usize, value: &[u8; 16]) {
        let offset = (address - SHARED_BASE) as usize;
        let cells = &mut self.cells[offset >> self.grain..(offset + width) >> self.grain];
        cells.iter_mut().for_each(|cell| cell.written_at = self.times.now);
        put(&mut self.bytes, offset, value, width);
    }

    pub(super) fn update(
        &mut self,
        address: u64,
        width: usize,
        thread: usize,
        change: &mut dyn FnMut([u8; 16]) -> [u8; 16],
    ) -> Result {
        let (offset, cells) = self.locate(address, width, thread)?;
        for cell in &mut self.cells[cells] {
            if cell.writer != ATOMIC || cell.written_at < self.times.block {
                self.times.check_read(cell, thread as u16, offset).map_err(|text| fault(thread, text))?;
            }
            if !self.times.ordered(cell.read_at, cell.reader, thread as u16) {
                return Err(fault(thread, race_with_read(cell, offset)));
            }
            (cell.written_at, cell.writer) = (self.times.now, ATOMIC);
        }
        let value = change(sixteen(&self.bytes, offset));
        put(&mut self.bytes, offset, &value, width);
        Ok(())
    }
}

#[cold]
fn race_with_read(cell: &Cell, offset: usize) -> String {
    format!("shared-memory race: offset {offset} was read by {}, with no barrier since", party(cell.reader))
}
