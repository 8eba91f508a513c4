//! Narrow forms in which an `F32` matrix can be stored with no change to its elements.

use std::sync::Arc;

use super::{Inner, Source, Weight};
use crate::{DType, ScalarOp};

#[derive(Clone, Debug)]
pub enum Encoding {
    /// Every element is exactly an `F16`, or exactly a `BF16`.
    Half(DType),
    Quantized(Quantized),
}

/// A matrix whose element `[k, n]` is `(codes[k, n] - zeros[k / block, n]) * scales[k / block, n]`, in `F32`.
#[derive(Clone, Debug)]
pub struct Quantized {
    /// `I8`, within the signed range of `bits` bits.
    pub codes: Weight,
    /// 4 or 8.
    pub bits: usize,
    /// A multiple of 8 that divides the number of rows.
    pub block: usize,
    /// Floats of any width.
    pub scales: Weight,
    pub zeros: Option<Weight>,
}

impl Weight {
    /// An equal weight, which knows how it should be stored. What is derived from it does not.
    pub fn with_encoding(&self, encoding: Encoding) -> Weight {
        Weight(Arc::new(Inner { encoding: Some(encoding), ..Inner::clone(&self.0) }))
    }

    pub fn encoding(&self) -> Option<&Encoding> {
        self.0.encoding.as_ref()
    }

    /// The size in its encoding, with any zeros.
    pub fn stored_bytes(&self) -> usize {
        match self.encoding() {
            None => self.len() * self.dtype().size(),
            Some(Encoding::Half(half)) => self.len() * half.size(),
            Some(Encoding::Quantized(Quantized { codes, bits, scales, zeros, .. })) => {
                codes.len() * bits / 8 + zeros.iter().chain([scales]).map(Weight::stored_bytes).sum::<usize>()
            }
        }
    }

    pub fn cast(&self, dtype: DType) -> Weight {
        if dtype == self.dtype() {
            self.clone()
        } else {
            Weight::map(ScalarOp::Cast(dtype), std::slice::from_ref(self))
        }
    }

    /// The operation that the elements come out of last, and its operands in this weight's shape. Views and
    /// concatenations are seen through.
    pub fn as_map(&self) -> Option<(ScalarOp, Vec<Weight>)> {
        let (op, operands) = match &self.0.source {
            Source::Data(_) | Source::Combine { .. } | Source::Computed { .. } => return None,
            Source::Map { op, operands } => (*op, operands.clone()),
            Source::View { of, shape, start, strides } => {
                let (op, operands) = of.as_map()?;
                (op, operands.iter().map(|operand| operand.view(shape, *start, strides)).collect())
            }
            Source::Pick { of, runs, .. } => {
                let (op, operands) = of.as_map()?;
                (op, operands.iter().map(|operand| operand.pick_runs(runs.clone())).collect())
            }
            Source::Concat { parts, shape, .. } => {
                let split = |part: &Weight| {
                    part.reshape(&[shape[0], part.len() / (shape[0] * shape[2]).max(1), shape[2]]).as_map()
                };
                let parts: Vec<_> = parts.iter().map(split).collect::<Option<_>>()?;
                let (op, first) = parts.first()?;
                let is_alike = |(other, operands): &(ScalarOp, Vec<Weight>)| {
                    other == op && operands[0].dtype() == first[0].dtype()
                };
                let joined = |position: usize| {
                    Weight::concat(&parts.iter().map(|(_, operands)| operands[position].clone()).collect::<Vec<_>>(), 1)
                };
                (*op, parts.iter().all(is_alike).then(|| (0..first.len()).map(joined).collect())?)
            }
        };
        Some((op, operands.iter().map(|operand| operand.reshape(self.shape())).collect()))
    }
}
