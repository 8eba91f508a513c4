//! The native part of the Python package. `onrush/_native.pyi` states its interface, which is private to the package.

#[cfg_attr(not(feature = "compiler"), path = "no_compiler.rs")]
mod compiler;
mod errors;
mod generate;
#[cfg(feature = "compiler")]
mod interrupt;
mod load;
mod session;
mod stream;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::compiler::compile;
    #[pymodule_export]
    use crate::generate::{Generation, Generator};
    #[pymodule_export]
    use crate::load::{check_gpu, load};
    #[pymodule_export]
    use crate::session::{Memory, Session};
    #[pymodule_export]
    use crate::stream::Stream;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
