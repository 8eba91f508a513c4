//! A memory budget, and the proof that the plans keep to it.
//!
//! | file | job |
//! |---|---|
//! | `bounds` | the least and the most that each dim of a plan can be |
//! | `footprint` | the most bytes that each entry can take, and for what |
//! | `allot` | spends the rest of a budget on threads and resident weights |

mod allot;
mod bounds;
mod footprint;
mod size;

pub use allot::Allotment;
pub use bounds::Bounds;
pub use footprint::{Breakdown, Footprint, Layout, READ_ALIGNMENT};
use serde::{Deserialize, Serialize};
pub use size::Size;

use crate::WeightId;

/// A limit on the memory in which a model runs.
///
/// A weight that a [`Place::Weight`](crate::Place::Weight) or a default names is *pinned*: it is always in memory. The
/// others are read from the file by the steps that need them, unless the loader has made them *resident*.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub memory: Memory,
    pub bytes: u64,
    pub overhead: Overhead,
    /// The weights that steps read from the file. Those that are most worth keeping resident come first.
    pub keep: Vec<WeightId>,
    /// The entries that do not fit, which have no plans, each with the bytes that it would need, if there is a bound.
    pub left_out: Vec<(String, Option<u64>)>,
}

/// The memory that a [`Budget`] limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Memory {
    /// The resident set of the process.
    Host,
    /// What the model allocates on a GPU.
    Device,
}

/// The bytes that no plan shows, as the compiler reckons them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overhead {
    /// The program, its libraries, its main stack and its small allocations.
    pub program: u64,
    /// The manifest as it is read, and the tables that follow from it.
    pub manifest: u64,
    pub code: u64,
    /// The stack of each thread.
    pub stack: u64,
    /// What the generating entry adds to the program: more code, and the sampler.
    pub generator: u64,
    /// The tokenizer once it has been read, and at the peak of reading it.
    pub tokenizer: u64,
    pub tokenizer_peak: u64,
}
