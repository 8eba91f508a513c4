//! Compiling and loading. Each releases the GIL.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::errors::{InvalidArgument, of_compiler, of_runtime};
use crate::session::Session;

#[pyclass(frozen, module = "onrush._native")]
pub struct Options(onrush::Options);

#[pymethods]
impl Options {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are the keywords of `onrush.compile`")]
    fn new(
        target: &str,
        dims: Vec<(String, i64, i64)>,
        weights: &str,
        prune: Option<&str>,
        states: Vec<(String, String)>,
        disable: Vec<String>,
        strict: bool,
        tf32: bool,
    ) -> PyResult<Self> {
        let mut options = onrush::Options::default();
        options.target = target.parse().map_err(|error| InvalidArgument::new_err(format!("{error}")))?;
        options.dims = dims.into_iter().map(|(name, low, high)| (name, low..=high)).collect();
        options.disabled = disable.iter().map(|name| name.parse()).collect::<Result<_, _>>().map_err(of_compiler)?;
        options.weights = weights.parse().map_err(of_compiler)?;
        options.prune = prune.map(str::parse).transpose().map_err(of_compiler)?;
        options.states = states;
        options.strict = strict;
        options.tf32 = tf32;
        Ok(Self(options))
    }

    /// The budgets to compile for, or to load an artifact with.
    fn with_budgets(&self, host: Option<&str>, device: Option<&str>) -> PyResult<Self> {
        let bytes = |name: &str, size: Option<&str>| {
            let refuse = |problem| InvalidArgument::new_err(format!("{name} is {:?}: {problem}", size.unwrap_or("")));
            size.map(|size| size.parse().map(|onrush::Size(bytes)| bytes)).transpose().map_err(refuse)
        };
        let (host, device) = (bytes("memory_budget", host)?, bytes("device_memory_budget", device)?);
        let mut options = self.0.clone();
        (options.memory_budget, options.load.memory_budget) = (host, host);
        (options.device_memory_budget, options.load.device_memory_budget) = (device, device);
        Ok(Self(options))
    }

    fn with_spill_dir(&self, folder: PathBuf) -> Self {
        let mut options = self.0.clone();
        options.load.spill_dir = Some(folder);
        Self(options)
    }
}

impl Options {
    fn on(&self, device: Option<&str>) -> PyResult<onrush::Options> {
        let mut options = self.0.clone();
        options.load.device = device.map(str::parse).transpose().map_err(of_runtime)?;
        Ok(options)
    }
}

/// Tells what pruning and rounding have cost.
#[pyfunction]
pub fn compile(py: Python<'_>, model: PathBuf, output: PathBuf, options: &Options) -> PyResult<Vec<String>> {
    py.detach(|| onrush::compile(&model, &output, &options.0)).map(|report| report.losses()).map_err(of_compiler)
}

#[pyfunction]
pub fn emit(py: Python<'_>, model: PathBuf, stage: &str, folder: PathBuf, options: &Options) -> PyResult<()> {
    py.detach(|| onrush::emit(&model, stage.parse()?, &folder, &options.0)).map_err(of_compiler)
}

#[pyfunction]
pub fn load(
    py: Python<'_>,
    path: PathBuf,
    options: &Options,
    device: Option<&str>,
    threads: usize,
) -> PyResult<Session> {
    let options = options.on(device)?;
    py.detach(|| onrush::load(&path, &options)).map(|model| Session::new(model, threads)).map_err(of_compiler)
}

#[pyfunction]
pub fn load_bytes(
    py: Python<'_>,
    bytes: &[u8],
    options: &Options,
    device: Option<&str>,
    threads: usize,
) -> PyResult<Session> {
    let options = options.on(device)?;
    py.detach(|| onrush::load_bytes(bytes, &options)).map(|model| Session::new(model, threads)).map_err(of_compiler)
}

/// Raises, with the reason, unless this GPU can run models.
#[pyfunction]
pub fn check_gpu(py: Python<'_>, index: u32) -> PyResult<()> {
    py.detach(|| onrush::runtime::cuda_target(index)).map(drop).map_err(of_runtime)
}
