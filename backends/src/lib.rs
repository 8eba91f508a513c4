//! Generates machine code for Onrush kernels through MLIR.

pub mod math;
