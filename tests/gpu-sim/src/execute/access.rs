//! Loads and stores in each state space.

use super::{Block, Mask, each, lanes};
use crate::error::{Code, Result};
use crate::ptx::Space;

/// Where shared and local memory appear among generic addresses.
pub const SHARED_WINDOW: u64 = 1 << 60;
pub const LOCAL_WINDOW: u64 = 2 << 60;

/// The bytes that each lane loads or stores. Those past the access's width mean nothing.
pub type Data = [[u8; 16]; 32];

#[inline(always)]
pub(super) fn sixteen(bytes: &[u8], offset: usize) -> [u8; 16] {
    *bytes[offset..].first_chunk().expect("every memory ends in slack")
}

#[inline(always)]
pub(super) fn put(bytes: &mut [u8], offset: usize, data: &[u8; 16], width: usize) {
    match width {
        16 => bytes[offset..offset + 16].copy_from_slice(data),
        4 => bytes[offset..offset + 4].copy_from_slice(&data[..4]),
        _ => bytes[offset..offset + width].copy_from_slice(&data[..width]),
    }
}

#[inline(always)]
pub(super) fn check_alignment(addresses: &[u64; 32], mask: Mask, width: usize) -> Result {
    let odd = |address: u64| address & (width as u64 - 1) != 0;
    if !odd(addresses.iter().fold(0, |all, address| all | address)) {
        return Ok(());
    }
    match lanes(mask).find(|&lane| odd(addresses[lane])) {
        Some(lane) => {
            let text = format!("misaligned access: {width} bytes at {:#x}", addresses[lane]);
            Err(Code::MisalignedAddress.in_lane(lane, text))
        }
        None => Ok(()),
    }
}

/// The lanes whose generic addresses lie in each space, with their addresses there.
fn resolve(addresses: &[u64; 32], mask: Mask) -> impl Iterator<Item = (Space, [u64; 32], Mask)> {
    let inside =
        |window: u64| lanes(mask).fold(0, |all, at| all | Mask::from(addresses[at] >> 32 == window >> 32) << at);
    let (shared, local) = (inside(SHARED_WINDOW), inside(LOCAL_WINDOW));
    let global = mask & !shared & !local;
    [(Space::Shared, SHARED_WINDOW, shared), (Space::Local, LOCAL_WINDOW, local), (Space::Global, 0, global)]
        .into_iter()
        .filter(|&(.., mask)| mask != 0)
        .map(|(space, window, mask)| (space, each(|lane| addresses[lane].wrapping_sub(window)), mask))
}

impl Block<'_> {
    pub fn load(&mut self, space: Space, addresses: &[u64; 32], mask: Mask, width: usize, data: &mut Data) -> Result {
        check_alignment(addresses, mask, width)?;
        match space {
            Space::Global => self.load_global(addresses, mask, width, &[width as u32; 32], data),
            Space::Shared => {
                self.count_banks(addresses, mask, width);
                self.shared.load(addresses, mask, width, self.warp.index, false, data)
            }
            Space::Generic => resolve(addresses, mask)
                .try_for_each(|(space, addresses, mask)| self.load(space, &addresses, mask, width, data)),
            Space::Parameter => {
                for lane in lanes(mask) {
                    if addresses[lane].saturating_add(width as u64) > self.parameters.len() as u64 {
                        return Err(Code::IllegalAddress.in_lane(lane, "out of bounds: past the parameters"));
                    }
                    let bytes = &self.parameters[addresses[lane] as usize..][..width];
                    match width {
                        8 => data[lane][..8].copy_from_slice(&bytes[..8]),
                        _ => data[lane][..width].copy_from_slice(bytes),
                    }
                }
                Ok(())
            }
            _ => {
                self.counters.local_accesses += 1;
                for lane in lanes(mask) {
                    data[lane] = sixteen(&self.warp.local, self.local_offset(addresses[lane], width, lane)?);
                }
                Ok(())
            }
        }
    }

    pub fn store(&mut self, space: Space, addresses: &[u64; 32], mask: Mask, width: usize, data: &Data) -> Result {
        check_alignment(addresses, mask, width)?;
        match space {
            Space::Global => self.store_global(addresses, mask, width, data),
            Space::Shared => {
                self.count_banks(addresses, mask, width);
                lanes(mask).try_for_each(|lane| {
                    self.shared.store(addresses[lane], width, self.warp.index * 32 + lane, &data[lane])
                })
            }
            Space::Generic => resolve(addresses, mask)
                .try_for_each(|(space, addresses, mask)| self.store(space, &addresses, mask, width, data)),
            _ => {
                self.counters.local_accesses += 1;
                for lane in lanes(mask) {
                    let offset = self.local_offset(addresses[lane], width, lane)?;
                    put(&mut self.warp.local, offset, &data[lane], width);
                }
                Ok(())
            }
        }
    }

    /// Replaces each lane's value in turn by what `change` makes of the lane and the old value.
    pub fn update(
        &mut self,
        space: Space,
        addresses: &[u64; 32],
        mask: Mask,
        width: usize,
        change: &mut dyn FnMut(usize, u64) -> u64,
    ) -> Result {
        check_alignment(addresses, mask, width)?;
        if space == Space::Generic {
            return resolve(addresses, mask)
                .try_for_each(|(space, addresses, mask)| self.update(space, &addresses, mask, width, change));
        }
        let mut data = Data::default();
        for lane in lanes(mask) {
            let mut change = |old| u128::from(change(lane, u128::from_le_bytes(old) as u64)).to_le_bytes();
            if space == Space::Shared {
                self.shared.update(addresses[lane], width, self.warp.index * 32 + lane, &mut change)?;
            } else {
                self.load(space, addresses, 1 << lane, width, &mut data)?;
                data[lane] = change(data[lane]);
                self.store(space, addresses, 1 << lane, width, &data)?;
            }
        }
        Ok(())
    }

    fn local_offset(&self, address: u64, width: usize, lane: usize) -> Result<usize> {
        let size = self.local_bytes;
        if address.saturating_add(width as u64) > size as u64 {
            let text = format!("out of bounds: {width} bytes at offset {address} of {size} bytes of local memory");
            return Err(Code::IllegalAddress.in_lane(lane, text));
        }
        Ok(lane * size + address as usize)
    }
}
