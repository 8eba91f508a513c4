//! 3x3 convolutions by Winograd's minimal filtering, where the multiplications that it saves outweigh its transforms
//! and its larger weights.

use itertools::{Itertools, iproduct};
use onrush_ir::graph::WindowAxis;
use onrush_ir::kernel::{Expr, Family, Load, Source, Tile, Transforms, Winograd};
use onrush_ir::{Binary, DType, Dim, Reducer, Scalar, Symbol, Value, Weight};

use super::body::Body;
use super::pieces::Piece;
use super::region::Region;
use crate::estimate::Estimator;
use crate::fusion::{Position, window_read};

/// Costs are in multiply-adds. Reading a weight from memory takes as long as using it for this many rows.
const ROWS_PER_READ: f64 = 20.0;
/// Transforming one element of a patch, on the way in or out.
const TRANSFORM: f64 = 8.0;
/// What short sums and the traffic through scratch add to the products.
const OVERHEAD: f64 = 1.15;
/// Larger weights and a little more rounding error are worth it only for a clear gain.
const MOST_RELATIVE_COST: f64 = 0.8;

impl Region<'_, '_, '_> {
    /// The size of patch with which a convolution is quickest, unless it is best done directly.
    pub fn winograd_patch(&self, conv: Value, groups: usize, axes: &[WindowAxis]) -> Option<usize> {
        let (graph, settings) = (self.graph, self.plan.shared.settings);
        let (x, filters) = (graph[conv].operands[0], graph.as_constant(graph[conv].operands[1])?);
        let [columns, channels, 3, 3] = filters.shape()[..] else { return None };
        let is_plain = groups == 1 && axes.iter().all(|axis| axis.stride == 1 && axis.dilation == 1);
        let fills_vectors = channels.min(columns) >= 16 && self.orders.is_innermost(graph, x, 1);
        // A GPU multiplies too quickly, beside its memory, for the transforms to pay.
        let is_allowed = settings.winograd && settings.target.cpu().is_some();
        if !(is_allowed && is_plain && fills_vectors && filters.dtype() == DType::F32) {
            return None;
        }

        // Images of unknown size are seldom small.
        let side = |size: &Dim| Estimator::default().product([size]) * if size.known().is_some() { 1.0 } else { 2.0 };
        let (shape, images) = (graph.shape(conv), graph.shape(conv)[0].range().min.max(1) as f64);
        let rows =
            |patch: usize| images * shape[2..].iter().map(|size| (side(size) / patch as f64).ceil()).product::<f64>();
        let (channels, columns) = (channels as f64, columns as f64);
        let cost = |patch: usize| {
            let products = rows(patch).max(ROWS_PER_READ) * channels * columns * OVERHEAD;
            ((patch + 2).pow(2)) as f64 * (products + rows(patch) * (channels + columns) * TRANSFORM)
        };
        let direct = 9.0 * rows(1).max(ROWS_PER_READ) * channels * columns;
        let best = Transforms::PATCHES.into_iter().min_by(|&a, &b| cost(a).total_cmp(&cost(b)))?;
        (cost(best) < MOST_RELATIVE_COST * direct).then_some(best)
    }

    /// Stores `value`, which ends the epilogue of the convolution `anchor`.
    pub fn winograd(&mut self, value: Value, anchor: Value, axes: &[WindowAxis], patch: usize) {
        let weight = self.graph.as_constant(self.graph[anchor].operands[1]).expect("the filters are constant");
        let tile = Tile::choose(&self.plan.shared.settings.target, [DType::F32; 2], &self.graph.shape(anchor)[1]);
        // Reshaping forgets any encoding: transformed filters are not narrow.
        let (weight, growth) = (weight.reshape(weight.shape()), (patch + 2).pow(2) as f64 / 9.0);
        for piece in self.pieces(&weight, &[(0, tile.columns)], growth) {
            self.winograd_piece([value, anchor], axes, patch, tile, &piece);
        }
    }

    fn winograd_piece(
        &mut self,
        [value, anchor]: [Value; 2],
        axes: &[WindowAxis],
        patch: usize,
        tile: Tile,
        piece: &Piece,
    ) {
        let (graph, weight) = (self.graph, &piece.weight);
        let (source, mut shape) = (graph[anchor].operands[0], graph.shape(anchor).to_vec());
        shape[1] = Dim::new(weight.shape()[0] as i64);

        let mut body = Body::new(self, anchor);
        let [image, column, y, x] = body.indices(&shape).try_into().expect("the result has four axes");
        let covered = |size: &Dim| size.ceil_div(patch as i64) * patch as i64 + 2;
        let input_shape = [graph.shape(source)[1].clone(), covered(&shape[2]), covered(&shape[3])];
        let [channel, input_y, input_x] = body.indices(&input_shape).try_into().expect("there are three");
        let zero = body.exprs.constant(Scalar::zero(DType::F32));
        let element = |body: &mut Body, at: [&Symbol; 4], taps: &[Symbol]| {
            body.element_or(window_read(graph, source, &Position::of(at), axes, taps).as_ref(), zero)
        };
        let first_tap = body.indices(&[Dim::ONE, Dim::ONE]);
        let input = element(&mut body, [&image, &channel, &input_y, &input_x], &first_tap);
        let filters = body.weight(&tile.pack(&transformed(weight, patch)));

        let over = body.indices(&[Dim::new(3), Dim::new(3), input_shape[0].clone()]);
        let tap = (Dim::from(&over[0]) * 3 + &over[1]) * &input_shape[0] + &over[2];
        let plain = Source::Read(body.weight(&weight.transpose(&[2, 3, 1, 0])));
        let factor = Expr::Load(Load { source: plain, offset: tap * &shape[1] + &column, guards: vec![] });
        let factors = [element(&mut body, [&image, &over[2], &y, &x], &over[..2]), body.exprs.add(factor, DType::F32)];
        let term = body.exprs.apply(Binary::Mul, &factors);
        let direct = body.exprs.add(Expr::Reduce { reducer: Reducer::Sum, over, body: term }, DType::F32);

        let index = vec![Dim::from(&image), body.in_whole(Some(piece), 0, &column), Dim::from(&y), Dim::from(&x)];
        let family = Winograd { patch, image, y, x, column, input_y, input_x, channel, input, filters, direct, tile };
        body.finish_anchor(value, index, Family::Winograd(family));
    }
}

/// `[columns, channels, 3, 3]` as `[1, position in a patch of the input and channel, columns]`.
fn transformed(filters: &Weight, patch: usize) -> Weight {
    let (columns, channels, along) = (filters.shape()[0], filters.shape()[1], Transforms::new(patch).filter);
    let both = |(down, across): (&Vec<f64>, &Vec<f64>)| iproduct!(down, across).map(|(a, b)| a * b).collect_vec();
    let matrix = iproduct!(&along, &along).map(both).collect_vec();
    let combined = filters.reshape(&[columns, channels, 9]).combine(&matrix, DType::F32);
    combined.transpose(&[2, 1, 0]).reshape(&[1, matrix.len() * channels, columns])
}
