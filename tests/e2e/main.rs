//! End-to-end tests. They are modules of one binary, because each binary that links LLVM is slow to build.

mod cli;
mod cluster;
mod gpu;
mod kernels;
mod limits;
mod models;
mod random_graphs;
mod ranks;
mod stages;
mod verify;
