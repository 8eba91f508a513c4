//! A stand-in for NCCL, from its user guide. Each rank has a machine of its own, in a process or in a thread.
//!
//! A call, or a group of them, is one piece of work in its stream. When its turn comes, the rank tells each peer what it
//! is doing, and hears the same from them. So a call ends only once its peers have reached theirs, which is the most
//! that NCCL may demand, and ranks that disagree find out where NCCL would hang or corrupt memory.

mod call;
mod communicator;
mod elements;

pub use call::{Call, Kind, perform};
pub use communicator::{Communicator, Failure, unique_id};
pub use elements::Element;
