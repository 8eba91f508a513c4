//! Buffers that the caller lends for outputs, so that kernels write them in place.

use std::ptr::NonNull;

use onrush_artifact::State;

use super::Address;
use crate::memory::Block;

/// Each is an output's position, and the start and the size of its buffer.
#[derive(Debug, Default)]
pub(crate) struct Loans(Vec<(usize, Address, usize)>);

impl Loans {
    /// # Safety
    /// As for [`Session::with_output_buffers`](crate::Session::with_output_buffers).
    pub unsafe fn lend(&mut self, buffers: &[(usize, *mut [u8])]) {
        self.0.extend(buffers.iter().map(|&(output, bytes)| (output, Address(bytes.cast()), bytes.len())));
    }

    pub fn end(&mut self) {
        self.0.clear();
    }

    /// A state outlives the call, and kernels may look at the first element of an empty output, so neither borrows.
    pub fn block(&self, output: u32, bytes: usize, states: &[State]) -> Option<Block> {
        let &(_, start, capacity) = self.0.iter().find(|loan| loan.0 == output as usize)?;
        let fits = (1..=capacity).contains(&bytes) && states.iter().all(|state| state.output != output);
        // SAFETY: the lender vouches for the memory. A block that a failed run leaves behind is never looked into,
        // because a plan allocates each output before it uses it.
        NonNull::new(start.0).filter(|_| fits).map(|start| unsafe { Block::borrowed(start, bytes) })
    }
}
