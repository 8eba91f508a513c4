//! Device and pinned memory, and the record of which bytes have been written.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::driver::History;
use crate::error::{Code, Result};

pub const SECTOR: usize = 32;

/// What the host gets for a byte that nothing has written. It makes a NaN in every floating-point type.
const POISON: u8 = 0xff;

#[derive(Default)]
pub struct Memory {
    /// In the order of their addresses.
    pub allocations: Vec<Allocation>,
    /// Counts the stretches between barriers, over all blocks and launches, for the stamps.
    pub epoch: u32,
}

pub struct Allocation {
    pub address: u64,
    pub size: usize,
    /// `None` for pinned memory, whose address is the real one.
    pub device: Option<usize>,
    /// The bytes begin at `start`, and have slack after them, so that any load may take 16.
    storage: Vec<u8>,
    start: usize,
    /// A bit for each byte. An aligned access lies within one element.
    pub written: Vec<u16>,
    /// For each word, the epoch and the warp of the last kernel that wrote it. Empty until one does.
    pub stamps: Vec<u32>,
    /// The sectors that the running kernel has read, and those that it has written.
    pub footprints: [Footprint; 2],
    pub history: History,
}

impl Memory {
    pub fn allocate(&mut self, size: usize, device: Option<usize>) -> &mut Allocation {
        // No device address is valid on the host or is used twice, and none is aligned further than CUDA promises.
        static NEXT: AtomicU64 = AtomicU64::new((1 << 48) + 256);
        let mut storage = vec![if device.is_some() { 0 } else { POISON }; size + 256 + 16];
        let start = storage.as_ptr().align_offset(256);
        let address = match device {
            Some(_) => NEXT.fetch_add((size as u64).next_multiple_of(1 << 20) + (1 << 20), Ordering::Relaxed),
            None => (storage.as_mut_ptr().expose_provenance() + start) as u64,
        };
        let written = vec![if device.is_some() { 0 } else { !0 }; size.div_ceil(16)];
        let (stamps, footprints, history) = Default::default();
        let index = self.allocations.partition_point(|other| other.address < address);
        let allocation = Allocation { address, size, device, storage, start, written, stamps, footprints, history };
        self.allocations.insert(index, allocation);
        &mut self.allocations[index]
    }

    /// The index of the allocation that holds all of these bytes.
    pub fn find(&self, address: u64, bytes: usize) -> Result<usize> {
        let index = self.allocations.partition_point(|allocation| allocation.address <= address).checked_sub(1);
        match index.map(|index| (index, address - self.allocations[index].address, self.allocations[index].size)) {
            Some((index, offset, size)) if offset.saturating_add(bytes as u64) <= size as u64 => Ok(index),
            Some((_, offset, size)) if offset < size as u64 + (1 << 19) => Err(Code::IllegalAddress
                .fault(format!("out of bounds: {bytes} bytes at offset {offset} of an allocation of {size} bytes"))),
            _ => Err(Code::IllegalAddress.fault(format!("out of bounds: {address:#x} is in no live allocation"))),
        }
    }

    /// An allocation, and the place of these bytes in it.
    pub fn span(&mut self, address: u64, bytes: usize) -> Result<(&mut Allocation, Range<usize>)> {
        let index = self.find(address, bytes)?;
        let offset = (address - self.allocations[index].address) as usize;
        Ok((&mut self.allocations[index], offset..offset + bytes))
    }

    pub fn is_pinned(&self, address: u64) -> bool {
        self.find(address, 1).is_ok_and(|index| self.allocations[index].device.is_none())
    }
}

/// Bytes on their way from one place to another. Copying unwritten bytes is no fault: they arrive unwritten.
pub struct Contents {
    pub bytes: Vec<u8>,
    pub unwritten: Vec<Range<usize>>,
}

impl Allocation {
    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }

    pub fn read(&mut self, range: Range<usize>) -> Contents {
        let mut contents = Contents { bytes: self.bytes()[range.clone()].to_vec(), unwritten: Vec::new() };
        for (element, mask) in elements(range.clone()) {
            for run in runs(u64::from(mask & !self.written[element])) {
                let base = element * 16;
                push_run(&mut contents.unwritten, base + run.start - range.start..base + run.end - range.start);
            }
        }
        contents.unwritten.iter().for_each(|run| contents.bytes[run.clone()].fill(POISON));
        contents
    }

    pub fn write(&mut self, offset: usize, contents: &Contents) {
        let range = offset..offset + contents.bytes.len();
        self.bytes()[range.clone()].copy_from_slice(&contents.bytes);
        elements(range).for_each(|(element, mask)| self.written[element] |= mask);
        if self.device.is_some() {
            let holes = contents.unwritten.iter().flat_map(|run| elements(offset + run.start..offset + run.end));
            holes.for_each(|(element, mask)| self.written[element] &= !mask);
        }
    }
}

/// The elements of `Allocation::written` that a range of bytes touches, with the bits that it covers in each.
fn elements(range: Range<usize>) -> impl Iterator<Item = (usize, u16)> {
    (range.start / 16..range.end.div_ceil(16)).map(move |element| {
        let (low, high) = (range.start.saturating_sub(element * 16), (range.end - element * 16).min(16));
        (element, ((1u32 << high) - (1 << low)) as u16)
    })
}

/// The runs of ones in a word.
fn runs(mut word: u64) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = (word != 0).then(|| word.trailing_zeros())?;
        let end = start + (word >> start).trailing_ones();
        word &= u64::MAX.unbounded_shl(end);
        Some(start as usize..end as usize)
    })
}

fn push_run(ranges: &mut Vec<Range<usize>>, run: Range<usize>) {
    match ranges.last_mut() {
        Some(last) if last.end == run.start => last.end = run.end,
        _ => ranges.push(run),
    }
}

/// A set of sectors.
#[derive(Default)]
pub struct Footprint {
    words: Vec<u64>,
    nonzero: Vec<usize>,
}

impl Footprint {
    #[inline(always)]
    pub fn insert(&mut self, sector: usize) {
        if self.words.len() <= sector / 64 {
            self.words.resize(sector / 64 + 1, 0);
        }
        if self.words[sector / 64] == 0 {
            self.nonzero.push(sector / 64);
        }
        self.words[sector / 64] |= 1 << (sector % 64);
    }

    /// Empties the set into sorted ranges of bytes.
    pub fn take(&mut self) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        self.nonzero.sort_unstable();
        for word in self.nonzero.drain(..) {
            for run in runs(std::mem::take(&mut self.words[word])) {
                push_run(&mut ranges, (word * 64 + run.start) * SECTOR..(word * 64 + run.end) * SECTOR);
            }
        }
        ranges
    }
}
