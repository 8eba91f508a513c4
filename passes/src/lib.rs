//! The passes that take an Onrush graph to kernels and a plan.

mod access;
mod axes;
mod encode;
mod estimate;
mod experts;
mod fold;
mod fusion;
mod layout;
mod lower;
mod memory;
mod offload;
pub mod parallel;
mod quantize;
mod share;
mod simplify;
#[cfg(test)]
mod sketch;
mod sparsity;
mod state;
mod tile;

pub use encode::{Loss, Rounding, encode, halve, lay_tables};
pub use experts::group_experts;
pub use fold::fold;
pub use layout::layout;
pub use lower::{Lowered, lower};
pub use memory::share_slots;
pub use offload::{bound_prefill, stream};
use onrush_ir::Target;
pub use quantize::quantize;
pub use share::share;
pub use simplify::simplify;
pub use sparsity::{Pruning, prune, remove_dead_channels, sparsify};
pub use state::{Program, state};
pub use tile::{spill, tile};

/// What the passes from layout on may know and do.
#[derive(Clone, Debug)]
pub struct Settings {
    pub target: Target,
    /// Whether values may lie in memory in other orders than row-major.
    pub layout: bool,
    /// Whether a kernel may compute more than one op and the views that lead to it.
    pub fusion: bool,
    /// Whether 3x3 convolutions may use Winograd's minimal filtering.
    pub winograd: bool,
    /// Whether every product must be computed, even one with a factor that is known to be zero.
    pub strict: bool,
    /// The most bytes of weights that one dispatch of a product should read.
    pub largest_weight: Option<u64>,
    /// Whether tables are read by row and experts one by one. The plans must then go through [`stream`].
    pub streams: bool,
    /// The entries that get ports and no plans.
    pub left_out: Vec<&'static str>,
}
