//! Runs artifacts that are made by hand, so that the runtime is tested without the compiler.

mod cuda;
mod inputs;
mod loading;
mod parts;
mod plans;
mod resources;
mod workshop;
