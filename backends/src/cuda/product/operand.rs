//! Brings an operand that is an expression to shared memory.
//!
//! Where it is a load whose chunks are aligned, each is one `cp.async`. A convolution's is such a load: its guards
//! turn the copies in the padding into zeros, so there is no im2col buffer. Anything else goes element by element.

use std::ops::Range;

use itertools::{Itertools, iproduct};
use onrush_ir::kernel::{Expr, ExprId, Kernel, Load, Source};
use onrush_ir::{DType, Dim, Symbol};

use super::slab::Slab;
use super::tiled::Feed;
use super::{CHUNK, THREADS, WARP, Work};
use crate::element::{Scope, alignment};
use crate::mlir::Value;

/// Memory is read in pieces of so many bytes.
const SECTOR: usize = 32;

/// The single elements that a thread has in flight.
const AT_ONCE: usize = 4;

pub struct Operand<'k> {
    kernel: &'k Kernel,
    expr: ExprId,
    /// The loops over its rows or columns, and those of the sum.
    lines: &'k [Symbol],
    depth: &'k [Symbol],
}

impl<'k> Operand<'k> {
    pub fn new(kernel: &'k Kernel, expr: ExprId, lines: &'k [Symbol], depth: &'k [Symbol]) -> Self {
        Operand { kernel, expr, lines, depth }
    }

    /// Whether neighbouring lines are neighbours in memory, and neighbouring steps of the sum are not.
    pub fn lies_across(&self) -> bool {
        self.runs_along(self.lines) && !self.runs_along(self.depth)
    }

    fn runs_along(&self, nest: &[Symbol]) -> bool {
        let exprs = &self.kernel.exprs;
        let is_dense =
            |index| exprs.loads(self.expr).any(|(_, load)| exprs.stride(&load.offset, index) == Some(Dim::ONE));
        nest.last().is_some_and(is_dense)
    }

    /// The buffer and the load, if the operand is nothing more, and has the type of the slab.
    fn load(&self, slab: &Slab) -> Option<(usize, &'k Load)> {
        match &self.kernel.exprs[self.expr] {
            Expr::Load(load @ Load { source: Source::Read(buffer), .. })
                if self.kernel.reads[*buffer] == slab.dtype =>
            {
                Some((*buffer, load))
            }
            _ => None,
        }
    }

    /// Whether each chunk of the slab is a chunk of memory: a `Bool` that is the same for all threads.
    fn has_chunks<'b>(&self, scope: &Scope<'_, 'b>, slab: &Slab) -> Value<'b> {
        let (exprs, nest) = (&self.kernel.exprs, if slab.is_transposed { self.lines } else { self.depth });
        let is_whole = |((_, load), index): &((usize, &Load), &Symbol)| {
            let is_guarded = load.guards.iter().any(|guard| exprs.indices_of(guard).contains(&index.id()));
            alignment(exprs, &load.offset, index, slab.lanes()).is_some() && !is_guarded
        };
        match self.load(slab).zip(nest.last()).filter(is_whole) {
            Some(((_, load), index)) => {
                let offsets = std::slice::from_ref(&load.offset);
                scope.is_aligned(offsets, index, slab.lanes()) & scope.is_multiple(index.extent(), slab.lanes())
            }
            None => scope.builder().bool(false),
        }
    }

    /// `lines` goes from the first line of the tile to the end of the operand.
    pub fn feed<'a, 'f, 'b>(
        &'a self,
        work: &'a Work<'f, 'b>,
        lines: Range<Value<'b>>,
        slab: Slab,
    ) -> Box<dyn Feed<'b> + 'a> {
        let has_chunks = self.has_chunks(&work.scope, &slab);
        let mut feed = ExprFeed { operand: self, work, lines, slab, has_chunks, chunks: vec![] };
        if has_chunks.known() != Some(0) {
            feed.chunks = (0..slab.lines).step_by(THREADS / slab.chunks).map(|further| feed.chunk(further)).collect();
        }
        Box::new(feed)
    }
}

struct ExprFeed<'a, 'f, 'b> {
    operand: &'a Operand<'a>,
    work: &'a Work<'f, 'b>,
    lines: Range<Value<'b>>,
    slab: Slab,
    has_chunks: Value<'b>,
    chunks: Vec<Chunk<'f, 'b>>,
}

/// One of the chunks that a thread copies in each stage.
struct Chunk<'f, 'b> {
    /// Lines of the slab after the thread's first.
    further: usize,
    /// In its row or column, so that what depends on that alone is computed once for all stages.
    scope: Scope<'f, 'b>,
    /// Its position in the stage's part of the sum.
    depth: Value<'b>,
}

impl<'f, 'b> ExprFeed<'_, 'f, 'b> {
    fn chunk(&self, further: usize) -> Chunk<'f, 'b> {
        let (thread, slab) = (self.work.thread, &self.slab);
        let (line, position) = (thread / slab.chunks + further, thread % slab.chunks * slab.lanes());
        let (line, depth) = if slab.is_transposed { (position, line) } else { (line, position) };
        Chunk { further, scope: self.in_line(line), depth }
    }

    /// Lines beyond the end repeat the first. Their sums are never stored.
    fn in_line(&self, line: Value<'b>) -> Scope<'f, 'b> {
        let line = self.lines.start + line.cast(DType::I64);
        self.work.scope.in_iteration(self.operand.lines, line.below(self.lines.end).select(line, self.lines.start))
    }

    /// The rows or columns of a stage, and its depth.
    fn size(&self) -> [usize; 2] {
        let (lines, length) = (self.slab.lines, self.slab.length());
        if self.slab.is_transposed { [length, lines] } else { [lines, length] }
    }

    /// A scope at a position in a stage that starts at `first`, and whether the sum has a term there.
    fn at_depth(&self, scope: &Scope<'f, 'b>, first: Value<'b>, position: Value<'b>) -> (Scope<'f, 'b>, Value<'b>) {
        let depth = first + position.cast(first.dtype());
        let inside = self.work.reaches(depth, self.size()[1]);
        (scope.in_iteration(self.operand.depth, inside.select(depth, 0).cast(DType::I64)), inside)
    }

    fn copy_chunks(&self, first: Value<'b>, slot: Value<'b>) {
        let (thread, slab) = (self.work.thread, &self.slab);
        let load = self.operand.load(slab).expect("only a load has chunks");
        for chunk in &self.chunks {
            let to = slab.chunk(slot, thread / slab.chunks, chunk.further, thread % slab.chunks);
            copy(self.at_depth(&chunk.scope, first, chunk.depth), load, to, CHUNK);
        }
    }

    /// A warp takes a patch that is long in the direction in which memory runs, and fills whole sectors.
    fn copy_elements(&self, first: Value<'b>, slot: Value<'b>) {
        let (operand, slab, thread, [lines, length]) = (self.operand, &self.slab, self.work.thread, self.size());
        let (b, size) = (thread.builder(), slab.dtype.size());
        let is_long =
            operand.runs_along(operand.depth) && operand.depth.last().is_some_and(|last| !last.extent().below(8));
        let deep = match slab.is_transposed {
            true => 1,
            false if is_long => length.min(WARP),
            false => WARP / (SECTOR / size).clamp(8, lines),
        };
        // The warps lie side by side along the lines as far as there are lines, and then along the sum.
        let (lane, warp) = (thread % WARP, thread / WARP);
        let wide = (THREADS / deep).min(lines);
        let warps_across = wide * deep / WARP;
        let own_line = warp % warps_across * (WARP / deep) + lane / deep;
        let own_position = warp / warps_across * deep + lane % deep;
        // A thread takes a few elements at once, so that loads into registers overlap.
        let (step, load) = (THREADS / wide, operand.load(slab).filter(|_| size >= 4));
        let positions = (length / step).min(AT_ONCE);
        let together = (lines / wide).min(AT_ONCE / positions);
        b.for_each_rolled(lines, together * wide, |line| {
            let lines = (0..together).map(|further| line.pinned() + own_line + further * wide);
            let lines = lines.map(|line| (line, self.in_line(line))).collect_vec();
            b.for_each_rolled(length, positions * step, |position| {
                let positions = (0..positions).map(|further| position + own_position + further * step);
                let mut stores = vec![];
                for ((line, scope), position) in iproduct!(&lines, positions) {
                    let (scope, inside) = self.at_depth(scope, first, position);
                    let (line, position) = if slab.is_transposed { (position, *line) } else { (*line, position) };
                    let to = slab.element(slot, line, position);
                    match load {
                        Some(load) => copy((scope, inside), load, to, size),
                        None => stores.push((to, inside.select(scope.value(operand.expr).cast(slab.dtype), 0))),
                    }
                }
                stores.into_iter().for_each(|(to, element)| to.store(element));
            });
        });
    }
}

fn copy<'b>((scope, inside): (Scope<'_, 'b>, Value<'b>), (buffer, load): (usize, &Load), to: Value<'b>, bytes: usize) {
    to.copy_async(scope.buffer(buffer).at(scope.index(&load.offset)), bytes, scope.inside(&load.guards) & inside);
}

impl<'b> Feed<'b> for ExprFeed<'_, '_, 'b> {
    fn start(&self, depth: Value<'b>, slot: Value<'b>) {
        let (chunks, elements) =
            (|| self.copy_chunks(depth.pinned(), slot), || self.copy_elements(depth.pinned(), slot));
        depth.builder().either(self.has_chunks, chunks, elements);
    }
}
