//! Operations that move elements without computing any.

use std::ops::Range;

use itertools::Itertools;
use onrush_ir::dim::decide;
use onrush_ir::{Condition, DType, Dim};

use super::{Builder, Operand, Tensor, all, any, at_most, equal};
use crate::error::Result;

/// An axis as ONNX writes it, where -1 is the last.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
    resolved.filter(|&axis| axis < rank).ok_or_else(|| invalid!("axis {axis} is out of range for rank {rank}"))
}

/// Axes as ONNX writes them, none twice.
pub fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let resolved: Vec<usize> = axes.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<_>>()?;
    ensure!(resolved.iter().all_unique(), "the axes {axes:?} name one axis twice");
    Ok(resolved)
}

/// Of two dims that are equal at run time, the one that makes for simpler kernels.
fn simpler(a: &Dim, b: &Dim) -> Dim {
    let complexity = |dim: &Dim| (dim.atoms().len(), dim.terms().len());
    if complexity(b) < complexity(a) { b.clone() } else { a.clone() }
}

impl Builder {
    /// The shape that these broadcast to.
    pub fn broadcast_shapes(&self, shapes: &[Vec<Dim>]) -> Vec<Dim> {
        let mut result = vec![Dim::ONE; shapes.iter().map(Vec::len).max().unwrap_or(0)];
        for (position, shape) in shapes.iter().enumerate() {
            for (a, b) in result.iter_mut().rev().zip(shape.iter().rev()) {
                *a = if a == b || *a == 1 || *b == 1 {
                    a.broadcast(b)
                } else if self.assume(equal(&*a, b)) {
                    simpler(a, b)
                } else {
                    let (fits, other) = (any([equal(&*a, b), equal(&*a, 1), equal(b, 1)]), &shapes[position - 1]);
                    if !covers(a, b) && !covers(b, a) {
                        require!(self, fits, "shapes {} and {} do not broadcast: {} is not {}", other, shape, *a, b);
                    }
                    a.broadcast(b)
                };
            }
        }
        result
    }

    /// Joins tensors along an axis.
    pub fn concat<'a>(&'a self, parts: &[Tensor<'a>], axis: usize) -> Tensor<'a> {
        let Some(first) = parts.first() else { return self.refuse(DType::F32, &[Dim::ONE], "it has nothing to join") };
        let mut shape = first.shape();
        if !first.has_axes(&[axis]) {
            return *first;
        }
        for part in parts {
            let (ty, dtype) = (part.ty(), first.dtype());
            if ty.shape.len() != shape.len() || ty.dtype != dtype {
                let (own, other) = (first.shape(), ty.shape);
                return self.refuse(
                    dtype,
                    &own,
                    format_args!("it cannot join {dtype}{own:?} and {}{other:?}", ty.dtype),
                );
            }
            for (size, other) in shape.iter_mut().zip(&ty.shape).enumerate().filter(|x| x.0 != axis).map(|x| x.1) {
                let message = || (first.shape(), part.shape());
                require!(
                    self,
                    equal(&*size, other),
                    "shapes {} and {} may differ only along axis {}",
                    message().0,
                    message().1,
                    axis
                );
                *size = simpler(size, other);
            }
        }
        let parts = parts.iter().map(|part| {
            shape[axis] = part.size(axis);
            part.retyped(&shape)
        });
        self.add(&parts.collect_vec(), |graph, parts| graph.concat(parts, axis))
    }

    /// Joins tensors along a new axis.
    pub fn stack<'a>(&'a self, parts: &[Tensor<'a>], axis: usize) -> Tensor<'a> {
        self.concat(&parts.iter().map(|part| part.unsqueeze(&[axis])).collect_vec(), axis)
    }
}

/// Whether `whole` is the result of broadcasting `part` with something, which was checked then. If so, it is
/// equal to `part` unless that is 1.
pub fn covers(whole: &Dim, part: &Dim) -> bool {
    whole.range().contains(1) && part.range().contains(1) && whole.broadcast(part) == *whole
}

impl<'a> Tensor<'a> {
    fn has_shape(self, shape: &[Dim]) -> bool {
        self.inspect(|node, _| node.ty.shape == shape)
    }

    /// The same tensor with sizes that are equal to its own at run time, though not as formulas.
    pub(super) fn retyped(self, shape: &[Dim]) -> Tensor<'a> {
        if self.has_shape(shape) {
            return self;
        }
        self.slice(&vec![Dim::ZERO; shape.len()], &vec![Dim::ONE; shape.len()], shape)
    }

    /// The same tensor, which must have this shape. `what` names it in the error.
    pub fn expect_shape(self, shape: &[Dim], what: &str) -> Tensor<'a> {
        let own = self.shape();
        if own.len() != shape.len() {
            return self.builder.refuse(self.dtype(), shape, format_args!("{what} has shape {own:?}, not {shape:?}"));
        }
        for (a, b) in own.iter().zip(shape) {
            require!(self.builder, equal(a, b), "{} has shape {}, but must have {}", what, own, shape);
        }
        self.retyped(shape)
    }

    pub fn reshape(self, shape: &[Dim]) -> Tensor<'a> {
        if self.has_shape(shape) {
            return self;
        }
        if let Err(error) = super::check_limits(shape) {
            self.builder.fail(error);
            return self.builder.stand_in(self.dtype(), &vec![Dim::ONE; shape.len()]);
        }
        let fits = equal(self.count(), shape.iter().product::<Dim>());
        require!(self.builder, fits, "a tensor of shape {} cannot be reshaped to {}", self.shape(), shape);
        self.builder.add(&[self], |graph, x| graph.reshape(x[0], shape))
    }

    /// All the elements along one axis.
    pub fn flatten(self) -> Tensor<'a> {
        self.reshape(&[self.count()])
    }

    /// The only element, as a tensor of rank 0.
    pub fn only(self) -> Tensor<'a> {
        require!(self.builder, equal(self.count(), 1), "an input has shape {}, but must be one value", self.shape());
        self.builder.add(&[self], |graph, x| graph.reshape(x[0], &[]))
    }

    /// Adds axes of size 1 at these positions of the result.
    pub fn unsqueeze(self, axes: &[usize]) -> Tensor<'a> {
        let mut shape = self.shape();
        for &axis in axes.iter().sorted() {
            if axis > shape.len() {
                self.has_axes(&[axis]);
            }
            shape.insert(axis.min(shape.len()), Dim::ONE);
        }
        self.reshape(&shape)
    }

    /// Removes axes, which must have size 1.
    pub fn squeeze(self, axes: &[usize]) -> Tensor<'a> {
        for &axis in axes {
            require!(self.builder, equal(self.size(axis), 1), "axis {} of shape {} is not 1", axis, self.shape());
        }
        let kept = self.shape().into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        let shape = kept.map(|(_, size)| size).collect_vec();
        self.builder.add(&[self], |graph, x| graph.reshape(x[0], &shape))
    }

    /// Adds axes of size 1 at the end, so that the others line up further left when this broadcasts.
    pub fn with_trailing_axes(self, count: usize) -> Tensor<'a> {
        self.reshape(&[self.shape(), vec![Dim::ONE; count]].concat())
    }

    /// Replaces an axis by any number whose sizes have its size as their product.
    pub fn split_axis(self, axis: usize, sizes: &[Dim]) -> Tensor<'a> {
        let own = self.shape();
        if self.has_axes(&[axis]) { self.reshape(&[&own[..axis], sizes, &own[axis + 1..]].concat()) } else { self }
    }

    /// Replaces any number of neighbouring axes by one.
    pub fn merge_axes(self, axes: Range<usize>) -> Tensor<'a> {
        if !self.has_axes(axes.end.checked_sub(1).as_slice()) {
            return self;
        }
        let own = self.shape();
        self.reshape(&[&own[..axes.start], &[own[axes.clone()].iter().product()], &own[axes.end..]].concat())
    }

    /// A tensor of rank 1 as one of rank `rank` that lies along `axis`, ready to broadcast.
    pub fn along(self, axis: usize, rank: usize) -> Tensor<'a> {
        let shape = (0..rank).map(|at| if at == axis { self.count() } else { Dim::ONE });
        self.reshape(&shape.collect_vec())
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    pub fn transpose(self, order: &[usize]) -> Tensor<'a> {
        if !order.iter().copied().sorted().eq(0..self.rank()) {
            let shape = self.shape();
            let problem = format_args!("{order:?} is no order of the axes of shape {shape:?}");
            return self.builder.refuse(self.dtype(), &vec![Dim::ONE; order.len()], problem);
        }
        self.builder.add(&[self], |graph, x| graph.transpose(x[0], order))
    }

    /// Moves one axis to another position. The others keep their order.
    pub fn move_axis(self, from: usize, to: usize) -> Tensor<'a> {
        if !self.has_axes(&[from, to]) {
            return self;
        }
        let mut order = (0..self.rank()).filter(|&axis| axis != from).collect_vec();
        order.insert(to, from);
        self.transpose(&order)
    }

    /// Exchanges the last two axes.
    pub fn transposed(self) -> Tensor<'a> {
        self.move_axis(self.rank().max(2) - 1, self.rank().max(2) - 2)
    }

    /// Adds leading axes and repeats those of size 1, to reach exactly this shape.
    pub fn broadcast_to(self, shape: &[Dim]) -> Tensor<'a> {
        let (builder, own) = (self.builder, self.shape());
        if own.len() > shape.len() {
            return builder.refuse(self.dtype(), shape, format_args!("shape {own:?} does not broadcast to {shape:?}"));
        }
        let aligned = own.iter().zip(&shape[shape.len() - own.len()..]).map(|(from, to)| {
            if from == to || *from == 1 {
                return from.clone();
            }
            if !builder.assume(equal(from, to)) && !covers(to, from) {
                let fits = any([equal(from, to), equal(from, 1)]);
                require!(builder, fits, "shape {} does not broadcast to {}", own, shape);
            }
            if *to == 1 || !from.range().contains(1) || builder.proves(&equal(from, to)) {
                to.clone()
            } else {
                from.clone()
            }
        });
        builder.add(&[self.retyped(&aligned.collect_vec())], |graph, x| graph.broadcast(x[0], shape))
    }

    /// `result[i] = self[starts + i * steps]`. The caller sees to it that this is in bounds.
    pub fn slice(self, starts: &[Dim], steps: &[Dim], shape: &[Dim]) -> Tensor<'a> {
        if [starts, steps, shape].iter().any(|list| list.len() != self.rank()) {
            return self.builder.refuse(
                self.dtype(),
                shape,
                format_args!("shape {:?} has the wrong rank", self.shape()),
            );
        }
        self.builder.add(&[self], |graph, x| graph.slice(x[0], starts, steps, shape))
    }

    /// As [`Tensor::slice`], along one axis.
    pub fn stride(
        self,
        axis: usize,
        start: impl Into<Dim>,
        step: impl Into<Dim>,
        length: impl Into<Dim>,
    ) -> Tensor<'a> {
        if !self.has_axes(&[axis]) {
            return self;
        }
        let (mut starts, mut steps, mut shape) =
            (vec![Dim::ZERO; self.rank()], vec![Dim::ONE; self.rank()], self.shape());
        (starts[axis], steps[axis], shape[axis]) = (start.into(), step.into(), length.into());
        self.slice(&starts, &steps, &shape)
    }

    /// The `length` positions from `start` along an axis, which must exist.
    pub fn narrow(self, axis: usize, start: impl Into<Dim>, length: impl Into<Dim>) -> Tensor<'a> {
        let (start, length) = (start.into(), length.into());
        let inside = self.spans(axis, &start, &length);
        require!(
            self.builder,
            inside,
            "axis {} of shape {} has no {} elements from {} on",
            axis,
            self.shape(),
            length,
            start
        );
        self.stride(axis, start, 1, length)
    }

    fn spans(self, axis: usize, start: &Dim, length: &Dim) -> Condition {
        all([at_most(0, start), at_most(0, length), at_most(start + length, self.size(axis))])
    }

    /// One position along an axis, without that axis.
    pub fn at(self, axis: usize, position: impl Into<Dim>) -> Tensor<'a> {
        self.narrow(axis, position, 1).squeeze(&[axis])
    }

    pub fn reverse(self, axis: usize) -> Tensor<'a> {
        let size = self.size(axis);
        if size == 0 || size == 1 { self } else { self.stride(axis, &size - 1, -1, size) }
    }

    /// Surrounds the tensor with `fill`. A negative amount removes elements instead.
    pub fn pad(self, before: &[Dim], after: &[Dim], fill: impl Operand<'a>) -> Tensor<'a> {
        let (builder, own, fill) = (self.builder, self.shape(), self.like(fill).only());
        if before.len() != own.len() || after.len() != own.len() || fill.dtype() != self.dtype() {
            let (dtype, other) = (self.dtype(), fill.dtype());
            let problem = format_args!("{dtype}{own:?} cannot be padded with {other} by {before:?} and {after:?}");
            return builder.refuse(dtype, &own, problem);
        }
        let size = |axis: usize| builder.size(&(&before[axis] + &own[axis] + &after[axis]), "a padded size");
        let shape = (0..own.len()).map(size).collect_vec();
        if before.iter().chain(after).all(|amount| decide(&at_most(amount, 0)) == Some(true)) {
            return self.slice(&before.iter().map(|amount| -amount).collect_vec(), &vec![Dim::ONE; own.len()], &shape);
        }
        builder.add(&[self, fill], |graph, x| graph.pad(x[0], before, &shape, x[1]))
    }

    /// As [`Tensor::pad`], along one axis.
    pub fn pad_axis(
        self,
        axis: usize,
        before: impl Into<Dim>,
        after: impl Into<Dim>,
        fill: impl Operand<'a>,
    ) -> Tensor<'a> {
        self.has_axes(&[axis]);
        let amounts =
            |amount: Dim| (0..self.rank()).map(|at| if at == axis { amount.clone() } else { Dim::ZERO }).collect_vec();
        self.pad(&amounts(before.into()), &amounts(after.into()), fill)
    }

    /// This tensor with another written over it from `starts` on.
    pub fn update(self, update: Tensor<'a>, starts: &[Dim]) -> Tensor<'a> {
        let (own, other) = (self.shape(), update.shape());
        if other.len() != own.len() || starts.len() != own.len() || update.dtype() != self.dtype() {
            let problem = format_args!("{}{other:?} cannot be written into {}{own:?}", update.dtype(), self.dtype());
            return self.builder.refuse(self.dtype(), &own, problem);
        }
        let inside = all((0..own.len()).map(|axis| self.spans(axis, &starts[axis], &other[axis])));
        require!(self.builder, inside, "shape {} at {} does not fit in shape {}", other, starts, own);
        self.builder.add(&[self, update], |graph, x| graph.update_slice(x[0], x[1], starts))
    }
}
