//! The Onrush artifact format and the plans in it.
//!
//! This is the one crate that the compiler and the runtime share. It depends on neither.

mod atomic_file;
mod budget;
mod collective;
mod condition;
mod container;
mod decode;
mod dtype;
mod error;
mod evaluate;
mod format;
mod host_steps;
mod index;
mod interface;
mod litter;
mod manifest;
mod mapping;
mod plan;
mod print;
mod read;
mod source;
mod state;
mod verify;
mod write;

pub use atomic_file::AtomicFile;
pub use budget::*;
pub use collective::{Collective, Exchange, Group, Message};
pub use condition::{Condition, Fragment, Requirement};
pub use container::Container;
pub use dtype::DType;
pub use error::ReadError;
pub use evaluate::{DimValues, floor_div};
pub use format::{FORMAT_VERSION, MAGIC, WEIGHT_ALIGNMENT, WEIGHT_SLACK};
pub use index::{Index, Part};
pub use interface::{DefaultValue, Extent, ModelInfo, Port};
pub use litter::Litter;
pub use manifest::*;
pub use plan::*;
pub use read::Artifact;
pub use state::*;
pub use verify::{MAX_NESTING, VerifyError};
pub use write::{Contents, NewPart, Written, write, write_one};
