//! The special ways into and out of shared memory: `cp.async` and `ldmatrix`.

use super::access::check_alignment;
use super::{Block, Data, Mask, lanes};
use crate::error::{Code, Result};

/// One `cp.async` of a warp. Its bytes land as late as PTX allows: when their thread waits for their group.
pub struct AsyncCopy {
    pending: Mask,
    width: usize,
    groups: [u32; 32],
    targets: [u64; 32],
    data: Data,
}

impl Block<'_> {
    /// Each lane copies `sizes` bytes, and fills the rest of `width` with zeros.
    pub fn copy_async(
        &mut self,
        targets: &[u64; 32],
        sources: &[u64; 32],
        mask: Mask,
        width: usize,
        sizes: &[u32; 32],
    ) -> Result {
        if let Some(lane) = lanes(mask).find(|&lane| sizes[lane] as usize > width) {
            return Err(Code::LaunchFailed.in_lane(lane, format!("a source size of {} bytes", sizes[lane])));
        }
        let reading = lanes(mask).fold(0, |reading, lane| reading | Mask::from(sizes[lane] > 0) << lane);
        check_alignment(targets, mask, width)?;
        check_alignment(sources, reading, width)?;
        let mut data = Data::default();
        self.load_global(sources, reading, width, sizes, &mut data)?;
        self.count_banks(targets, mask, width);
        for lane in lanes(mask) {
            if sizes[lane] < width as u32 {
                data[lane][sizes[lane] as usize..].fill(0);
            }
            self.shared.reserve(targets[lane], width, self.warp.index * 32 + lane)?;
        }
        let groups = self.warp.commits;
        self.warp.copies.push_back(AsyncCopy { pending: mask, width, groups, targets: *targets, data });
        Ok(())
    }

    pub fn commit_copies(&mut self, mask: Mask) {
        lanes(mask).for_each(|lane| self.warp.commits[lane] += 1);
    }

    /// Lands all committed groups but the newest `keep`.
    pub fn wait_for_copies(&mut self, mask: Mask, keep: u32) {
        for copy in &mut self.warp.copies {
            for lane in lanes(copy.pending & mask) {
                if copy.groups[lane] + keep < self.warp.commits[lane] {
                    self.shared.land(copy.targets[lane], copy.width, &copy.data[lane]);
                    copy.pending &= !(1 << lane);
                }
            }
        }
        self.warp.copies.retain(|copy| copy.pending != 0);
    }

    /// The rows of `count` 8x8 matrices, whose addresses the first lanes give.
    pub fn load_matrices(&mut self, addresses: &[u64; 32], count: usize, rows: &mut Data) -> Result {
        let mask = !0 >> (32 - 8 * count);
        check_alignment(addresses, mask, 16)?;
        self.count_banks(addresses, mask, 16);
        self.shared.load(addresses, mask, 16, self.warp.index, true, rows)
    }
}
