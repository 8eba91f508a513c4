//! A rectangle of a matrix in shared memory, and the block's coalesced ways of filling and of storing one.

use onrush_ir::kernel::{Expr, ExprId, Load, Source};
use onrush_ir::{DType, Symbol};

use super::THREADS;
use crate::cuda::call::Array;
use crate::cuda::{ACCESS_BYTES, Call, Shared};
use crate::element::{Run, Scope, alignment, offsets, scattered_loads};
use crate::mlir::Value;

pub struct Tile {
    array: Array,
    dtype: DType,
    pub rows: usize,
    pub columns: usize,
    pub pitch: usize,
}

/// Where a tile is in its matrix: the index of the rows and that of the columns, each with its first value.
pub type Corner<'a, 'b> = [(&'a Symbol, Value<'b>); 2];

/// A thread's part of a tile.
struct Piece<'f, 'b> {
    address: Value<'b>,
    /// Whether the matrix reaches this far. If not, its last row and a column within it stand in.
    is_inside: Value<'b>,
    row: Scope<'f, 'b>,
    column: Value<'b>,
}

impl Tile {
    /// The padding at the end of each row keeps the rows that a warp reads together in different banks.
    pub fn new(shared: &mut Shared, dtype: DType, [rows, columns]: [usize; 2], padding_bytes: usize) -> Tile {
        let pitch = columns + padding_bytes / dtype.size();
        Tile { array: shared.add(dtype, rows * pitch), dtype, rows, columns, pitch }
    }

    pub fn at<'b>(&self, call: &Call<'_, 'b>, row: Value<'b>, column: Value<'b>) -> Value<'b> {
        call.shared(&self.array).at(row * self.pitch + column)
    }

    /// Shares the tile among the threads, in pieces of some lanes. Neighbouring threads go `down` so many rows before
    /// they go along.
    fn for_pieces<'f, 'b>(
        &self,
        call: &Call<'f, 'b>,
        [(row_index, top), (column_index, left)]: Corner<'_, 'b>,
        [lanes, down]: [usize; 2],
        body: impl FnOnce(Piece<'f, 'b>),
    ) {
        let (b, across) = (call.scope.builder(), self.columns / lanes);
        let count = self.rows * across;
        // The assembler unrolls a loop that all threads go through equally often.
        let (start, own) =
            if count.is_multiple_of(THREADS) { (b.int32(0), call.thread) } else { (call.thread, b.int32(0)) };
        b.for_each(start..b.int32(count), THREADS, |turn| {
            let piece = turn + own;
            let (row, column) = (piece / (down * across) * down + piece % down, piece / down % across * lanes);
            let place = |index: &Symbol, start: Value<'b>, within: Value<'b>, step: usize| {
                let end = call.scope.count(index.extent());
                let at = start.cast(end.dtype()) + within.cast(end.dtype());
                (at.min(end - step), at.below(end))
            };
            let ((y, has_row), (x, has_column)) =
                (place(row_index, top, row, 1), place(column_index, left, column, lanes));
            let address = self.at(call, row, column);
            body(Piece { address, is_inside: has_row & has_column, row: call.scope.with(row_index, y), column: x });
        });
    }

    /// Starts to fill the tile with an expression, and with zeros beyond the matrix. It is there once the copies have been
    /// awaited.
    pub fn fill<'b>(&self, call: &Call<'_, 'b>, corner: Corner<'_, 'b>, operand: ExprId) {
        let (b, kernel, [(row, _), (column, _)]) = (call.scope.builder(), call.scope.kernel(), corner);
        let evaluate = |lanes: usize, down: usize| {
            self.for_pieces(call, corner, [lanes, down], |piece| {
                let run = Run::aligned(piece.column, lanes);
                let inside = || vec![piece.row.across(column, run).value(operand).splat(lanes)];
                piece.address.store(b.choose(piece.is_inside, inside, || vec![b.zero(self.dtype, lanes)])[0]);
            });
        };
        let lanes = ACCESS_BYTES / self.dtype.size();
        if scattered_loads(kernel, operand, row) < scattered_loads(kernel, operand, column) {
            // A warp then reads whole sectors, and writes to different banks.
            return evaluate(1, (2 * lanes).min(self.rows));
        }
        if column.extent().exact_div(lanes as i64).is_none() {
            return evaluate(1, 1);
        }
        let in_vectors = || match &kernel.exprs[operand] {
            Expr::Load(Load { source: Source::Read(buffer), offset, guards })
                if guards.is_empty() && alignment(&kernel.exprs, offset, column, lanes).is_some() =>
            {
                self.for_pieces(call, corner, [lanes, 1], |piece| {
                    let from = call.scope.buffer(*buffer).at(piece.row.with(column, piece.column).index(offset));
                    piece.address.copy_async(from, ACCESS_BYTES, piece.is_inside);
                });
            }
            _ => evaluate(lanes, 1),
        };
        b.either(call.scope.is_aligned(&offsets(kernel, operand), column, lanes), in_vectors, || evaluate(1, 1));
    }

    /// Stores the kernel's results, of which the tile holds the sums. `stored` is the index of their columns.
    pub fn store<'b>(&self, call: &Call<'_, 'b>, corner: Corner<'_, 'b>, stored: &Symbol) {
        let (b, [_, (column, _)]) = (call.scope.builder(), corner);
        let store = |lanes: usize| {
            self.for_pieces(call, corner, [lanes, 1], |piece| {
                let run = Run::aligned(piece.column, lanes);
                b.when(piece.is_inside, || {
                    piece.row.across(stored, run).with_result(piece.address.load(lanes)).store()
                });
            });
        };
        let lanes = ACCESS_BYTES / self.dtype.size();
        b.either(call.scope.stores_aligned(stored, column.extent(), lanes), || store(lanes), || store(1));
    }
}
