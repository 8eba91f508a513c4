//! Bank conflicts.
//!
//! Shared memory serves 128 bytes at a time, four from each of 32 banks. So a request goes in phases: the whole warp
//! for accesses of up to four bytes, half of it for eight, and a quarter for sixteen. A phase takes one wavefront for
//! each distinct word that it wants from its busiest bank.

use super::{Block, Mask, lanes};

impl Block<'_> {
    pub(super) fn count_banks(&mut self, addresses: &[u64; 32], mask: Mask, width: usize) {
        // An aligned access covers one group of adjacent banks, so groups can stand for banks.
        let shift = width.max(4).ilog2();
        let groups = 128usize >> shift;
        for first in (0..32).step_by(groups) {
            let phase = mask & (!0 >> (32 - groups)) << first;
            let (mut wanted, mut used, mut clash) = ([0; 32], 0u32, false);
            for lane in lanes(phase) {
                let unit = (addresses[lane] >> shift) as u32;
                let group = unit as usize & (groups - 1) & 31;
                clash |= (used >> group & 1 == 1) & (wanted[group] != unit);
                (wanted[group], used) = (unit, used | 1 << group);
            }
            let conflicts = if clash { wavefronts(addresses, phase, shift) - 1 } else { 0 };
            self.counters.shared_wavefronts += u64::from(phase != 0) + conflicts;
            self.counters.bank_conflicts += conflicts;
            self.waste[self.step] += conflicts;
        }
    }
}

fn wavefronts(addresses: &[u64; 32], phase: Mask, shift: u32) -> u64 {
    let mut depths = [0; 32];
    for lane in lanes(phase) {
        let unit = addresses[lane] >> shift;
        if !lanes(phase & ((1 << lane) - 1)).any(|earlier| addresses[earlier] >> shift == unit) {
            depths[unit as usize % (128 >> shift)] += 1;
        }
    }
    depths.into_iter().max().unwrap_or(1)
}
