//! Imports ONNX models as Onrush graphs.
//!
//! | module | job |
//! |---|---|
//! | `file` | Maps a model and its external data, and decodes the protobuf without copying weights |
//! | `import` | Walks the ONNX graph, once or more for each variant of the [`Model`] |
//! | `ops` | One short function per operator, in a file for its family |
//! | `builder` | The checked, numpy-like language that those functions are written in |
//!
//! No file makes the importer panic, and the same file and options give the same model.

#[macro_use]
mod error;
#[macro_use]
mod builder;
mod file;
mod import;
mod limits;
mod ops;
mod summary;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use bytes::Bytes;
pub use error::Error;
use file::ModelFile;
use onrush_ir::{Model, Tensor};
pub use summary::{Node, Port, Summary};

/// What to change about a model while importing it.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The sizes that dynamic dims may have, by the model's name for them, or as `input[axis]`.
    pub dims: BTreeMap<String, RangeInclusive<i64>>,
    /// Inputs to replace by these values. The imported model does not take them.
    pub constants: BTreeMap<String, Tensor>,
    /// Tensors of the main graph to return after the model's own outputs.
    pub extra_outputs: Vec<String>,
}

/// Imports a model file. Its weights stay mapped, so it must not change for as long as the result is in use.
pub fn import(path: &Path, options: &Options) -> Result<Model, Error> {
    import::import(&ModelFile::open(path)?, options)
}

/// Imports a model that is in memory. Having no folder, it can have no external data.
pub fn import_bytes(bytes: impl Into<Bytes>, options: &Options) -> Result<Model, Error> {
    import::import(&ModelFile::decode(bytes.into(), None)?, options)
}

/// Describes a model without importing it, even if it cannot be compiled.
pub fn describe(path: &Path) -> Result<Summary, Error> {
    Ok(Summary::of(&ModelFile::open(path)?.proto))
}

/// The files that hold a model's external data, each once and in order.
pub fn external_files(path: &Path) -> Result<Vec<PathBuf>, Error> {
    ModelFile::open(path)?.external_files()
}
