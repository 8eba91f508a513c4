//! A stand-in for NVIDIA's driver library, which interprets PTX and refuses whatever hardware would leave undefined.
//!
//! It follows the PTX ISA and the CUDA driver API documents, and knows nothing of the compiler that it tests.
//!
//! A call enters at `api`, and `driver` queues its work until the host waits. A module goes through `ptx` (text to
//! syntax) and `decode` (syntax to closures over a warp's 32 lanes), and `execute` runs it. `nccl` makes the same
//! library stand in for NCCL too.

mod api;
mod counters;
mod decode;
mod driver;
mod error;
mod execute;
mod memory;
mod nccl;
mod numbers;
mod ptx;
