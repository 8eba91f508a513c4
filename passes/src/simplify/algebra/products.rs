//! Rules that move work into a product or a convolution. Together they fold a batch norm into the weights and one bias.

use egg::Id;
use itertools::izip;
use onrush_ir::dim::known_sizes;
use onrush_ir::{Binary, Dim, Op, Scalar, Weight};

use super::Form;
use super::scalars::all_elements;
use super::terms::Terms;

/// Padding with what a window assumes outside its operand is left to the window. Padding that crops is not: the window
/// would see what was cut off.
pub(super) fn absorb_padding(terms: &mut Terms, form: &Form) -> Option<Id> {
    let (mut op, padded) = (form.op.clone(), form.operands[0]);
    let dtype = terms.ty(padded).dtype;
    let (axes, outside) = match &mut op {
        Op::Conv { axes, .. } => (axes, Scalar::zero(dtype)),
        Op::Window { reducer, axes } => (axes, reducer.identity(dtype)),
        _ => return None,
    };
    let (before, x) = terms.forms(padded).into_iter().find_map(|(op, [x, fill])| match op {
        Op::Pad { before } if terms.number(fill) == Some(outside) => Some((before, x)),
        _ => None,
    })?;
    let leading = before.len() - axes.len();
    for (axis, (before, from, to)) in izip!(before, terms.shape(x), terms.shape(padded)).enumerate() {
        match axis.checked_sub(leading) {
            None if before == 0 && from == to => {}
            Some(axis) if Dim::ZERO.at_most(&before) && (&before + from).at_most(to) => {
                axes[axis].before = &axes[axis].before + before;
            }
            _ => return None,
        }
    }
    let ty = terms.ty(form.class).clone();
    let [old, head] = [&form.op, &op].map(|op| terms.head(op, &ty));
    terms.origins.extend(terms.origins.get(&old).map(|origin| (head, origin.clone())));
    Some(terms.add(&op, &[&[x], &form.operands[1..]].concat(), &ty))
}

/// `(product + b) * s` is a product with scaled weights, plus `b * s`, when `s` varies by column or by channel alone.
/// It must be finite, and so moderate that the weights neither overflow nor vanish.
pub(super) fn absorb_scale(terms: &mut Terms, form: &Form) -> Option<Id> {
    let (x, scale) = form.with_constant(terms, Binary::Mul)?;
    let (product, bias) = biased_product(terms, x)?;
    all_elements(&scale, |s| s == 0.0 || (1e-20..1e10).contains(&s.abs())).then_some(())?;
    let (op, [lhs, rhs]) = terms.forms(product).into_iter().find(|(op, _)| is_product(op))?;
    let is_whole = |weights: &Weight| known_sizes(terms.shape(rhs)).as_deref() == Some(weights.shape());
    let weights = terms.constant(rhs).filter(|weights| is_whole(weights) && !terms.shared.contains(weights))?;

    let rank = weights.shape().len();
    let (in_result, in_weights) = if op == Op::Contract { (terms.shape(x).len() - 1, rank - 1) } else { (1, 0) };
    (scale.len() == 1 || scale.shape()[in_result] == scale.len()).then_some(())?;
    let mut aligned = vec![1; rank];
    aligned[in_weights] = scale.len();
    let weights =
        combined(Binary::Mul, &weights, &scale.reshape(&aligned)).filter(|weights| terms.scaled.admit(weights))?;
    let rhs = terms.weight(weights);
    let scaled = terms.add(&op, &[lhs, rhs], &terms.ty(x).clone());
    let Some(bias) = bias else { return Some(scaled) };
    Some(terms.map_with(Binary::Add, scaled, combined(Binary::Mul, &bias, &scale)?))
}

/// `(product + a) + b` is `product + (a + b)` for moderate constants. Only a product qualifies, because its sum may be
/// reordered anyway; elsewhere adding and subtracting a constant may be a way to round.
pub(super) fn join_biases(terms: &mut Terms, form: &Form) -> Option<Id> {
    let (x, second) = form.with_constant(terms, Binary::Add).filter(|(_, second)| is_moderate(second))?;
    let (product, first) = biased_product(terms, x)?;
    Some(terms.map_with(Binary::Add, product, combined(Binary::Add, &first?, &second)?))
}

fn is_product(op: &Op) -> bool {
    matches!(op, Op::Contract | Op::Conv { .. })
}

fn is_moderate(bias: &Weight) -> bool {
    all_elements(bias, |b| b.abs() < 1e6)
}

/// A product, and the constant that is added to it if there is one.
fn biased_product(terms: &Terms, x: Id) -> Option<(Id, Option<Weight>)> {
    let has_product = |id: Id| terms.forms::<2>(id).iter().any(|(op, _)| is_product(op));
    if has_product(x) {
        return Some((x, None));
    }
    let mut sums = terms.operands(Binary::Add, x).into_iter().filter(|&[product, _]| has_product(product));
    sums.find_map(|[product, bias]| Some((product, Some(terms.constant(bias).filter(is_moderate)?))))
}

/// An operation on two constants, if one of them repeats to the shape of the other.
fn combined(op: Binary, a: &Weight, b: &Weight) -> Option<Weight> {
    let covers = |a: &Weight, b: &Weight| {
        a.shape().len() >= b.shape().len() && izip!(a.shape(), b.shape()).all(|(a, b)| a == b || *b == 1)
    };
    let shape = if covers(a, b) { a.shape() } else { covers(b, a).then_some(b.shape())? };
    Some(Weight::map(op.into(), &[a.broadcast(shape), b.broadcast(shape)]))
}
