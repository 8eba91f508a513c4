//! Running. Tensors cross the boundary as a dtype's name, a shape and a buffer of bytes, and are never copied.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use onrush_runtime::{self as runtime, DType, Model, Tensor, TensorView, Threads};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::{IntoPyObject, ffi};

use crate::errors::{InvalidArgument, of_generator, of_runtime};
use crate::generate::Generator;
use crate::stream::Stream;

/// A model that any number of Python threads may run at once.
#[pyclass(frozen, module = "onrush._native")]
pub struct Session {
    model: Model,
    threads: Threads,
    /// One for each call that was ever under way at the same time. It is locked only under the GIL, so never in a fork.
    idle: Mutex<Vec<runtime::Session>>,
}

#[derive(IntoPyObject)]
struct Port<'a> {
    name: &'a str,
    dtype: &'static str,
    /// The least size, the greatest, and the name.
    shape: Vec<(i64, i64, Option<&'a str>)>,
    has_default: bool,
}

#[derive(IntoPyObject)]
struct Metadata<'a> {
    producer_name: &'a str,
    graph_name: &'a str,
    graph_description: &'a str,
    domain: &'a str,
    description: &'a str,
    version: i64,
    custom_metadata_map: &'a BTreeMap<String, String>,
}

#[derive(FromPyObject)]
pub struct Input(PyBackedStr, PyBackedStr, Vec<usize>, PyBuffer<u8>);

impl Session {
    pub fn new(model: Model, threads: usize) -> Self {
        Self { model, threads: Threads::new(threads), idle: Mutex::default() }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<runtime::Session>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Session {
    fn inputs(&self) -> Vec<Port<'_>> {
        self.model.inputs().iter().map(Port::of).collect()
    }

    fn outputs(&self) -> Vec<Port<'_>> {
        self.model.outputs().iter().map(Port::of).collect()
    }

    fn device(&self) -> String {
        self.model.device().to_string()
    }

    fn metadata(&self) -> Metadata<'_> {
        let info = self.model.info();
        Metadata {
            producer_name: &info.producer,
            graph_name: &info.graph_name,
            graph_description: &info.graph_description,
            domain: &info.domain,
            description: &info.description,
            version: info.version,
            custom_metadata_map: &info.properties,
        }
    }

    fn run(&self, py: Python<'_>, inputs: Vec<Input>) -> PyResult<Vec<Output>> {
        let views = inputs.iter().map(Input::view).collect::<PyResult<Vec<_>>>()?;
        let session = self.idle().pop();
        let mut session = session.unwrap_or_else(|| runtime::Session::with_threads(&self.model, self.threads.clone()));
        let outputs = py.detach(|| session.run(&views));
        self.idle().push(session);
        Ok(outputs.map_err(of_runtime)?.into_iter().map(output).collect())
    }

    /// The names of each state's input and output.
    fn states(&self) -> Vec<(&str, &str)> {
        self.model.states().map(|(input, output)| (input.name.as_str(), output.name.as_str())).collect()
    }

    fn stream(&self) -> Stream {
        Stream::new(runtime::Session::with_threads(&self.model, self.threads.clone()))
    }

    fn generator(&self, py: Python<'_>) -> PyResult<Generator> {
        let generator = py.detach(|| onrush_generate::Generator::with_threads(&self.model, self.threads.clone()));
        generator.map(Generator).map_err(of_generator)
    }
}

impl<'a> Port<'a> {
    fn of(port: &'a runtime::Port) -> Self {
        let shape = port.shape.iter().map(|extent| (extent.min, extent.max, extent.name.as_deref())).collect();
        Self { name: &port.name, dtype: port.dtype.name(), shape, has_default: port.has_default() }
    }
}

impl Input {
    pub fn view(&self) -> PyResult<(&str, TensorView<'_>)> {
        let Self(name, dtype, shape, buffer) = self;
        let refuse = |problem: &str| InvalidArgument::new_err(format!("input '{name}' {problem}"));
        let dtype = DType::from_name(dtype).ok_or_else(|| refuse(&format!("has the unsupported dtype {dtype}")))?;
        let bytes = match buffer.as_slice_ptr() {
            _ if buffer.len_bytes() == 0 => &[],
            // SAFETY: the buffer keeps its memory in place while it lives. As with any function that releases the
            // GIL, the caller must not write to its arguments from another thread meanwhile.
            Some(bytes) => unsafe { bytes.as_ref() },
            None => return Err(refuse("is not contiguous")),
        };
        Ok((name, TensorView::from_bytes(dtype, shape, bytes).map_err(of_runtime)?))
    }
}

/// A shape and its elements.
pub type Output = (Vec<usize>, Memory);

pub fn output(tensor: Tensor) -> Output {
    (tensor.shape().to_vec(), Memory(tensor))
}

/// The bytes of an output, which a numpy array keeps alive as its base.
#[pyclass(module = "onrush._native")]
pub struct Memory(Tensor);

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes: *mut [u8] = this.try_borrow_mut()?.0.bytes_mut();
        // SAFETY: Python passes a view to fill. The view holds a reference to this object, and no Rust code uses or
        // frees the tensor's bytes before the object dies.
        let status =
            unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), bytes.cast(), bytes.len() as isize, 0, flags) };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }
}
