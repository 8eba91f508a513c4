//! Encoding: decides in which form the weights of products, convolutions and tables are stored.
//!
//! A matrix is stored narrow whenever that loses nothing: as half floats, or as the codes and scales that it was made
//! from. The user may also have weights rounded so that they can be. Kernels widen them in registers, so the graph goes
//! on computing in `F32`. A table that is narrow, or that is a product's matrix transposed as a tied embedding is,
//! becomes a view of such a matrix. [`lay_tables`] later has it read from what is stored of that.

mod exact;
mod halve;
mod loss;
mod round;
mod table;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

pub(crate) use exact::is_quantized;
pub use halve::halve;
pub(crate) use loss::Change;
pub use loss::Loss;
use onrush_ir::{DType, Graph, Model, Op, Value, Weight};
pub(crate) use round::BLOCK as ROUNDED_BLOCK;
pub use round::Rounding;
pub use table::lay_tables;

/// Smaller weights are not worth narrowing, and are often the ones that results are most sensitive to.
const LEAST_ELEMENTS: usize = 4096;

/// Encodes the weights of every variant alike, and tells what the rounding has cost.
pub fn encode(model: &mut Model, rounding: Option<Rounding>) -> Loss {
    let mut encoder = Encoder { rounding, packed: packed_matrices(model), done: HashMap::new(), loss: Loss::default() };
    for variant in &mut model.variants {
        variant.graph = variant.graph.rewrite_nested(&mut |graph| encoder.rewrite(graph));
    }
    encoder.loss
}

/// Each matrix that is the right operand of a product, with the type of the left one.
fn packed_matrices(model: &Model) -> HashMap<Weight, DType> {
    let mut packed = HashMap::new();
    for graph in model.graphs() {
        for (_, node) in graph.nodes() {
            // A product with one column becomes a reduction.
            let is_matrix = |weight: &&Weight| matches!(weight.shape(), [_, (2..)]);
            if node.op == Op::Contract
                && let Some(weight) = graph.as_constant(node.operands[1]).filter(is_matrix)
            {
                packed.insert(weight.clone(), graph.dtype(node.operands[0]));
            }
        }
    }
    packed
}

struct Encoder {
    rounding: Option<Rounding>,
    packed: HashMap<Weight, DType>,
    done: HashMap<Weight, Weight>,
    loss: Loss,
}

impl Encoder {
    fn rewrite(&mut self, old: &Graph) -> Graph {
        // Equal constants are one node, so every use of one gets the form that knows its encoding.
        let is_multiplier = |user: &Value, value: Value| {
            old[*user].operands.iter().enumerate().any(|(at, &it)| it == value && old[*user].op.multiplies_by(at))
        };
        let users = old.users();
        old.rebuild(|graph, value, new| match &old[value].op {
            Op::Constant(weight) if users[value.index()].iter().any(|user| is_multiplier(user, value)) => {
                let encoded = self.encoded(weight);
                (encoded == *weight).then(|| graph.constant(encoded))
            }
            Op::Contract | Op::Grouped | Op::Conv { .. } => {
                let node = &old[value];
                let operands = node.operands.iter().enumerate().map(|(at, &operand)| match old.as_constant(operand) {
                    Some(weight) if node.op.multiplies_by(at) => graph.constant(self.encoded(weight)),
                    _ => new[operand.index()],
                });
                let operands: Vec<Value> = operands.collect();
                Some(graph.add(node.op.clone(), &operands, node.ty.clone()))
            }
            Op::Gather { .. } => self.gather(graph, old, value, new),
            _ => None,
        })
    }

    fn gather(&mut self, graph: &mut Graph, old: &Graph, value: Value, new: &[Value]) -> Option<Value> {
        let node = &old[value];
        let matrix = old
            .as_constant(node.operands[0])
            .filter(|table| table.shape().len() == 2 && !table.is_empty())?
            .transposed();
        let is_tied = self.packed.contains_key(&matrix);
        // Only a table that is picked from by whole rows is known to hold embeddings, which bear rounding.
        let picks_rows = node.operands.len() == 2 && node.ty.shape.last() == old.shape(node.operands[0]).last();
        let matrix =
            (is_tied || picks_rows).then(|| self.encoded(&matrix)).filter(|it| is_tied || it.encoding().is_some())?;
        let mut operands: Vec<Value> = node.operands.iter().map(|operand| new[operand.index()]).collect();
        let matrix = graph.constant(matrix);
        operands[0] = graph.transpose(matrix, &[1, 0]);
        Some(graph.add(node.op.clone(), &operands, node.ty.clone()))
    }

    fn encoded(&mut self, weight: &Weight) -> Weight {
        if weight.dtype() != DType::F32 || weight.len() < LEAST_ELEMENTS {
            return weight.clone();
        }
        let encoded = self.done.entry(weight.clone()).or_insert_with(|| {
            let exact = exact::encoding(weight);
            let rounded =
                self.rounding.filter(|rounding| exact.as_ref().is_none_or(|exact| rounding.is_narrower_than(exact)));
            let rounded = rounded.and_then(|rounding| round::round(weight, rounding, &mut self.loss));
            rounded.unwrap_or_else(|| exact.map_or(weight.clone(), |exact| weight.with_encoding(exact)))
        });
        encoded.clone()
    }
}
