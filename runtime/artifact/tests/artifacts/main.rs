//! Writes, reads, prints and verifies a small artifact, sound and broken.

mod files;
mod plans;
mod sample;
