//! Whether a matrix is quicker to multiply by without its zeros.

mod cpu;
mod gpu;

use std::ops::RangeInclusive;

use onrush_ir::{Encoding, Sparsity, Target};

/// A matrix that a sparse kernel could take.
pub(super) struct Candidate<'a> {
    /// Its depth and its columns.
    pub shape: [usize; 2],
    pub encoding: Option<&'a Encoding>,
    pub sparsity: Sparsity,
    /// The rows that it may multiply at once. One copy of it serves them all.
    pub rows: RangeInclusive<i64>,
    /// Of all the weights that products read in a run, stored dense. This decides where they are read from.
    pub model_bytes: usize,
    /// Whether the model generates text, and so spends most of its time on one row.
    pub is_decoder: bool,
}

pub(super) struct Verdict {
    pub is_sparse: bool,
    /// For `onrush inspect`.
    pub reason: String,
}

pub(super) fn verdict(candidate: &Candidate, target: &Target) -> Verdict {
    match target {
        Target::Cpu(cpu) => cpu::verdict(candidate, cpu),
        Target::Gpu(_) => gpu::verdict(candidate),
    }
}
