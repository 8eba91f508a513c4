//! What Onrush's programs share: the flags of `run`, array files, and how a command starts, reports and ends.
//!
//! This library serves those programs and is not a stable API. To embed a model, use `onrush-runtime`.

pub mod arrays;
mod chunks;
mod figures;
mod inputs;
mod interrupt;
mod output;
mod run;
mod start;
mod summary;
mod terminal;
mod timeline;
mod timing;

pub use figures::{count, duration};
pub use inputs::{InputArgs, NamedTensors, views};
pub use interrupt::SHOWS_PROGRESS;
pub use output::Output;
pub use run::{DeviceArgs, ExecutionArgs, RunArgs, peak_memory};
pub use start::{command, start};
pub use terminal::{Failure, Result, exit_status, is_quiet, note, print, print_json, printable, printable_json};
pub use timeline::{Recording, Timeline, TraceArgs};
pub use timing::{RunsArgs, Timing};
