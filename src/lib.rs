//! An ahead-of-time compiler for ONNX models.
//!
//! [`compile`] turns a model into an artifact, which [`runtime`] loads and runs. [`load`] does both, through a cache.
//! [`generate`] makes text with a decoder.

#![deny(missing_docs)]

mod budget;
mod cache;
#[doc(hidden)]
pub mod cluster;
mod companions;
mod draft;
mod error;
mod options;
mod output;
#[doc(hidden)]
pub mod pipeline;
mod report;
mod shard;
#[doc(hidden)]
pub mod sizes;
mod source;
mod text;
#[doc(hidden)]
pub mod verify;

use std::path::Path;

#[doc(hidden)]
pub use cache::compile_temporary;
pub use cache::{is_artifact, load, load_bytes};
pub use cluster::{Candidate, Choice, Cluster};
pub use error::Error;
#[doc(hidden)]
pub use onrush_artifact::Size;
pub use onrush_generate as generate;
pub use onrush_ir::Target;
pub use onrush_runtime as runtime;
pub use options::{Options, Pass, Progress, Prune, Stage, Weights};
pub use report::{Loss, Offload, Part, Report};
pub use shard::Shard;
use source::Source;

/// Compiles an ONNX model to an artifact. An earlier file at `output` stays untouched unless this succeeds.
pub fn compile(model: impl AsRef<Path>, output: impl AsRef<Path>, options: &Options) -> Result<Report, Error> {
    let (model, output) = (model.as_ref(), output.as_ref());
    output::check(model, output)?;
    compile_source(Source::File(model), output, options)
}

/// Compiles an ONNX model as far as `stage`, and writes that stage as text files in `folder`. The text is for people,
/// and may change in any release.
pub fn emit(model: impl AsRef<Path>, stage: Stage, folder: impl AsRef<Path>, options: &Options) -> Result<(), Error> {
    let model = Source::File(model.as_ref());
    text::emit(model.import(options)?, &companions::read(model), stage, folder.as_ref(), options)
}

fn compile_source(model: Source, output: &Path, options: &Options) -> Result<Report, Error> {
    pipeline::compile_with(model.import(options)?, &companions::read(model), output, options)
}
