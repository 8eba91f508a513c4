//! The two products of attention for many queries: in register tiles, on keys and values that are packed in panels.

use std::ops::Range;

use onrush_ir::kernel::Attention;
use onrush_ir::{DType, Dim};

use super::{AttentionSchedule, BLOCK_QUERIES, Block};
use crate::cpu::tiles::{Call, at_most};
use crate::cpu::transpose::Rectangle;
use crate::element::Scope;
use crate::mlir::Value;

impl AttentionSchedule<'_> {
    /// Packs the keys, transposed, and the values, with zeros in the lanes beyond the last column.
    pub(super) fn pack<'b>(&self, call: &Call<'_, 'b>, scope: &Scope<'_, 'b>) {
        let (b, Attention { key, depth, column, k, v, .. }) = (scope.builder(), self.attention);
        let keys = (*k, depth, key, &self.keys, self.by_keys.tile.columns);
        for (expr, row, column, to, width) in [keys, (*v, key, column, &self.values, self.by_values.tile.columns)] {
            let (rows, end) = (scope.extent(row), scope.extent(column));
            b.for_each(b.int(0)..end, width, |first| {
                let (panel, square) = (call.part(to).at(first * rows), call.part(&self.square));
                let columns = (column, first..(first + width).min(end));
                Rectangle { rows: (row, b.int(0)..rows), columns, lanes: self.lanes, square }.evaluate(
                    scope,
                    expr,
                    |row, run, vector| {
                        panel.at(row * width + (run.first - first)).store(run.keep(vector, b.zero(DType::F32, 1)));
                    },
                );
            });
        }
    }

    /// Stands for the number of rows in a block, which tells the register tiles which heights they need.
    fn block_rows(&self) -> Dim {
        let queries = self.attention.query.extent();
        if queries.known().is_some_and(|count| count as usize <= BLOCK_QUERIES) {
            queries.clone()
        } else {
            at_most(BLOCK_QUERIES)
        }
    }

    pub(super) fn multiply_by_keys<'b>(&self, block: &Block<'_, '_, 'b>, keys: Range<Value<'b>>) {
        let (b, call, registers) = (block.scope.builder(), block.call, &self.by_keys);
        let depth = (block.scope.extent(&self.attention.depth), self.attention.depth.extent());
        b.for_each(keys.clone(), registers.tile.columns, |first| {
            registers.for_tiles(block.rows(), &self.block_rows(), |top, height| {
                let (queries, scores) = (self.queries.rows(call, top, height), self.scores.rows(call, top, height));
                let panel = call.part(&self.keys).at(first * depth.0);
                let sums = registers.multiply(&registers.zeros(top, height), &queries, panel, depth, None);
                registers.store(&sums, |row| scores[row].at(first - keys.start));
            });
        });
    }

    pub(super) fn multiply_by_values<'b>(&self, block: &Block<'_, '_, 'b>, keys: Range<Value<'b>>) {
        let (b, call, registers) = (block.scope.builder(), block.call, &self.by_values);
        let (width, all_keys) = (registers.tile.columns, block.scope.extent(&self.attention.key));
        let count = (keys.end - keys.start, &at_most(self.block_keys));
        b.for_each(b.int(0)..block.scope.extent(&self.attention.column), width, |first| {
            registers.for_tiles(block.rows(), &self.block_rows(), |top, height| {
                let (weights, sums) = (self.scores.rows(call, top, height), self.sums.rows(call, top, height));
                let (panel, address) =
                    (call.part(&self.values).at(first * all_keys + keys.start * width), |row: usize| {
                        sums[row].at(first)
                    });
                registers.store(
                    &registers.multiply(&registers.load(height, address), &weights, panel, count, None),
                    address,
                );
            });
        });
    }
}
