//! What a model costs on some machines. This module is public for the `onrush` program, and may change in any release.

mod probe;

pub use probe::{Probe, Rates};
