//! Reading and writing at positions that data decides.

use itertools::Itertools;
use onrush_ir::graph::Coordinate;
use onrush_ir::{DType, Dim, Reducer};

use super::bounds::Bounds;
use super::{Tensor, all, any, at_most, below, equal};

/// Where a gather or a scatter gets the position along one axis of its data.
#[derive(Clone, Copy)]
pub enum Index<'a> {
    /// The position along this axis of the result, or of the updates.
    Axis(usize),
    /// The elements of an `I64` tensor that broadcasts to the result, or to the updates.
    At(Tensor<'a>),
}

impl<'a> Tensor<'a> {
    /// The model's indices into an axis of `size`, as `I64` positions. A negative index counts from the end, and one
    /// that is out of range is an error that shows it.
    pub fn positions(self, size: &Dim) -> Tensor<'a> {
        let builder = self.builder;
        if !self.dtype().is_integer() {
            let problem = format_args!("its indices are {}, but must be integers", self.dtype());
            return builder.refuse(DType::I64, &self.shape(), problem);
        }
        let indices = self.cast(DType::I64).settled();
        let is_inside = |min: &Dim, max: &Dim| all([at_most(-size, min), below(max, size)]);
        let check = |index: &Dim, holds| {
            require!(builder, holds, "index {} is out of range for an axis of size {}", index, size);
        };
        if let Some(dims) = indices.known_dims() {
            let extremes =
                dims.iter().filter_map(Dim::known).minmax().into_option().into_iter().flat_map(<[i64; 2]>::from);
            for index in dims.iter().filter(|dim| dim.known().is_none()).cloned().chain(extremes.map(Dim::new)) {
                check(&index, if index.range().min >= 0 { below(&index, size) } else { is_inside(&index, &index) });
            }
        } else if !indices
            .inspect(|_, facts| facts.bounds.clone())
            .is_some_and(|x| builder.proves(&is_inside(&x.min, &x.max)))
        {
            // An offender is never 0, except on an empty axis, and any other index is greater than 0 when unsigned.
            let offenders = (indices.ge(-size) & indices.lt(size)).select(0, indices);
            let worst = offenders.bitcast(DType::U64).reduce_all(Reducer::Max).bitcast(DType::I64);
            let worst = worst.measure_within(i64::MIN, i64::MAX);
            check(&worst, all([equal(&worst, 0), any([below(0, size), equal(self.count(), 0)])]));
        }
        indices.counted_from_start(size)
    }

    /// `I64` indices into an axis of `size`, with the negative ones counted from its end.
    pub fn counted_from_start(self, size: &Dim) -> Tensor<'a> {
        let least = self.inspect(|_, facts| Some(facts.bounds.as_ref()?.min.clone()));
        if least.is_some_and(|least| Dim::ZERO.at_most(least)) {
            self
        } else {
            self.lt(0).select(self + size, self).settled()
        }
    }

    /// Notes that each element is certainly in `0..size`, which spares it a check as an index.
    pub fn known_below(self, size: &Dim) -> Tensor<'a> {
        let bounds = Some(Bounds { min: Dim::ZERO, max: size - 1 });
        self.builder.scopes.borrow_mut()[self.scope.index()].facts[self.value.index()].bounds = bounds;
        self
    }

    /// Fails the run with a message unless every element of this `Bool` tensor is true.
    pub fn require_all(self, message: &str) {
        let holds = self.reduce_all(Reducer::Min).measure_within(0, 1);
        require!(self.builder, equal(holds, 1), "{}", message);
    }

    /// The coordinates and index operands for reaching this tensor's elements from those of another of `shape`.
    fn lookups(self, index: &[Index<'a>], shape: &[Dim]) -> Option<(Vec<Coordinate>, Vec<Tensor<'a>>)> {
        let is_sound = |entry: &Index| match *entry {
            Index::Axis(axis) => axis < shape.len(),
            Index::At(positions) => positions.dtype() == DType::I64,
        };
        if index.len() != self.rank() || !index.iter().all(is_sound) {
            self.builder.fail(invalid!("indices of shape {shape:?} do not fit data of shape {:?}", self.shape()));
            return None;
        }
        let mut operands = vec![];
        let coordinates = index.iter().enumerate().map(|(own, entry)| match *entry {
            Index::Axis(axis) => {
                let fits = at_most(&shape[axis], self.size(own));
                require!(
                    self.builder,
                    fits,
                    "shape {} reaches past axis {} of the data's {}",
                    shape,
                    own,
                    self.shape()
                );
                Coordinate::Axis(axis)
            }
            Index::At(positions) => {
                operands.push(positions.broadcast_to(shape));
                Coordinate::Lookup
            }
        });
        Some((coordinates.collect(), operands))
    }

    /// `result[i] = self[index at i]`, with one entry of `index` per axis. Positions are clamped into range, so pass
    /// the model's own indices through [`Tensor::positions`].
    pub fn gather(self, index: &[Index<'a>], shape: &[Dim]) -> Tensor<'a> {
        let Some((coordinates, operands)) = self.lookups(index, shape) else {
            return self.builder.stand_in(self.dtype(), shape);
        };
        if shape.contains(&Dim::ZERO) {
            return self.builder.zeros(self.dtype(), shape);
        }
        self.builder.add(&[vec![self], operands].concat(), |graph, x| graph.gather(x[0], &coordinates, &x[1..], shape))
    }

    /// numpy's `take`: the axis gives way to the axes of `positions`, which are clamped into range.
    pub fn take(self, axis: usize, positions: Tensor<'a>) -> Tensor<'a> {
        if !self.has_axes(&[axis]) {
            return self;
        }
        let (own, inserted) = (self.shape(), positions.shape());
        let shape = [&own[..axis], &inserted, &own[axis + 1..]].concat();
        if let Some([only]) = positions.known_dims().as_deref()
            && self.builder.proves(&all([at_most(0, only), below(only, &own[axis])]))
        {
            return self.stride(axis, only, 1, 1).reshape(&shape);
        }
        let positions = positions.reshape(&[inserted.clone(), vec![Dim::ONE; own.len() - axis - 1]].concat());
        let index = (0..own.len()).map(|at| match at.cmp(&axis) {
            std::cmp::Ordering::Less => Index::Axis(at),
            std::cmp::Ordering::Equal => Index::At(positions),
            std::cmp::Ordering::Greater => Index::Axis(at + inserted.len() - 1),
        });
        self.gather(&index.collect_vec(), &shape)
    }

    /// numpy's `take_along_axis`: the result has the shape of `positions`, which are clamped into range.
    pub fn take_along(self, axis: usize, positions: Tensor<'a>) -> Tensor<'a> {
        self.gather(&Index::along(axis, positions), &positions.shape())
    }

    /// This tensor with `self[index at i]` replaced by `updates[i]`, or combined with it, in row-major order. An update
    /// whose position is out of range is dropped.
    pub fn scatter(self, index: &[Index<'a>], updates: Tensor<'a>, combine: Option<Reducer>) -> Tensor<'a> {
        let dtype = self.dtype();
        if updates.dtype() != dtype {
            return self.builder.refuse(
                dtype,
                &self.shape(),
                format_args!("the updates are {}, not {dtype}", updates.dtype()),
            );
        }
        let combine = match combine {
            Some(Reducer::Sum) if dtype == DType::Bool => Some(Reducer::Max),
            Some(Reducer::Product) if dtype == DType::Bool => Some(Reducer::Min),
            Some(_) if dtype.is_storage_only() => {
                return self.builder.refuse(dtype, &self.shape(), format_args!("it is not defined for {dtype}"));
            }
            other => other,
        };
        let Some((coordinates, operands)) = self.lookups(index, &updates.shape()) else { return self };
        let operands = [vec![self, updates], operands].concat();
        self.builder.add(&operands, |graph, x| graph.scatter([x[0], x[1]], &coordinates, &x[2..], combine))
    }

    /// The positions at which this `Bool` tensor of rank 1 is true, in rising order.
    pub fn true_positions(self) -> Tensor<'a> {
        let (builder, length) = (self.builder, self.size(0));
        if let Some(flags) = self.constants() {
            return builder.ints(&flags.iter().positions(|flag| flag.bits() != 0).map(|at| at as i64).collect_vec());
        }
        let ones = self.cast(DType::I64);
        let count = ones.reduce_all(Reducer::Sum).to_count(&length);
        let places = self.select(ones.scan(Reducer::Sum, 0) - 1, -1);
        builder
            .zeros(DType::I64, &[count])
            .scatter(&[Index::At(places)], builder.range(&length), None)
            .known_below(&length)
    }
}

impl<'a> Index<'a> {
    /// Looks up one axis in `positions`, and keeps the position along the others.
    pub fn along(axis: usize, positions: Tensor<'a>) -> Vec<Index<'a>> {
        positions.has_axes(&[axis]);
        (0..positions.rank()).map(|at| if at == axis { Index::At(positions) } else { Index::Axis(at) }).collect()
    }
}
