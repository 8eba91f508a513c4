//! Cuts the weights of a product into pieces that each fit [`crate::Settings::largest_weight`].
//!
//! Each piece is a dispatch of its own, which runs the whole's epilogue and writes its part of the whole's buffer. Cuts
//! fall between panels and never across the sum, so no bit of the result changes. Where a piece starts is an argument
//! of its kernel, so pieces of one size share their code.

use itertools::Itertools;
use onrush_ir::{Dim, Symbol, Weight};

use super::body::Body;
use super::compress::Compressed;
use super::region::Region;

/// A box within a weight.
pub(super) struct Piece {
    pub weight: Weight,
    /// If it is stored without its zeros.
    pub compressed: Option<Compressed>,
    /// For each axis that is cut.
    cuts: Vec<Cut>,
}

/// The part with this number among `count`, each of which but the last has `size` positions.
#[derive(Clone, Copy)]
struct Cut {
    axis: usize,
    number: usize,
    count: usize,
    size: usize,
}

impl Piece {
    /// The piece's size along an axis of the weight, given the whole's. No piece stands for an operand that is computed.
    pub fn size(piece: Option<&Piece>, axis: usize, whole: &Dim) -> Dim {
        piece.map_or(whole.clone(), |piece| Dim::new(piece.weight.shape()[axis] as i64))
    }
}

impl Region<'_, '_, '_> {
    /// The fewest pieces of about equal size, as far as cuts can make them fit. `axes` are those that may be cut, in
    /// the order in which they should be, each with the number that its cuts are multiples of. Packing takes `growth`
    /// times the stored bytes.
    pub fn pieces(&self, weight: &Weight, axes: &[(usize, usize)], growth: f64) -> Vec<Piece> {
        let limit = self.plan.shared.settings.largest_weight.map_or(f64::INFINITY, |bytes| bytes as f64);
        let units = |&(axis, unit): &(usize, usize)| weight.shape()[axis].div_ceil(unit);
        let padding = |cut: &(usize, usize)| (units(cut) * cut.1) as f64 / weight.shape()[cut.0].max(1) as f64;
        let mut bytes = weight.stored_bytes() as f64 * growth * axes.iter().map(padding).product::<f64>();

        let mut cuts: Vec<Vec<Cut>> = vec![vec![]];
        for cut @ &(axis, unit) in axes {
            if bytes <= limit {
                break;
            }
            let (units, unit_bytes) = (units(cut), bytes / units(cut) as f64);
            let each = units.div_ceil(units.div_ceil(((limit / unit_bytes) as usize).max(1)));
            let (count, size) = (units.div_ceil(each), each * unit);
            bytes = unit_bytes * each as f64;
            let with = |(before, number): (Vec<Cut>, usize)| [before, vec![Cut { axis, number, count, size }]].concat();
            if count > 1 {
                cuts = cuts.into_iter().cartesian_product(0..count).map(with).collect();
            }
        }
        cuts.into_iter()
            .map(|cuts| Piece { weight: cuts.iter().fold(weight.clone(), part), compressed: None, cuts })
            .collect()
    }
}

impl Body<'_, '_, '_, '_> {
    /// The position along an axis of the whole weight, given that in a piece.
    pub fn in_whole(&mut self, piece: Option<&Piece>, axis: usize, index: &Symbol) -> Dim {
        let Some(cut) = piece.and_then(|piece| piece.cuts.iter().find(|cut| cut.axis == axis)) else {
            return index.into();
        };
        // No graph has so many variables that this is one of them.
        let number = Symbol::variable(u32::MAX - axis as u32).within(0, cut.count as i64 - 1);
        self.passed.insert(number.clone(), Dim::new(cut.number as i64));
        Dim::from(number) * cut.size as i64 + index
    }
}

fn part(weight: Weight, &Cut { axis, number, size, .. }: &Cut) -> Weight {
    weight.slice_stored(axis, number * size..weight.shape()[axis].min((number + 1) * size))
}
