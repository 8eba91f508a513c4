//! Brings packed weights to shared memory: by `cp.async` if they are multiplied as they are stored, and otherwise
//! through registers, where narrow ones are widened and sparse ones get their zeros back.

use onrush_ir::kernel::{Rhs, WORD_DEPTH};

use super::super::engine::Engine;
use super::super::slab::Slab;
use super::super::tiled::Feed;
use super::super::{CHUNK, THREADS, Work};
use super::{Column, PANEL, Weights, positions_bytes};
use crate::mlir::Value;

/// The weights of a column that a thread widens together.
const WIDENED: usize = 8;

struct WeightFeed<'a, 'f, 'b> {
    weights: &'a Weights<'a>,
    work: &'a Work<'f, 'b>,
    slab: Slab,
    is_copied: bool,
    /// The thread takes this piece of this line, and of some further lines. A piece is a chunk, or what is widened
    /// together. If there are more threads than pieces, the spare ones put nothing away.
    line: Value<'b>,
    piece: Value<'b>,
    columns: Vec<(usize, Column<'a, 'f, 'b>)>,
    is_needed: Value<'b>,
}

impl Weights<'_> {
    pub fn feed<'a, 'b>(&'a self, work: &'a Work<'_, 'b>, engine: &Engine, slab: Slab) -> Box<dyn Feed<'b> + 'a> {
        let (thread, is_copied) = (work.thread, self.are_copied(engine));
        let pieces = if is_copied { slab.chunks } else { slab.length() / WIDENED };
        let (line, piece) = (thread / (PANEL * pieces) * PANEL + thread % PANEL, thread / PANEL % pieces);
        let columns =
            (0..slab.lines).step_by(THREADS / pieces).map(|further| (further, self.column(work, line + further)));
        let is_needed = among(thread, slab.lines * pieces);
        Box::new(WeightFeed {
            weights: self,
            work,
            slab,
            is_copied,
            line,
            piece,
            columns: columns.collect(),
            is_needed,
        })
    }
}

/// Whether a thread is among the first so many.
fn among(thread: Value<'_>, count: usize) -> Value<'_> {
    if count < THREADS { thread.below(count) } else { thread.builder().bool(true) }
}

impl<'b> WeightFeed<'_, '_, 'b> {
    /// Where the thread's piece of a stage starts in the sum, if it has so many positions, and whether the sum gets there.
    fn position(&self, first: Value<'b>, length: usize, stage: usize) -> (Value<'b>, Value<'b>) {
        let position = first + (self.piece * length).cast(first.dtype());
        (position, self.work.reaches(position, stage))
    }

    /// The positions lie in shared memory as they do in the buffer: `[panel, step, column]`.
    fn copy_positions(&self, buffer: usize, first: Value<'b>, slot: Value<'b>) {
        let (thread, depth) = (self.work.thread, 2 * self.slab.length());
        let (steps, per_chunk) = (depth / WORD_DEPTH, CHUNK / 4);
        thread.builder().when(among(thread, positions_bytes(self.slab.lines, depth) / CHUNK), || {
            let word = thread * per_chunk;
            let column = self.weights.column(self.work, word / (steps * PANEL) * PANEL + word % PANEL);
            // Zeros are no valid positions, so steps beyond the end repeat the first. Their values are zeros.
            let position = first + (word / PANEL % steps * WORD_DEPTH).cast(first.dtype());
            let from = column.step(buffer, self.work.reaches(position, depth).select(position, first), WORD_DEPTH, 1);
            slot.at(thread * CHUNK).plus(self.slab.end()).copy_async(from, CHUNK, among(thread, THREADS));
        });
    }
}

impl<'b> Feed<'b> for WeightFeed<'_, '_, 'b> {
    fn start(&self, first: Value<'b>, slot: Value<'b>) {
        let (values, share) = match self.weights.product.rhs {
            Rhs::Packed(values) if self.is_copied => (values, 1),
            Rhs::Paired { values, positions } if self.is_copied => {
                self.copy_positions(positions, first, slot);
                (values, 2)
            }
            _ => return,
        };
        let (slab, lanes) = (&self.slab, self.slab.lanes());
        let (position, inside) = self.position(first, lanes * share, slab.length() * share);
        first.builder().when(self.is_needed, || {
            for (further, column) in &self.columns {
                let from = column.step(values, position, lanes * share, lanes);
                slab.chunk(slot, self.line, *further, self.piece).copy_async(from, CHUNK, inside);
            }
        });
    }

    fn locate(&self, first: Value<'b>) -> Vec<Value<'b>> {
        let (position, inside) = self.position(first, WIDENED, self.slab.length());
        self.columns
            .iter()
            .filter_map(|(_, column)| self.weights.locate(column, inside.select(position, first)))
            .collect()
    }

    fn fetch(&self, first: Value<'b>, masks: &[Value<'b>]) -> Vec<Vec<Value<'b>>> {
        let (position, inside) = self.position(first, WIDENED, self.slab.length());
        let fetch = |(at, (_, column)): (usize, &(usize, Column<'_, '_, 'b>))| {
            let mask = masks.get(at).copied();
            [vec![inside], self.weights.fetch(column, inside.select(position, first), WIDENED, mask)].concat()
        };
        self.columns.iter().filter(|_| !self.is_copied).enumerate().map(fetch).collect()
    }

    fn deposit(&self, fetched: &[Vec<Value<'b>>], slot: Value<'b>) {
        let (b, slab) = (slot.builder(), &self.slab);
        for ((further, _), fetched) in self.columns.iter().zip(fetched) {
            b.when(self.is_needed, || {
                let (inside, mut fetched) = (fetched[0], fetched[1..].to_vec());
                fetched[0] = inside.select(fetched[0], 0);
                let weights = self.weights.decode(&fetched, WIDENED, slab.dtype);
                for (chunk, weights) in weights.chunks(slab.lanes()).enumerate() {
                    let chunk = self.piece * (WIDENED / slab.lanes()) + chunk;
                    slab.chunk(slot, self.line, *further, chunk).store(b.vector(weights));
                }
            });
        }
    }
}
