//! Packs sparse weights for a processor.

use onrush_ir::Weight;
use onrush_ir::kernel::Lists;

use super::compress::Compressed;
use super::pieces::Piece;
use super::region::Region;

impl Region<'_, '_, '_> {
    /// The pieces of a weight, each with its lists, if `matrix` is to be stored so. That holds the same elements, and
    /// its columns are the weight's `axis`.
    pub fn listed_pieces(&mut self, weight: &Weight, axis: usize, matrix: &Weight) -> Option<Vec<Piece>> {
        let (settings, pattern) = (self.plan.shared.settings, matrix.sparsity()?.pattern);
        let (cpu, columns) = (settings.target.cpu()?, matrix.shape()[1]);
        let pack = || {
            let mut lists = Lists::choose(cpu, [matrix.shape()[0], columns], matrix.encoding(), pattern);
            loop {
                let panels = lists.pack(matrix);
                let fits = settings.largest_weight.is_none_or(|limit| largest(&panels) as u64 <= limit);
                match lists.narrower(cpu).filter(|_| !fits) {
                    Some(narrower) => lists = narrower,
                    None => return (lists, panels),
                }
            }
        };
        // Packing reads the matrix, which every variant of every entry multiplies by.
        let (lists, panels) = self.plan.shared.listed.entry(matrix.clone()).or_insert_with(pack).clone();
        let growth = (largest(&panels) * columns) as f64 / (lists.columns * weight.stored_bytes()) as f64;
        let mut rest = &panels[..];
        let with_lists = |mut piece: Piece| {
            let own =
                rest.split_off(..piece.weight.shape()[axis].div_ceil(lists.columns)).expect("pieces are of panels");
            piece.compressed = Some(Compressed::Lists(lists, Lists::join(own)));
            piece
        };
        Some(self.pieces(weight, &[(axis, lists.columns)], growth).into_iter().map(with_lists).collect())
    }
}

/// The most bytes that a panel adds to its buffer.
fn largest(panels: &[Weight]) -> usize {
    panels.iter().map(|panel| panel.len() + size_of::<u64>()).max().unwrap_or(0)
}
