//! What every schedule needs: where its thread is, and its arrays in shared memory.

use onrush_ir::DType;

use super::ACCESS_BYTES;
use crate::element::Scope;
use crate::mlir::Value;

/// What one thread starts with.
pub struct Call<'f, 'b> {
    pub scope: Scope<'f, 'b>,
    /// The position of its block in the grid, and its number in the block. All are `I32`.
    pub block: Vec<Value<'b>>,
    pub thread: Value<'b>,
    /// The block's own part of the scratch.
    pub scratch: Value<'b>,
}

impl<'b> Call<'_, 'b> {
    pub fn shared(&self, array: &Array) -> Value<'b> {
        self.scope.builder().shared_memory().plus(array.offset).to(array.dtype)
    }
}

/// An array in shared memory.
pub struct Array {
    offset: usize,
    dtype: DType,
}

/// Lays out a block's shared memory.
#[derive(Default)]
pub struct Shared {
    pub bytes: usize,
}

impl Shared {
    /// Adds an array that is aligned for any access.
    pub fn add(&mut self, dtype: DType, elements: usize) -> Array {
        let offset = self.bytes;
        self.bytes += (elements * dtype.size()).next_multiple_of(ACCESS_BYTES);
        Array { offset, dtype }
    }
}
