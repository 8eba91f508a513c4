//! The passes that take an Onrush graph to kernels and a plan.

mod quantize;

pub use quantize::quantize;
