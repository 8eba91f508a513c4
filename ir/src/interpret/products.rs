//! The ops that sum products.

use itertools::izip;

use super::reductions::taps;
use crate::graph::{Attention, WindowAxis};
use crate::tensor::element_count;
use crate::{DType, Op, Scalar, Tensor};

/// What sums are kept in: `f64` for floats, and for integers an `i64`, whose low bits are right for every type.
pub(super) trait Wide: Copy + Default {
    fn widen(x: Scalar) -> Self;
    fn to_scalar(self) -> Scalar;
    fn plus_product(self, a: Self, b: Self) -> Self;
}

impl Wide for f64 {
    fn widen(x: Scalar) -> f64 {
        x.to_f64()
    }

    fn to_scalar(self) -> Scalar {
        Scalar::float(DType::F64, self)
    }

    fn plus_product(self, a: f64, b: f64) -> f64 {
        self + a * b
    }
}

impl Wide for i64 {
    fn widen(x: Scalar) -> i64 {
        x.to_i128() as i64
    }

    fn to_scalar(self) -> Scalar {
        Scalar::int(DType::I64, self)
    }

    fn plus_product(self, a: i64, b: i64) -> i64 {
        self.wrapping_add(a.wrapping_mul(b))
    }
}

fn widened<T: Wide>(x: &Tensor) -> Vec<T> {
    x.iter().map(T::widen).collect()
}

fn add_scaled<T: Wide>(sums: &mut [T], factor: T, row: &[T]) {
    izip!(sums, row).for_each(|(sum, &x)| *sum = sum.plus_product(factor, x));
}

/// One of the rows of equal `length` that the elements make.
fn row<T>(elements: &[T], index: usize, length: usize) -> &[T] {
    &elements[index * length..][..length]
}

pub(super) fn contract<T: Wide>(lhs: &Tensor, rhs: &Tensor, dtype: DType, shape: &[usize]) -> Tensor {
    let &[ref batch @ .., depth, columns] = rhs.shape() else { unreachable!("the right side holds matrices") };
    let rows = element_count(&shape[batch.len()..shape.len() - 1]);
    let (lhs, rhs, mut sums) = (widened::<T>(lhs), widened::<T>(rhs), vec![T::default(); element_count(shape)]);
    for (index, sums) in sums.chunks_mut(columns).enumerate() {
        for (k, &factor) in row(&lhs, index, depth).iter().enumerate() {
            add_scaled(sums, factor, row(&rhs, index / rows * depth + k, columns));
        }
    }
    Tensor::collect(dtype, shape, sums.into_iter().map(T::to_scalar))
}

pub(super) fn grouped(operands: &[Tensor], dtype: DType, shape: &[usize]) -> Tensor {
    let [order, starts, counts, visited] = [1, 2, 3, 4].map(|table| widened::<i64>(&operands[table]));
    let (lhs, depth, columns) = (widened::<f64>(&operands[0]), operands[0].shape()[1], shape[1]);
    let mut sums = vec![0.0; element_count(shape)];
    for group in visited.into_iter().map(|group| group as usize) {
        let Some(matrix) = operands.get(Op::FIRST_MATRIX + group).map(widened) else { continue };
        for index in order[starts[group] as usize..][..counts[group] as usize].iter().map(|&index| index as usize) {
            for (k, &factor) in row(&lhs, index, depth).iter().enumerate() {
                add_scaled(&mut sums[index * columns..][..columns], factor, row(&matrix, k, columns));
            }
        }
    }
    Tensor::collect(dtype, shape, sums.into_iter().map(Wide::to_scalar))
}

pub(super) fn convolve<T: Wide>(
    x: &Tensor,
    filters: &Tensor,
    groups: usize,
    axes: &[WindowAxis],
    dtype: DType,
    shape: &[usize],
) -> Tensor {
    let taps = taps(axes, &x.shape()[2..], &shape[2..]);
    let (plane, positions) = (element_count(&x.shape()[2..]), element_count(&shape[2..]));
    let (inputs, outputs) = (filters.shape()[1], shape[1] / groups);
    let (x, filters, mut sums) = (widened::<T>(x), widened::<T>(filters), vec![T::default(); element_count(shape)]);
    // `block` counts the groups of all images.
    for (block, sums) in sums.chunks_mut(outputs * positions).enumerate() {
        for input in 0..inputs {
            let channel = row(&x, block * inputs + input, plane);
            for (tap, reads) in taps.iter().enumerate() {
                let seen: Vec<T> = reads.iter().map(|read| read.map_or(T::default(), |at| channel[at])).collect();
                for (output, sums) in sums.chunks_mut(positions).enumerate() {
                    let filter = block % groups * outputs + output;
                    add_scaled(sums, row(&filters, filter * inputs + input, taps.len())[tap], &seen);
                }
            }
        }
    }
    Tensor::collect(dtype, shape, sums.into_iter().map(T::to_scalar))
}

pub(super) fn attend(options: &Attention, operands: &[Tensor], shape: &[usize]) -> Tensor {
    let (&[.., queries, depth], &[.., keys, width]) = (operands[0].shape(), operands[2].shape()) else {
        unreachable!("the operands hold matrices")
    };
    let [q, k, v] = [0, 1, 2].map(|index| widened::<f64>(&operands[index]));
    let mut sums = vec![0.0; element_count(shape)];
    let states = options.resumes.then(|| widened::<f64>(&operands[operands.len() - 1]));
    for (query, result) in sums.chunks_mut(shape[shape.len() - 1]).enumerate() {
        let first_key = query / queries * keys;
        let score = |key: usize| {
            let dot: f64 = izip!(row(&q, query, depth), row(&k, first_key + key, depth)).map(|(a, b)| a * b).sum();
            let bias = if options.has_bias { operands[3].get(query * keys + key).to_f64() } else { 0.0 };
            let dropped = options.fill.filter(|_| operands[options.keep_operand()].get(query * keys + key).bits() == 0);
            let scaled = options.scale.to_f64() * dot;
            let capped = options.cap.map_or(scaled, |cap| cap.to_f64() * libm::tanh(scaled));
            // Scores are rounded, because a mask relies on a large bias to swallow the product.
            let score = f64::from((dropped.map_or(capped, Scalar::to_f64) + bias) as f32);
            options.floor.map(Scalar::to_f64).filter(|&floor| score < floor).unwrap_or(score)
        };
        let scores: Vec<f64> = (0..keys).map(score).collect();
        // Each term has a score, a weight at that score, and values. The earlier keys make one together.
        let state = states.as_ref().map(|states| row(states, query, width + Attention::STATISTICS as usize));
        let own = scores.iter().enumerate().map(|(key, &score)| (score, 1.0, row(&v, first_key + key, width)));
        let terms: Vec<_> =
            state.map(|state| (state[width], state[width + 1], &state[..width])).into_iter().chain(own).collect();
        let greatest = terms.iter().map(|&(score, ..)| score).fold(f64::NEG_INFINITY, f64::max);
        let power = |score: f64| libm::exp(if greatest == f64::NEG_INFINITY { score } else { score - greatest });
        let total: f64 = terms.iter().map(|&(score, weight, _)| weight * power(score)).sum();
        let (sums, statistics) = result.split_at_mut(width);
        let is_zero = options.zero_nan && (total.is_nan() || total == 0.0);
        for (score, _, values) in terms {
            let weight = power(score) / if options.suspends { 1.0 } else { total };
            add_scaled(sums, if is_zero { 0.0 } else { weight }, values);
        }
        izip!(statistics, [greatest, total]).for_each(|(place, statistic)| *place = statistic);
    }
    Tensor::collect(DType::F32, shape, sums.into_iter().map(f64::to_scalar))
}
