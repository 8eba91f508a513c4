//! Operations that combine many elements: reductions, windows, sorting, products and convolutions.

use itertools::Itertools;
use onrush_ir::graph::{Attention, WindowAxis};
use onrush_ir::{DType, Dim, Op, Reducer, Type};

use super::{Builder, Tensor, equal};

impl Builder {
    /// Adds an [`Op::Attention`]. The caller sees to the types and shapes of the operands.
    pub fn attention<'a>(&'a self, op: Attention, operands: &[Tensor<'a>]) -> Tensor<'a> {
        let mut shape = operands[0].shape();
        shape.last_mut().into_iter().zip(operands[2].shape().pop()).for_each(|(size, width)| *size = width);
        self.add(operands, |graph, x| graph.add(Op::Attention(op), x, Type::new(DType::F32, shape)))
    }
}

impl<'a> Tensor<'a> {
    /// Whether a reducer exists for this tensor's type. If not, that is an error.
    fn reduces_with(self, reducer: Reducer) -> bool {
        let dtype = self.dtype();
        let exists =
            !dtype.is_storage_only() && (dtype != DType::Bool || matches!(reducer, Reducer::Min | Reducer::Max));
        if !exists {
            self.builder.fail(invalid!("it is not defined for {dtype}"));
        }
        exists
    }

    /// The reduced axes stay, with size 1.
    pub fn reduce(self, reducer: Reducer, axes: &[usize]) -> Tensor<'a> {
        if !(self.has_axes(axes) && self.reduces_with(reducer)) {
            return self;
        }
        self.builder.add(&[self], |graph, x| graph.reduce(reducer, x[0], axes))
    }

    /// Reduces all the elements to a tensor of rank 0.
    pub fn reduce_all(self, reducer: Reducer) -> Tensor<'a> {
        self.reduce(reducer, &(0..self.rank()).collect_vec()).only()
    }

    pub fn sum(self, axes: &[usize]) -> Tensor<'a> {
        self.reduce(Reducer::Sum, axes)
    }

    pub fn max_over(self, axes: &[usize]) -> Tensor<'a> {
        self.reduce(Reducer::Max, axes)
    }

    pub fn min_over(self, axes: &[usize]) -> Tensor<'a> {
        self.reduce(Reducer::Min, axes)
    }

    pub fn mean(self, axes: &[usize]) -> Tensor<'a> {
        self.sum(axes) / axes.iter().map(|&axis| self.size(axis)).product::<Dim>()
    }

    pub fn softmax(self, axes: &[usize]) -> Tensor<'a> {
        let exp = (self - self.max_over(axes)).exp();
        exp / exp.sum(axes)
    }

    /// The greatest element adds exactly 1 to the sum. Keeping that apart preserves results near 0.
    pub fn log_softmax(self, axes: &[usize]) -> Tensor<'a> {
        let shifted = self - self.max_over(axes);
        let (is_greatest, exp) = (shifted.eq(0), shifted.exp());
        let ties = is_greatest.cast(self.dtype()).sum(axes) - 1;
        shifted - (is_greatest.select(0, exp).sum(axes) + ties).log1p()
    }

    /// The running reduction along an axis, each element included.
    pub fn scan(self, reducer: Reducer, axis: usize) -> Tensor<'a> {
        if !(self.has_axes(&[axis]) && self.reduces_with(reducer)) {
            return self;
        }
        self.builder.add(&[self], |graph, x| graph.scan(reducer, x[0], axis))
    }

    /// The `I64` positions that sort an axis. Equal elements keep their order, and NaN counts as the greatest.
    pub fn argsort(self, axis: usize, descending: bool) -> Tensor<'a> {
        if !(self.has_axes(&[axis]) && self.reduces_with(Reducer::Max)) {
            return self.builder.stand_in(DType::I64, &self.shape());
        }
        let (last, keys) = (self.rank() - 1, if self.dtype() == DType::Bool { self.cast(DType::U8) } else { self });
        self.builder.add(&[keys.move_axis(axis, last)], |graph, x| graph.sort(x[0], descending)).move_axis(last, axis)
    }

    /// Reduces a sliding window over the last axes, which get the sizes `positions`. Taps outside are left out.
    pub fn window(self, reducer: Reducer, axes: Vec<WindowAxis>, positions: &[Dim]) -> Tensor<'a> {
        let Some(kept) = self.rank().checked_sub(axes.len()).filter(|_| positions.len() == axes.len()) else {
            let problem = format_args!("shape {:?} has no room for a window of {} axes", self.shape(), axes.len());
            return self.builder.refuse(self.dtype(), &self.shape(), problem);
        };
        let shape = [&self.shape()[..kept], positions].concat();
        if !self.reduces_with(reducer) {
            return self.builder.stand_in(self.dtype(), &shape);
        }
        self.builder.add(&[self], |graph, x| graph.window(reducer, x[0], axes, &shape))
    }

    /// The type of a product with another tensor, and whether there is one. If not, that is an error.
    fn product_type(self, other: Tensor) -> (DType, bool) {
        let (a, b, is_byte) = (self.dtype(), other.dtype(), |dtype| matches!(dtype, DType::I8 | DType::U8));
        if is_byte(a) && is_byte(b) {
            return (DType::I32, true);
        }
        let exists = a == b && (a.is_float() || a.is_integer());
        if !exists {
            self.builder.fail(invalid!("it cannot multiply {a} by {b}"));
        }
        (a, exists)
    }

    /// numpy's `matmul`. Any pair of `I8` and `U8` gives `I32`.
    pub fn matmul(self, rhs: Tensor<'a>) -> Tensor<'a> {
        let (builder, left, right) = (self.builder, self.shape(), rhs.shape());
        let (dtype, exists) = self.product_type(rhs);
        if !exists || left.is_empty() || right.is_empty() {
            return builder.refuse(dtype, &left, "it cannot multiply a tensor of rank 0");
        }
        let (inner, other) = (&left[left.len() - 1], &right[right.len().saturating_sub(2)]);
        require!(
            builder,
            equal(inner, other),
            "shapes {} and {} do not match: {} is not {}",
            left,
            right,
            inner,
            other
        );
        match (left.len(), right.len()) {
            (_, 1) => self.contract(rhs.unsqueeze(&[1])).squeeze(&[left.len() - 1]),
            (1, _) => self.unsqueeze(&[0]).contract(rhs).squeeze(&[right.len() - 2]),
            _ => self.contract(rhs),
        }
    }

    /// `matmul` for a right side of rank 2 or more whose inner size is known to match.
    fn contract(self, rhs: Tensor<'a>) -> Tensor<'a> {
        if self.rank() == 1 {
            return self.unsqueeze(&[0]).contract(rhs).squeeze(&[0]);
        }
        let (left, right) = (self.shape(), rhs.shape());
        let ((left_batch, left), (right_batch, right)) =
            (left.split_at(left.len() - 2), right.split_at(right.len() - 2));
        let inner = if left[1].known().is_some() { &left[1] } else { &right[0] };
        let batch = self.builder.broadcast_shapes(&[left_batch.to_vec(), right_batch.to_vec()]);
        let lhs = self.retyped(&[left_batch, &[left[0].clone(), inner.clone()]].concat());
        let lhs = lhs.broadcast_to(&[&batch[..], &[left[0].clone(), inner.clone()]].concat());
        // The last batch axes along which the right side does not vary count as rows, so it is never repeated for them.
        let varying = right_batch.len() - right_batch.iter().rev().take_while(|size| **size == 1).count();
        let shared = if varying == 0 { 0 } else { batch.len() - right_batch.len() + varying };
        let matrix = [inner.clone(), right[1].clone()];
        let rhs = rhs.retyped(&[right_batch, &matrix].concat()).reshape(&[&right_batch[..varying], &matrix].concat());
        let rhs = rhs.broadcast_to(&[&batch[..shared], &matrix].concat());
        self.builder.add(&[lhs, rhs], |graph, x| graph.contract(x[0], x[1]))
    }

    /// Convolves `[n, channels, space..]` with `[out, channels / groups, window..]`, giving `[n, out, positions..]`.
    /// Taps outside are zero. Types are as for [`Tensor::matmul`].
    pub fn conv(self, filters: Tensor<'a>, groups: i64, axes: Vec<WindowAxis>, positions: &[Dim]) -> Tensor<'a> {
        let (builder, own, bank) = (self.builder, self.shape(), filters.shape());
        let shape = [&[self.size(0), filters.size(0)], positions].concat();
        let (dtype, exists) = self.product_type(filters);
        if !exists || groups < 1 || [own.len(), bank.len(), shape.len()] != [axes.len() + 2; 3] {
            return builder.refuse(dtype, &shape, format_args!("shape {own:?} does not fit filters of shape {bank:?}"));
        }
        let channels = &bank[1] * groups;
        require!(
            builder,
            equal(&own[1], &channels),
            "the input has shape {}, but filters of shape {} in {} group(s) need {} channels",
            own,
            bank,
            groups,
            channels
        );
        let divides = equal(bank[0].modulo(groups), 0);
        require!(builder, divides, "{} filters do not divide into {} groups", bank[0], groups);
        let taps = bank[..2].iter().cloned().chain(axes.iter().map(|axis| axis.size.clone())).collect_vec();
        let operands = [
            self.retyped(&[&[own[0].clone(), channels], &own[2..]].concat()),
            filters.expect_shape(&taps, "the weight"),
        ];
        builder.add(&operands, |graph, x| graph.conv(x[0], x[1], groups as usize, axes, &shape))
    }
}
