//! The intermediate representations of the Onrush compiler.
//!
//! A [`Model`] holds [`Graph`]s of a few tensor [`Op`]s. Sizes are symbolic [`Dim`]s and constants are lazy
//! [`Weight`]s. Passes rewrite graphs, then group their ops into kernels for a [`Target`].

pub mod dim;
mod elementwise;
mod fingerprint;
pub mod graph;
pub mod interpret;
pub mod kernel;
mod model;
mod scalar;
mod target;
mod tensor;
mod weight;

pub use dim::{Dim, Symbol, SymbolKind};
pub use graph::{Graph, Node, Op, Type, Value};
pub use model::{Input, Model, Variant};
pub use onrush_artifact::{self as artifact, DType, Extent, Fragment, Group, MAX_ELEMENTS, ModelInfo};
pub use scalar::{Binary, Reducer, Scalar, ScalarOp, Unary};
pub use target::{Architecture, Cpu, Gpu, Target, UnknownTarget};
pub use tensor::Tensor;
pub use weight::{Encoding, Pattern, Quantized, Sparsity, Weight};

/// A statement about sizes.
pub type Condition = onrush_artifact::Condition<Dim>;
/// A statement about sizes that valid inputs make true, with the error for those that do not.
pub type Requirement = onrush_artifact::Requirement<Dim>;
