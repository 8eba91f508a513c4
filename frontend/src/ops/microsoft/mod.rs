//! The operators of the domain `com.microsoft`, which onnxruntime's optimiser and quantiser write.

use super::{Operator, apply, prelude};

pub mod attention;
pub mod fused;
pub mod quantized;
