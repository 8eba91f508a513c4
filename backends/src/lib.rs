//! Generates machine code for Onrush kernels through MLIR.
//!
//! | module | job |
//! |---|---|
//! | `mlir` | a typed builder of MLIR |
//! | `math` | elementary functions, in primitive operations |
//! | `element` | a kernel's expressions, for one element or a vector |
//! | [`cpu`] | the loops around them, and the way to machine code |

pub mod cpu;
mod element;
mod math;
mod mlir;

/// A kernel could not be compiled. That is a fault of the compiler, never of the model.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
