//! Rules that move views out through maps, where they meet and cancel. They only move elements, so they are exact.

use egg::Id;
use itertools::Itertools;
use onrush_ir::{Dim, Op};

use super::Form;
use super::terms::Terms;
use crate::axes::inverse;

/// Two views of one kind are one, or none.
pub(super) fn compose(terms: &mut Terms, form: &Form) -> Option<Id> {
    let shape = terms.shape(form.class).to_vec();
    let inner = terms.forms(*form.operands.first().filter(|_| form.op.is_view())?);
    inner.into_iter().find_map(|(op, [x])| match (&form.op, op) {
        (Op::Reshape, Op::Reshape) | (Op::Broadcast, Op::Broadcast) => Some(terms.view(&form.op, x, &shape)),
        (Op::Transpose { order }, Op::Transpose { order: first }) => {
            let order = order.iter().map(|&axis| first[axis]).collect_vec();
            Some(if order.is_sorted() { x } else { terms.view(&Op::Transpose { order }, x, &shape) })
        }
        _ => None,
    })
}

/// A map of transposed or reshaped operands is that view of a map. A constant operand gets the inverse view.
pub(super) fn sink(terms: &mut Terms, form: &Form) -> Option<Id> {
    let Op::Map(op) = form.op else { return None };
    let shape = terms.shape(form.class).to_vec();
    let first = *form.operands.iter().find(|&&x| !terms.shape(x).is_empty() && terms.constant(x).is_none())?;
    let views = terms.forms(first).into_iter().filter(|(view, _)| matches!(view, Op::Transpose { .. } | Op::Reshape));
    views.collect_vec().into_iter().find_map(|(view, [source])| {
        let inner = terms.shape(source).to_vec();
        let operands: Vec<Id> =
            form.operands.iter().map(|&x| beneath(terms, &view, &inner, x)).collect::<Option<_>>()?;
        let mapped = terms.map(op, &operands);
        Some(terms.view(&view, mapped, &shape))
    })
}

/// What an operand of a map is a `view` of, with the shape `inner`.
fn beneath(terms: &mut Terms, view: &Op, inner: &[Dim], x: Id) -> Option<Id> {
    if terms.shape(x).is_empty() {
        return Some(x);
    }
    let Some(constant) = terms.constant(x) else {
        let mut forms = terms.forms(x).into_iter();
        return forms.find(|(op, [source])| op == view && terms.shape(*source) == inner).map(|(_, [source])| source);
    };
    let constant = match view {
        _ if constant.len() == 1 => constant,
        _ if terms.shared.contains(&constant) && terms.shape(x).iter().product::<Dim>() == constant.len() as i64 => {
            return None;
        }
        Op::Transpose { order } => constant.transpose(&inverse(order)),
        // A row of constants suits any shape that ends in rows of that length.
        _ if inner.last() == terms.shape(x).last() && constant.shape().last() == Some(&constant.len()) => {
            constant.reshape(&[vec![1; inner.len() - 1], vec![constant.len()]].concat())
        }
        _ => return None,
    };
    Some(terms.operand(constant, inner))
}

/// A map of broadcast operands is a broadcast of a smaller map. This keeps masks small.
pub(super) fn sink_broadcasts(terms: &mut Terms, form: &Form) -> Option<Id> {
    let Op::Map(op) = form.op else { return None };
    let shape = terms.shape(form.class).to_vec();
    let smallest = |&x: &Id| {
        let sources = terms.forms(x).into_iter().filter(|(op, _)| *op == Op::Broadcast).map(|(_, [source])| source);
        let most_repeated = sources.max_by_key(|&source| terms.shape(source).iter().filter(|size| **size == 1).count());
        if terms.shape(x).is_empty() { Some(x) } else { most_repeated }
    };
    let sources: Vec<Id> = form.operands.iter().map(smallest).collect::<Option<_>>()?;
    let repeats =
        |axis: usize| sources.iter().all(|&source| terms.shape(source).get(axis).is_none_or(|size| *size == 1));
    let inner = (0..shape.len()).map(|axis| if repeats(axis) { Dim::ONE } else { shape[axis].clone() }).collect_vec();
    if inner == shape {
        return None;
    }
    let widen = |x: Id| if terms.shape(x).is_empty() { x } else { terms.view(&Op::Broadcast, x, &inner) };
    let operands = sources.into_iter().map(widen).collect_vec();
    let mapped = terms.map(op, &operands);
    Some(terms.view(&Op::Broadcast, mapped, &shape))
}
