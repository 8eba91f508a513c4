//! Aligned memory that is never zeroed, and whose allocation fails with an error.

use std::alloc::{self, Layout};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Mutex;

use crate::Error;

/// A cache line, and the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

const HUGE_PAGE: usize = 2 << 20;

/// A run of bytes with room to grow. Even an empty block has an aligned address.
#[derive(Debug)]
pub(crate) struct Block {
    start: NonNull<u8>,
    len: usize,
    /// 0 if the bytes are not the block's own.
    capacity: usize,
}

// SAFETY: a block owns its bytes, as a `Vec<u8>` does.
unsafe impl Send for Block {}
// SAFETY: as above. Writing through `as_ptr` is the business of whoever holds the block exclusively.
unsafe impl Sync for Block {}

impl Default for Block {
    fn default() -> Self {
        #[repr(align(64))]
        struct Line([u8; ALIGNMENT]);
        // Real memory, so that a kernel that looks at the first element of an empty buffer reads zeros.
        static EMPTY: Line = Line([0; ALIGNMENT]);
        Self { start: NonNull::from(&EMPTY.0).cast(), len: 0, capacity: 0 }
    }
}

impl Block {
    /// A block of `len` arbitrary bytes.
    pub fn new(len: usize) -> Result<Self, Error> {
        Self::with_capacity(len, capacity_for(len).ok_or(Error::OutOfMemory { bytes: len })?)
    }

    /// A block in memory that it does not free.
    ///
    /// # Safety
    /// The bytes must be writable, and otherwise unused, for as long as they are reached through the block.
    pub unsafe fn borrowed(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len, capacity: 0 }
    }

    fn with_capacity(len: usize, capacity: usize) -> Result<Self, Error> {
        let out_of_memory = || Error::OutOfMemory { bytes: len };
        let layout = layout(capacity).ok_or_else(out_of_memory)?;
        // SAFETY: no capacity is zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(out_of_memory)?;
        #[cfg(target_os = "linux")]
        if layout.align() == HUGE_PAGE {
            // Huge pages take one fault where small ones take 512, and spare the TLB in strided loops.
            // SAFETY: the range is ours and page-aligned, and the advice does not change its contents.
            unsafe { libc::madvise(start.as_ptr().cast(), capacity, libc::MADV_HUGEPAGE) };
        }
        Ok(Self { start, len, capacity })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Sets the length. The contents become arbitrary.
    pub fn resize(&mut self, len: usize) -> Result<(), Error> {
        if len > self.capacity || self.capacity == 0 {
            // Freeing first keeps the peak down.
            *self = Self::default();
            *self = Self::new(len)?;
        }
        self.len = len;
        Ok(())
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Makes the length at least `len`, and keeps the contents. The room doubles, so each byte moves about once.
    pub fn grow(&mut self, len: usize) -> Result<(), Error> {
        if len > self.capacity {
            self.move_to(Self::new(len.saturating_mul(2)).or_else(|_| Self::new(len))?);
        }
        self.len = self.len.max(len);
        Ok(())
    }

    /// Makes room for `capacity` bytes and no more, and keeps the contents.
    pub fn reserve(&mut self, capacity: usize) -> Result<(), Error> {
        if capacity > self.capacity {
            self.move_to(Self::with_capacity(capacity, capacity)?);
        }
        Ok(())
    }

    fn move_to(&mut self, mut larger: Self) {
        // SAFETY: the blocks are distinct, and both hold at least `self.len` bytes.
        unsafe { larger.start.copy_from_nonoverlapping(self.start, self.len) };
        larger.len = self.len;
        *self = larger;
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(layout) = layout(self.capacity).filter(|_| self.capacity > 0) {
            // SAFETY: `new` allocated the block with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}

/// Rounds up to one of four sizes per doubling, so that a buffer which grows a little with each run seldom moves, and
/// so that a freed block fits the next request. Pages that are never touched cost nothing.
fn capacity_for(len: usize) -> Option<usize> {
    let len = len.max(ALIGNMENT);
    len.checked_next_multiple_of(ALIGNMENT.max(1 << (len.ilog2() - 2)))
}

fn layout(capacity: usize) -> Option<Layout> {
    Layout::from_size_align(capacity, if capacity >= HUGE_PAGE { HUGE_PAGE } else { ALIGNMENT }).ok()
}

/// Keeps the memory of dropped outputs for the next run, which would otherwise fault every page in afresh.
///
/// It holds no more than the last run's outputs took, up to [`Self::MAX_BYTES`]. It never waits for its lock, so a
/// fork at any moment leaves it usable.
#[derive(Debug, Default)]
pub(crate) struct Recycler(Mutex<Shelf>);

#[derive(Debug, Default)]
struct Shelf {
    /// Oldest first.
    blocks: VecDeque<Block>,
    bytes: usize,
    limit: usize,
}

impl Recycler {
    const MAX_BYTES: usize = 256 << 20;
    /// The allocator reuses smaller blocks well enough.
    const MIN_BLOCK: usize = 16 << 10;

    pub fn take(&self, len: usize) -> Result<Block, Error> {
        let capacity = capacity_for(len);
        if len >= Self::MIN_BLOCK
            && let Ok(mut shelf) = self.0.try_lock()
            && let Some(index) = shelf.blocks.iter().position(|block| Some(block.capacity) == capacity)
            && let Some(mut block) = shelf.blocks.remove(index)
        {
            shelf.bytes -= block.capacity;
            block.len = len;
            return Ok(block);
        }
        Block::new(len)
    }

    pub fn give(&self, block: Block) {
        if block.capacity >= Self::MIN_BLOCK
            && let Ok(mut shelf) = self.0.try_lock()
            && block.capacity <= shelf.limit
        {
            shelf.bytes += block.capacity;
            shelf.blocks.push_back(block);
            shelf.trim();
        }
    }

    /// Makes room for blocks like these, and no more.
    pub fn expect(&self, blocks: &[Block]) {
        if let Ok(mut shelf) = self.0.try_lock() {
            shelf.limit = blocks.iter().map(|block| block.capacity).sum::<usize>().min(Self::MAX_BYTES);
            shelf.trim();
        }
    }
}

impl Shelf {
    fn trim(&mut self) {
        while self.bytes > self.limit
            && let Some(oldest) = self.blocks.pop_front()
        {
            self.bytes -= oldest.capacity;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_waste_at_most_a_quarter() {
        for len in [0, 1, 64, 65, 1000, 4097, 1 << 20, (3 << 20) + 1] {
            let block = Block::new(len).unwrap();
            assert!(block.as_ptr().addr().is_multiple_of(ALIGNMENT));
            assert!((len..=len + len / 4 + ALIGNMENT).contains(&block.capacity), "{len}: {}", block.capacity);
        }
        assert!(Block::default().as_ptr().addr().is_multiple_of(ALIGNMENT));
    }

    #[test]
    fn a_block_that_grows_by_small_steps_seldom_moves_and_keeps_its_bytes() {
        let (mut block, mut moves) = (Block::default(), 0);
        for len in 1..=100_000 {
            let before = block.as_ptr();
            block.grow(len).unwrap();
            moves += usize::from(block.as_ptr() != before);
            // SAFETY: the block is now this long.
            unsafe { block.as_ptr().add(len - 1).write(len as u8) };
        }
        block.grow(5).unwrap();
        // SAFETY: every byte has been written.
        let bytes = unsafe { std::slice::from_raw_parts(block.as_ptr(), block.len()) };
        assert!(bytes.iter().copied().eq((1..=100_000).map(|len| len as u8)));
        assert!(moves <= 12, "{moves}");
    }

    #[test]
    fn an_absurd_size_is_an_error() {
        for len in [1 << 60, i64::MAX as usize, usize::MAX] {
            assert!(matches!(Block::new(len), Err(Error::OutOfMemory { bytes }) if bytes == len));
        }
    }

    #[test]
    fn the_recycler_keeps_one_run_of_outputs() {
        let recycler = Recycler::default();
        let blocks = [(); 3].map(|()| Block::new(100_000).unwrap());
        let addresses = blocks.each_ref().map(Block::as_ptr);
        recycler.expect(&blocks[..2]);
        blocks.into_iter().for_each(|block| recycler.give(block));
        assert_eq!(recycler.0.lock().unwrap().blocks.len(), 2);

        let slightly_larger = recycler.take(101_000).unwrap();
        assert_eq!((slightly_larger.as_ptr(), slightly_larger.len()), (addresses[1], 101_000));
        recycler.expect(&[]);
        assert_eq!(recycler.0.lock().unwrap().bytes, 0);
    }
}
