//! Gives a GPU's products back their half floats.
//!
//! The importer widens the operands of a product to `F32`. Where both were the same type of half float, tensor cores
//! can multiply them as they were, and sum in `F32` all the same. Nothing is rounded: only exact casts are undone.

use std::collections::HashMap;

use onrush_ir::{DType, Encoding, Graph, Model, Op, ScalarOp, Type, Value, Weight};

use super::exact::fits;
use crate::fusion::is_expression;

pub fn halve<'m>(models: impl IntoIterator<Item = &'m mut Model>) {
    let mut halver = Halver::default();
    for variant in models.into_iter().flat_map(|model| &mut model.variants) {
        variant.graph = variant.graph.rewrite_nested(&mut |graph| halver.rewrite(graph));
    }
}

#[derive(Default)]
struct Halver {
    /// Whether a weight fits a type, which takes a pass over it.
    fitting: HashMap<(Weight, DType), bool>,
}

impl Halver {
    fn rewrite(&mut self, old: &Graph) -> Graph {
        old.rebuild(|graph, value, new| {
            let node = &old[value];
            // Products with one column, and convolutions with few filters to a group, become reductions.
            let is_product = match node.op {
                Op::Contract => node.ty.shape.last().is_some_and(|columns| *columns != 1),
                Op::Conv { .. } | Op::Grouped => !is_expression(old, value),
                _ => false,
            };
            let mut operands: Vec<Value> = node.operands.iter().map(|operand| new[operand.index()]).collect();
            let half = is_product.then(|| widened_from(graph, operands[0])).flatten()?;
            for position in (0..operands.len()).filter(|&position| position == 0 || node.op.multiplies_by(position)) {
                operands[position] = self.halved(graph, operands[position], half)?;
            }
            Some(graph.add(node.op.clone(), &operands, node.ty.clone()))
        })
    }

    /// The same elements as half floats of this type, if they are known to be.
    fn halved(&mut self, graph: &mut Graph, value: Value, half: DType) -> Option<Value> {
        let node = graph[value].clone();
        match &node.op {
            Op::Map(ScalarOp::Cast(DType::F32)) => Some(node.operands[0]).filter(|&x| graph.dtype(x) == half),
            Op::Constant(weight) => {
                let is_exact = match weight.encoding() {
                    // Codes are narrower still.
                    Some(Encoding::Quantized(_)) => false,
                    Some(&Encoding::Half(stored)) if stored == half => true,
                    _ => *self.fitting.entry((weight.clone(), half)).or_insert_with(|| fits(weight, half)),
                };
                let narrow = weight.cast(half);
                is_exact
                    .then(|| graph.constant(weight.sparsity().map_or(narrow.clone(), |it| narrow.with_sparsity(it))))
            }
            op if only_moves(op) => {
                let operands = node.operands.iter().map(|&operand| self.halved(graph, operand, half));
                let operands = operands.collect::<Option<Vec<_>>>()?;
                Some(graph.add(op.clone(), &operands, Type::new(half, node.ty.shape)))
            }
            _ => None,
        }
    }
}

fn only_moves(op: &Op) -> bool {
    op.is_view() || matches!(op, Op::Pad { .. })
}

/// The type of half float that a value was before it was cast to `F32`.
fn widened_from(graph: &Graph, mut value: Value) -> Option<DType> {
    while only_moves(&graph[value].op) {
        value = graph[value].operands[0];
    }
    let source =
        (graph[value].op == Op::Map(ScalarOp::Cast(DType::F32))).then(|| graph.dtype(graph[value].operands[0]));
    source.filter(|dtype| matches!(dtype, DType::F16 | DType::BF16))
}
