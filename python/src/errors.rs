//! Turns errors into the package's exceptions.

use onrush_generate as generate;
use onrush_runtime::{self as runtime, ReadError};
use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyOSError};

pyo3::import_exception!(onrush._errors, Error);
pyo3::import_exception!(onrush._errors, InvalidArgument);
pyo3::import_exception!(onrush._errors, InvalidModel);
pyo3::import_exception!(onrush._errors, UnsupportedModel);

pub fn of_runtime(error: runtime::Error) -> PyErr {
    let message = error.to_string();
    match error {
        runtime::Error::Artifact { cause: ReadError::Io(cause), .. } => of_system(&cause, message),
        runtime::Error::Spill { cause, .. } => of_system(&cause, message),
        runtime::Error::Artifact { .. } => InvalidModel::new_err(message),
        runtime::Error::Unsupported(_) => UnsupportedModel::new_err(message),
        runtime::Error::Input(_) => InvalidArgument::new_err(message),
        runtime::Error::OutOfMemory { .. } | runtime::Error::OutOfDeviceMemory { .. } => {
            PyMemoryError::new_err(message)
        }
        _ => Error::new_err(message),
    }
}

pub fn of_generator(error: generate::Error) -> PyErr {
    match error {
        generate::Error::Unsupported(message) => UnsupportedModel::new_err(message),
        generate::Error::Input(message) => InvalidArgument::new_err(message),
        generate::Error::Runtime(error) => of_runtime(error),
        error => Error::new_err(error.to_string()),
    }
}

/// Python picks the subclass, such as `FileNotFoundError`, by the number.
pub fn of_system(cause: &std::io::Error, message: String) -> PyErr {
    match cause.raw_os_error() {
        Some(number) => PyOSError::new_err((number, message)),
        None => PyOSError::new_err(message),
    }
}
