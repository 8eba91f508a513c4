//! Proves that a manifest is safe to follow.
//!
//! The runtime indexes tables by the ids in a verified manifest without further checks. What a kernel does with its
//! buffers is not proved: code is trusted.

mod budget;
mod flow;
mod ids;
mod states;

use std::collections::BTreeSet;

use crate::{Entry, MAX_ELEMENTS, Manifest, Port, WEIGHT_ALIGNMENT};

/// How deep branches and loops may nest in a plan, and likewise conditions.
pub const MAX_NESTING: usize = 128;

/// A broken invariant, and where it was found.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct VerifyError(String);

impl VerifyError {
    fn within(self, context: impl std::fmt::Display) -> Self {
        Self(format!("{context}: {}", self.0))
    }
}

type Result<T = ()> = std::result::Result<T, VerifyError>;

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::verify::VerifyError(format!($($message)*)));
        }
    };
}
use ensure;

impl Manifest {
    /// Checks the tables and every plan, in time proportional to their size times the depth of nesting.
    ///
    /// On every path through a verified plan: ids are in range; a variable is set before a dim reads it; a buffer is
    /// allocated before it is written, written before it is read, and not used once another has taken its slot; no
    /// input or weight is written; a streamed weight is waited for before it is read or its slot is used again; each
    /// collective is finished, and has its buffers to itself until then; and each output ends up written.
    /// Under a budget, no input that the ports allow takes an entry past it.
    pub fn verify(&self) -> Result {
        self.verify_plans().and_then(|()| budget::check(self, |budget| budget))
    }

    /// The same for a manifest that another version may have written, with code of this size.
    pub(crate) fn verify_as_read(&self, code_size: u64) -> Result {
        self.verify_plans().and_then(|()| budget::check(self, budget::with_leeway))?;
        self.verify_kernels(code_size)
    }

    /// The bytes of all its weights.
    pub fn weights_size(&self) -> u64 {
        self.weights.iter().map(|weight| weight.size).fold(0, u64::saturating_add)
    }

    pub(crate) fn verify_kernels(&self, code_size: u64) -> Result {
        for kernel in &self.target.kernels {
            let inside = kernel.offset < code_size && kernel.size <= code_size - kernel.offset;
            ensure!(inside, "kernel '{}' lies outside the code for {}", kernel.name, self.target.name);
            let is_launchable = kernel.block.is_some() == self.target.is_cuda();
            ensure!(is_launchable, "kernel '{}' must have a block exactly if it is for a GPU", kernel.name);
        }
        Ok(())
    }

    fn verify_plans(&self) -> Result {
        for weight in &self.weights {
            ensure!(weight.offset.is_multiple_of(WEIGHT_ALIGNMENT), "weight '{}' is not aligned", weight.name);
        }
        ensure!(self.weights_size() <= i64::MAX as u64, "the weights are too large");
        for entry in &self.entries {
            self.verify_entry(entry).map_err(|error| error.within(format_args!("entry '{}'", entry.name)))?;
        }
        Ok(())
    }

    fn verify_entry(&self, entry: &Entry) -> Result {
        let mut names = BTreeSet::new();
        for input in &entry.inputs {
            ensure!(names.insert(&input.name), "two inputs are named '{}'", input.name);
            self.verify_input(input).map_err(|error| error.within(format_args!("input '{}'", input.name)))?;
        }
        states::check(self, entry)?;
        for (index, plan) in entry.plans.iter().enumerate() {
            let is_last = index + 1 == entry.plans.len();
            ensure!(!is_last || plan.guards.is_empty(), "plan {index} is the last, and has guards");
            let result = ids::check(self, entry, plan).and_then(|()| flow::check(plan));
            result.map_err(|error| error.within(format_args!("plan {index}")))?;
        }
        Ok(())
    }

    fn verify_input(&self, input: &Port) -> Result {
        for (axis, extent) in input.shape.iter().enumerate() {
            ensure!(0 <= extent.min && extent.min <= extent.max, "axis {axis} allows no size");
        }
        let Some(default) = &input.default else { return Ok(()) };
        ensure!(default.weight.index() < self.weights.len(), "its default is not in the weight table");
        ensure!(default.shape.len() == input.shape.len(), "its default has another rank");
        ensure!(
            default.shape.iter().all(|size| (0..=MAX_ELEMENTS).contains(size)),
            "its default has an impossible shape"
        );
        let bytes =
            default.shape.iter().fold(input.dtype.size() as u64, |bytes, &size| bytes.saturating_mul(size as u64));
        ensure!(bytes <= self.weights[default.weight.index()].size, "its default is smaller than its shape");
        Ok(())
    }
}
