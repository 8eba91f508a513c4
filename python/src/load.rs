//! Loading a model, with the GIL released.

use std::path::PathBuf;

use onrush_artifact::Size;
use onrush_runtime::LoadOptions;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::compiler;
use crate::errors::{InvalidArgument, of_runtime};
use crate::session::Session;

#[derive(FromPyObject)]
pub enum Source {
    Bytes(PyBackedBytes),
    File(PathBuf),
}

/// The keywords are those of `compile`. Their budgets apply to an artifact too.
#[pyfunction]
pub fn load(
    source: Source,
    keywords: &Bound<'_, PyAny>,
    spill_dir: Option<PathBuf>,
    threads: usize,
    device: Option<&str>,
) -> PyResult<Session> {
    let budget = |name| size(name, keywords.get_item(name)?.extract()?);
    let mut options = LoadOptions::default();
    options.device = device.map(str::parse).transpose().map_err(of_runtime)?;
    (options.memory_budget, options.device_memory_budget) = (budget("memory_budget")?, budget("device_memory_budget")?);
    options.spill_dir = spill_dir;
    Ok(Session::new(compiler::load(&source, keywords, options)?, threads))
}

/// The bytes that a keyword's text, such as `64MiB`, stands for.
pub fn size(keyword: &str, text: Option<String>) -> PyResult<Option<u64>> {
    let Some(text) = text else { return Ok(None) };
    let Size(bytes) =
        text.parse().map_err(|cause| InvalidArgument::new_err(format!("{keyword} is {text:?}: {cause}")))?;
    Ok(Some(bytes))
}

/// Raises, with the reason, unless this GPU can run models.
#[pyfunction]
pub fn check_gpu(py: Python<'_>, index: u32) -> PyResult<()> {
    py.detach(|| onrush_runtime::cuda_target(index)).map(drop).map_err(of_runtime)
}
