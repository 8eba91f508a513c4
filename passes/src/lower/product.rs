//! Matrix products and convolutions, which are one family of kernel. Constant right operands are packed here.

use itertools::Itertools;
use onrush_ir::graph::WindowAxis;
use onrush_ir::kernel::{Family, Product, Rhs, Tile};
use onrush_ir::{Dim, Encoding, Quantized, Scalar, Value, Weight};

use super::body::Body;
use super::pieces::Piece;
use super::region::Region;
use crate::fusion::{Position, window_read};
use crate::sparsity::as_matrix;

/// A weight as half floats, if that is its encoding.
pub(super) fn stored(weight: &Weight) -> Weight {
    if let Some(&Encoding::Half(half)) = weight.encoding() { weight.cast(half) } else { weight.clone() }
}

impl Region<'_, '_, '_> {
    fn tile(&self, anchor: Value, columns: &Dim) -> Tile {
        let (operands, target) = (&self.graph[anchor].operands, &self.plan.shared.settings.target);
        let dtypes = [0, 1].map(|operand| self.graph.dtype(operands[operand]));
        match target.cpu().filter(|_| self.graph.as_constant(operands[1]).is_none()) {
            Some(cpu) => Tile::for_cpu(cpu, dtypes, columns),
            None => Tile::choose(target, dtypes, columns),
        }
    }

    /// Stores `value`, which ends the epilogue of the product `anchor`.
    pub fn contract(&mut self, value: Value, anchor: Value) {
        let rhs = self.graph[anchor].operands[1];
        let Some(weight) = self.graph.as_constant(rhs) else { return self.contract_piece(value, anchor, None) };
        let last = weight.shape().len() - 1;
        let panel = self.tile(anchor, &self.graph.shape(rhs)[last]).columns;
        let axes = (0..last - 1).map(|batch| (batch, 1)).chain([(last, panel)]).collect_vec();
        let pieces = self.compressed_pieces(weight, last, weight).unwrap_or_else(|| self.pieces(weight, &axes, 1.0));
        pieces.iter().for_each(|piece| self.contract_piece(value, anchor, Some(piece)));
    }

    /// `piece` is part of the right operand, if that is constant.
    fn contract_piece(&mut self, value: Value, anchor: Value, piece: Option<&Piece>) {
        let graph = self.graph;
        let (lhs, rhs, shape) = (graph[anchor].operands[0], graph[anchor].operands[1], graph.shape(anchor));
        let (batch_rank, tile) = (graph.rank(rhs) - 2, self.tile(anchor, &shape[shape.len() - 1]));

        let mut body = Body::new(self, anchor);
        let last = shape.len() - 1;
        let batch = body.indices(&(0..batch_rank).map(|axis| Piece::size(piece, axis, &shape[axis])).collect_vec());
        let rows = body.indices(&shape[batch_rank..last]);
        let column = body.exprs.fresh_index(Piece::size(piece, batch_rank + 1, &shape[last]));
        let depth = body.exprs.fresh_index(&graph.shape(rhs)[batch_rank]);
        let mut row = (0..batch_rank).map(|axis| body.in_whole(piece, axis, &batch[axis])).collect_vec();
        row.extend(rows.iter().map(Dim::from));
        let index = [&row[..], &[body.in_whole(piece, batch_rank + 1, &column)]].concat();

        row.push(Dim::from(&depth));
        let lhs = body.element(lhs, &Position { index: row, guards: vec![] });
        let rhs = match piece.map(|piece| &piece.weight) {
            _ if let Some(compressed) = piece.and_then(|piece| piece.compressed.as_ref()) => {
                compressed.read_by(&mut body)
            }
            Some(weight) if let Some(Encoding::Quantized(quantized)) = weight.encoding() => {
                let Quantized { codes, scales, zeros, bits, block } = tile.pack_quantized(quantized);
                let (codes, scales) = (body.weight(&codes), body.weight(&scales));
                Rhs::Quantized { codes, scales, zeros: zeros.map(|zeros| body.weight(&zeros)), bits, block }
            }
            Some(weight) => {
                let (batch, matrix) = weight.shape().split_at(batch_rank);
                let weight = stored(weight).reshape(&[batch.iter().product(), matrix[0], matrix[1]]);
                Rhs::Packed(body.weight(&tile.pack(&weight)))
            }
            None => Rhs::Computed(body.element(rhs, &Position::of(batch.iter().chain([&depth, &column])))),
        };
        let product = Product { batch, rows, column, depth: vec![depth], lhs, rhs, tile, group: None };
        body.finish_anchor(value, index, Family::Product(product));
    }

    /// A product for each group, with a row for each position and a step of the sum for each tap and channel.
    pub fn convolution(&mut self, value: Value, anchor: Value, groups: usize, axes: &[WindowAxis]) {
        let Some(weight) = self.graph.as_constant(self.graph[anchor].operands[1]) else {
            return self.convolution_piece(value, anchor, groups, axes, None);
        };
        let per_group = weight.shape()[0] / groups;
        let by_group = stored(weight).reshape(&[&[groups, per_group], &weight.shape()[1..]].concat());
        let panel = self.tile(anchor, &Dim::new(per_group as i64)).columns;
        let sparse = weight.sparsity().and_then(|_| self.compressed_pieces(&by_group, 1, &as_matrix(weight)));
        for piece in sparse.unwrap_or_else(|| self.pieces(&by_group, &[(0, 1), (1, panel)], 1.0)) {
            self.convolution_piece(value, anchor, groups, axes, Some(&piece));
        }
    }

    /// `piece` is part of the filters, as `[group, filter in the group, channel, window..]`, if they are constant.
    fn convolution_piece(
        &mut self,
        value: Value,
        anchor: Value,
        groups: usize,
        axes: &[WindowAxis],
        piece: Option<&Piece>,
    ) {
        let graph = self.graph;
        let (x, filters, shape) = (graph[anchor].operands[0], graph[anchor].operands[1], graph.shape(anchor));
        let (channels, columns) = (&graph.shape(filters)[1], shape[1].floor_div(groups as i64));
        let tile = self.tile(anchor, &columns);
        // The sum follows the input through memory. These are axes of the filters.
        let depth_order = match self.orders.is_innermost(graph, x, 1) {
            true => (2..shape.len()).chain([1]).collect_vec(),
            false => (1..shape.len()).collect_vec(),
        };

        let mut body = Body::new(self, anchor);
        let group = body.exprs.fresh_index(Piece::size(piece, 0, &Dim::new(groups as i64)));
        let rows = body.indices(&[&shape[..1], &shape[2..]].concat());
        let column = body.exprs.fresh_index(Piece::size(piece, 1, &columns));
        let taps = body.indices(&graph.shape(filters)[1..]);
        let (whole_group, whole_column) = (body.in_whole(piece, 0, &group), body.in_whole(piece, 1, &column));
        let with_channel = |channel: &Dim, per_group: &Dim| {
            let mut at = Position::of(&rows);
            at.index.insert(1, &whole_group * per_group + channel);
            at
        };

        let zero = body.exprs.constant(Scalar::zero(graph.dtype(x)));
        let input = window_read(graph, x, &with_channel(&Dim::from(&taps[0]), channels), axes, &taps[1..]);
        let lhs = body.element_or(input.as_ref(), zero);
        let index = with_channel(&whole_column, &columns).index;
        let rhs = match piece.map(|piece| &piece.weight) {
            _ if let Some(compressed) = piece.and_then(|piece| piece.compressed.as_ref()) => {
                compressed.read_by(&mut body)
            }
            Some(by_group) => {
                let (groups, per_group) = (by_group.shape()[0], by_group.shape()[1]);
                let depth = by_group.shape()[2..].iter().product();
                let order = [0].into_iter().chain(depth_order.iter().map(|axis| axis + 1)).chain([1]).collect_vec();
                Rhs::Packed(body.weight(&tile.pack(&by_group.transpose(&order).reshape(&[groups, depth, per_group]))))
            }
            None => {
                let mut at = Position::of(&taps);
                at.index.insert(0, index[1].clone());
                Rhs::Computed(body.element(filters, &at))
            }
        };
        let depth = depth_order.iter().map(|axis| taps[axis - 1].clone()).collect();
        body.finish_anchor(
            value,
            index,
            Family::Product(Product { batch: vec![group], rows, column, depth, lhs, rhs, tile, group: None }),
        );
    }
}
