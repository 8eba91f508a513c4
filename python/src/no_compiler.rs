//! What the runtime-only wheel has in place of `compiler.rs`: it loads artifacts, and refuses the rest.

use std::path::PathBuf;

use onrush_runtime::{Error, LoadOptions, Model, ReadError};
use pyo3::prelude::*;

use crate::errors::{UnsupportedModel, of_runtime};
use crate::load::Source;

const ADVICE: &str = "the onrush-runtime package runs artifacts and has no compiler, so install the onrush package, \
                      or compile the model on another machine";

#[pyfunction]
pub fn compile(model: PathBuf, _output: PathBuf, _stage: Option<&str>, _keywords: &Bound<'_, PyAny>) -> PyResult<()> {
    Err(UnsupportedModel::new_err(format!("cannot compile {}: {ADVICE}", model.display())))
}

pub fn load(source: &Source, keywords: &Bound<'_, PyAny>, options: LoadOptions) -> PyResult<Model> {
    let model = keywords.py().detach(|| match source {
        Source::Bytes(bytes) => Model::from_bytes_with(bytes, &options),
        Source::File(path) => Model::load_with(path, &options),
    });
    model.map_err(|error| match error {
        Error::Artifact { cause: ReadError::NotAnArtifact(_), .. } => {
            UnsupportedModel::new_err(format!("{error}; {ADVICE}"))
        }
        error => of_runtime(error),
    })
}
