//! The sum for few rows, as in decoding, where reading the weights takes all the time.
//!
//! Each weight goes from memory to a register once, as it is stored, and is widened there. A warp reads 512 bytes in a
//! row: 4 steps of the 8 columns of a panel. The block's warps share the depth, so that a narrow matrix still gives
//! many blocks, and each thread has several loads in flight.

use itertools::{Itertools, izip};
use onrush_ir::DType;
use onrush_ir::kernel::Product;

use super::epilogue::Sums;
use super::shape::Shape;
use super::weights::{PANEL, Weights};
use super::{CHUNK, WARP, Work};
use crate::element::{Run, Scope, offsets};
use crate::mlir::Value;

/// Bounds on the loads that a thread has in flight, and on the weights that it holds widened.
const MOST_LOADS: usize = 4;
const MOST_HELD: usize = 64;

pub fn sum<'b>(work: &Work<'_, 'b>, shape: &Shape, product: &Product, weights: &Weights, sums: &Sums<'b>) {
    let (b, dtype, length) = (work.scope.builder(), sums.dtype(), weights.run());
    let (lane, warp) = (work.thread % WARP, work.thread / WARP);
    let (own_column, slice) = (warp % shape.across * PANEL + lane % PANEL, warp / shape.across);
    let column = weights.column(work, own_column);

    // The depth that the block covers with one load by each thread.
    let span = shape.slices * WARP / PANEL * length;
    let most = (MOST_HELD / length).min(MOST_LOADS);
    let spans = work.full_depth.known().map_or(most, |depth| (depth as usize).div_ceil(span).max(1));
    let loads = spans.div_ceil(spans.div_ceil(most));
    let own = ((slice * (WARP / PANEL) + lane / PANEL) * length).cast(work.depth.dtype());

    let row = |row: usize| {
        let at = work.rows.start + row;
        let is_live = if row == 0 { b.bool(true) } else { at.below(work.rows.end) };
        (is_live, work.scope.in_iteration(&product.rows, is_live.select(at, work.rows.start)))
    };
    let height = work.rows.end.known().map_or(shape.rows, |rows| shape.rows.min(rows as usize));
    let (rows, zero) = ((0..height).map(row).collect_vec(), b.zero(dtype, 1));
    let totals =
        b.fold(b.zero(work.depth.dtype(), 1)..work.depth, loads * span, &vec![zero; height], |first, totals| {
            let starts = (0..loads).map(|load| first + own + load * span);
            let inside = starts.clone().map(|start| work.reaches(start, loads * span)).collect_vec();
            let starts = starts.zip(&inside).map(|(start, inside)| inside.select(start, 0)).collect_vec();
            let fetched = starts
                .iter()
                .map(|&start| weights.fetch(&column, start, length, weights.locate(&column, start)))
                .collect_vec();
            let factors = fetched.iter().map(|fetched| weights.decode(fetched, length, dtype)).collect_vec();
            let add_row = |scope: &Scope<'_, 'b>, total: Value<'b>| {
                izip!(&starts, &inside, &factors).fold(total, |total, (start, inside, factors)| {
                    let terms = lhs_run(scope, product, start.pinned(), length).into_iter().zip(factors);
                    total
                        + inside.select(terms.fold(zero, |sum, (x, &factor)| x.cast(dtype).mul_add(factor, sum)), zero)
                })
            };
            let next = |((is_live, scope), &total): (&(Value<'b>, Scope<'_, 'b>), _)| {
                b.choose(*is_live, || vec![add_row(scope, total)], || vec![total])[0]
            };
            rows.iter().zip(totals).map(next).collect()
        });

    let totals = totals.iter().map(|total| total.across_lanes(PANEL..WARP, |a, b| a + b)).collect_vec();
    b.when(lane.below(PANEL), || {
        totals.iter().enumerate().for_each(|(row, &total)| sums.at(slice, b.int32(row), own_column).store(total));
    });
}

/// Elements of a row from `start` on, which lie within the last loop of the sum.
fn lhs_run<'b>(scope: &Scope<'_, 'b>, product: &Product, start: Value<'b>, length: usize) -> Vec<Value<'b>> {
    let (kernel, last) = (scope.kernel(), product.depth.last().expect("the sum has a loop"));
    let position = start.cast(DType::I64).delinearize(&scope.extents(&product.depth));
    let (scope, first) = (scope.with_all(&product.depth, &position), position[position.len() - 1]);
    let lanes = length.min(CHUNK / kernel.exprs.dtype(product.lhs).size());
    let is_aligned = scope.is_aligned(&offsets(kernel, product.lhs), last, lanes).known() == Some(1);
    let run = if is_aligned { Run::aligned } else { Run::full };
    let vector = |further: usize| scope.across(last, run(first + further, lanes)).value(product.lhs).splat(lanes);
    (0..length).step_by(lanes).flat_map(|further| vector(further).elements()).collect()
}
