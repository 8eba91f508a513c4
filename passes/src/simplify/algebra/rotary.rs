//! Rotary embeddings exchange the halves of each row, which exporters spell with slices and a concatenation. As a view
//! times a sign, the whole embedding is one map that fuses with its neighbours. A sign changes no bit but itself, so
//! these rules are exact.

use egg::Id;
use itertools::iproduct;
use onrush_ir::{Binary, Dim, Op, Scalar, Tensor, Unary, Weight};

use super::Form;
use super::terms::Terms;

/// `concat(-high, low)`.
pub(super) fn swap_halves(terms: &mut Terms, form: &Form) -> Option<Id> {
    let [first, low] = halves_of_rows(terms, form)?;
    let pairs = terms.operands(Unary::Neg, first).into_iter().find_map(|[high]| paired(terms, low, high))?;
    let turned = quarter_turn(terms, pairs);
    let result = terms.shape(form.class).to_vec();
    Some(terms.view(&Op::Reshape, turned, &result))
}

/// `concat(low * cos - high * sin, high * cos + low * sin)`, with the factors and the terms of the sum in any order.
pub(super) fn join_halves(terms: &mut Terms, form: &Form) -> Option<Id> {
    let [first, second] = halves_of_rows(terms, form)?;
    let either_order =
        |op, id| terms.operands(op, id).into_iter().flat_map(|[a, b]| [[a, b], [b, a]]).collect::<Vec<_>>();
    let is_product =
        |id, [a, b]: [Id; 2]| either_order(Binary::Mul, id).iter().any(|&[x, y]| terms.same(x, a) && terms.same(y, b));
    let mut readings = vec![];
    for [low_cos, high_sin] in terms.operands(Binary::Sub, first) {
        for ([low, cos], [high, sin]) in
            iproduct!(either_order(Binary::Mul, low_cos), either_order(Binary::Mul, high_sin))
        {
            if either_order(Binary::Add, second)
                .iter()
                .any(|&[a, b]| is_product(a, [high, cos]) && is_product(b, [low, sin]))
            {
                readings.push([low, high, cos, sin]);
            }
        }
    }
    readings.retain(|reading| reading.iter().all(|&x| terms.shape(x) == terms.shape(first)));
    let (pairs, cos, sin) =
        readings.into_iter().find_map(|[low, high, cos, sin]| Some((paired(terms, low, high)?, cos, sin)))?;

    let (shape, turned) = (terms.shape(pairs).to_vec(), quarter_turn(terms, pairs));
    let products = [(pairs, cos), (turned, sin)].map(|(x, factor)| {
        let factor = terms.view(&Op::Reshape, factor, &split(terms.shape(factor), 1));
        let factor = terms.view(&Op::Broadcast, factor, &shape);
        terms.map(Binary::Mul, &[x, factor])
    });
    let sum = terms.map(Binary::Add, &products);
    let result = terms.shape(form.class).to_vec();
    Some(terms.view(&Op::Reshape, sum, &result))
}

/// The operands of a concatenation of two equal parts along the last axis.
fn halves_of_rows(terms: &Terms, form: &Form) -> Option<[Id; 2]> {
    let (&Op::Concat { axis }, &[a, b]) = (&form.op, &form.operands[..]) else { return None };
    (axis + 1 == terms.shape(a).len() && terms.ty(a) == terms.ty(b) && terms.ty(a).dtype.is_float()).then_some([a, b])
}

/// A shape with an axis of `size` before its last.
fn split(shape: &[Dim], size: i64) -> Vec<Dim> {
    let mut shape = shape.to_vec();
    shape.insert(shape.len() - 1, size.into());
    shape
}

/// Two slices that follow each other along the last axis of one tensor, as a view of shape `[.., 2, half]`.
fn paired(terms: &mut Terms, low: Id, high: Id) -> Option<Id> {
    let mut shape = terms.shape(low).to_vec();
    let (pairs, last) = (split(&shape, 2), shape.len() - 1);
    let follows = |(first, [x]): &(Op, [Id; 1]), (second, [y]): &(Op, [Id; 1])| {
        let Op::Slice { mut starts, steps } = first.clone() else { return false };
        starts[last] = &starts[last] + &shape[last] * &steps[last];
        terms.same(*x, *y) && *second == Op::Slice { starts, steps }
    };
    let ((slice, [x]), _) = iproduct!(terms.forms(low), terms.forms(high)).find(|(a, b)| follows(a, b))?;
    shape[last] = &shape[last] * 2;
    let both = terms.view(&slice, x, &shape);
    Some(terms.view(&Op::Reshape, both, &pairs))
}

/// Turns each pair `(low, high)` into `(-high, low)`.
fn quarter_turn(terms: &mut Terms, pairs: Id) -> Id {
    let ty = terms.ty(pairs).clone();
    let (rank, axis) = (ty.shape.len(), ty.shape.len() - 2);
    let (mut starts, mut steps, mut sizes) = (vec![Dim::ZERO; rank], vec![Dim::ONE; rank], vec![1; rank]);
    (starts[axis], steps[axis], sizes[axis]) = (Dim::ONE, Dim::new(-1), 2);
    let swapped = terms.view(&Op::Slice { starts, steps }, pairs, &ty.shape);
    let signs = Tensor::collect(ty.dtype, &sizes, [-1, 1].map(|sign| Scalar::int(ty.dtype, sign)));
    terms.map_with(Binary::Mul, swapped, Weight::new("", signs))
}
