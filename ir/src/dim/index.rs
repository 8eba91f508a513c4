//! Moving between a position in a tensor and its offset.

use super::{Atom, AtomKind, Dim, Substitution};

/// The strides of a dense tensor whose last axis varies fastest.
pub fn row_major_strides(shape: &[Dim]) -> Vec<Dim> {
    let mut strides = vec![Dim::ONE; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = &strides[axis] * &shape[axis];
    }
    strides
}

/// The offset of a position. A quotient and a remainder that came from one offset join up again.
pub fn linearize(index: &[Dim], strides: &[Dim]) -> Dim {
    let mut offset: Dim = index.iter().zip(strides).map(|(position, stride)| position * stride).sum();
    while let Some(simpler) = rejoin_one(&offset) {
        offset = simpler;
    }
    offset
}

/// Writes some `a % b` as `a - a / b * b`, if the quotient then cancels.
fn rejoin_one(offset: &Dim) -> Option<Dim> {
    let divisions = |dim: &Dim| dim.atoms().iter().filter(|atom| atom.as_symbol().is_none()).count();
    offset.terms().iter().flat_map(|term| &term.factors).find_map(|atom| {
        let AtomKind::Mod(a, b) = atom.kind() else { return None };
        let spelled_out = a - a.floor_div(b) * b;
        let joined = Substitution::new(|other: &Atom| (other == atom).then(|| spelled_out.clone())).apply(offset);
        (divisions(&joined) < divisions(offset)).then_some(joined)
    })
}

/// The position of a row-major offset.
pub fn delinearize(offset: &Dim, shape: &[Dim]) -> Vec<Dim> {
    let mut index = vec![Dim::ZERO; shape.len()];
    let Some(first) = shape.iter().position(|size| *size != 1) else { return index };
    let mut rest = offset.clone();
    for axis in (first + 1..shape.len()).rev() {
        index[axis] = rest.modulo(&shape[axis]);
        rest = rest.floor_div(&shape[axis]);
    }
    index[first] = rest;
    index
}

/// Where the element at `index` of a tensor of shape `from` is, once that is reshaped to `to`.
///
/// Runs of axes with equal products are mapped separately, so an axis that the reshape leaves alone keeps its index.
pub fn reshape_index(index: &[Dim], from: &[Dim], to: &[Dim]) -> Vec<Dim> {
    let (mut from_end, mut to_end) = (from.len(), to.len());
    let mut result = vec![Dim::ZERO; to.len()];
    while from_end > 0 && to_end > 0 {
        let (mut from_start, mut to_start) = shortest_equal_tails(&from[..from_end], &to[..to_end]).unwrap_or((0, 0));
        if from_start == 0 || to_start == 0 {
            (from_start, to_start) = (0, 0);
        }
        let offset = linearize(&index[from_start..from_end], &row_major_strides(&from[from_start..from_end]));
        result[to_start..to_end].clone_from_slice(&delinearize(&offset, &to[to_start..to_end]));
        (from_end, to_end) = (from_start, to_start);
    }
    result
}

fn shortest_equal_tails(a: &[Dim], b: &[Dim]) -> Option<(usize, usize)> {
    let tails =
        |shape: &[Dim]| -> Vec<Dim> { row_major_strides(shape).iter().zip(shape).map(|(x, y)| x * y).collect() };
    let (a, b) = (tails(a), tails(b));
    (0..a.len()).rev().find_map(|start| Some((start, b.iter().rposition(|product| *product == a[start])?)))
}
