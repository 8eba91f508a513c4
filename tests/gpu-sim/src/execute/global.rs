//! A kernel's accesses to global memory: their checks, and the sectors that they cost.

use super::access::{put, sixteen};
use super::{Block, Data, Mask, lanes};
use crate::counters::Traffic;
use crate::error::{Code, Error, Result};
use crate::memory::{Allocation, Memory, SECTOR};

pub struct Global<'a> {
    memory: &'a mut Memory,
    device: usize,
    checks_races: bool,
    /// The epochs at which the launch and the block began.
    launch: u32,
    block: u32,
    /// The allocation that was used last.
    recent: usize,
}

/// Tells the stamps of earlier writes that are ordered before a warp from those that are not.
#[derive(Clone, Copy)]
struct Order {
    launch: u32,
    block: u32,
    /// The warp's own stamp: its epoch, and its index in the low five bits.
    own: u32,
}

impl Order {
    #[inline(always)]
    fn races(self, stamp: u32) -> bool {
        stamp >> 5 >= self.launch && stamp != self.own && !(self.block..self.own >> 5).contains(&(stamp >> 5))
    }

    #[cold]
    fn fault(self, stamp: u32, lane: usize, offset: usize) -> Box<Error> {
        let writer = match stamp >> 5 < self.block {
            true => "another block".into(),
            false => format!("warp {}, with no barrier since", stamp & 31),
        };
        Code::LaunchFailed.in_lane(lane, format!("global-memory race: offset {offset} was written by {writer}"))
    }
}

impl<'a> Global<'a> {
    pub fn new(memory: &'a mut Memory, device: usize, checks_races: bool) -> Self {
        // Stamps have room for 27 bits of epoch.
        if memory.epoch > 1 << 24 {
            memory.epoch = 0;
            memory.allocations.iter_mut().for_each(|allocation| allocation.stamps.clear());
        }
        Global { launch: memory.epoch + 1, block: 0, memory, device, checks_races, recent: usize::MAX }
    }

    pub fn start_block(&mut self) {
        self.barrier();
        self.block = self.memory.epoch;
    }

    pub fn barrier(&mut self) {
        self.memory.epoch += 1;
    }

    fn order(&self, warp: usize) -> Order {
        let launch = if self.checks_races { self.launch } else { u32::MAX };
        Order { launch, block: self.block, own: self.memory.epoch << 5 | warp as u32 }
    }

    #[inline(always)]
    fn locate(&mut self, address: u64, bytes: usize, lane: usize) -> Result<(&mut Allocation, usize)> {
        let holds = |allocation: &Allocation| {
            address.wrapping_sub(allocation.address).saturating_add(bytes as u64) <= allocation.size as u64
        };
        if !self.memory.allocations.get(self.recent).is_some_and(holds) {
            self.recent = self.find(address, bytes).map_err(|error| Box::new(Error { lane, ..*error }))?;
        }
        let allocation = &mut self.memory.allocations[self.recent];
        let offset = (address - allocation.address) as usize;
        Ok((allocation, offset))
    }

    fn find(&self, address: u64, bytes: usize) -> Result<usize> {
        let index = self.memory.find(address, bytes)?;
        match self.memory.allocations[index].device {
            Some(other) if other != self.device => Err(Code::IllegalAddress.fault(format!("memory of device {other}"))),
            _ => Ok(index),
        }
    }
}

impl Block<'_> {
    /// Reads `sizes` bytes in each lane, which are at most `width`.
    pub(super) fn load_global(
        &mut self,
        addresses: &[u64; 32],
        mask: Mask,
        width: usize,
        sizes: &[u32; 32],
        data: &mut Data,
    ) -> Result {
        let order = self.global.order(self.warp.index);
        let mut sector = u64::MAX;
        for lane in lanes(mask) {
            let size = sizes[lane] as usize;
            let (allocation, offset) = self.global.locate(addresses[lane], size, lane)?;
            if !allocation.written[offset / 16] & bits(offset, size) != 0 {
                let text = format!("uninitialised global memory: offset {offset} of {} bytes", allocation.size);
                return Err(Code::LaunchFailed.in_lane(lane, text));
            }
            if let Some(stamps) = allocation.stamps.get(offset / 4..(offset + size).div_ceil(4))
                && let Some(&stamp) = stamps.iter().find(|&&stamp| order.races(stamp))
            {
                return Err(order.fault(stamp, lane, offset));
            }
            if std::mem::replace(&mut sector, addresses[lane] / SECTOR as u64) != sector {
                allocation.footprints[0].insert(offset / SECTOR);
            }
            data[lane] = sixteen(allocation.bytes(), offset);
        }
        self.waste[self.step] += count(&mut self.counters.loads, addresses, mask, width);
        Ok(())
    }

    pub(super) fn store_global(&mut self, addresses: &[u64; 32], mask: Mask, width: usize, data: &Data) -> Result {
        let order = self.global.order(self.warp.index);
        for lane in lanes(mask) {
            let (allocation, offset) = self.global.locate(addresses[lane], width, lane)?;
            if allocation.stamps.is_empty() {
                allocation.stamps = vec![0; allocation.size.div_ceil(4)];
            }
            // Threads may share a word, so narrower stores leave no stamp. They may also write equal values.
            for word in offset / 4..offset / 4 + width / 4 {
                let stamp = std::mem::replace(&mut allocation.stamps[word], order.own);
                if order.races(stamp) && allocation.bytes()[word * 4..][..4] != data[lane][word * 4 - offset..][..4] {
                    return Err(order.fault(stamp, lane, offset));
                }
            }
            allocation.written[offset / 16] |= bits(offset, width);
            allocation.footprints[1].insert(offset / SECTOR);
            put(allocation.bytes(), offset, &data[lane], width);
        }
        self.waste[self.step] += count(&mut self.counters.stores, addresses, mask, width);
        Ok(())
    }
}

#[inline(always)]
fn bits(offset: usize, size: usize) -> u16 {
    (((1u32 << size) - 1) << (offset % 16)) as u16
}

/// Counts one request, and returns the sectors that it takes beyond the fewest that could hold its bytes.
fn count(traffic: &mut Traffic, addresses: &[u64; 32], mask: Mask, width: usize) -> u64 {
    if mask == 0 {
        return 0;
    }
    let mut sorted = *addresses;
    if mask != !0 {
        lanes(mask).enumerate().for_each(|(index, lane)| sorted[index] = addresses[lane]);
    }
    let sorted = &mut sorted[..mask.count_ones() as usize];
    sorted.sort_unstable();
    let (mut distinct, mut sectors) = (1, 1);
    for pair in sorted.windows(2) {
        distinct += u64::from(pair[0] != pair[1]);
        sectors += u64::from(pair[0] ^ pair[1] >= SECTOR as u64);
    }
    let bytes = distinct * width as u64;
    let ideal = bytes.div_ceil(SECTOR as u64);
    traffic.requests += 1;
    traffic.sectors += sectors;
    traffic.ideal_sectors += ideal;
    traffic.bytes += bytes;
    traffic.bytes_by_width[width.ilog2() as usize] += bytes;
    sectors - ideal
}
