//! Memory that takes no more than its size, and none until it is touched.

use memmap2::{MmapOptions, MmapRaw};

use crate::Error;
use crate::execute::Address;

const HUGE_PAGE: usize = 2 << 20;

/// Starts at a page.
#[derive(Debug)]
pub(super) struct Region {
    mapping: MmapRaw,
    start: usize,
}

impl Region {
    pub fn new(bytes: u64) -> Result<Self, Error> {
        let out_of_memory = || Error::OutOfMemory { bytes: bytes as usize };
        let padded =
            usize::try_from(bytes).ok().and_then(|bytes| bytes.checked_add(HUGE_PAGE)).ok_or_else(out_of_memory)?;
        let mapping = MmapRaw::from(MmapOptions::new().len(padded).map_anon().map_err(|_| out_of_memory())?);
        let start = mapping.as_ptr().align_offset(HUGE_PAGE);
        // Only the huge pages that lie wholly inside. A disk fills them several times as fast as small ones.
        #[cfg(target_os = "linux")]
        {
            mapping.advise(memmap2::Advice::NoHugePage).ok();
            mapping.advise_range(memmap2::Advice::HugePage, start, bytes as usize / HUGE_PAGE * HUGE_PAGE).ok();
        }
        Ok(Self { mapping, start })
    }

    pub fn at(&self, offset: u64) -> Address {
        Address(self.mapping.as_mut_ptr().wrapping_add(self.start + offset as usize))
    }
}

/// Returns to the system what the allocator holds on to, such as the remains of parsing a tokenizer.
pub(super) fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
