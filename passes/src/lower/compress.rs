//! Packs sparse weights, in the form that the target's kernels read.

use onrush_ir::kernel::{Lists, Rhs, Tile, masked, paired};
use onrush_ir::{Pattern, Target, Weight};

use super::body::Body;
use super::pieces::Piece;
use super::product::stored;
use super::region::Region;

/// The buffers that hold a matrix without its zeros.
#[derive(Clone)]
pub(super) enum Compressed {
    Lists(Lists, Weight),
    Masked([Weight; 2]),
    Paired([Weight; 2]),
}

impl Compressed {
    pub fn read_by(&self, body: &mut Body) -> Rhs {
        match self {
            Self::Lists(lists, buffer) => Rhs::Lists { buffer: body.weight(buffer), lists: *lists },
            Self::Masked([values, masks]) => Rhs::Masked { values: body.weight(values), masks: body.weight(masks) },
            Self::Paired([values, positions]) => {
                Rhs::Paired { values: body.weight(values), positions: body.weight(positions) }
            }
        }
    }
}

impl Region<'_, '_, '_> {
    /// The pieces of a weight, each compressed, if `matrix` is to be stored so. That holds the same elements, and its
    /// columns are the weight's `axis`.
    pub fn compressed_pieces(&mut self, weight: &Weight, axis: usize, matrix: &Weight) -> Option<Vec<Piece>> {
        let sparsity = matrix.sparsity()?;
        if let Target::Cpu(_) = self.plan.shared.settings.target {
            return self.listed_pieces(weight, axis, matrix);
        }
        // The zeros may gather in some pieces, so they are cut as if there were none.
        let (mut pieces, mut end) = (self.pieces(weight, &[(axis, Tile::GPU.columns)], 1.0), 0);
        for piece in &mut pieces {
            let start = end;
            end += piece.weight.shape()[axis];
            // Masking reads the matrix, which every variant of every entry multiplies by.
            let known = self.plan.shared.compressed.entry(stored(&matrix.slice_stored(1, start..end)));
            piece.compressed = Some(Compressed::clone(known.or_insert_with_key(|part| match sparsity.pattern {
                Pattern::TwoOfFour => Compressed::Paired(paired(part)),
                _ => Compressed::Masked(masked(part)),
            })));
        }
        Some(pieces)
    }

    /// The same for a processor, which reads lists.
    fn listed_pieces(&mut self, weight: &Weight, axis: usize, matrix: &Weight) -> Option<Vec<Piece>> {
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
