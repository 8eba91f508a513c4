//! The passes that take an Onrush graph to kernels and a plan.

mod estimate;
mod fold;
mod quantize;
mod share;
mod simplify;
#[cfg(test)]
mod sketch;

pub use fold::fold;
pub use quantize::quantize;
pub use share::share;
pub use simplify::simplify;
