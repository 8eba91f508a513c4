//! Constant folding: what depends on constants alone becomes a [`Weight`].
//!
//! Views, maps and concatenations fold lazily and read nothing. Folding is not always a gain, since a constant costs
//! space and bandwidth where a few instructions might do, so each use of a value decides whether to take it folded.

mod known;
#[cfg(test)]
mod tests;

use known::{Known, bytes};
use onrush_ir::{Graph, Node, Op, Type, Value, Weight};

/// A constant of this many elements is worth having whatever it is made from.
const SMALL: usize = 1 << 16;

/// Only a constant is packed for a product, which is worth this many elements, or this many for each that is stored.
const PACKED: usize = 1 << 22;
const PACKED_GROWTH: usize = 16;

/// Folds the constants of a graph and of its regions.
pub fn fold(graph: &Graph) -> Graph {
    graph.rewrite_nested(&mut fold_region)
}

pub(crate) fn fold_region(old: &Graph) -> Graph {
    let mut folder = Folder { old, graph: Graph::default(), known: vec![], copies: vec![] };
    for (_, node) in old.nodes() {
        folder.visit(node);
    }
    folder.graph.outputs = old.outputs.iter().map(|&output| folder.take(output, Use::Plain)).collect();
    folder.graph.pruned()
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Plain,
    /// As the right side of a product, or as filters.
    Packed,
    /// As a table of which few elements are read, so that it should stay as narrow as the model has it.
    Sparse,
}

struct Folder<'a> {
    old: &'a Graph,
    graph: Graph,
    known: Vec<Option<Known>>,
    /// Each old node as an op of the new graph, unfolded.
    copies: Vec<Value>,
}

impl Folder<'_> {
    fn visit(&mut self, node: &Node) {
        let known = |&operand: &Value| Some((self.known[operand.index()].as_ref()?, self.old.shape(operand)));
        let known = node.operands.iter().map(known).collect::<Option<Vec<_>>>().and_then(|all| Known::of(node, &all));
        self.graph.origin = node.origin.clone();
        let operands = node.operands.iter().enumerate().map(|(position, &operand)| match (&node.op, position) {
            (op, _) if op.multiplies_by(position) => self.take(operand, Use::Packed),
            _ if known.is_some() => self.take(operand, Use::Sparse),
            _ => self.take(operand, Use::Plain),
        });
        let mut operands: Vec<Value> = operands.collect();
        if let Op::Map(_) = node.op {
            self.unbroadcast(&mut operands);
        }
        let copy = match node.op {
            Op::Gather { .. } => self.gather(node, &operands[1..], node.operands[0], &[]),
            _ => self.graph.add(node.op.clone(), &operands, node.ty.clone()),
        };
        self.copies.push(copy);
        self.known.push(known);
    }

    /// An old value in the new graph, folded if that pays for this use.
    fn take(&mut self, value: Value, usage: Use) -> Value {
        let (copy, shape) = (self.copies[value.index()], self.old.shape(value));
        let Some(known) = &self.known[value.index()] else { return copy };
        let is_worth_packing = |whole: &Weight| whole.len() <= PACKED.max(known.source_elements * PACKED_GROWTH);
        if let Some(whole) = known.expanded(shape).filter(|whole| usage == Use::Packed && is_worth_packing(whole)) {
            return self.graph.constant(whole);
        }
        let is_inflated = known.weight.len() > SMALL.max(known.source_elements);
        if is_inflated || self.is_position(value) || (usage == Use::Sparse && self.is_widened(value)) {
            return copy;
        }
        let weight = if known.weight.len() == 1 { known.weight.reshape(&[]) } else { known.weight.clone() };
        let constant = self.graph.constant(weight);
        self.graph.broadcast(constant, shape)
    }

    /// Whether a value is a view of an iota, which a kernel has at hand as an index.
    fn is_position(&self, mut value: Value) -> bool {
        while matches!(self.old[value].op, Op::Reshape | Op::Broadcast) {
            value = self.old[value].operands[0];
        }
        self.old[value].op == Op::Iota
    }

    /// Whether a value is large, and takes more bytes than what it is made from.
    fn is_widened(&self, value: Value) -> bool {
        let known = self.known[value.index()].as_ref();
        known.is_some_and(|known| known.weight.len() > SMALL && bytes(&known.weight) > known.source_bytes)
    }

    /// Gives a map its uniform operands with rank 0, as long as another keeps the shape.
    fn unbroadcast(&mut self, operands: &mut [Value]) {
        let varies = |&operand: &Value| self.graph.rank(operand) > 0 && self.graph.as_splat(operand).is_none();
        if operands.iter().any(varies) {
            for operand in operands {
                *operand = self.graph.as_splat(*operand).map_or(*operand, |element| self.graph.constant(element));
            }
        }
    }

    /// Gathers from the old value `data` as seen through `views`, outermost first. Where the data is a widened table,
    /// as by a cast or a dequantisation, that is done to the gathered elements instead.
    fn gather(&mut self, gather: &Node, indices: &[Value], data: Value, views: &[&Node]) -> Value {
        let node = &self.old[data];
        match node.op {
            Op::Map(op) if self.is_widened(data) => {
                let operands = node.operands.iter().map(|&operand| match self.old.shape(operand) {
                    [] => self.take(operand, Use::Plain),
                    _ => self.gather(gather, indices, operand, views),
                });
                let operands: Vec<Value> = operands.collect();
                self.graph.map(op, &operands)
            }
            Op::Reshape | Op::Transpose { .. } if self.is_widened(data) => {
                self.gather(gather, indices, node.operands[0], &[views, &[node]].concat())
            }
            _ => {
                let data = self.take(data, Use::Sparse);
                let data = views.iter().rev().fold(data, |data, view| self.repeat(view, &[data]));
                self.repeat(gather, &[&[data], indices].concat())
            }
        }
    }

    /// Adds an op that moves elements, for a first operand of any element type.
    fn repeat(&mut self, node: &Node, operands: &[Value]) -> Value {
        self.graph.add(node.op.clone(), operands, Type { dtype: self.graph.dtype(operands[0]), ..node.ty.clone() })
    }
}
