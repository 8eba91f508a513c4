//! The ops that combine or order the elements of one tensor.

use std::cmp::Ordering;

use itertools::izip;

use super::known;
use super::moves::{for_each_position, offset};
use crate::graph::WindowAxis;
use crate::tensor::element_count;
use crate::{DType, Reducer, Scalar, ScalarOp, Tensor};

/// The total of no elements, in the type that totals are kept in.
fn start(reducer: Reducer, dtype: DType) -> Scalar {
    reducer.identity(if dtype.is_float() { DType::F64 } else { dtype })
}

fn accumulate(reducer: Reducer, total: &mut Scalar, element: Scalar) {
    *total = ScalarOp::from(reducer.binary()).evaluate(&[*total, element.cast(total.dtype())]);
}

pub(super) fn reduce(reducer: Reducer, x: &Tensor, axes: &[usize], shape: &[usize]) -> Tensor {
    let (mut totals, mut elements) = (vec![start(reducer, x.dtype()); element_count(shape)], x.iter());
    for_each_position(x.shape(), |at| {
        let kept = at.iter().enumerate().map(|(axis, &at)| if axes.contains(&axis) { 0 } else { at });
        let total = &mut totals[offset(shape, kept).expect("the other axes keep their sizes")];
        accumulate(reducer, total, elements.next().expect("an element at each position"));
    });
    Tensor::collect(x.dtype(), shape, totals)
}

/// For each tap of a window in row-major order, what it reads of `from` for each position of `to`.
pub(super) fn taps(axes: &[WindowAxis], from: &[usize], to: &[usize]) -> Vec<Vec<Option<usize>>> {
    let window: Vec<usize> = axes.iter().map(|axis| known(&axis.size).max(0) as usize).collect();
    let mut taps = vec![];
    for_each_position(&window, |tap| {
        let mut reads = vec![];
        for_each_position(to, |at| {
            let position = izip!(axes, at, tap)
                .map(|(axis, at, tap)| at * axis.stride + tap * axis.dilation - known(&axis.before));
            reads.push(offset(from, position));
        });
        taps.push(reads);
    });
    taps
}

pub(super) fn window(reducer: Reducer, x: &Tensor, axes: &[WindowAxis], shape: &[usize]) -> Tensor {
    let leading = shape.len() - axes.len();
    let (from, to) = (&x.shape()[leading..], &shape[leading..]);
    let (taps, mut totals) = (taps(axes, from, to), vec![start(reducer, x.dtype()); element_count(shape)]);
    for (plane, totals) in totals.chunks_mut(element_count(to)).enumerate() {
        for reads in &taps {
            for (total, read) in izip!(&mut *totals, reads) {
                read.inspect(|read| accumulate(reducer, total, x.get(plane * element_count(from) + read)));
            }
        }
    }
    Tensor::collect(x.dtype(), shape, totals)
}

pub(super) fn scan(reducer: Reducer, x: &Tensor, axis: usize) -> Tensor {
    let (stride, mut totals) = (element_count(&x.shape()[axis + 1..]), vec![]);
    for_each_position(x.shape(), |at| {
        let mut total = if at[axis] == 0 { start(reducer, x.dtype()) } else { totals[totals.len() - stride] };
        accumulate(reducer, &mut total, x.get(totals.len()));
        totals.push(total);
    });
    Tensor::collect(x.dtype(), x.shape(), totals)
}

pub(super) fn sort(x: &Tensor, descending: bool) -> Tensor {
    let (elements, length) = (x.iter().collect::<Vec<Scalar>>(), x.shape()[x.shape().len() - 1]);
    let rows = elements.chunks(length).flat_map(|row| {
        let mut order: Vec<usize> = (0..length).collect();
        order.sort_by(|&a, &b| if descending { compare(row[b], row[a]) } else { compare(row[a], row[b]) });
        order
    });
    Tensor::collect(DType::I64, x.shape(), rows.map(|at| Scalar::int(DType::I64, at as i64)))
}

fn compare(a: Scalar, b: Scalar) -> Ordering {
    if !a.dtype().is_float() {
        return a.to_i128().cmp(&b.to_i128());
    }
    let (a, b) = (a.to_f64(), b.to_f64());
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}
