//! Dense row-major tensors, owned and borrowed.

use std::fmt;
use std::sync::Weak;

use onrush_artifact::{DType, MAX_ELEMENTS};

use crate::Error;
use crate::memory::{Block, Recycler};

/// A Rust type that is laid out as one of the [`DType`]s. Tensors of the others are made and read as bytes.
pub trait Element: Copy + sealed::Sealed {
    /// The type that a tensor of these has.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty => $dtype:ident,)*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements! {
    bool => Bool,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64,
}

/// A tensor in someone else's memory.
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    dtype: DType,
    shape: &'a [usize],
    /// As long as the shape says unless the view is hollow, and aligned for the dtype unless empty.
    bytes: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// Fails if the shape has another number of elements.
    pub fn new<T: Element>(shape: &'a [usize], elements: &'a [T]) -> Result<Self, Error> {
        Self::from_bytes(T::DTYPE, shape, bytes_of(elements))
    }

    /// Fails if the bytes are too few or too many, or not aligned to the size of an element.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self, Error> {
        check_size(dtype, shape, bytes)?;
        if !bytes.is_empty() && !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            return Err(Error::Input(format!("{dtype} data must be aligned to {} bytes", dtype.size())));
        }
        Ok(Self { dtype, shape, bytes })
    }

    /// A shape without its elements, for an input that no plan of this rank reads.
    pub(crate) fn hollow(dtype: DType, shape: &'a [usize]) -> Self {
        Self { dtype, shape, bytes: &[] }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The elements, dense and in row-major order.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, if they have this type.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T], Error> {
        if T::DTYPE != self.dtype {
            return Err(Error::Input(format!("the tensor holds {}, not {}", self.dtype, T::DTYPE)));
        }
        self.check_elements().map_err(|problem| Error::Input(format!("the tensor {problem}")))?;
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        // SAFETY: the bytes are aligned and sized for `T`. Any bits make a number, and bools were just checked.
        Ok(unsafe { std::slice::from_raw_parts(self.bytes.as_ptr().cast(), self.bytes.len() / size_of::<T>()) })
    }

    /// Kernels rely on the unused bits of a bool, or of any type narrower than a byte, being zero.
    pub(crate) fn check_elements(&self) -> Result<(), String> {
        let bits = self.dtype.bits();
        // Folding has no early exit, so it vectorises.
        if bits >= 8 || self.bytes.iter().fold(0, |all, byte| all | byte) >> bits == 0 {
            return Ok(());
        }
        let index = self.bytes.iter().position(|byte| byte >> bits != 0).unwrap_or(0);
        let (byte, dtype, largest) = (self.bytes[index], self.dtype, (1 << bits) - 1);
        Err(format!("has the byte {byte} at element {index}, but the bytes of {dtype} are 0 to {largest}"))
    }
}

/// A tensor that owns its memory, which is aligned to 64 bytes.
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    block: Block,
    /// Where the memory goes when the tensor is dropped, if the session that made it still lives.
    recycler: Weak<Recycler>,
}

impl Tensor {
    /// Copies the elements. Fails if the shape has another number of them.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self, Error> {
        Self::from_bytes(T::DTYPE, shape, bytes_of(elements))
    }

    /// Copies the bytes, which need no alignment. Fails if they are too few or too many.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self, Error> {
        check_size(dtype, shape, bytes)?;
        let block = Block::new(bytes.len())?;
        // SAFETY: the block is new, and as long as `bytes`.
        unsafe { block.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(Self { dtype, shape: shape.to_vec(), block, recycler: Weak::new() })
    }

    /// A tensor whose bytes are all zero.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self, Error> {
        let block = Block::new(byte_size(dtype, shape)?)?;
        // SAFETY: the block is new, and this is its length.
        unsafe { block.as_ptr().write_bytes(0, block.len()) };
        Ok(Self { dtype, shape: shape.to_vec(), block, recycler: Weak::new() })
    }

    /// Wraps a block whose first bytes a plan has filled with a tensor of this shape.
    pub(crate) fn output(
        dtype: DType,
        shape: Vec<usize>,
        mut block: Block,
        recycler: Weak<Recycler>,
    ) -> Result<Self, Error> {
        let size = byte_size(dtype, &shape)?;
        if size > block.len() {
            return Err(Error::Internal(format!("an output of {dtype}{shape:?} was given {} bytes", block.len())));
        }
        block.truncate(size);
        Ok(Self { dtype, shape, block, recycler })
    }

    pub(crate) fn into_block(mut self) -> Block {
        std::mem::take(&mut self.block)
    }

    /// Borrows it, as an input is given.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype, shape: &self.shape, bytes: self.bytes() }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, dense and in row-major order.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: every constructor fills the block.
        unsafe { std::slice::from_raw_parts(self.block.as_ptr(), self.block.len()) }
    }

    /// The same, to write to.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: every constructor fills the block, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.block.as_ptr(), self.block.len()) }
    }

    /// The elements, if they have this type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T], Error> {
        self.view().as_slice()
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        if let Some(recycler) = self.recycler.upgrade() {
            recycler.give(std::mem::take(&mut self.block));
        }
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

fn bytes_of<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: no `Element` has padding.
    unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

pub(crate) fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize, Error> {
    let elements = shape.iter().fold(1_usize, |elements, &size| elements.saturating_mul(size));
    if shape.iter().chain([&elements]).any(|&size| size as u64 > MAX_ELEMENTS as u64) {
        return Err(Error::Input(format!(
            "the shape {shape:?} exceeds the limit of 2^{} elements",
            MAX_ELEMENTS.ilog2()
        )));
    }
    Ok(elements * dtype.size())
}

fn check_size(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<(), Error> {
    let size = byte_size(dtype, shape)?;
    if size != bytes.len() {
        return Err(Error::Input(format!("{dtype}{shape:?} takes {size} bytes, but the data has {}", bytes.len())));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message<T: fmt::Debug>(result: Result<T, Error>) -> String {
        result.unwrap_err().to_string()
    }

    #[test]
    fn elements_come_back_as_they_went_in() {
        let tensor = Tensor::new(&[2, 1], &[1.5_f32, -2.0]).unwrap();
        assert_eq!(tensor.as_slice::<f32>().unwrap(), [1.5, -2.0]);
        assert_eq!(Tensor::new(&[], &[true]).unwrap().as_slice::<bool>().unwrap(), [true]);
        assert_eq!(Tensor::zeros(DType::I64, &[3]).unwrap().as_slice::<i64>().unwrap(), [0; 3]);
        assert_eq!(TensorView::from_bytes(DType::I64, &[4, 0], &[]).unwrap().as_slice::<i64>().unwrap(), []);
    }

    #[test]
    fn a_description_that_does_not_fit_the_data_is_refused() {
        let tensor = Tensor::new(&[8], &[2_u8; 8]).unwrap();
        assert_eq!(message(tensor.as_slice::<f32>()), "the tensor holds uint8, not float32");
        assert_eq!(message(TensorView::new(&[3], &[0_i16; 2])), "int16[3] takes 6 bytes, but the data has 4");
        assert_eq!(
            message(TensorView::from_bytes(DType::F32, &[], &tensor.bytes()[1..5])),
            "float32 data must be aligned to 4 bytes"
        );
        assert_eq!(
            message(TensorView::from_bytes(DType::Bool, &[8], tensor.bytes()).unwrap().as_slice::<bool>()),
            "the tensor has the byte 2 at element 0, but the bytes of bool are 0 to 1"
        );
        assert!(message(Tensor::zeros(DType::F32, &[1 << 32, 1 << 32])).contains("limit of 2^40 elements"));
        assert!(message(Tensor::zeros(DType::F32, &[0, usize::MAX])).contains("limit of 2^40 elements"));
    }
}
