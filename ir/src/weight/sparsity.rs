//! What is known about the zeros of a weight that products should skip.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Encoding, Inner, Quantized, Weight};

/// Marks the right operand of a product, or the filters of a pointwise convolution, as worth storing without its
/// zeros. Its [`Encoding`] still says how narrow the other elements are. They are all finite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sparsity {
    pub pattern: Pattern,
    /// The share of the elements that are not zero.
    pub density: f64,
}

/// Where the zeros lie in a matrix `[depth, columns]`. The filters of a convolution are its transpose.
///
/// A layout must hold any matrix whose pattern is `Blocks`, since a slice need not start on a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    Unstructured,
    /// In each column, at most two of the elements at `4 * i..4 * i + 4` are not zero. The depth is a multiple of 4.
    TwoOfFour,
    /// Nearly all the zeros fill aligned blocks of this size.
    Blocks {
        depth: usize,
        columns: usize,
    },
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Pattern::Unstructured => f.write_str("unstructured"),
            Pattern::TwoOfFour => f.write_str("2:4"),
            Pattern::Blocks { depth, columns } => write!(f, "{depth}x{columns} blocks"),
        }
    }
}

impl Weight {
    /// An equal weight, which knows that it should be stored sparse. What is derived from it does not.
    pub fn with_sparsity(&self, sparsity: Sparsity) -> Weight {
        Weight(Arc::new(Inner { sparsity: Some(sparsity), ..Inner::clone(&self.0) }))
    }

    pub fn sparsity(&self) -> Option<Sparsity> {
        self.0.sparsity
    }

    /// A range of one axis. It keeps the sparsity and the encoding, so the axis must not be one that is summed over.
    pub fn slice_stored(&self, axis: usize, range: Range<usize>) -> Weight {
        let slice = |weight: &Weight| weight.slice(axis, range.clone());
        let encoding = self.encoding().map(|encoding| match encoding {
            Encoding::Half(half) => Encoding::Half(*half),
            Encoding::Quantized(parts) => Encoding::Quantized(Quantized {
                codes: slice(&parts.codes),
                scales: slice(&parts.scales),
                zeros: parts.zeros.as_ref().map(slice),
                ..*parts
            }),
        });
        Weight(Arc::new(Inner { encoding, sparsity: self.sparsity(), ..Inner::clone(&slice(self).0) }))
    }
}
