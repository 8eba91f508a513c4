//! Writes, reads, prints and verifies a small artifact, sound and broken.

mod budgets;
mod collectives;
mod files;
mod parts;
mod plans;
mod sample;
