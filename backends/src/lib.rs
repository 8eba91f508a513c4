//! Generates machine code for Onrush kernels through MLIR.
