//! Compiling. `no_compiler.rs` stands in for this module in the runtime-only wheel.

use std::path::PathBuf;

use onrush_runtime::{LoadOptions, Model};
use pyo3::prelude::*;

use crate::errors::{Error, InvalidArgument, InvalidModel, UnsupportedModel, of_runtime, of_system};
use crate::interrupt::interruptible;
use crate::load::{Source, size};

pyo3::import_exception!(onrush._errors, NeedsConstants);

/// The keywords of `onrush.compile`, as `_compile.py` puts them.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Keywords {
    targets: Vec<String>,
    dims: Vec<(String, i64, i64)>,
    weights: String,
    prune: Option<String>,
    states: Vec<(String, String)>,
    disable: Vec<String>,
    strict: bool,
    tf32: bool,
    memory_budget: Option<String>,
    device_memory_budget: Option<String>,
    shard: Option<String>,
    cluster: Option<PathBuf>,
    typical: Vec<(String, i64)>,
}

fn options(keywords: &Bound<'_, PyAny>) -> PyResult<onrush::Options> {
    let given: Keywords = keywords.extract()?;
    let mut options = onrush::Options::default();
    let target = |name: &String| name.parse().map_err(|error| InvalidArgument::new_err(format!("{error}")));
    let (first, others) = given.targets.split_first().ok_or_else(|| InvalidArgument::new_err("target is empty"))?;
    (options.target, options.other_targets) = (target(first)?, others.iter().map(target).collect::<PyResult<_>>()?);
    options.dims = given.dims.into_iter().map(|(name, low, high)| (name, low..=high)).collect();
    options.disabled = given.disable.iter().map(|name| name.parse()).collect::<Result<_, _>>().map_err(exception)?;
    options.weights = given.weights.parse().map_err(exception)?;
    options.prune = given.prune.as_deref().map(str::parse).transpose().map_err(exception)?;
    options.shard = given.shard.as_deref().map(str::parse).transpose().map_err(exception)?;
    options.cluster = given.cluster.as_deref().map(onrush::Cluster::read).transpose().map_err(exception)?;
    options.typical = given.typical;
    (options.states, options.strict, options.tf32) = (given.states, given.strict, given.tf32);
    options.memory_budget = size("memory_budget", given.memory_budget)?;
    options.device_memory_budget = size("device_memory_budget", given.device_memory_budget)?;
    Ok(options)
}

/// Writes an artifact, and tells what pruning and rounding have cost. With a stage, it writes that as text instead.
#[pyfunction]
pub fn compile(
    model: PathBuf,
    output: PathBuf,
    stage: Option<&str>,
    keywords: &Bound<'_, PyAny>,
) -> PyResult<Vec<String>> {
    let losses = interruptible(keywords.py(), options(keywords)?, |options| match stage {
        Some(stage) => onrush::emit(&model, stage.parse()?, &output, options).map(|()| vec![]),
        None => onrush::compile(&model, &output, options).map(|report| report.losses()),
    });
    losses?.map_err(exception)
}

/// Loads an artifact, or an ONNX model through the compile cache.
pub fn load(source: &Source, keywords: &Bound<'_, PyAny>, load: LoadOptions) -> PyResult<Model> {
    let mut options = options(keywords)?;
    options.load = load;
    let model = interruptible(keywords.py(), options, |options| match source {
        Source::Bytes(bytes) => onrush::load_bytes(bytes, options),
        Source::File(path) => onrush::load(path, options),
    });
    model?.map_err(exception)
}

fn exception(error: onrush::Error) -> PyErr {
    let message = error.to_string();
    match error {
        onrush::Error::Invalid(_) => InvalidModel::new_err(message),
        onrush::Error::Unsupported(_) => UnsupportedModel::new_err(message),
        onrush::Error::NeedsConstants { inputs, .. } => NeedsConstants::new_err((message, inputs)),
        onrush::Error::Options(_) => InvalidArgument::new_err(message),
        onrush::Error::Io { cause, .. } => of_system(&cause, message),
        onrush::Error::Runtime(error) => of_runtime(error),
        _ => Error::new_err(message),
    }
}
