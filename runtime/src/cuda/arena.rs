//! A session's one allocation, which holds its slots, inputs, outputs and scratch.
//!
//! Sizes are claimed as the plan is walked, and places are chosen only when work is about to be launched. Once the
//! arena fits the largest run, no address changes again.

use onrush_artifact::DEVICE_ALIGNMENT;

use super::handles::{Address, Allocation, Stream};
use crate::Error;
use crate::offload::check_bound;

#[derive(Debug)]
pub(super) struct Arena {
    allocation: Option<Allocation>,
    regions: Vec<Region>,
    /// Under a budget, no region may grow.
    is_fixed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Region {
    offset: usize,
    capacity: usize,
    /// The size of the buffer that it holds now.
    len: usize,
    /// The most that this run has claimed.
    needed: usize,
    /// The bytes that work which was launched earlier in this run may have written.
    written: usize,
}

impl Arena {
    pub fn new(regions: usize) -> Self {
        Self { allocation: None, regions: vec![Region::default(); regions], is_fixed: false }
    }

    /// Begins a run, in which no region has contents yet.
    pub fn begin(&mut self) {
        self.regions.iter_mut().for_each(|region| (region.len, region.needed, region.written) = (0, 0, 0));
    }

    /// Gives each region this many bytes and no more, for a run that has just begun.
    pub fn fix(&mut self, capacities: &[u64], stream: &Stream) -> Result<(), Error> {
        let mut end = 0;
        for (region, &capacity) in self.regions.iter_mut().zip(capacities) {
            (region.offset, region.capacity) = (end, capacity.next_multiple_of(DEVICE_ALIGNMENT) as usize);
            end += region.capacity;
        }
        self.is_fixed = true;
        if self.allocation.as_ref().is_none_or(|allocation| allocation.bytes != end) {
            self.allocation = None;
            self.allocation = Some(Allocation::new(stream.context(), end)?);
        }
        Ok(())
    }

    pub fn claim(&mut self, region: usize, bytes: usize) {
        let region = &mut self.regions[region];
        region.len = bytes;
        // An empty buffer has a real address too.
        region.needed = region.needed.max(bytes).max(1);
    }

    pub fn is_claimed(&self, region: usize) -> bool {
        self.regions[region].needed > 0
    }

    pub fn len(&self, region: usize) -> usize {
        self.regions[region].len
    }

    /// Valid from one [`fit`](Self::fit) to the next.
    pub fn address(&self, region: usize) -> Address {
        self.allocation.as_ref().map_or(0, Allocation::address) + self.regions[region].offset as u64
    }

    pub fn serial(&self) -> u64 {
        self.allocation.as_ref().map_or(0, |allocation| allocation.serial)
    }

    /// Whether the next [`fit`](Self::fit) moves the contents.
    pub fn is_outgrown(&self) -> bool {
        self.regions.iter().any(|region| region.needed > region.capacity)
    }

    /// Makes room for all the claims, and keeps the contents. All work on the arena must be on `stream`, or before it.
    pub fn fit(&mut self, stream: &Stream) -> Result<(), Error> {
        if let Some(region) = self.regions.iter().find(|region| region.needed > region.capacity) {
            if self.is_fixed {
                return check_bound(region.needed, region.capacity as u64);
            }
            if self.regions.iter().all(|region| region.written == 0) {
                // Freeing first keeps the peak down.
                self.allocation = None;
            }
            // A region that has outgrown its room is likely to do so again.
            let roomy = |region: &Region| match region.capacity {
                0 => region.needed,
                capacity if region.needed <= capacity => capacity,
                _ => region.needed.saturating_add(region.needed / 4),
            };
            let moved = self.move_to(&roomy, stream).or_else(|_| self.move_to(&|region| region.needed, stream));
            if self.allocation.is_none() {
                self.regions.iter_mut().for_each(|region| region.capacity = 0);
            }
            moved?;
        }
        self.regions.iter_mut().for_each(|region| region.written = region.needed);
        Ok(())
    }

    fn move_to(&mut self, capacity: &dyn Fn(&Region) -> usize, stream: &Stream) -> Result<(), Error> {
        let (mut regions, mut end) = (self.regions.clone(), 0_usize);
        for region in &mut regions {
            region.capacity =
                capacity(region).checked_next_multiple_of(DEVICE_ALIGNMENT as usize).unwrap_or(usize::MAX);
            region.offset = end;
            end = end.saturating_add(region.capacity);
        }
        let allocation = Allocation::new(stream.context(), end)?;
        if self.allocation.is_some() {
            let copied = regions.iter().enumerate().try_for_each(|(index, region)| {
                stream.copy(self.address(index), allocation.address() + region.offset as u64, region.written)
            });
            stream.synchronize().and(copied)?;
        }
        (self.allocation, self.regions) = (Some(allocation), regions);
        Ok(())
    }
}
