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

    /// Sets the length. The contents become arbitrary. If it must move, it asks for `room` bytes.
    ///
    /// Here and below, only `stream` may have work that uses the contents.
    pub(super) fn resize(&mut self, len: usize, room: usize, stream: &Stream) -> Result<(), Error> {
        if len > self.capacity() {
            self.free(stream)?;
            self.allocation = Some(allocate(len, room, stream)?);
        }
        self.len = len;
        Ok(())
    }

    /// Makes the length at least `len`, and keeps the contents. If it must move, it asks for `room` bytes.
    pub(super) fn grow(&mut self, len: usize, room: usize, stream: &Stream) -> Result<(), Error> {
        if len > self.capacity() {
            let larger = allocate(len, room, stream)?;
            if let Some(address) = self.address() {
                stream.copy(address, larger.address(), self.len)?;
                stream.synchronize()?;
            }
            self.allocation = Some(larger);
        }
        self.len = self.len.max(len);
        Ok(())
    }

    pub(super) fn free(&mut self, stream: &Stream) -> Result<(), Error> {
        if self.allocation.is_some() {
            stream.synchronize()?;
        }
        *self = Self::default();
        Ok(())
    }

    pub(super) fn capacity(&self) -> usize {
        self.allocation.as_ref().map_or(0, |allocation| allocation.bytes)
    }
}

fn allocate(needed: usize, wanted: usize, stream: &Stream) -> Result<Allocation, Error> {
    Allocation::new(stream.context(), wanted.max(needed)).or_else(|_| Allocation::new(stream.context(), needed))
}
