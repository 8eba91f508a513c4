//! The largest things that a model may hold. `docs/limits.md` lists them for users.

pub use onrush_ir::MAX_ELEMENTS;

/// The newest version of the default operator set.
pub const MAX_OPSET: i64 = 29;
/// The axes of one tensor.
pub const MAX_RANK: usize = 32;
/// Graphs inside graphs and functions inside functions, together.
pub const MAX_NESTING: usize = 24;
/// ONNX nodes, with each call of a local function counted as its body.
pub const MAX_NODES: usize = 1_000_000;
/// The inputs of the model.
pub const MAX_INPUTS: usize = 10_000;
/// The memory that the decoded protobuf may take, besides the weights.
pub const MAX_STRUCTURE_BYTES: usize = 400 << 20;
/// Nodes of our own graph that one variant may build, including those that are built and thrown away.
pub const MAX_BUILT_NODES: usize = 4_000_000;
/// Integers that an operator reads while compiling, and the tensors of a sequence whose length is known then.
pub const MAX_LIST: usize = 1 << 16;
/// The terms of the polynomial that gives a tensor's number of elements.
pub const MAX_TERMS: usize = 1 << 10;
/// The size of a sparse tensor once it is dense.
pub const MAX_DENSIFIED_BYTES: usize = 4 << 30;
