//! The ops that only move elements.

use itertools::izip;

use crate::graph::Coordinate;
use crate::tensor::element_count;
use crate::{Reducer, Scalar, ScalarOp, Tensor};

/// Visits every position of a shape in row-major order.
pub(super) fn for_each_position(shape: &[usize], mut visit: impl FnMut(&[i64])) {
    let mut position = vec![0; shape.len()];
    for _ in 0..element_count(shape) {
        visit(&position);
        for (at, &size) in position.iter_mut().zip(shape).rev() {
            *at += 1;
            if *at < size as i64 {
                break;
            }
            *at = 0;
        }
    }
}

/// The row-major offset of a position, if it is within the shape.
pub(super) fn offset(shape: &[usize], position: impl IntoIterator<Item = i64>) -> Option<usize> {
    let mut axes = shape.iter().zip(position);
    axes.try_fold(0, |offset, (&size, at)| (0..size as i64).contains(&at).then(|| offset * size + at as usize))
}

/// The tensor that has, at each position, the element of `x` at the offset that `source` gives.
fn pick(x: &Tensor, shape: &[usize], mut source: impl FnMut(&[i64]) -> Option<usize>) -> Tensor {
    let size = x.dtype().size();
    let mut bytes = Vec::with_capacity(element_count(shape) * size);
    for_each_position(shape, |at| {
        bytes.extend_from_slice(&x.bytes()[source(at).expect("the op's contract keeps it in bounds") * size..][..size]);
    });
    Tensor::new(x.dtype(), shape, bytes)
}

pub(super) fn transpose(x: &Tensor, order: &[usize], shape: &[usize]) -> Tensor {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(axis, &source)| inverse[source] = axis);
    pick(x, shape, |at| offset(x.shape(), inverse.iter().map(|&axis| at[axis])))
}

/// `x` has the rank of `shape`, or rank 0.
pub(super) fn broadcast(x: &Tensor, shape: &[usize]) -> Tensor {
    if x.shape() == shape {
        return x.clone();
    }
    pick(x, shape, |at| offset(x.shape(), izip!(at, x.shape()).map(|(&at, &size)| if size == 1 { 0 } else { at })))
}

pub(super) fn slice(x: &Tensor, starts: &[i64], steps: &[i64], shape: &[usize]) -> Tensor {
    pick(x, shape, |at| offset(x.shape(), izip!(at, starts, steps).map(|(at, start, step)| start + at * step)))
}

/// `under`, with as much of `over` as falls on it when that is placed at `starts`.
pub(super) fn overlay(under: &Tensor, over: &Tensor, starts: &[i64]) -> Tensor {
    let mut elements = Vec::with_capacity(under.len());
    for_each_position(under.shape(), |at| {
        let covering = offset(over.shape(), izip!(at, starts).map(|(at, start)| at.saturating_sub(*start)));
        elements.push(covering.map_or_else(|| under.get(elements.len()), |offset| over.get(offset)));
    });
    Tensor::collect(under.dtype(), under.shape(), elements)
}

pub(super) fn concat(parts: &[Tensor], axis: usize, shape: &[usize]) -> Tensor {
    let (rows, mut bytes) = (element_count(&shape[..axis]), vec![]);
    for row in 0..rows {
        for part in parts {
            let length = part.bytes().len() / rows;
            bytes.extend_from_slice(&part.bytes()[row * length..][..length]);
        }
    }
    Tensor::new(parts[0].dtype(), shape, bytes)
}

/// The position in the data that belongs to position `at` of the indices, whose shape is `shape`.
fn locate<'a>(
    coordinates: &'a [Coordinate],
    indices: &'a [Tensor],
    shape: &[usize],
    at: &'a [i64],
) -> impl Iterator<Item = i64> + 'a {
    let here = offset(shape, at.iter().copied()).expect("a position of the shape");
    let mut indices = indices.iter();
    coordinates.iter().map(move |coordinate| match coordinate {
        Coordinate::Axis(axis) => at[*axis],
        Coordinate::Lookup => indices.next().expect("an index for each lookup").get(here).to_i128() as i64,
    })
}

pub(super) fn gather(data: &Tensor, coordinates: &[Coordinate], indices: &[Tensor], shape: &[usize]) -> Tensor {
    pick(data, shape, |at| {
        let position = locate(coordinates, indices, shape, at);
        offset(data.shape(), izip!(position, data.shape()).map(|(at, &size)| at.clamp(0, size as i64 - 1)))
    })
}

pub(super) fn scatter(
    data: &Tensor,
    updates: &Tensor,
    coordinates: &[Coordinate],
    indices: &[Tensor],
    combine: Option<Reducer>,
) -> Tensor {
    let (mut elements, mut values) = (data.iter().collect::<Vec<Scalar>>(), updates.iter());
    for_each_position(updates.shape(), |at| {
        let update = values.next().expect("an update at each position");
        if let Some(target) = offset(data.shape(), locate(coordinates, indices, updates.shape(), at)) {
            let combined = |reducer: Reducer| ScalarOp::from(reducer.binary()).evaluate(&[elements[target], update]);
            elements[target] = combine.map_or(update, combined);
        }
    });
    Tensor::collect(data.dtype(), data.shape(), elements)
}
