//! `log(x) = e * ln 2 + 2 * atanh(f / (2 + f))`, where `x = 2^e * (1 + f)` and `1 + f` is within `sqrt 2` of 1.

use std::f64::consts::FRAC_1_SQRT_2;

use onrush_ir::DType;

use super::exponential::ln_2;
use super::number::Number;

/// Multiplying by two to this power makes any denormal normal.
const LIFT: i32 = 64;

/// `x` where it is normal and `x * 2^LIFT` where it is not, and which of the two.
pub(super) fn lifted<V: Copy>(x: Number<V>) -> (Number<V>, Number<V>) {
    let denormal = x.below(x.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    (x.unless(denormal, x * 2f64.powi(LIFT)), denormal)
}

/// The greatest power of 2 that is at most a positive, finite `x`.
pub(super) fn binade<V: Copy>(x: Number<V>) -> Number<V> {
    let (normal, denormal) = lifted(x);
    let power = (normal.bits() & (u64::MAX << x.fraction_bits())).float();
    power.unless(denormal, power * 2f64.powi(-LIFT))
}

/// `e` and `f` for a positive, finite `x`.
fn split<V: Copy>(x: Number<V>) -> (Number<V>, Number<V>) {
    let ((normal, denormal), least) = (lifted(x), x.like(FRAC_1_SQRT_2).bits());
    let shifted = normal.bits() + (x.like(1.0).bits() - least);
    let f = ((shifted & !(u64::MAX << x.fraction_bits())) + least).float() - 1.0;
    let field = ((shifted >> x.fraction_bits()) | x.like(x.rounder()).bits()).float();
    let e = field - (x.rounder() + x.bias() as f64);
    (e.unless(denormal, e - f64::from(LIFT)), f)
}

/// The series of `2 * atanh(s)` from the term of `s^(2 * first + 1)` on, divided by that power. `z` is `s^2`.
fn series<V: Copy>(z: Number<V>, first: u32, last: u32) -> Number<V> {
    z.polynomial((first..=last).map(|n| 2.0 / f64::from(2 * n + 1)))
}

/// Gives the logarithm its values for 0, infinity, negative numbers and NaN.
fn with_limits<'m, V: Copy>(log: Number<'m, V>, x: Number<'m, V>) -> Number<'m, V> {
    log.unless(x.equals(f64::INFINITY), x).unless(!x.above(0.0), f64::NAN).unless(x.equals(0.0), f64::NEG_INFINITY)
}

pub(super) fn log<V: Copy>(x: Number<V>) -> Number<V> {
    let ((e, f), [high, low]) = (split(x), ln_2(x));
    let s = f / (f + 2.0);
    let z = s * s;
    // `2 * s` is `f - s * f`, which leaves the rounding of `s` to a small term.
    let correction = s.mul_add(z.mul_add(series(z, 1, x.by_width(4, 10)), -f), e * low);
    with_limits(e.mul_add(high, f + correction), x)
}

pub(super) fn log1p<V: Copy>(x: Number<V>) -> Number<V> {
    let sum = x + 1.0;
    let lost = (x - (sum - 1.0)) / sum;
    (log(sum) + lost.unless(lost.is_nan(), 0.0)).unless(sum.equals(1.0), x)
}

/// The logarithm of an `F64` to about 64 bits, as a head of 26 bits and a tail.
pub(super) fn precise_log<V: Copy>(x: Number<V>) -> (Number<V>, Number<V>) {
    debug_assert_eq!(x.dtype(), DType::F64);
    let ((e, f), [high, low]) = (split(x), ln_2(x));
    // `atanh(s) = atanh(h) + atanh(d)`, where `h` is so short that its cube is exact, and `d` is tiny.
    let (h, f_head) = ((f / (f + 2.0)).leading(17), f.leading(26));
    let d = (f - h * 2.0 - h * f_head - h * (f - f_head)) / (f + 2.0 - f * h);
    let (z, cube) = (h * h, h * h * h);
    let cubic = (cube * (2.0 / 3.0)).leading(40);
    let rest = cube * z * series(z, 2, 12) + d * (d * d).mul_add(2.0 / 3.0, 2.0);
    let rest = rest + (cube * 2.0 - cubic * 3.0) * (1.0 / 3.0) + e * low;
    let head = (e * high + h * 2.0 + cubic + rest).leading(26);
    (with_limits(head, x), e * high - head + h * 2.0 + cubic + rest)
}
