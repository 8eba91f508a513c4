//! What `onrush-run` and `onrush` share: the flags of `run`, array files, and how a command reports and ends.
//!
//! This library serves those two programs and is not a stable API. To embed a model, use `onrush-runtime`.

pub mod arrays;
mod chunks;
mod inputs;
mod run;
mod summary;
mod terminal;

pub use inputs::{InputArgs, NamedTensors, views};
pub use run::{DeviceArgs, ExecutionArgs, RunArgs, peak_memory};
pub use terminal::{Failure, Result, exit_status, print, print_json, printable};
