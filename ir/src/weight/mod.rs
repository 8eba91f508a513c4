//! Constants as lazy expressions over the bytes of the mapped model.
//!
//! Building a [`Weight`] reads nothing. Its elements are computed in slices when somebody asks for them, usually as the
//! artifact is written, so a model may be larger than memory.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::fingerprint::fingerprint;
use crate::tensor::element_count;
use crate::{DType, Scalar, ScalarOp, Tensor};

/// Data up to this many bytes is identified by its contents, and larger data by its address.
const SMALL_BYTES: usize = 1 << 14;

/// A named constant tensor. Cloning and comparing take constant time. Equal weights have equal elements, whatever their
/// names; unequal ones may too. Hashes differ from one process to the next, so never let them decide an order.
#[derive(Clone)]
pub struct Weight(Arc<Inner>);

struct Inner {
    name: Arc<str>,
    dtype: DType,
    shape: Vec<usize>,
    source: Source,
    fingerprint: u128,
}

/// Gives the elements in row-major order, whatever the shape.
#[derive(Clone)]
enum Source {
    Data(Tensor),
    /// The element at `index` of `shape` is the element of `of` at the row-major offset `start + index . strides`.
    View {
        of: Weight,
        shape: Vec<usize>,
        start: usize,
        strides: Vec<isize>,
    },
    Concat {
        parts: Vec<Weight>,
        axis: usize,
    },
    Map {
        op: ScalarOp,
        operands: Vec<Weight>,
    },
}

impl Weight {
    pub fn new(name: &str, data: Tensor) -> Weight {
        Weight::of(name.into(), data.dtype(), data.shape().to_vec(), Source::Data(data))
    }

    fn of(name: Arc<str>, dtype: DType, shape: Vec<usize>, source: Source) -> Weight {
        let contents = match &source {
            Source::Data(data) if data.bytes().len() <= SMALL_BYTES => fingerprint(&(0, data.bytes())),
            Source::Data(data) => fingerprint(&(1, data.bytes().as_ptr())),
            Source::View { of, shape, start, strides } => fingerprint(&(2, of, shape, start, strides)),
            Source::Concat { parts, axis } => fingerprint(&(3, parts, axis)),
            Source::Map { op, operands } => fingerprint(&(4, op, operands)),
        };
        Weight(Arc::new(Inner { fingerprint: fingerprint(&(dtype, &shape, contents)), name, dtype, shape, source }))
    }

    /// The name of the model's tensor that this is, or is mostly made from.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn len(&self) -> usize {
        element_count(self.shape())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn reshape(&self, shape: &[usize]) -> Weight {
        assert_eq!(element_count(shape), self.len(), "reshaping {:?} to {shape:?}", self.shape());
        Weight::of(self.0.name.clone(), self.dtype(), shape.to_vec(), self.0.source.clone())
    }

    /// The weight whose element at `index` is this one's at the row-major offset `start + index . strides`.
    pub fn view(&self, shape: &[usize], start: usize, strides: &[isize]) -> Weight {
        let source = Source::View { of: self.clone(), shape: shape.to_vec(), start, strides: strides.to_vec() };
        Weight::of(self.0.name.clone(), self.dtype(), shape.to_vec(), source)
    }

    /// Parts of one type and rank, which differ in size along `axis` alone.
    pub fn concat(parts: &[Weight], axis: usize) -> Weight {
        let mut shape = parts[0].shape().to_vec();
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        Weight::of(parts[0].0.name.clone(), parts[0].dtype(), shape, Source::Concat { parts: parts.to_vec(), axis })
    }

    /// An operation on operands of one shape.
    pub fn map(op: ScalarOp, operands: &[Weight]) -> Weight {
        let dtype = op.result(operands[operands.len() - 1].dtype());
        let source = Source::Map { op, operands: operands.to_vec() };
        Weight::of(operands[0].0.name.clone(), dtype, operands[0].shape().to_vec(), source)
    }

    /// The only element, if there is exactly one.
    pub fn scalar(&self) -> Option<Scalar> {
        (self.len() == 1).then(|| self.to_tensor().get(0))
    }

    /// All the elements at once.
    pub fn to_tensor(&self) -> Tensor {
        match &self.0.source {
            Source::Data(data) => Tensor::new(self.dtype(), self.shape(), data.bytes().clone()),
            Source::View { .. } | Source::Concat { .. } | Source::Map { .. } => todo!(),
        }
    }
}

impl From<Scalar> for Weight {
    fn from(scalar: Scalar) -> Weight {
        Weight::new("", scalar.into())
    }
}

impl PartialEq for Weight {
    fn eq(&self, other: &Weight) -> bool {
        self.0.fingerprint == other.0.fingerprint
    }
}

impl Eq for Weight {}

impl Hash for Weight {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.fingerprint.hash(state);
    }
}

impl std::fmt::Debug for Weight {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}{:?}", self.name(), self.dtype(), self.shape())
    }
}
