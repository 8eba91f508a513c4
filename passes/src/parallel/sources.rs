//! Where each kind of split begins. All the rest follows by propagation.
//!
//! | kind | splits |
//! |---|---|
//! | tensor | the columns of a product, the filters of a convolution, the heads of attention and of caches, the rows of a large table |
//! | sequence | the rows of the products that lead to attention, and its queries |
//! | data | the first axis of the inputs |
//! | expert | the matrices of a grouped product |
//!
//! A walk from the outputs first notes how each value would best be split for its users. That is how the product for
//! queries, keys and values learns that its columns are three runs of heads.

use itertools::Itertools;
use onrush_ir::graph::Coordinate;
use onrush_ir::{Graph, Op, Value, Weight};

use super::factors::{Way, backward, forward, operands};
use super::mesh::Kind;
use super::sharding::Cut;
use crate::estimate::{Estimator, terms};

/// A product is not worth a collective if both its weights and its work are under this part of the mean.
const NEGLIGIBLE_PRODUCT: f64 = 1.0 / 32.0;
/// Nor is a table that is under this part of all the weights, unless a product shares it.
const NEGLIGIBLE_TABLE: f64 = 1.0 / 50.0;

pub(super) struct Sources<'a> {
    graph: &'a Graph,
    kind: Kind,
    wishes: Vec<Option<Cut>>,
    estimator: Estimator,
    /// Over the products: the elements of weights, and the multiplications.
    means: [f64; 2],
    all_weights: f64,
}

impl<'a> Sources<'a> {
    pub fn new(graph: &'a Graph, kind: Kind) -> Self {
        let all_weights =
            graph.nodes().filter_map(|(value, _)| graph.as_constant(value)).map(Weight::len).sum::<usize>();
        let (wishes, estimator) = (vec![None; graph.len()], Estimator::default());
        let mut sources = Sources { graph, kind, wishes, estimator, means: [0.0; 2], all_weights: all_weights as f64 };
        let products = graph.nodes().filter(|(_, node)| is_product(&node.op));
        let sizes = products.map(|(value, _)| sources.size(value)).collect_vec();
        sources.means = [0, 1].map(|at| sizes.iter().map(|size| size[at]).sum::<f64>() / sizes.len().max(1) as f64);
        if matches!(kind, Kind::Tensor | Kind::Sequence) {
            graph.nodes().rev().for_each(|(value, _)| sources.pass_wishes_on(value));
        }
        sources
    }

    /// How a value's users would like it split.
    pub fn wish(&self, value: Value) -> Option<&Cut> {
        self.wishes[value.index()].as_ref()
    }

    /// The way in which a node begins a split, if it does, when none reaches it.
    pub fn begin(&self, value: Value) -> Option<Way> {
        let (graph, node) = (self.graph, &self.graph[value]);
        let plain = |axis: usize| Cut::plain(axis, &node.ty.shape[axis]);
        match (self.kind, &node.op) {
            (Kind::Tensor, Op::Attention(_)) => backward(graph, value, &self.heads(value)?),
            (Kind::Tensor, Op::Gather { coordinates }) if self.is_large_table(node.operands[0]) => {
                let axis = coordinates.iter().position(|&it| it == Coordinate::Lookup)?;
                forward(graph, value, 0, &Cut::plain(axis, &graph.shape(node.operands[0])[axis]))
            }
            (Kind::Tensor, op) if is_product(op) && self.is_worth_splitting(value) => {
                let axis = match op {
                    Op::Contract if self.has_weights_on_left(value) => node.ty.shape.len() - 2,
                    Op::Contract => node.ty.shape.len() - 1,
                    _ => 1,
                };
                let wished =
                    self.wish(value).filter(|cut| cut.axis == axis).and_then(|cut| backward(graph, value, cut));
                wished.or_else(|| backward(graph, value, &plain(axis)))
            }
            (Kind::Sequence, Op::Attention(_)) => backward(graph, value, &plain(node.ty.shape.len() - 2)),
            (Kind::Sequence, Op::Contract) => {
                backward(graph, value, self.wish(value)?).filter(|way| way.operands[1].is_none())
            }
            _ => None,
        }
    }

    /// Whether a split that reaches a node should go on in this way. Under `tensor`, one that spares the weights should not.
    pub fn approves(&self, value: Value, way: &Way) -> bool {
        let is_spared = |(x, cut): (Value, &Option<Cut>)| cut.is_none() && weight(self.graph, x).is_some();
        let spares = || operands(self.graph, value).into_iter().zip(&way.operands).any(is_spared);
        !(self.kind == Kind::Tensor && is_product(&self.graph[value].op) && spares() && self.is_worth_splitting(value))
    }

    fn pass_wishes_on(&mut self, value: Value) {
        let (graph, node) = (self.graph, &self.graph[value]);
        let passed = |cut: Option<&Cut>| Some(backward(graph, value, cut?)?.operands);
        let wishes = match (self.kind, &node.op) {
            (Kind::Tensor, Op::Attention(_)) => passed(self.heads(value).as_ref()),
            (Kind::Sequence, Op::Attention(_)) => {
                let rows = |&x: &Value| Some(Cut::plain(graph.rank(x) - 2, &graph.shape(x)[graph.rank(x) - 2]));
                Some(node.operands[..3].iter().map(rows).collect())
            }
            (Kind::Tensor, op) if is_product(op) && weight(graph, node.operands[node.operands.len() - 1]).is_some() => {
                let axis = if *op == Op::Contract { graph.rank(node.operands[0]) - 1 } else { 1 };
                Some(vec![Some(Cut::plain(axis, &graph.shape(node.operands[0])[axis]))])
            }
            _ => passed(self.wish(value)),
        };
        for (x, wish) in operands(graph, value).into_iter().zip(wishes.unwrap_or_default()) {
            let known = &mut self.wishes[x.index()];
            *known = match (known.take(), wish) {
                (Some(known), Some(wish)) => Some(finer(&known, &wish).unwrap_or(known)),
                (known, wish) => known.or(wish),
            };
        }
    }

    /// The split of attention's result by heads: the one that its users wish for, or else its first fixed batch axis
    /// after the batch itself.
    fn heads(&self, value: Value) -> Option<Cut> {
        let shape = self.graph.shape(value);
        let batch = &shape[..shape.len() - 2];
        let is_heads = |cut: &Cut| cut.axis < batch.len() && cut.runs.iter().all(|run| run.known().is_some());
        let mut axes = (1..batch.len()).chain(0..batch.len().min(1));
        let fixed = axes.find(|&axis| batch[axis].known().is_some_and(|size| size > 1));
        self.wish(value).filter(|cut| is_heads(cut)).cloned().or_else(|| Some(Cut::plain(fixed?, &batch[fixed?])))
    }

    fn has_weights_on_left(&self, value: Value) -> bool {
        let [lhs, rhs] = [0, 1].map(|operand| weight(self.graph, self.graph[value].operands[operand]));
        lhs.is_some() && rhs.is_none()
    }

    fn is_worth_splitting(&self, value: Value) -> bool {
        self.size(value).into_iter().zip(self.means).any(|(size, mean)| size > mean * NEGLIGIBLE_PRODUCT)
    }

    fn is_large_table(&self, table: Value) -> bool {
        let graph = self.graph;
        let multiplies = |table: &Weight| {
            graph.nodes().any(|(_, node)| node.op == Op::Contract && graph.as_constant(node.operands[1]) == Some(table))
        };
        let is_large = |table: &Weight| table.len() as f64 > self.all_weights * NEGLIGIBLE_TABLE || multiplies(table);
        weight(graph, table).is_some_and(|table| table.shape().len() == 2 && is_large(table))
    }

    /// A product's elements of weights, and its multiplications.
    fn size(&self, value: Value) -> [f64; 2] {
        let (graph, node) = (self.graph, &self.graph[value]);
        let weights: usize = node.operands.iter().filter_map(|&x| weight(graph, x)).map(Weight::len).sum();
        [weights as f64, self.estimator.product(node.ty.shape.iter().chain(&terms(graph, value)))]
    }
}

pub(super) fn is_product(op: &Op) -> bool {
    matches!(op, Op::Contract | Op::Conv { .. } | Op::Grouped)
}

/// The constant that a value is, or is a view of.
fn weight(graph: &Graph, value: Value) -> Option<&Weight> {
    graph.as_constant(graph.beneath_views(value))
}

/// A weight that a node multiplies by or, if the flag is set, looks things up in.
pub(super) type Use = (Weight, bool);

/// Which of [`operands`] holds a node's weights, and their use. The last matrix stands for all of a grouped product.
pub(super) fn use_of_weights(graph: &Graph, value: Value) -> Option<(usize, Use)> {
    let (operands, looks_up) = (operands(graph, value), matches!(graph[value].op, Op::Gather { .. }));
    let candidates = if looks_up { 1 } else { operands.len() * usize::from(is_product(&graph[value].op)) };
    (0..candidates).rev().find_map(|at| Some((at, (weight(graph, operands[at])?.clone(), looks_up))))
}

/// The cut that has the edges of both.
fn finer(a: &Cut, b: &Cut) -> Option<Cut> {
    let edges = a.edges()?.into_iter().merge(b.edges()?).dedup().collect_vec();
    (a.axis == b.axis).then(|| Cut::between(a.axis, &edges))
}
