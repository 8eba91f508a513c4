//! Counts the zeros of a matrix and finds their pattern. A matrix with few is turned down on a sample.

use itertools::{Itertools, iproduct};
use onrush_ir::{Pattern, Weight};

use super::floats;

/// No kernel gains from a smaller share of zeros.
const LEAST_ZEROS: f64 = 0.25;

/// The rows, and then the columns, in a sample.
const SAMPLED: usize = 16;

/// The sides of blocks are powers of two up to this, which is the bits in a word of a mask.
const SIDE: usize = 32;
const SIDES: usize = SIDE.ilog2() as usize + 1;

/// Blocks describe a matrix if those that are not empty have at most this many elements for each that is not zero.
const MOST_FILL: f64 = 1.1;

pub(super) struct Census {
    pub zeros: usize,
    pub pattern: Pattern,
    pub is_finite: bool,
}

impl Census {
    /// `None` if the matrix has few zeros.
    pub fn of(matrix: &Weight) -> Option<Census> {
        let is_promising = |axis: usize| {
            let sample = floats(&sample(matrix, axis));
            sample.iter().filter(|&&x| x == 0.0).count() as f64 >= 0.8 * LEAST_ZEROS * sample.len() as f64
        };
        (is_promising(0) || is_promising(1)).then_some(())?;

        let (depth, columns) = (matrix.shape()[0], matrix.shape()[1]);
        let mut tally = Tally { is_finite: true, is_two_of_four: depth % 4 == 0, filled: [[0; SIDES]; SIDES] };
        for top in (0..depth).step_by(SIDE) {
            tally.add(&floats(&matrix.slice(0, top..depth.min(top + SIDE))), columns);
        }
        let zeros = matrix.len() - tally.filled[0][0];
        // A matrix that is nearly empty has that pattern by chance.
        tally.is_two_of_four &= tally.filled[0][0] > matrix.len() / 8;
        let census = Census { zeros, pattern: tally.pattern(), is_finite: tally.is_finite };
        (zeros as f64 >= LEAST_ZEROS * matrix.len() as f64).then_some(census)
    }
}

/// A few positions of an axis, spread over it by an odd step so that they fall in step with no pattern.
pub(super) fn sample(weight: &Weight, axis: usize) -> Weight {
    let (mut shape, mut strides) = (weight.shape().to_vec(), weight.strides());
    let step = ((shape[axis] / SAMPLED).max(1) - 1) | 1;
    (shape[axis], strides[axis]) = (shape[axis].min(SAMPLED), strides[axis] * step as isize);
    weight.view(&shape, 0, &strides)
}

struct Tally {
    is_finite: bool,
    is_two_of_four: bool,
    /// The elements in blocks that are not empty, by the logarithms of the blocks' depth and width.
    filled: [[usize; SIDES]; SIDES],
}

impl Tally {
    /// Takes in up to [`SIDE`] rows.
    fn add(&mut self, strip: &[f32], columns: usize) {
        self.is_finite &= strip.iter().fold(true, |all, x| all & x.is_finite());
        let mask = |run: &[f32]| run.iter().rfold(0_u32, |mask, &x| mask << 1 | u32::from(x != 0.0));
        for left in (0..columns).step_by(SIDE) {
            let width = SIDE.min(columns - left);
            let masks = strip.chunks(columns).map(|row| mask(&row[left..left + width])).collect_vec();
            self.is_two_of_four &= masks.iter().tuples().all(|(a, b, c, d)| a & b & (c | d) | c & d & (a | b) == 0);
            for (depth, filled) in self.filled.iter_mut().enumerate() {
                for rows in masks.chunks(1 << depth) {
                    let mut mask = rows.iter().fold(0, |all, mask| all | mask);
                    for (side, filled) in filled.iter_mut().enumerate() {
                        *filled += (mask & u32::MAX >> (SIDE - width)).count_ones() as usize * rows.len();
                        mask = spread(mask, side);
                    }
                }
            }
        }
    }

    /// Wide blocks come first, since kernels gain most from them.
    fn pattern(&self) -> Pattern {
        let fits = |&(columns, depth): &(usize, usize)| {
            self.filled[depth][columns] as f64 <= MOST_FILL * self.filled[0][0] as f64
        };
        match iproduct!(0..SIDES, 0..SIDES).filter(fits).max().map(|(columns, depth)| (1 << depth, 1 << columns)) {
            Some((_, ..8)) if self.is_two_of_four => Pattern::TwoOfFour,
            Some((depth, columns)) if depth * columns >= 4 => Pattern::Blocks { depth, columns },
            _ => Pattern::Unstructured,
        }
    }
}

/// Given a mask whose runs of `2^power` bits are each all alike, sets both of a pair of runs where either is set.
fn spread(mask: u32, power: usize) -> u32 {
    let Some(lower) = [0x5555_5555, 0x3333_3333, 0x0f0f_0f0f, 0x00ff_00ff, 0x0000_ffff].get(power) else { return mask };
    mask | (mask & lower) << (1 << power) | (mask & !lower) >> (1 << power)
}
