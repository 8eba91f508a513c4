//! How one stage of an operand lies in shared memory.

use onrush_ir::DType;

use super::CHUNK;
use crate::mlir::Value;

/// Shared memory serves so many chunks at once, if they lie in different banks.
const BANKED: usize = 8;

/// Lines of chunks. A line is a row of the left operand or a column of the right one, and runs along the sum. In a
/// transposed slab, it is one step of the sum, and runs along the columns.
///
/// Each line has its chunks in an order of its own. So 8 neighbouring chunks lie in different banks, whether they follow
/// each other along a line, as copies write them, or down the lines, as `ldmatrix` reads them.
#[derive(Clone, Copy)]
pub struct Slab {
    /// In bytes from the start of the stage.
    pub start: usize,
    pub lines: usize,
    /// A power of 2.
    pub chunks: usize,
    pub dtype: DType,
    pub is_transposed: bool,
}

impl Slab {
    pub fn end(&self) -> usize {
        self.start + self.lines * self.chunks * CHUNK
    }

    /// The elements of a chunk.
    pub fn lanes(&self) -> usize {
        CHUNK / self.dtype.size()
    }

    /// The elements of a line.
    pub fn length(&self) -> usize {
        self.chunks * self.lanes()
    }

    /// The address of a chunk in the line that is `further` lines after `line`. The order of chunks repeats every 8
    /// lines, so most of `further` fits into the instruction.
    pub fn chunk<'b>(&self, stage: Value<'b>, line: Value<'b>, further: usize, chunk: Value<'b>) -> Value<'b> {
        let line = line + further % BANKED;
        let twist = line % BANKED / BANKED.div_ceil(self.chunks);
        let offset = (line * self.chunks + (chunk ^ twist)) * CHUNK;
        stage.at(offset).plus(self.start + further / BANKED * BANKED * self.chunks * CHUNK).to(self.dtype)
    }

    pub fn element<'b>(&self, stage: Value<'b>, line: Value<'b>, position: Value<'b>) -> Value<'b> {
        self.chunk(stage, line, 0, position / self.lanes()).at(position % self.lanes())
    }
}
