//! Grouped products: a product whose batch runs through groups, and whose rows and matrix are looked up.

use itertools::Itertools;
use onrush_ir::kernel::{Family, Group, Product, Rhs, Tile};
use onrush_ir::{Binary, Dim, Encoding, Op, Quantized, Symbol, Value, Weight};

use super::body::Body;
use super::pieces::Piece;
use super::product::stored;
use super::region::Region;
use crate::fusion::Position;

impl Region<'_, '_, '_> {
    /// Stores `value`, which ends the epilogue of `anchor`. With `only`, just the rows of that group are stored, and the
    /// kernel's weights hold just that piece of its matrix.
    pub fn grouped(&mut self, value: Value, anchor: Value, only: Option<(usize, &Piece)>) {
        let (graph, shape) = (self.graph, self.graph.shape(anchor));
        let (&[lhs, order, starts, counts, visited], matrices) =
            graph[anchor].operands.split_first_chunk::<{ Op::FIRST_MATRIX }>().expect("the graph is verified");
        let matrices = matrices.iter().map(|&it| graph.as_constant(it).expect("a matrix is constant")).collect_vec();
        let tile = Tile::choose(&self.plan.shared.settings.target, [graph.dtype(lhs); 2], &shape[1]);

        let mut body = Body::new(self, anchor);
        let entry = |body: &mut Body, table, at: Dim| body.element(table, &Position::default().moved(vec![at]));
        let (batch, group, matrix, matrices) = match only {
            None => {
                let batch = body.indices(graph.shape(visited));
                let matrix = entry(&mut body, visited, Dim::from(&batch[0]));
                (batch, body.look_up(matrix, &graph.shape(counts)[0]), matrix, matrices)
            }
            Some((group, piece)) => {
                let matrix = body.exprs.position(&Dim::new((group == matrices.len()).into()));
                (vec![], Dim::new(group as i64), matrix, vec![&piece.weight])
            }
        };
        let piece = only.map(|(_, piece)| piece);
        let [row, column, depth] = [&shape[0], &Piece::size(piece, 1, &shape[1]), &graph.shape(lhs)[1]]
            .map(|size| body.exprs.fresh_index(size));
        let terms = [entry(&mut body, starts, group.clone()), body.exprs.position(&Dim::from(&row))];
        let rank = body.exprs.apply(Binary::Add, &terms);
        let rank = body.look_up(rank, &shape[0]);
        let listed = entry(&mut body, order, rank);
        let listed = body.look_up(listed, &shape[0]);
        let at = |index: Dim| Position::default().moved(vec![listed.clone(), index]);

        let group = Some(Group { matrix, matrices: matrices.len(), rows: entry(&mut body, counts, group) });
        let (lhs, index) = (body.element(lhs, &at(Dim::from(&depth))), at(body.in_whole(piece, 1, &column)).index);
        let rhs = packed(&mut body, tile, &matrices, batch.first().map_or(&Dim::ONE, Symbol::extent));
        let product = Product { batch, rows: vec![row], column, depth: vec![depth], lhs, rhs, tile, group };
        body.finish_anchor(value, index, Family::Product(product));
    }
}

/// The matrices one after another, narrow if they are all encoded alike. A run reads `read` of them at most.
fn packed(body: &mut Body, tile: Tile, matrices: &[&Weight], read: &Dim) -> Rhs {
    let mut joined = |parts: Vec<Weight>| {
        let flat = parts.iter().map(|part| part.reshape(&[part.len()])).collect_vec();
        body.part_of(&Weight::concat(&flat, 0), read * parts[0].len() as i64)
    };
    let quantized = matrices.iter().map(|matrix| match matrix.encoding() {
        Some(Encoding::Quantized(quantized)) => Some(tile.pack_quantized(quantized)),
        _ => None,
    });
    let form = |it: &Quantized| (it.bits, it.block, it.scales.dtype(), it.zeros.as_ref().map(Weight::dtype));
    if let Some(all) = quantized.collect::<Option<Vec<_>>>().filter(|all| all.iter().map(form).all_equal()) {
        let codes = joined(all.iter().map(|it| it.codes.clone()).collect());
        let scales = joined(all.iter().map(|it| it.scales.clone()).collect());
        let zeros = all.iter().map(|it| it.zeros.clone()).collect::<Option<_>>().map(joined);
        return Rhs::Quantized { codes, scales, zeros, bits: all[0].bits, block: all[0].block };
    }
    let is_alike = matrices.iter().map(|matrix| stored(matrix).dtype()).all_equal();
    let pack = |&matrix: &&Weight| tile.pack_matrix(&if is_alike { stored(matrix) } else { matrix.clone() });
    Rhs::Packed(joined(matrices.iter().map(pack).collect()))
}
