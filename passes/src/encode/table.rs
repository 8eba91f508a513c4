//! Gathers from a table that is stored as its transpose would be for a product: narrow, or packed in panels, or both.
//!
//! Each stored part is seen in the table's shape through views, and gathered. Only what is picked is widened.

use onrush_ir::dim::dims;
use onrush_ir::kernel::{Dot, Tile};
use onrush_ir::{Binary, DType, Dim, Encoding, Graph, Model, Op, Scalar, Tensor, Type, Value, Weight};

use super::packed_matrices;
use crate::Settings;
use crate::offload::is_read_by_row;

/// Packing with this tile only transposes.
const ONE_COLUMN: Tile = Tile { rows: 1, columns: 1, lanes: 1, dot: Dot::Single };

/// Rewrites each gather from a transposed matrix to read the form in which the matrix is stored for the target.
///
/// If weights are streamed, a table keeps its rows together even if it is tied, since a row of a packed matrix is spread
/// over a whole panel.
pub fn lay_tables(model: &mut Model, settings: &Settings) {
    let packed = packed_matrices(model);
    let mut rewrite = |old: &Graph| {
        old.rebuild(|graph, value, new| {
            let node = &old[value];
            let table = &old[*node.operands.first().filter(|_| matches!(node.op, Op::Gather { .. }))?];
            let matrix = old
                .as_constant(*table.operands.first()?)
                .filter(|_| table.op == Op::Transpose { order: vec![1, 0] })?;
            let mut operands: Vec<Value> = node.operands.iter().map(|operand| new[operand.index()]).collect();
            let mut gather = |graph: &mut Graph, table: Value| {
                operands[0] = table;
                graph.add(node.op.clone(), &operands, Type::new(graph.dtype(table), &node.ty.shape[..]))
            };
            let by_rows = graph.constant(matrix.transposed());
            let plain = gather(graph, by_rows);
            let is_read_by_row = settings.streams && is_read_by_row(graph, plain);
            let columns = Dim::new(matrix.shape()[1] as i64);
            let tile = packed.get(matrix).map(|&lhs| Tile::choose(&settings.target, [lhs, matrix.dtype()], &columns));
            Some(match matrix.encoding() {
                None if is_read_by_row || tile.is_none() => plain,
                _ if is_read_by_row => pick_rows(graph, matrix, &node.op, new[node.operands[1].index()]),
                _ => pick(graph, matrix, tile, &mut gather),
            })
        })
    };
    model.variants.iter_mut().for_each(|variant| variant.graph = variant.graph.rewrite_nested(&mut rewrite));
}

/// What `gather` gives for the transpose of `matrix`. `tile` is that of the product that shares the matrix.
fn pick(
    graph: &mut Graph,
    matrix: &Weight,
    tile: Option<Tile>,
    gather: &mut dyn FnMut(&mut Graph, Value) -> Value,
) -> Value {
    let shape = [matrix.shape()[1] as i64, matrix.shape()[0] as i64];
    widen(graph, matrix, tile.unwrap_or(ONE_COLUMN), &mut |graph, part| {
        let table = match part {
            Part::Stored { packed, repeats } => unpacked(graph, packed, shape, repeats),
            Part::Lifts => lifts(graph, &dims(&shape)),
        };
        gather(graph, table)
    })
}

/// The same for a gather of whole rows, at `index`. It gathers rows of each part as that is stored.
fn pick_rows(graph: &mut Graph, matrix: &Weight, gather: &Op, index: Value) -> Value {
    let (shape, last) = (graph.shape(index).to_vec(), graph.rank(index) - 1);
    let with = |sizes: &[i64]| [&shape[..last], &dims(sizes)].concat();
    widen(graph, matrix, ONE_COLUMN, &mut |graph, part| {
        let Part::Stored { packed, repeats } = part else { return lifts(graph, &shape) };
        let (rows, width) = (matrix.shape()[1], (packed.len() / matrix.shape()[1]) as i64);
        let (table, index) = (graph.constant(packed.reshape(&[rows, width as usize])), graph.narrow(index, last, 0, 1));
        let index = graph.broadcast(index, &with(&[width]));
        let picked = graph.add(gather.clone(), &[table, index], Type::new(packed.dtype(), with(&[width])));
        let single = graph.reshape(picked, &with(&[width, 1]));
        let repeated = graph.broadcast(single, &with(&[width, repeats]));
        let padded = graph.reshape(repeated, &with(&[width * repeats]));
        graph.narrow(padded, last, 0, &shape[last])
    })
}

/// What a table's elements are made from.
enum Part {
    /// Each element serves so many of a row.
    Stored { packed: Weight, repeats: i64 },
    /// What lifts the wanted half of a byte to its top.
    Lifts,
}

/// The picked elements, given how to pick from each part.
fn widen(graph: &mut Graph, matrix: &Weight, tile: Tile, pick: &mut dyn FnMut(&mut Graph, Part) -> Value) -> Value {
    let mut part = |graph: &mut Graph, packed: Weight, repeats: usize| {
        pick(graph, Part::Stored { packed, repeats: repeats as i64 })
    };
    let quantized = match matrix.encoding() {
        None => return part(graph, tile.pack_matrix(matrix), 1),
        Some(Encoding::Half(half)) => {
            let picked = part(graph, tile.pack_matrix(&matrix.cast(*half)), 1);
            return graph.cast(picked, DType::F32);
        }
        Some(Encoding::Quantized(quantized)) => tile.pack_quantized(quantized),
    };

    let mut codes = part(graph, quantized.codes, 8 / quantized.bits);
    let mut widened = |graph: &mut Graph, packed: Weight| {
        let picked = part(graph, packed, quantized.block);
        graph.cast(picked, DType::F32)
    };
    let (scales, zeros) = (widened(graph, quantized.scales), quantized.zeros.map(|zeros| widened(graph, zeros)));
    if quantized.bits == 4 {
        // The wanted half of the byte goes to the top, and comes down again with its sign.
        let (lifts, four) = (pick(graph, Part::Lifts), graph.constant(Scalar::int(DType::I8, 4)));
        let lifted = graph.binary(Binary::Mul, codes, lifts);
        codes = graph.binary(Binary::ShiftRight, lifted, four);
    }
    let codes = graph.cast(codes, DType::F32);
    let centred = zeros.map_or(codes, |zeros| graph.binary(Binary::Sub, codes, zeros));
    graph.binary(Binary::Mul, centred, scales)
}

/// 16 and 1 in turns along the last axis.
fn lifts(graph: &mut Graph, shape: &[Dim]) -> Value {
    let (width, rows) = shape.split_last().expect("a row has an axis");
    let pair = graph.constant(Weight::new("", Tensor::new(DType::I8, &[2], vec![16, 1])));
    let pairs = graph.broadcast(pair, &[rows, &[width.floor_div(2), Dim::new(2)]].concat());
    graph.reshape(pairs, shape)
}

/// A packed matrix, transposed, with each element repeated along the rows of the result.
fn unpacked(graph: &mut Graph, packed: Weight, shape: [i64; 2], repeats: i64) -> Value {
    let [_, panels, steps, width, group] = [0, 1, 2, 3, 4].map(|axis| packed.shape()[axis] as i64);
    let packed = graph.constant(packed);
    let by_column = graph.transpose(packed, &[0, 1, 3, 2, 4]);
    let single = graph.reshape(by_column, &dims(&[panels * width, steps * group, 1]));
    let repeated = graph.broadcast(single, &dims(&[panels * width, steps * group, repeats]));
    let padded = graph.reshape(repeated, &dims(&[panels * width, steps * group * repeats]));
    graph.slice(padded, &dims(&[0, 0]), &dims(&[1, 1]), &dims(&shape))
}
