//! What every schedule needs: the walk over its range of tiles, and its parts of the scratch.

use std::ops::Range;

use onrush_ir::{DType, Dim, Symbol};

use crate::element::Scope;
use crate::mlir::Value;

/// The values that the runtime calls a kernel with.
pub struct Call<'f, 'b> {
    pub scope: Scope<'f, 'b>,
    pub tiles: Range<Value<'b>>,
    pub scratch: Value<'b>,
}

/// Consecutive tiles that differ in their last coordinate alone.
pub struct Stretch<'b> {
    pub outer: Vec<Value<'b>>,
    pub along: Range<Value<'b>>,
    /// Whether the call starts, and whether it ends, with this stretch.
    pub is_first: Value<'b>,
    pub is_last: Value<'b>,
}

impl<'b> Call<'_, 'b> {
    /// Tiles are numbered row-major in a grid of at least one axis. They can be small, so that many threads share the
    /// work evenly, and a thread still goes through long stretches of them in one loop.
    pub fn for_stretches(&self, grid: &[Dim], body: impl FnOnce(Stretch<'b>)) {
        let (b, Range { start, end }) = (self.scope.builder(), self.tiles.clone());
        let mut extents: Vec<Value> = grid.iter().map(|extent| self.scope.index(extent)).collect();
        let length = extents.pop().expect("a grid has an axis");
        let (first, last) = if grid.len() == 1 { (b.int(0), b.int(0)) } else { (start / length, (end - 1) / length) };
        b.for_each(first..last + 1, 1, |line| {
            let along = (start - line * length).max(0)..(end - line * length).min(length);
            body(Stretch {
                outer: line.delinearize(&extents),
                along,
                is_first: line.equals(first),
                is_last: line.equals(last),
            });
        });
    }

    pub fn part(&self, part: &Part) -> Value<'b> {
        self.scratch.at(self.scope.index(&part.offset)).to(part.dtype)
    }
}

/// An array in the scratch.
pub struct Part {
    offset: Dim,
    dtype: DType,
}

/// Lays out a thread's scratch.
pub struct Scratch {
    pub bytes: Dim,
}

impl Scratch {
    pub fn new() -> Scratch {
        Scratch { bytes: Dim::ZERO }
    }

    /// Adds an array that starts on a cache line.
    pub fn add(&mut self, dtype: DType, elements: impl Into<Dim>) -> Part {
        let offset = self.bytes.clone();
        self.bytes = &offset + rounded_up(&(elements.into() * dtype.size() as i64), 64);
        Part { offset, dtype }
    }
}

pub fn rounded_up(size: &Dim, multiple: usize) -> Dim {
    size.ceil_div(multiple as i64) * multiple as i64
}

/// A count of which nothing is known but a bound. It is for reasoning, and cannot be emitted.
pub fn at_most(bound: usize) -> Dim {
    Symbol::argument(u32::MAX).within(0, bound as i64).into()
}
