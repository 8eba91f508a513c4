//! Runs plans on an NVIDIA GPU, through the driver alone.
//!
//! A model has a [`Program`]: its kernels and weights on the device. A session has a [`Workspace`]: one arena, a stream
//! for kernels and another for copies. The ranks of a sharded model also have [`Peers`]. Two rules hold throughout:
//!
//! - Each function that this module exports makes the model's context current for as long as it runs, and then restores
//!   the caller's. The functions below them assume that it is current.
//! - No work is under way between those calls, whether they succeed or fail. So anything may be dropped or sent to
//!   another thread.

mod arena;
mod buffers;
mod checks;
mod driver;
mod execute;
mod gpu;
mod handles;
mod link;
mod memory;
mod nccl;
mod peers;
mod program;
mod queue;
mod streaming;
mod weights;
mod workspace;

pub(crate) use execute::execute;
pub use gpu::cuda_target;
pub(crate) use gpu::{Gpu, capability};
pub(crate) use memory::Memory;
pub(crate) use nccl::connect;
pub(crate) use peers::Peers;
pub(crate) use program::Program;
pub(crate) use workspace::Workspace;
