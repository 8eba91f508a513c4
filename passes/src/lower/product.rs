//! Matrix products and convolutions, which are one family of kernel. Constant right operands are packed here.

use itertools::Itertools;
use onrush_ir::graph::WindowAxis;
use onrush_ir::kernel::{Family, Product, Rhs, Tile};
use onrush_ir::{Dim, Encoding, Quantized, Scalar, Symbol, Value, Weight};

use super::body::Body;
use super::region::Region;
use crate::fusion::{Position, window_read};

/// A weight as half floats, if that is its encoding.
pub(super) fn stored(weight: &Weight) -> Weight {
    if let Some(&Encoding::Half(half)) = weight.encoding() { weight.cast(half) } else { weight.clone() }
}

impl Region<'_, '_, '_> {
    fn tile(&self, anchor: Value, columns: &Dim) -> Tile {
        let dtypes = [0, 1].map(|operand| self.graph.dtype(self.graph[anchor].operands[operand]));
        Tile::choose(&self.plan.shared.settings.target, dtypes, columns)
    }

    /// Stores `value`, which ends the epilogue of the product `anchor`.
    pub fn contract(&mut self, value: Value, anchor: Value) {
        let graph = self.graph;
        let (lhs, rhs, shape) = (graph[anchor].operands[0], graph[anchor].operands[1], graph.shape(anchor));
        let (batch_rank, tile) = (graph.rank(rhs) - 2, self.tile(anchor, &shape[shape.len() - 1]));

        let mut body = Body::new(self, anchor);
        let mut batch = body.indices(shape);
        let index = Position::of(&batch).index;
        let column = batch.pop().expect("a product has columns");
        let rows = batch.split_off(batch_rank);
        let depth = body.exprs.fresh_index(&graph.shape(rhs)[batch_rank]);

        let lhs = body.element(lhs, &Position::of(batch.iter().chain(&rows).chain([&depth])));
        let rhs = match graph.as_constant(rhs) {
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
        let group = body.exprs.fresh_index(groups as i64);
        let rows = body.indices(&[&shape[..1], &shape[2..]].concat());
        let column = body.exprs.fresh_index(&columns);
        let taps = body.indices(&graph.shape(filters)[1..]);
        let with_channel = |channel: &Symbol, per_group: &Dim| {
            let mut at = Position::of(&rows);
            at.index.insert(1, Dim::from(&group) * per_group + channel);
            at
        };

        let zero = body.exprs.constant(Scalar::zero(graph.dtype(x)));
        let input = window_read(graph, x, &with_channel(&taps[0], channels), axes, &taps[1..]);
        let lhs = body.element_or(input.as_ref(), zero);
        let index = with_channel(&column, &columns).index;
        let rhs = match graph.as_constant(filters) {
            Some(weight) => {
                let (per_group, depth) = (weight.shape()[0] / groups, weight.shape()[1..].iter().product());
                let by_group = stored(weight).reshape(&[&[groups, per_group], &weight.shape()[1..]].concat());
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
