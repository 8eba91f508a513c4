//! The Onrush artifact format and the plans in it.
//!
//! This is the one crate that the compiler and the runtime share. It depends on neither.

mod condition;
mod dtype;
mod manifest;
mod plan;

pub use condition::{Condition, Fragment, Requirement};
pub use dtype::DType;
pub use manifest::*;
pub use plan::*;
