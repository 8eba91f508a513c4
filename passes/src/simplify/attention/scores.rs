//! Matches what is done to a product on its way to a softmax, and brings it into the form that attention has.

use onrush_ir::{Binary, DType, Dim, Graph, Op, Reducer, Scalar, ScalarOp, Unary, Value};

use super::{Matcher, before_transposing};

/// Bounds the search, which tries both operands of each sum.
pub(super) const MOST_STEPS: usize = 10;

pub(super) struct Scores {
    /// `q . k^T`, or the transpose of `k . q^T`.
    pub product: Value,
    /// In the order in which they are applied.
    steps: Vec<Step>,
    /// Whether a reshape, and whether a broadcast, lies on the way to the weights.
    pub is_reshaped: bool,
    pub is_repeated: bool,
}

#[derive(Clone, Copy)]
enum Step {
    Scale(f64),
    Tanh,
    Floor(f64),
    /// Adds a mask times a sign.
    Add(Value, f64),
    /// Puts `fill` where `condition` is `drops`.
    Select {
        condition: Value,
        drops: bool,
        fill: f64,
    },
}

/// `max(select(keep, cap * tanh(scale * product), fill) + bias, floor)`, where only the scale is always there.
pub(super) struct NormalForm {
    pub scale: f64,
    pub cap: Option<f64>,
    pub floor: Option<f64>,
    pub keep: Option<(Value, f64)>,
    pub bias: Option<Value>,
}

impl Matcher<'_> {
    pub fn scores(&mut self, value: Value, fuel: usize) -> Option<Scores> {
        let source = self.source(value);
        let mut scores = self.steps_to(source, fuel.checked_sub(1)?)?;
        scores.is_reshaped |= self.old.shape(source) != self.old.shape(value);
        Some(scores)
    }

    fn steps_to(&mut self, value: Value, fuel: usize) -> Option<Scores> {
        let node = &self.old[value];
        if node.op == Op::Broadcast {
            return Some(Scores { is_repeated: true, ..self.scores(node.operands[0], fuel)? });
        }
        let product = &self.old[before_transposing(self.old, value).unwrap_or(value)];
        if let (Op::Contract, &[lhs, rhs]) = (&product.op, &product.operands[..]) {
            let has_one_row_axis = self.old.rank(lhs) == self.old.rank(rhs);
            // A constant is packed for a plain product. That is a layer with a softmax after it, and no attention.
            let is_attention = node.ty.dtype == DType::F32 && self.old.as_constant(rhs).is_none();
            let scores = Scores { product: value, steps: vec![], is_reshaped: false, is_repeated: false };
            return (is_attention && (node.op == Op::Contract || has_one_row_axis)).then_some(scores);
        }
        // A softmax does not see a shift by the greatest score, which some models make for safety.
        if let (Op::Map(ScalarOp::Binary(Binary::Sub)), &[x, shift]) = (&node.op, &node.operands[..])
            && fuel + 1 == MOST_STEPS
            && self.is_over_rows(Reducer::Max, shift, x)
        {
            return self.scores(x, fuel);
        }
        let selects = |condition, drops, fill| Some(Step::Select { condition, drops, fill: self.number(fill)? });
        let readings = match (&node.op, &node.operands[..]) {
            (Op::Map(ScalarOp::Binary(Binary::Add)), &[a, b]) => {
                vec![(a, Some(Step::Add(b, 1.0))), (b, Some(Step::Add(a, 1.0)))]
            }
            (Op::Map(ScalarOp::Binary(Binary::Sub)), &[a, b]) => vec![(a, Some(Step::Add(b, -1.0)))],
            (Op::Map(ScalarOp::Select), &[c, a, b]) => vec![(a, selects(c, false, b)), (b, selects(c, true, a))],
            (Op::Map(ScalarOp::Unary(Unary::Tanh)), &[x]) => vec![(x, Some(Step::Tanh))],
            (Op::Map(ScalarOp::Binary(Binary::Max)), &[a, b]) => {
                let floor = |x| self.number(x).filter(|floor| !floor.is_nan()).map(Step::Floor);
                vec![(a, floor(b)), (b, floor(a))]
            }
            _ => self.scaling(value).map(|(x, scale)| (x, Some(Step::Scale(scale)))).into_iter().collect(),
        };
        readings.into_iter().find_map(|(inner, step)| {
            let step = step.filter(|_| self.old.shape(inner) == node.ty.shape)?;
            let mut scores = self.scores(inner, fuel)?;
            scores.steps.push(step);
            Some(scores)
        })
    }

    /// The operand and the factor, if a value is a tensor times a constant of moderate size.
    fn scaling(&self, value: Value) -> Option<(Value, f64)> {
        let node = &self.old[value];
        let (x, scale) = match (&node.op, &node.operands[..]) {
            (Op::Map(ScalarOp::Binary(Binary::Mul)), &[a, b]) => {
                self.number(b).map(|b| (a, b)).or(self.number(a).map(|a| (b, a)))?
            }
            (Op::Map(ScalarOp::Binary(Binary::Div)), &[a, b]) => (a, 1.0 / self.number(b)?),
            _ => return None,
        };
        (self.old[x].ty == node.ty && (1e-9..1e9).contains(&scale.abs())).then_some((x, scale))
    }

    /// An operand of the product as a new value and a factor. A scale may lie beneath views.
    pub fn unscaled(&self, graph: &mut Graph, new: &[Value], mut value: Value) -> (Value, f64) {
        let (mut views, mut factor) = (vec![], 1.0);
        for _ in 0..MOST_STEPS {
            let node = &self.old[value];
            match self.scaling(value).filter(|_| self.users.only(value).is_some()) {
                Some((x, scale)) => (value, factor) = (x, factor * scale),
                None if node.op.is_view() => {
                    views.push(node);
                    value = node.operands[0];
                }
                None => break,
            }
        }
        (
            views.iter().rev().fold(new[value.index()], |x, view| graph.add(view.op.clone(), &[x], view.ty.clone())),
            factor,
        )
    }
}

impl Scores {
    /// The shape that the attention's scores get, given that of the weights.
    pub fn frame<'a>(&self, old: &'a Graph, weights: &'a [Dim]) -> Option<&'a [Dim]> {
        if self.is_repeated {
            return (!self.is_reshaped).then_some(weights);
        }
        let product = old.shape(self.product);
        let count = |shape: &[Dim]| shape.iter().product::<Dim>();
        let fits = |shape: &&[Dim]| shape.ends_with(&product[product.len() - 2..]) && count(shape) == count(product);
        let masks = self.steps.iter().filter_map(|step| match *step {
            Step::Scale(_) | Step::Tanh | Step::Floor(_) => None,
            Step::Add(mask, _) | Step::Select { condition: mask, .. } => Some(old.shape(mask)),
        });
        // In the shape with the most axes, masks and grouped heads stay plain broadcasts.
        masks.chain([Some(weights).filter(fits)?, product]).filter(fits).max_by_key(|shape| shape.len())
    }

    /// Does to an operand or a mask what is done to the scores on their way to the weights.
    pub fn conform(&self, graph: &mut Graph, x: Value, shape: &[Dim]) -> Value {
        if self.is_repeated || graph.rank(x) == 0 { graph.broadcast(x, shape) } else { graph.reshape(x, shape) }
    }

    /// Builds the masks, in the shape `frame`. Not every sequence of steps has such a form.
    pub fn normal_form(&self, graph: &mut Graph, new: &[Value], frame: &[Dim]) -> Option<NormalForm> {
        let framed = |graph: &mut Graph, mask: Value| self.conform(graph, new[mask.index()], frame);
        let times = |graph: &mut Graph, x: Value, factor: f64| {
            let constant = graph.constant(Scalar::float(DType::F32, factor));
            if factor == 1.0 { x } else { graph.binary(Binary::Mul, x, constant) }
        };
        let mut form = NormalForm { scale: 1.0, cap: None, floor: None, keep: None, bias: None };
        for &step in &self.steps {
            match step {
                _ if form.floor.is_some() => return None,
                Step::Floor(floor) => form.floor = Some(floor),
                Step::Tanh if form.cap.is_some() || form.keep.is_some() || form.bias.is_some() => return None,
                Step::Tanh => form.cap = Some(1.0),
                Step::Scale(scale) => {
                    *form.cap.as_mut().unwrap_or(&mut form.scale) *= scale;
                    form.keep = form.keep.map(|(keep, fill)| (keep, fill * scale));
                    form.bias = form.bias.map(|bias| times(graph, bias, scale));
                }
                Step::Add(mask, sign) => {
                    let mask = framed(graph, mask);
                    let mask = times(graph, mask, sign);
                    form.bias = Some(form.bias.map_or(mask, |bias| graph.binary(Binary::Add, bias, mask)));
                }
                Step::Select { condition, drops, fill } => {
                    let condition = framed(graph, condition);
                    let keep = if drops { graph.unary(Unary::Not, condition) } else { condition };
                    let zero = graph.constant(Scalar::zero(DType::F32));
                    form.bias = form.bias.map(|bias| graph.select(keep, bias, zero));
                    form.keep = Some(match form.keep {
                        None => (keep, fill),
                        Some((earlier, same)) if same == fill => (graph.binary(Binary::And, earlier, keep), fill),
                        Some(_) => return None,
                    });
                }
            }
        }
        Some(form)
    }
}
