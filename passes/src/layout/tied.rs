//! Stores a matrix once when a product multiplies by it and a gather picks rows from it, as with tied embeddings: the
//! gather reads the product's packed copy, through views.

use std::collections::HashMap;

use onrush_ir::dim::dims;
use onrush_ir::kernel::Tile;
use onrush_ir::{DType, Dim, Graph, Model, Op, Target, Value, Weight};

/// Each matrix that is the right operand of a product, with the type of the left one.
pub(super) fn packed_weights(model: &Model) -> HashMap<Weight, DType> {
    let mut packed = HashMap::new();
    let mut graphs: Vec<&Graph> = model.variants.iter().map(|variant| &variant.graph).collect();
    while let Some(graph) = graphs.pop() {
        for (_, node) in graph.nodes() {
            graphs.extend(node.op.regions());
            if node.op == Op::Contract
                && let Some(weight) = graph.as_constant(node.operands[1]).filter(|weight| weight.shape().len() == 2)
            {
                packed.insert(weight.clone(), graph.dtype(node.operands[0]));
            }
        }
    }
    packed
}

pub(super) fn read_packed(old: &Graph, packed: &HashMap<Weight, DType>, target: &Target) -> Graph {
    old.rebuild(|graph, value, new| {
        let node = &old[value];
        let Op::Gather { .. } = node.op else { return None };
        let table = old.as_constant(node.operands[0]).filter(|table| table.shape().len() == 2)?;
        let (matrix, &lhs) = packed.get_key_value(&table.transposed())?;
        let tile = Tile::choose(target, [lhs, matrix.dtype()], &Dim::new(matrix.shape()[1] as i64));
        let mut operands: Vec<Value> = node.operands.iter().map(|operand| new[operand.index()]).collect();
        operands[0] = transpose_of_packed(graph, matrix, &tile);
        Some(graph.add(node.op.clone(), &operands, node.ty.clone()))
    })
}

fn transpose_of_packed(graph: &mut Graph, matrix: &Weight, tile: &Tile) -> Value {
    let [depth, columns] = [0, 1].map(|axis| matrix.shape()[axis]);
    let packed = tile.pack(&matrix.reshape(&[1, depth, columns]));
    let [_, panels, steps, width, group] = [0, 1, 2, 3, 4].map(|axis| packed.shape()[axis] as i64);
    let packed = graph.constant(packed);
    let by_column = graph.transpose(packed, &[0, 1, 3, 2, 4]);
    let padded = graph.reshape(by_column, &dims(&[panels * width, steps * group]));
    graph.slice(padded, &dims(&[0, 0]), &dims(&[1, 1]), &dims(&[columns as i64, depth as i64]))
}
