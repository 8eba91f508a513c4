//! Device memory that grows, as a [`Block`](crate::memory::Block) does on the host.

use super::handles::{Address, Allocation, Stream};
use crate::Error;

/// The bytes of a state.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    allocation: Option<Allocation>,
    len: usize,
}

impl Memory {
    pub fn len(&self) -> usize {
        self.len
    }

    /// There is none until it has had a length.
    pub(super) fn address(&self) -> Option<Address> {
        self.allocation.as_ref().map(Allocation::address)
    }

    pub(super) fn serial(&self) -> u64 {
        self.allocation.as_ref().map_or(0, |allocation| allocation.serial)
    }

    /// Sets the length. The contents become arbitrary. Only `stream` may have work that uses them.
    pub(super) fn resize(&mut self, len: usize, stream: &Stream) -> Result<(), Error> {
        if len > self.capacity() {
            // A state that has outgrown its room will do so again.
            let room = if self.allocation.is_some() { len.saturating_add(len / 2) } else { len };
            stream.synchronize()?;
            *self = Self::default();
            self.allocation = Some(allocate(len, room, stream)?);
        }
        self.len = len;
        Ok(())
    }

    /// Makes the length at least `len`, and keeps the contents. The room doubles, so each byte moves about once.
    pub(super) fn grow(&mut self, len: usize, stream: &Stream) -> Result<(), Error> {
        if len > self.capacity() {
            let larger = allocate(len, len.saturating_mul(2), stream)?;
            if let Some(address) = self.address() {
                stream.copy(address, larger.address(), self.len)?;
                stream.synchronize()?;
            }
            self.allocation = Some(larger);
        }
        self.len = self.len.max(len);
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.allocation.as_ref().map_or(0, |allocation| allocation.bytes)
    }
}

fn allocate(needed: usize, wanted: usize, stream: &Stream) -> Result<Allocation, Error> {
    Allocation::new(stream.context(), wanted).or_else(|_| Allocation::new(stream.context(), needed))
}
