//! The discrete Fourier transform of `[.., length, parts]`, where the parts are real and perhaps imaginary.
//!
//! A short transform is a product with a constant basis, and a longer one splits into short ones. A length that is
//! dynamic or has a large prime factor becomes a convolution, which transforms of a power of two compute in a loop.

use std::f64::consts::{PI, TAU};
use std::ops::Mul;

use super::prelude::*;

/// The longest transform that is one product. Its basis takes up to 4 MiB.
const MAX_DIRECT: i64 = 512;
/// The longest transform that is split, since it needs a table of its own length.
const MAX_SPLIT: i64 = 1 << 20;

/// The first `bins` coefficients, as `[.., bins, 2]`. `sign` is that of the exponent.
pub fn transform<'a>(x: Tensor<'a>, bins: &Dim, sign: f64) -> Result<Tensor<'a>> {
    let axis = x.axis(-2)?;
    let length = x.size(axis).known().filter(|&length| length > 0 && x.size(axis + 1).known().is_some());
    let whole = match length.map(|length| (length, split(length))) {
        Some((length, _)) if length <= MAX_DIRECT => {
            return Ok(direct(x, length, bins.known().unwrap_or(length), sign));
        }
        Some((length, Some(factor))) if length <= MAX_SPLIT => in_two_steps(x, factor, length / factor, sign)?,
        _ => {
            let Complex(real, imaginary) = by_convolution(Complex::of(x), sign)?;
            // Two bins of a real signal are real, and noise there would flip their phase between pi and minus pi.
            let is_real =
                (x.builder().range(x.size(axis)) * 2 % x.size(axis)).eq(0) & x.builder().dim(x.size(axis + 1)).eq(1);
            Complex(real, is_real.select(0, imaginary)).joined()
        }
    };
    Ok(whole.narrow(axis, 0, bins))
}

/// A factor near the square root, if the length is a product of short ones.
fn split(length: i64) -> Option<i64> {
    let factor = (2..=length.isqrt().min(MAX_DIRECT)).rev().find(|factor| length % factor == 0)?;
    (length / factor <= MAX_DIRECT || split(length / factor).is_some()).then_some(factor)
}

/// The cosine and the sine of `steps / length` turns, exact where they are 0.
fn root(steps: i64, length: i64, sign: f64) -> [f64; 2] {
    let angle = sign * TAU * (steps % length) as f64 / length as f64;
    [angle.cos(), angle.sin()].map(|part| if part.abs() < 1e-12 { 0.0 } else { part })
}

fn direct(x: Tensor, length: i64, bins: i64, sign: f64) -> Tensor {
    let (axis, parts) = (x.rank() - 2, x.size(x.rank() - 1).constant_term());
    let basis = itertools::iproduct!(0..length, 0..parts, 0..bins).flat_map(|(at, part, bin)| {
        let [cos, sin] = root(at * bin, length, sign);
        if part == 0 { [cos, sin] } else { [-sin, cos] }.map(|element| Scalar::float(DType::F64, element))
    });
    let basis = x.builder().table(x.dtype(), &[(length * parts) as usize, bins as usize * 2], basis);
    x.merge_axes(axis..axis + 2).matmul(basis).split_axis(axis, &[bins.into(), 2.into()])
}

/// Cooley and Tukey: the signal as a matrix is transformed down its columns, turned, and transformed along its rows.
fn in_two_steps(x: Tensor, rows: i64, columns: i64, sign: f64) -> Result<Tensor> {
    let axis = x.rank() - 2;
    let matrix = x.split_axis(axis, &[rows.into(), columns.into()]).move_axis(axis, axis + 1);
    let roots =
        itertools::iproduct!(0..columns, 0..rows).flat_map(|(column, row)| root(column * row, rows * columns, sign));
    let roots = roots.map(|element| Scalar::float(DType::F64, element));
    let roots = x.builder().table(x.dtype(), &[columns as usize, rows as usize, 2], roots);
    let turned = (Complex::of(transform(matrix, &rows.into(), sign)?) * Complex::of(roots)).joined();
    let spectrum = transform(turned.move_axis(axis, axis + 1), &columns.into(), sign)?;
    Ok(spectrum.move_axis(axis, axis + 1).merge_axes(axis..axis + 2))
}

/// Bluestein: as `2 j k = j^2 + k^2 - (k - j)^2`, a transform is a convolution with a chirp between two products with it.
fn by_convolution<'a>(x: Complex<'a>, sign: f64) -> Result<Complex<'a>> {
    let (builder, axis, dtype) = (x.0.builder(), x.0.rank() - 1, x.0.dtype());
    let length = x.0.size(axis);
    let rounds =
        (1 << builder.range(48)).lt(&length * 2 - 1).cast(DType::I64).reduce_all(Reducer::Sum).to_count(&48.into());
    let size = builder.size(&(1 << builder.dim(&rounds)).to_dim()?, "the padded length");
    let chirp =
        |at: Tensor<'a>, sign: f64| Complex::turn((at * at % (&length * 2)).cast(dtype) / &length * (sign * PI));
    let (weights, at) = (chirp(builder.range(&length), sign), builder.range(&size));
    let signal = (x * weights).map(|part| part.pad_axis(axis, 0, &size - &length, 0));
    let filter = chirp(at.min(at.like(&size) - at), -sign);
    let product = radix_two(signal, &rounds, -1.0)? * radix_two(filter, &rounds, -1.0)?;
    Ok(radix_two(product, &rounds, 1.0)?.map(|part| part.narrow(axis, 0, &length) / &size) * weights)
}

/// Stockham's transform of length `2^rounds`. Each round joins pairs of transforms into ones of twice the length.
fn radix_two<'a>(x: Complex<'a>, rounds: &Dim, sign: f64) -> Result<Complex<'a>> {
    let (builder, axis) = (x.0.builder(), x.0.rank() - 1);
    let size = x.0.size(axis);
    let last = builder.repeat(rounds, &[x.0, x.1], 0, |round, state| {
        let (at, span) = (builder.range(&size), 1 << builder.dim(round));
        let source = ((at >> 1) & -span) | (at & (span - 1));
        let [even, odd] =
            [source, source + size.floor_div(2)].map(|at| Complex(state[0], state[1]).map(|part| part.take(axis, at)));
        let odd = odd * Complex::turn((at & (span * 2 - 1)).cast(x.0.dtype()) / span.cast(x.0.dtype()) * (sign * PI));
        Ok(Round::new(vec![even.0 + odd.0, even.1 + odd.1], vec![]))
    })?;
    Ok(Complex(last[0], last[1]))
}

/// Real and imaginary parts.
#[derive(Clone, Copy)]
struct Complex<'a>(Tensor<'a>, Tensor<'a>);

impl<'a> Complex<'a> {
    fn of(x: Tensor<'a>) -> Complex<'a> {
        let last = x.rank() - 1;
        let x = x.pad_axis(last, 0, -x.size(last) + 2, 0);
        Complex(x.at(last, 0), x.at(last, 1))
    }

    fn turn(angle: Tensor<'a>) -> Complex<'a> {
        Complex(angle.cos(), angle.sin())
    }

    fn map(self, f: impl Fn(Tensor<'a>) -> Tensor<'a>) -> Complex<'a> {
        Complex(f(self.0), f(self.1))
    }

    fn joined(self) -> Tensor<'a> {
        self.0.builder().stack(&[self.0, self.1], self.0.rank())
    }
}

impl<'a> Mul for Complex<'a> {
    type Output = Complex<'a>;

    fn mul(self, other: Complex<'a>) -> Complex<'a> {
        Complex(self.0 * other.0 - self.1 * other.1, self.0 * other.1 + self.1 * other.0)
    }
}
