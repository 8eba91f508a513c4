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
    let users = Users::new(old);
    let mut equal_sizes = HashSet::new();
    old.rebuild(|graph, value, new| {
        let node = &old[value];
        if let Op::Require(Requirement { condition: Condition::Equal(a, b), .. }) = &node.op {
            equal_sizes.extend([(a, b), (b, a)]);
        }
        if node.op != Op::Contract || node.ty.dtype != DType::F32 {
            return None;
        }
        let mut matcher = Matcher { old, users: &users, passed: HashSet::from([value]) };
        // A slice that keeps everything gives a tensor other names for its sizes.
        let mut weights = node.operands[0];
        while let Op::Slice { steps, .. } = &old[weights].op
            && let whole = old[weights].operands[0]
            && steps.iter().all(|step| *step == 1)
            && izip!(old.shape(whole), old.shape(weights)).all(|(a, b)| a == b || equal_sizes.contains(&(a, b)))
        {
            matcher.passed.insert(std::mem::replace(&mut weights, whole));
        }
        let (input, zero_nan) = matcher.weights(weights)?;
        // Weights that are needed elsewhere are computed anyway, and then the product is the cheaper way.
        let is_private =
            |value: &Value| users.all(*value).iter().all(|user| user.is_some_and(|x| matcher.passed.contains(&x)));
        matcher.passed.iter().filter(|&&passed| passed != value).all(is_private).then_some(())?;
        let mut scores = matcher.scores(input, scores::MOST_STEPS)?;
        scores.is_reshaped |= old.shape(input) != old.shape(weights);
        scores.is_repeated |= weights != node.operands[0];
        let result = attend(&matcher, graph, new, value, &scores, zero_nan)?;
        Some(graph.reshape(result, &node.ty.shape))
    })
}

struct Matcher<'a> {
    old: &'a Graph,
    users: &'a Users,
    /// The nodes that the match has gone through.
    passed: HashSet<Value>,
}

impl Matcher<'_> {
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

/// Builds the attention that ends in the product `last`, if the two products agree on what a query is.
fn attend(
    matcher: &Matcher,
    graph: &mut Graph,
    new: &[Value],
    last: Value,
    scores: &Scores,
    zero_nan: bool,
) -> Option<Value> {
    let old = matcher.old;
    let ([q, k], [weights, v]) =
        ([0, 1].map(|at| old[scores.product].operands[at]), [0, 1].map(|at| old[last].operands[at]));
    let (inner, outer) = (old.shape(scores.product), old.shape(weights));
    let frame = scores.frame(old, outer)?;
    let [batch @ .., queries, keys] = frame else { return None };
    let matrices = |rows: &Dim, columns: &Dim| [batch, &[rows.clone(), columns.clone()]].concat();
    let (depth, width) = (old.shape(q).last()?, old.shape(v).last()?);

    let [(q, q_scale), (k, k_scale)] = [q, k].map(|operand| matcher.unscaled(graph, new, operand));
    let k = per_batch(graph, k, inner);
    let mut order: Vec<usize> = (0..inner.len()).collect();
    order.swap(inner.len() - 2, inner.len() - 1);
    let (k, v) = (graph.transpose(k, &order), per_batch(graph, new[v.index()], outer));
    let mut operands = vec![
        scores.conform(graph, q, &matrices(queries, depth)),
        scores.conform(graph, k, &matrices(keys, depth)),
        graph.reshape(v, &matrices(keys, width)),
    ];
    let form = scores.normal_form(graph, new, frame)?;
    operands.extend(form.bias.into_iter().chain(form.keep.map(|(keep, _)| keep)));
    let single = |number: f64| Scalar::float(DType::F32, number);
    let scale = Some(form.scale * q_scale * k_scale).filter(|&scale| (scale as f32).is_normal())?;
    let fill = form.keep.map(|(_, fill)| single(fill));
    let options = Attention { scale: single(scale), has_bias: form.bias.is_some(), fill, zero_nan };
    Some(graph.add(Op::Attention(options), &operands, Type::new(DType::F32, matrices(queries, width))))
}

/// Repeats the right side of a product along the row axes that come before the last in `rows`, its left side or result.
fn per_batch(graph: &mut Graph, rhs: Value, rows: &[Dim]) -> Value {
    let own = graph.shape(rhs).to_vec();
    let (batch, matrix) = own.split_at(own.len() - 2);
    let aligned = graph.reshape(rhs, &[batch, &vec![Dim::ONE; rows.len() - own.len()], matrix].concat());
    graph.broadcast(aligned, &[&rows[..rows.len() - 2], matrix].concat())
}
