//! Loads and runs models compiled by Onrush. This crate does not depend on the compiler or on LLVM.
//!
//! ```no_run
//! use onrush_runtime::{Model, Session, TensorView};
//!
//! let model = Model::load("digits.rush")?;
//! let mut session = Session::new(&model);
//! let pixels = [0.0_f32; 64];
//! let outputs = session.run(&[("image", TensorView::new(&[1, 1, 8, 8], &pixels)?)])?;
//! println!("{:?}", outputs[0].as_slice::<f32>()?);
//! # Ok::<(), onrush_runtime::Error>(())
//! ```
//!
//! A [`Model`] is immutable and shared between threads. A [`Session`] owns the memory of one run at a time, and the
//! state that [`Session::step`] carries.
//!
//! An artifact holds machine code. Load only those that you would trust as a shared library.

#![deny(missing_docs)]

mod choose;
mod code;
mod cpu;
mod cuda;
mod error;
mod execute;
mod inputs;
mod memory;
mod model;
mod offload;
mod options;
mod perf_map;
mod profile;
#[doc(hidden)]
pub mod ranks;
mod session;
mod spill;
mod state;
mod tensor;
mod threads;
#[doc(hidden)]
pub mod trace;

#[doc(hidden)]
pub use cuda::cuda_target;
pub use error::Error;
#[doc(no_inline)]
pub use half::{bf16, f16};
pub use model::Model;
pub use onrush_artifact::{DType, Extent, ModelInfo, Port, ReadError};
pub use options::{Device, LoadOptions};
pub use profile::KernelProfile;
pub use session::Session;
pub use tensor::{Element, Tensor, TensorView};
pub use threads::Threads;
