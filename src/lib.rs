//! An ahead-of-time compiler for ONNX models.
//!
//! [`compile`] turns a model into an artifact, which [`runtime`] loads and runs. [`load`] does both, through a cache.

mod cache;
mod error;
mod options;
mod output;
mod report;

use std::path::Path;

pub use cache::{is_artifact, load, load_bytes};
pub use error::Error;
pub use onrush_ir::Target;
pub use onrush_runtime as runtime;
pub use options::{Options, Pass, Progress, Stage};
pub use report::Report;

/// Where an ONNX model is.
#[derive(Clone, Copy)]
enum Source<'a> {
    File(&'a Path),
    Bytes(&'a [u8]),
}

/// Compiles an ONNX model to an artifact. An earlier file at `output` stays untouched unless this succeeds.
pub fn compile(model: &Path, output: &Path, options: &Options) -> Result<Report, Error> {
    output::check(model, output)?;
    compile_source(Source::File(model), output, options)
}

/// Compiles an ONNX model as far as `stage`, and writes that stage as text files in `folder`.
pub fn emit(_model: &Path, _stage: Stage, _folder: &Path, _options: &Options) -> Result<(), Error> {
    Err(Error::Internal("the pipeline is not connected".into()))
}

fn compile_source(_model: Source, _output: &Path, _options: &Options) -> Result<Report, Error> {
    Err(Error::Internal("the pipeline is not connected".into()))
}
