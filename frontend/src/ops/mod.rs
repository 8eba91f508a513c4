//! ONNX's operators, one file for each family.
//!
//! To add an operator, write a function from a [`Node`] to its results, and add a line to the `operators!` table of its
//! file and one to `signatures.txt`. The function serves every version of the operator, and asks `node.opset` where
//! they differ.

use std::collections::HashMap;
use std::sync::LazyLock;

pub use signature::check_signature;

use crate::error::Result;
use crate::import::{Node, Outputs};

pub type Operator = for<'a> fn(Node<'a>) -> Result<Outputs<'a>>;

/// Defines a family's table. A name outside the default domain has its domain in front, as in `com.microsoft.Gelu`.
macro_rules! operators {
    ($($name:literal => $function:expr,)*) => {
        pub const OPERATORS: &[(&str, super::Operator)] = &[$(($name, |node| super::apply(node, $function))),*];
    };
}

fn apply<'a, T: Into<Outputs<'a>>>(
    node: Node<'a>,
    function: impl FnOnce(Node<'a>) -> Result<T>,
) -> Result<Outputs<'a>> {
    function(node).map(Into::into)
}

mod activation;
mod arithmetic;
mod attention;
mod cast;
mod control;
mod conv;
mod conv_transpose;
mod determinant;
mod einsum;
mod features;
mod fourier;
mod gather;
mod generate;
mod gguf;
mod linear;
mod linear_attention;
mod loss;
mod microsoft;
mod normalize;
mod pack;
mod patches;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod search;
mod sequence;
mod shape;
mod signal;
mod signature;
mod slice;
mod suppression;
mod training;
mod window;

const FAMILIES: &[&[(&str, Operator)]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    cast::OPERATORS,
    control::OPERATORS,
    conv::OPERATORS,
    conv_transpose::OPERATORS,
    determinant::OPERATORS,
    einsum::OPERATORS,
    features::OPERATORS,
    gather::OPERATORS,
    generate::OPERATORS,
    gguf::OPERATORS,
    linear::OPERATORS,
    linear_attention::OPERATORS,
    loss::OPERATORS,
    microsoft::attention::OPERATORS,
    microsoft::fused::OPERATORS,
    microsoft::quantized::OPERATORS,
    normalize::OPERATORS,
    pack::OPERATORS,
    patches::OPERATORS,
    quantize::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    sample::OPERATORS,
    search::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    slice::OPERATORS,
    suppression::OPERATORS,
    training::OPERATORS,
];

/// What nearly every family uses.
mod prelude {
    pub use itertools::Itertools;
    pub use onrush_ir::{DType, Dim, Reducer, Scalar};

    pub use crate::builder::{
        Builder, Index, Round, Tensor, all, any, at_most, below, equal, resolve_axes, resolve_axis,
    };
    pub(crate) use crate::error::Result;
    pub use crate::import::Node;
}

pub fn find(domain: &str, name: &str) -> Option<Operator> {
    static TABLE: LazyLock<HashMap<(&str, &str), Operator>> = LazyLock::new(|| {
        let entries = FAMILIES.iter().copied().flatten();
        entries.map(|&(name, operator)| (name.rsplit_once('.').unwrap_or(("", name)), operator)).collect()
    });
    let table: &HashMap<(&str, &str), Operator> = &TABLE;
    table.get(&(domain, name)).copied()
}

/// The first opset in which a standard operator means what it does in opset 7.
pub fn oldest_opset(name: &str) -> i64 {
    match name {
        "Add" | "Sub" | "Mul" | "Div" | "Pow" | "And" | "Or" | "Xor" | "Equal" | "Greater" | "Less" | "Gemm"
        | "PRelu" | "BatchNormalization" | "Dropout" | "Upsample" | "RNN" | "GRU" | "LSTM" => 7,
        "Cast" | "Selu" | "Tile" => 6,
        "Reshape" => 5,
        "Concat" => 4,
        "Pad" | "Split" | "LpPool" | "GlobalLpPool" => 2,
        _ => 1,
    }
}
