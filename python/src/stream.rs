//! Stepping a model that has state.

use std::sync::{Mutex, MutexGuard, TryLockError};

use onrush_runtime::Session;
use pyo3::prelude::*;

use crate::errors::{Error, of_runtime};
use crate::session::{Input, Output, output};

/// A session that keeps its state. It serves one call at a time.
#[pyclass(frozen, module = "onrush._native")]
pub struct Stream(Mutex<Session>);

impl Stream {
    pub fn new(session: Session) -> Self {
        Self(Mutex::new(session))
    }
}

/// Waiting under the GIL for a call that has released it would never end, and the order of steps would be chance.
pub fn exclusive<'a, T>(shared: &'a Mutex<T>, name: &str) -> PyResult<MutexGuard<'a, T>> {
    match shared.try_lock() {
        Ok(guard) => Ok(guard),
        Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => Err(Error::new_err(format!("another thread is using this {name}"))),
    }
}

#[pymethods]
impl Stream {
    fn step(&self, py: Python<'_>, inputs: Vec<Input>) -> PyResult<Vec<Output>> {
        let views = inputs.iter().map(Input::view).collect::<PyResult<Vec<_>>>()?;
        let session = &mut *exclusive(&self.0, "stream")?;
        Ok(py.detach(|| session.step(&views)).map_err(of_runtime)?.into_iter().map(output).collect())
    }

    fn reset(&self) -> PyResult<()> {
        exclusive(&self.0, "stream").map(|mut session| session.reset())
    }

    fn length(&self) -> PyResult<usize> {
        Ok(exclusive(&self.0, "stream")?.length())
    }

    fn truncate(&self, length: usize) -> PyResult<()> {
        exclusive(&self.0, "stream")?.truncate(length).map_err(of_runtime)
    }

    fn clone(&self) -> PyResult<Self> {
        exclusive(&self.0, "stream")?.try_clone().map(Self::new).map_err(of_runtime)
    }

    fn state(&self, name: &str) -> PyResult<Output> {
        exclusive(&self.0, "stream")?.state(name).map(output).map_err(of_runtime)
    }
}
