//! Tensors whose elements are at hand while compiling.

use bytes::Bytes;

use crate::{DType, Scalar};

/// Row-major, little-endian elements, with no promise of alignment. Cloning shares the bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

impl Tensor {
    /// # Panics
    /// If there are more or fewer bytes than the shape needs.
    pub fn new(dtype: DType, shape: &[usize], bytes: impl Into<Bytes>) -> Tensor {
        let bytes = bytes.into();
        assert_eq!(bytes.len(), element_count(shape) * dtype.size(), "bytes of a {dtype} tensor of shape {shape:?}");
        Tensor { dtype, shape: shape.to_vec(), bytes }
    }

    /// A tensor of these elements, each cast to `dtype`.
    pub fn collect(dtype: DType, shape: &[usize], elements: impl IntoIterator<Item = Scalar>) -> Tensor {
        let mut bytes = Vec::with_capacity(element_count(shape) * dtype.size());
        for element in elements {
            bytes.extend_from_slice(&element.cast(dtype).bits().to_le_bytes()[..dtype.size()]);
        }
        Tensor::new(dtype, shape, bytes)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The element at a row-major offset.
    pub fn get(&self, offset: usize) -> Scalar {
        let (size, mut bits) = (self.dtype.size(), [0; 8]);
        bits[..size].copy_from_slice(&self.bytes[offset * size..][..size]);
        Scalar::from_bits(self.dtype, u64::from_le_bytes(bits))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|offset| self.get(offset))
    }

    /// The elements of an `F32` tensor, much faster than [`Tensor::iter`] gives them.
    #[inline]
    pub fn floats(&self) -> impl ExactSizeIterator<Item = f32> + '_ {
        assert_eq!(self.dtype, DType::F32);
        self.bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes))
    }
}

impl From<Scalar> for Tensor {
    fn from(scalar: Scalar) -> Tensor {
        Tensor::collect(scalar.dtype(), &[], [scalar])
    }
}

/// The number of elements of a shape, even one whose other sizes overflow beside a 0.
pub(crate) fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}

/// The strides of a dense tensor whose last axis varies fastest.
pub(crate) fn row_major_strides(shape: &[usize]) -> Vec<isize> {
    (1..=shape.len()).map(|after| element_count(&shape[after..]) as isize).collect()
}
