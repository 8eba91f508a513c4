//! How a GPU stores a sparse matrix. Both forms follow the order of its dense panels, `[panel, step, column, element]`,
//! so a thread finds any part of a column without walking a list, and puts the zeros back in registers.

use itertools::Itertools;

use super::Tile;
use crate::{DType, Scalar, Tensor, Weight};

/// The elements of a column that one word of masks or of positions describes.
pub const WORD_DEPTH: usize = 32;

/// The elements that are compressed at once, as the artifact is written.
const PART: usize = 1 << 16;

/// The nonzeros of a matrix in the order of its masks, with a spare element at the end, and the masks.
///
/// A mask is two `U32`s: a bit for each element that is not zero, and the number of nonzeros before it.
pub fn masked(matrix: &Weight) -> [Weight; 2] {
    let (mut values, mut masks, mut before) = (vec![], vec![], 0);
    for part in parts(matrix, WORD_DEPTH) {
        let count = elements(&part.to_tensor()).filter(|element| is_kept(element)).count();
        let (words, operands) = (part.len() / WORD_DEPTH * 2, [part]);
        values.push(Weight::computed(matrix.dtype(), count, &operands, "nonzeros", |part| {
            elements(&part[0].to_tensor()).filter(|element| is_kept(element)).flatten().copied().collect()
        }));
        masks.push(Weight::computed(DType::U32, words, &operands, ("masks", before), move |part| {
            let (kept, mut before) = (elements(&part[0].to_tensor()).map(is_kept).collect_vec(), before as u32);
            let mask = |run: &[bool]| {
                let bits = run.iter().rfold(0, |bits, &is_kept| bits << 1 | u32::from(is_kept));
                before += bits.count_ones();
                [bits, before - bits.count_ones()]
            };
            kept.chunks(WORD_DEPTH).flat_map(mask).flat_map(u32::to_le_bytes).collect()
        }));
        before += count;
    }
    assert!(u32::try_from(before).is_ok(), "{matrix:?} has too many nonzeros to be masked");
    values.push(Weight::from(Scalar::zero(matrix.dtype())).reshape(&[1]));
    [values, masks].map(|parts| Weight::concat(&parts, 0))
}

/// Two of every four elements of a 2:4 matrix, packed as a matrix of half its depth, and their positions.
///
/// A `U32` has two bits for each, from the lowest up. The two of a pair differ and rise, as `mma.sp` demands.
pub fn paired(matrix: &Weight) -> [Weight; 2] {
    let values = parts(matrix, 2 * Tile::GPU.step(matrix.dtype())).map(|part| {
        Weight::computed(matrix.dtype(), part.len() / 2, &[part], "pairs", |part| {
            let part = part[0].to_tensor();
            let elements = elements(&part).collect_vec();
            elements.chunks(4).flat_map(|four| pair(four).map(|position| four[position])).flatten().copied().collect()
        })
    });
    let positions = parts(matrix, WORD_DEPTH).map(|part| {
        Weight::computed(DType::U32, part.len() / WORD_DEPTH, &[part], "positions", |part| {
            let byte = |eight: &[&[u8]]| eight.chunks(4).flat_map(pair).rfold(0, |byte, at| byte << 2 | at as u8);
            elements(&part[0].to_tensor()).collect_vec().chunks(8).map(byte).collect()
        })
    });
    [values.collect_vec(), positions.collect_vec()].map(|parts| Weight::concat(&parts, 0))
}

/// The dense panels with so many elements in a step, cut into short runs.
fn parts(matrix: &Weight, step: usize) -> impl Iterator<Item = Weight> + use<> {
    let packed = Tile::GPU.pack_in_steps(&matrix.reshape(&[&[1], matrix.shape()].concat()), step);
    let len = packed.len();
    (0..len).step_by(PART).map(move |start| packed.view(&[PART.min(len - start)], start, &[1]))
}

fn elements(part: &Tensor) -> impl Iterator<Item = &[u8]> {
    part.bytes().chunks(part.dtype().size())
}

/// Whether the bytes of a float are not a zero of either sign.
fn is_kept(element: &[u8]) -> bool {
    element.split_last().is_some_and(|(top, rest)| rest.iter().fold(top << 1, |bits, byte| bits | byte) != 0)
}

/// The positions that are kept of four elements. Zeros make up the number.
fn pair(four: &[&[u8]]) -> [usize; 2] {
    let first = (0..3).find(|&position| is_kept(four[position])).unwrap_or(0);
    [first, (first + 1..3).find(|&position| is_kept(four[position])).unwrap_or(3)]
}
