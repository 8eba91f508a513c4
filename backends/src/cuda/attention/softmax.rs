//! The softmax of one query, over keys that come a few at a time.

use std::ops::Range;

use onrush_ir::kernel::Attention;
use onrush_ir::{DType, Scalar};

use crate::element::{Scope, softmax};
use crate::mlir::{Builder, Value};

/// What a thread has of a query so far. The weights are relative to the greatest score.
#[derive(Clone)]
pub struct Running<'b> {
    pub greatest: Value<'b>,
    pub total: Value<'b>,
    /// Weighted sums of values, for the thread's columns.
    pub sums: Vec<Value<'b>>,
}

/// The score of a key that does not exist.
pub fn absent(b: &Builder) -> Value<'_> {
    b.constant(Scalar::lowest(DType::F32))
}

/// The greater of two scores. It passes over a NaN, which still makes its own weight NaN.
pub fn greater<'b>(a: Value<'b>, b: Value<'b>) -> Value<'b> {
    a.builder().intrinsic("llvm.maxnum", &[a, b], a.ty())
}

/// With no finite score yet, subtracting 0 gives weights of 0 rather than NaN.
fn weight<'b>(score: Value<'b>, greatest: Value<'b>) -> Value<'b> {
    (score - absent(score.builder()).below(greatest).select(greatest, 0)).exp_nonpositive()
}

/// Where NaN weights count as zero, only the total keeps the NaN.
fn factor<'b>(attention: &Attention, weight: Value<'b>) -> Value<'b> {
    if attention.zero_nan { greater(weight, weight.builder().zero(DType::F32, 1)) } else { weight }
}

impl<'b> Running<'b> {
    pub fn new(b: &'b Builder, columns: usize) -> Self {
        let zero = b.zero(DType::F32, 1);
        Running { greatest: absent(b), total: zero, sums: vec![zero; columns] }
    }

    /// The state that a query resumes, if any, for some of its columns. Beyond the last, that one stands in.
    pub fn earlier(query: &Scope<'_, 'b>, attention: &Attention, columns: &[Value<'b>]) -> Option<Self> {
        let (earlier, last) = (attention.earlier.as_ref()?, query.extent(&attention.column) - 1);
        let sum = |at: &Value<'b>| query.with(&attention.column, at.cast(DType::I64).min(last)).value(earlier.sum);
        let (greatest, total) = (query.value(earlier.greatest), query.value(earlier.total));
        Some(Running { greatest, total, sums: columns.iter().map(sum).collect() })
    }

    /// One softmax of several over different keys.
    pub fn merged(attention: &Attention, parts: &[Self]) -> Self {
        let greatest = parts.iter().map(|part| part.greatest).fold(absent(parts[0].total.builder()), greater);
        let add = |x: Self, y: Self| {
            let sums = x.sums.iter().zip(y.sums).map(|(&x, y)| x + y).collect();
            Running { greatest, total: x.total + y.total, sums }
        };
        parts.iter().map(|part| part.raised(attention, greatest)).reduce(add).expect("there are parts")
    }

    /// As the state of a loop.
    pub fn values(&self) -> Vec<Value<'b>> {
        [&[self.greatest, self.total], &self.sums[..]].concat()
    }

    pub fn of(values: &[Value<'b>]) -> Self {
        Running { greatest: values[0], total: values[1], sums: values[2..].to_vec() }
    }

    /// Makes all relative to a score that is at least the greatest so far.
    pub fn raised(&self, attention: &Attention, greatest: Value<'b>) -> Self {
        let scale = weight(self.greatest, greatest);
        let sums = self.sums.iter().map(|&sum| sum * factor(attention, scale)).collect();
        Running { greatest, total: self.total * scale, sums }
    }

    /// Takes in more scores, and gives their weights, by which the caller adds the values to the sums. The threads whose
    /// lanes differ in the bits `sharing` have other keys of the same query.
    pub fn weigh(&mut self, attention: &Attention, scores: &[Value<'b>], sharing: Range<usize>) -> Vec<Value<'b>> {
        let greatest = scores.iter().copied().fold(self.greatest, greater).across_lanes(sharing, greater);
        *self = self.raised(attention, greatest);
        let weights: Vec<Value> = scores.iter().map(|&score| weight(score, greatest)).collect();
        self.total = weights.iter().fold(self.total, |total, &weight| total + weight);
        weights.into_iter().map(|weight| factor(attention, weight)).collect()
    }

    /// Whether the query has a key beside which those that are ruled out have no weight.
    pub fn has_key(&self) -> Value<'b> {
        softmax::outweighs_masked(self.greatest)
    }

    /// The results, once the total is that of all the keys.
    pub fn results(&self, scope: &Scope<'_, 'b>, attention: &Attention) -> Vec<Value<'b>> {
        let scale = softmax::scale(scope, attention, self.total);
        self.sums.iter().map(|&sum| sum * scale).collect()
    }
}

/// Makes a pass over the keys, which is told whether it may skip those that are ruled out. A query that has no other
/// needs them all, because what it gives then depends on how they are masked. So if `has_keys` is false afterwards,
/// as it must be in the whole block or nowhere, the pass is made again.
pub fn skipping<'b>(
    attention: &Attention,
    start: &[Value<'b>],
    pass: impl FnOnce(Value<'b>) -> Vec<Value<'b>>,
    has_keys: impl FnOnce(&[Value<'b>]) -> Value<'b>,
) -> Vec<Value<'b>> {
    let b = start[0].builder();
    if attention.ruled_out.is_none() {
        return pass(b.bool(false));
    }
    let attempt = |state: &[Value<'b>]| {
        let found = pass(state[0].equals(2));
        [vec![(!has_keys(&found)).select(state[0] - 1, 0)], found].concat()
    };
    b.repeat_while(&[&[b.int32(2)], start].concat(), |state| state[0].at_least(1), attempt).split_off(1)
}
