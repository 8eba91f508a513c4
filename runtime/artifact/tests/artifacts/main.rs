//! Writes, reads, prints and verifies a small artifact, sound and broken.

mod budgets;
mod files;
mod parts;
mod plans;
mod sample;
