//! The grid of tiles of a product: for each block of rows, each panel of columns, and in it each register tile.
//!
//! With one block, threads divide the panels, and each weight is read once. With many they divide the rows.

use std::ops::Range;

use onrush_ir::Dim;
use onrush_ir::kernel::Tile;

use super::tiles::Stretch;
use crate::element::Scope;
use crate::mlir::Value;

pub struct Blocks {
    pub rows: Dim,
    pub panels: Dim,
    /// The most rows in a block.
    pub most_rows: usize,
    tile: Tile,
    count: Dim,
    /// Register tiles in a block. Blocks are as equal as they can be.
    tiles: Dim,
}

/// What a stretch of tiles covers.
pub struct Strip<'b> {
    pub rows: Range<Value<'b>>,
    /// The first row of the block that the rows are in.
    pub block_start: Value<'b>,
    pub panel: Value<'b>,
    /// The first column of the panel.
    pub column: Value<'b>,
    /// Whether the call has not been in this block before, and if so, all the rows that it will want from it.
    pub is_new: Value<'b>,
    pub wanted: Range<Value<'b>>,
}

impl Blocks {
    pub fn new(rows: Dim, columns: &Dim, tile: Tile, most_tiles: usize) -> Blocks {
        let all = rows.ceil_div(tile.rows as i64);
        let count = all.ceil_div(most_tiles as i64);
        let (panels, most_rows) = (columns.ceil_div(tile.columns as i64), most_tiles * tile.rows);
        Blocks { rows, panels, most_rows, tile, tiles: all.ceil_div(count.max(1)), count }
    }

    /// The last three axes of a grid.
    pub fn grid(&self) -> Vec<Dim> {
        vec![self.count.clone(), self.panels.clone(), self.tiles.clone()]
    }

    pub fn strip<'b>(&self, scope: &Scope<'_, 'b>, stretch: &Stretch<'b>) -> Strip<'b> {
        let [.., block, panel] = stretch.outer[..] else { unreachable!("the grid ends in this one") };
        let (height, block_rows) = (self.tile.rows, scope.index(&self.tiles) * self.tile.rows);
        let block_start = block * block_rows;
        let clamped = |offset: Value<'b>| (block_start + offset).min(scope.index(&self.rows));
        let rows = block_start + stretch.along.start * height..clamped(stretch.along.end * height);
        let is_alone = stretch.is_last | panel.equals(scope.index(&self.panels) - 1);
        Strip {
            wanted: is_alone.select(rows.start, block_start)..is_alone.select(rows.end, clamped(block_rows)),
            is_new: stretch.is_first | panel.equals(0),
            rows,
            block_start,
            panel,
            column: panel * self.tile.columns,
        }
    }
}
