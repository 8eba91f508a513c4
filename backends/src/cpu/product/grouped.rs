//! The grid of a grouped product. Data decides how many rows a group has, so a tile is a panel with all of them.

use onrush_ir::kernel::Group;
use onrush_ir::{Dim, MAX_ELEMENTS};

use super::{Matrix, ProductSchedule};
use crate::cpu::blocks::Strip;
use crate::cpu::tiles::{Call, Stretch, at_most};

/// Stands for the rows of a group, of which nothing is known.
pub fn any_rows() -> Dim {
    at_most(MAX_ELEMENTS as usize)
}

impl ProductSchedule<'_> {
    pub(super) fn emit_group<'b>(&self, call: &Call<'_, 'b>, group: &Group, stretch: &Stretch<'b>) {
        let (b, scope) = (call.scope.builder(), call.scope.in_iteration(&self.product.batch, stretch.outer[0]));
        let (number, rows) = (scope.value(group.matrix), scope.value(group.rows));
        let steps = number.below(group.matrices).select(scope.index(&self.steps[0]), 0);
        let matrix = Matrix { number: number.min(group.matrices - 1), steps, rows };
        b.for_each(b.int(0)..rows, self.blocks.most_rows, |block_start| {
            let rows = block_start..(block_start + self.blocks.most_rows).min(rows);
            b.for_each(stretch.along.clone(), 1, |panel| {
                let (column, is_new) = (panel * self.product.tile.columns, panel.equals(stretch.along.start));
                let strip = Strip { rows: rows.clone(), block_start, panel, column, is_new, wanted: rows.clone() };
                self.emit_strip(call, &scope, &matrix, strip);
            });
        });
    }
}
