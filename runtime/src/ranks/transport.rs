//! What the runtime asks of whatever carries data between ranks.

use onrush_artifact::{DType, Group};

use crate::Error;

/// Connects this rank to the others of its job.
///
/// The members of a group start its transfers in the same order, and messages between two ranks arrive in the order in
/// which they were started. Sizes have no limit. A failure of another rank is an error of any method, or ends the
/// process.
pub trait Transport: Send {
    fn rank(&self) -> u32;

    fn ranks(&self) -> u32;

    /// Prepares for all-reduces and all-gathers among a group. All ranks open the same groups in the same order. The
    /// group of all ranks is open from the start.
    fn open(&mut self, _group: Group) {}

    /// Starts a transfer, without waiting for any other rank.
    ///
    /// # Safety
    /// Until [`finish`](Self::finish) or [`abandon`](Self::abandon) returns, the memory stays valid, nothing else writes
    /// it, and nothing else reads the part that is received into.
    unsafe fn start(&mut self, group: Group, transfer: Transfer) -> Result<Ticket, Error>;

    /// Moves the transfers in flight along, without waiting. It is called after every kernel.
    fn progress(&mut self) -> Result<(), Error>;

    /// Returns when this rank's part in a transfer is done.
    fn finish(&mut self, ticket: Ticket) -> Result<(), Error>;

    /// Fails the whole job. No transfer touches its memory afterwards, and no other method is called.
    fn abandon(&mut self, cause: &Error);
}

/// Names a transfer that is in flight.
pub type Ticket = u64;

#[derive(Debug)]
pub enum Transfer {
    /// Adds the members' data in place, so that all get the same bits. It is aligned to its elements.
    AllReduce { data: *mut [u8], dtype: DType },
    /// `sizes` has the bytes of each member's part of `to`.
    AllGather { from: *const [u8], to: *mut [u8], sizes: Vec<usize> },
    /// Gives every member the data of the first, which is only read.
    Broadcast { data: *mut [u8] },
    /// Ends when every member has started it.
    Barrier,
    /// Each with the index of its peer in the group.
    Messages { send: Option<(u32, *const [u8])>, receive: Option<(u32, *mut [u8])> },
}
