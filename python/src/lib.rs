//! The native part of the Python package. `onrush/_native.pyi` states its interface, which is private to the package.

mod compiler;
mod errors;
mod generate;
mod session;
mod stream;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::compiler::{Options, check_gpu, compile, emit, load, load_bytes};
    #[pymodule_export]
    use crate::generate::{Generation, Generator};
    #[pymodule_export]
    use crate::session::{Memory, Session};
    #[pymodule_export]
    use crate::stream::Stream;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
