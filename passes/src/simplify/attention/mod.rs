//! Recognises `softmax(scores) . v` by its meaning, and makes it one [`Op::Attention`], which needs no memory for the
//! scores.
//!
//! The scores may be any sequence of constant scales, added masks and selections on top of a product. Broadcasts, or
//! reshapes that keep the keys as the last axis, are looked through. So are casts between `F32` and half floats: the
//! result is what the model would give if it kept its scores in `F32`. Scales are multiplied together and moved across
//! the product, and masks are added to each other before they are added to it. Nothing else changes, for NaN and
//! infinity either.

mod scores;
mod softmax;

use std::collections::HashSet;

use itertools::izip;
use onrush_ir::graph::Attention;
use onrush_ir::{Condition, DType, Dim, Graph, Op, Requirement, Scalar, ScalarOp, Type, Value};
use scores::Scores;

use super::Users;

pub(super) fn recognise(old: &Graph) -> Graph {
    let (users, mut equal_sizes) = (Users::new(old), HashSet::new());
    old.rebuild(|graph, value, new| {
        let node = &old[value];
        if let Op::Require(Requirement { condition: Condition::Equal(a, b), .. }) = &node.op {
            equal_sizes.extend([(a, b), (b, a)]);
        }
        let (Op::Contract, &[lhs, rhs], DType::F32) = (&node.op, &node.operands[..], node.ty.dtype) else {
            return None;
        };
        let matcher = |passed: &[Value]| Matcher { old, users: &users, passed: passed.iter().copied().collect() };
        if let Some((scores, zero_nan)) = matcher(&[]).attention(value, lhs, &equal_sizes) {
            let result = attend(&matcher(&[]), graph, new, (&scores, zero_nan), lhs, new[rhs.index()])?;
            return Some(graph.reshape(result, &node.ty.shape));
        }
        // Networks that keep their channels first compute the transpose: `v . weights^T`.
        let weights = before_transposing(old, rhs).filter(|_| old.rank(lhs) == old.rank(rhs))?;
        let (scores, zero_nan) = matcher(&[rhs]).attention(value, weights, &equal_sizes)?;
        let v = transposed(graph, new[lhs.index()]);
        let result = attend(&matcher(&[]), graph, new, (&scores, zero_nan), weights, v)?;
        let mut shape = node.ty.shape.clone();
        shape[old.rank(value) - 2..].reverse();
        let result = graph.reshape(result, &shape);
        Some(transposed(graph, result))
    })
}

/// The order that exchanges the last two of `rank` axes.
fn transposition(rank: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).collect();
    order[rank.saturating_sub(2)..].reverse();
    order
}

fn transposed(graph: &mut Graph, x: Value) -> Value {
    graph.transpose(x, &transposition(graph.rank(x)))
}

fn before_transposing(graph: &Graph, value: Value) -> Option<Value> {
    (graph[value].op == Op::Transpose { order: transposition(graph.rank(value)) }).then(|| graph[value].operands[0])
}

struct Matcher<'a> {
    old: &'a Graph,
    users: &'a Users,
    /// The nodes that the match has gone through.
    passed: HashSet<Value>,
}

impl Matcher<'_> {
    /// The scores behind the weights that the product `last` takes, and whether NaN weights become 0.
    fn attention(mut self, last: Value, taken: Value, equal_sizes: &HashSet<(&Dim, &Dim)>) -> Option<(Scores, bool)> {
        let (old, mut weights) = (self.old, taken);
        // A slice that keeps everything gives a tensor other names for its sizes.
        while let Op::Slice { steps, .. } = &old[weights].op
            && let whole = old[weights].operands[0]
            && steps.iter().all(|step| *step == 1)
            && izip!(old.shape(whole), old.shape(weights)).all(|(a, b)| a == b || equal_sizes.contains(&(a, b)))
        {
            self.passed.insert(std::mem::replace(&mut weights, whole));
        }
        let (input, zero_nan) = self.weights(weights)?;
        // Weights that are needed elsewhere are computed anyway, and then the product is the cheaper way.
        let is_inside = |user: &Option<Value>| user.is_some_and(|user| user == last || self.passed.contains(&user));
        self.passed.iter().flat_map(|&value| self.users.all(value)).all(is_inside).then_some(())?;
        let mut scores = self.scores(input, scores::MOST_STEPS)?;
        scores.is_reshaped |= old.shape(input) != old.shape(weights);
        scores.is_repeated |= weights != taken;
        Some((scores, zero_nan))
    }

    /// The value that has the same rows as this one, before any reshapes and changes of precision.
    fn source(&mut self, mut value: Value) -> Value {
        let is_narrow = |value: Value| matches!(self.old.dtype(value), DType::F16 | DType::BF16 | DType::F32);
        while let [x] = self.old[value].operands[..] {
            match self.old[value].op {
                Op::Reshape if self.old.shape(x).last() == self.old.shape(value).last() => {}
                Op::Map(ScalarOp::Cast(_)) if is_narrow(x) && is_narrow(value) => {}
                _ => break,
            }
            self.passed.insert(std::mem::replace(&mut value, x));
        }
        value
    }

    /// The operands of a value's source, if that is this op.
    fn operands<const N: usize>(&mut self, op: &Op, value: Value) -> Option<[Value; N]> {
        let value = self.source(value);
        let operands = self.old[value].operands[..].try_into().ok().filter(|_| self.old[value].op == *op)?;
        self.passed.insert(value);
        Some(operands)
    }

    fn map<const N: usize>(&mut self, op: impl Into<ScalarOp>, value: Value) -> Option<[Value; N]> {
        self.operands(&Op::Map(op.into()), value)
    }

    fn number(&self, value: Value) -> Option<f64> {
        self.old.as_splat(value).map(Scalar::to_f64)
    }
}

/// Builds the attention for the old value `weights` times the new value `v`, if it and the scores agree on what a query
/// is. The result may differ from the product's by a reshape.
fn attend(
    matcher: &Matcher,
    graph: &mut Graph,
    new: &[Value],
    (scores, zero_nan): (&Scores, bool),
    weights: Value,
    v: Value,
) -> Option<Value> {
    let old = matcher.old;
    let frame = scores.frame(old, old.shape(weights))?;
    let [batch @ .., queries, keys] = frame else { return None };
    let matrices = |rows: &Dim, columns: &Dim| [batch, &[rows.clone(), columns.clone()]].concat();

    let flipped = before_transposing(old, scores.product);
    let sides = &old[flipped.unwrap_or(scores.product)].operands;
    let [(lhs, lhs_scale), (rhs, rhs_scale)] = [sides[0], sides[1]].map(|side| matcher.unscaled(graph, new, side));
    let rhs = per_batch(graph, rhs, old.shape(scores.product));
    let (rhs, v) = (transposed(graph, rhs), per_batch(graph, v, old.shape(weights)));
    let [q, k] = if flipped.is_some() { [rhs, lhs] } else { [lhs, rhs] };
    let (depth, width) = (graph.shape(q).last()?.clone(), graph.shape(v).last()?.clone());
    let mut operands = vec![
        scores.conform(graph, q, &matrices(queries, &depth)),
        scores.conform(graph, k, &matrices(keys, &depth)),
        graph.reshape(v, &matrices(keys, &width)),
    ];
    let form = scores.normal_form(graph, new, frame)?;
    operands.extend(form.bias.into_iter().chain(form.keep.map(|(keep, _)| keep)));
    let single = |number: f64| Scalar::float(DType::F32, number);
    let scale = Some(form.scale * lhs_scale * rhs_scale).filter(|&scale| (scale as f32).is_normal())?;
    let fill = form.keep.map(|(_, fill)| single(fill));
    let (cap, floor) = (form.cap.map(single), form.floor.map(single));
    let options =
        Attention { cap, floor, has_bias: form.bias.is_some(), fill, zero_nan, ..Attention::scaled(single(scale)) };
    Some(graph.add(Op::Attention(options), &operands, Type::new(DType::F32, matrices(queries, &width))))
}

/// Repeats the right side of a product along the row axes that come before the last in `rows`, its left side or result.
fn per_batch(graph: &mut Graph, rhs: Value, rows: &[Dim]) -> Value {
    let own = graph.shape(rhs).to_vec();
    let (batch, matrix) = own.split_at(own.len() - 2);
    let aligned = graph.reshape(rhs, &[batch, &vec![Dim::ONE; rows.len() - own.len()], matrix].concat());
    graph.broadcast(aligned, &[&rows[..rows.len() - 2], matrix].concat())
}
