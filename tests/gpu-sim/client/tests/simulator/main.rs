//! The simulator's own tests: PTX that no compiler wrote, through the driver's C interface.

mod arithmetic;
mod counters;
mod faults;
mod gpu;
mod matrices;
mod nccl;
mod streams;
mod warps;
