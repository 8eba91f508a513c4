//! Copies between the host and the device, on a stream of their own.
//!
//! All bytes pass through one pinned buffer of two halves. The host fills or empties one half while the device copies
//! the other, so a tensor of any size takes little pinned memory and little more time than the slower of the two.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;

use super::gpu::Context;
use super::handles::{Address, Event, Pinned, Stream};
use crate::Error;
use crate::memory::{ALIGNMENT, Block};

/// Copying this much over PCIe takes ten times as long as starting the copy.
const HALF: usize = 1 << 20;

/// Gives the bytes of a piece that starts at an offset.
type Fill<'a> = dyn FnMut(usize, &mut [u8]) -> Result<(), Error> + 'a;

#[derive(Debug)]
pub(super) struct Link {
    pub stream: Stream,
    staging: Pinned,
    /// For each half, the end of the copies that used it before the other took over.
    released: [Event; 2],
    half: usize,
    /// The bytes of that half that copies may be using.
    used: usize,
    /// Orders this stream and another.
    fence: Event,
}

/// Memory of the host's that a download fills.
pub(super) struct Destination<'a> {
    start: *mut u8,
    len: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> From<&'a mut [u8]> for Destination<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), borrow: PhantomData }
    }
}

impl<'a> From<&'a mut Block> for Destination<'a> {
    fn from(block: &'a mut Block) -> Self {
        Self { start: block.as_ptr(), len: block.len(), borrow: PhantomData }
    }
}

impl Link {
    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        Ok(Self {
            stream: Stream::new(context)?,
            staging: Pinned::new(context, 2 * HALF)?,
            released: [Event::new(context)?, Event::new(context)?],
            half: 0,
            used: 0,
            fence: Event::new(context)?,
        })
    }

    /// Holds later copies back until the other stream's work so far is done.
    pub fn follow(&self, other: &Stream) -> Result<(), Error> {
        other.record(&self.fence)?;
        self.stream.follow(&self.fence)
    }

    /// Holds the other stream's later work back until the copies so far are done.
    pub fn precede(&self, other: &Stream) -> Result<(), Error> {
        self.stream.record(&self.fence)?;
        other.follow(&self.fence)
    }

    /// Starts a copy to the device.
    pub fn upload(&mut self, from: &[u8], to: Address) -> Result<(), Error> {
        self.upload_with(from.len(), to, &mut |offset, piece| {
            piece.copy_from_slice(&from[offset..][..piece.len()]);
            Ok(())
        })
    }

    /// Starts a copy of bytes that `fill` gives piece by piece.
    pub fn upload_with(&mut self, bytes: usize, to: Address, fill: &mut Fill) -> Result<(), Error> {
        let mut done = 0;
        while done < bytes {
            let (start, len) = self.reserve(bytes - done)?;
            // SAFETY: the piece is initialised, and no copy is using it.
            fill(done, unsafe { std::slice::from_raw_parts_mut(start, len) })?;
            // SAFETY: the piece is not handed out again until this copy is done.
            unsafe { self.stream.upload(start, to + done as u64, len) }?;
            done += len;
        }
        Ok(())
    }

    /// Fills each destination from its address, and returns when the stream has no more work.
    pub fn download<'a>(&mut self, parts: &mut dyn Iterator<Item = (Address, Destination<'a>)>) -> Result<(), Error> {
        // The pieces that are on their way, oldest first: each with its half, and its places there and in the end.
        let mut pieces = VecDeque::<(usize, *mut u8, *mut u8, usize)>::new();
        // SAFETY: the piece has arrived, and its destination is borrowed for the whole call.
        let deliver = |(_, from, to, len): (usize, *mut u8, *mut u8, usize)| unsafe { from.copy_to(to, len) };
        for (from, to) in parts {
            let mut done = 0;
            while done < to.len {
                let before = self.half;
                let (start, len) = self.reserve(to.len - done)?;
                while self.half != before
                    && let Some(piece) = pieces.pop_front_if(|piece| piece.0 == self.half)
                {
                    deliver(piece);
                }
                // SAFETY: the piece is not read, or handed out again, until this copy is done.
                unsafe { self.stream.download(from + done as u64, start, len) }?;
                pieces.push_back((self.half, start, to.start.wrapping_add(done), len));
                done += len;
            }
        }
        self.finish()?;
        pieces.into_iter().for_each(deliver);
        Ok(())
    }

    /// Waits for all the copies.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.stream.synchronize()?;
        self.used = 0;
        Ok(())
    }

    /// Up to `wanted` bytes of staging that no copy is using. To get them it may move on to the other half, and wait
    /// for the copies that used that.
    fn reserve(&mut self, wanted: usize) -> Result<(*mut u8, usize), Error> {
        if self.used == HALF {
            self.stream.record(&self.released[self.half])?;
            self.released[1 - self.half].synchronize()?;
            (self.half, self.used) = (1 - self.half, 0);
        }
        let (offset, len) = (self.half * HALF + self.used, wanted.min(HALF - self.used));
        self.used += len.next_multiple_of(ALIGNMENT);
        Ok((self.staging.as_ptr().wrapping_add(offset), len))
    }
}
