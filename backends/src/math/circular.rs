//! Sine, cosine and arc tangent, as Taylor series on a small range.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, SQRT_2};

use onrush_ir::DType;

use super::number::{Number, alternating, factorial, repeat_while};

/// `pi / 2` in parts. All but the last have 33 bits, so that their products with a count below `LARGE` are exact.
const HALF_PI: [f64; 4] = [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32];
const LARGE: f64 = (1 << 20) as f64;

/// The bits of `2 / pi`, starting with one word before the point.
#[rustfmt::skip]
const TWO_OVER_PI: [u64; 20] = [
    0, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
    0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41,
    0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7,
    0x4f463f669e5fea2d, 0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
];

pub(super) fn sin<V: Copy>(x: Number<V>) -> Number<V> {
    shifted_sine(x.abs(), 0).times_sign_of(x)
}

pub(super) fn cos<V: Copy>(x: Number<V>) -> Number<V> {
    shifted_sine(x.abs(), 1)
}

/// `sin(x + quarters * pi / 2)`, for an `x` that is not negative.
fn shifted_sine<V: Copy>(x: Number<V>, quarters: u64) -> Number<V> {
    let (wide, greatest_exponent) = (x.cast(DType::F64), x.bias());
    let [wide, earlier] = repeat_while(
        [wide, wide.bits().like(quarters)],
        |[x, _]| x.above(LARGE) & x.below(f64::INFINITY),
        |[x, quarters]| {
            let (r, more) = reduce_large(x, greatest_exponent);
            [r, quarters + more]
        },
    );
    let sum = wide.mul_add(FRAC_2_PI, wide.rounder());
    let n = sum - wide.rounder();
    let [first, second, third, _] = HALF_PI;
    let parts = x.by_width(vec![first, second + third], HALF_PI.to_vec());
    let r = parts.into_iter().fold(wide, |r, part| n.mul_add(-part, r)).cast(x.dtype());
    let quarters = (sum.bits() + earlier).cast(x.by_width(DType::U32, DType::U64));

    let (z, terms) = (r * r, x.by_width(4, 8));
    let sine = (r * z).mul_add(z.polynomial((1..=terms).map(|n| alternating(n) / factorial(2 * n + 1))), r);
    let cosine = z.polynomial((0..=terms).map(|n| alternating(n) / factorial(2 * n)));
    cosine.unless((quarters & 1).equals(0), sine).times_sign_of((quarters << x.by_width(30, 62)).float())
}

/// Writes a large `F64` as `quarters * pi / 2 + r`, with `quarters` modulo 4, by Payne and Hanek's method: of the bits
/// of `2 / pi`, only a window that depends on the exponent affects the product.
fn reduce_large<V: Copy>(x: Number<V>, greatest_exponent: u64) -> (Number<V>, Number<V>) {
    let mantissa = (x.bits() & (u64::MAX >> 12)) | (1u64 << 52);
    // The window starts at the bit that, times the mantissa's last, is worth 2.
    let start = (x.bits() >> 52) - (1023 + 52 - 62);
    let (word, bit) = (start >> 6, start & 63);
    let mut words = [0, 1, 2, 3].map(|offset| word.like(TWO_OVER_PI[offset]));
    for candidate in 1..=(greatest_exponent - 52 + 62) / 64 {
        let here = word.equals(candidate);
        words = std::array::from_fn(|offset| words[offset].unless(here, TWO_OVER_PI[candidate as usize + offset]));
    }
    let [high, middle, low] = [0, 1, 2].map(|at| (words[at] << bit) | (words[at + 1] >> (bit.like(64) - bit)));

    let carried = high_product(mantissa, low);
    let second = mantissa * middle + carried;
    let first = mantissa * high + high_product(mantissa, middle) + second.below(carried).cast(DType::U64);
    let whole = ((first << 2) | (second >> 62)).bitcast(DType::I64).cast(DType::F64);
    let fraction = (second << 2).cast(DType::F64).mul_add(2f64.powi(-64), whole);
    (fraction * (FRAC_PI_2 * 2f64.powi(-64)), (first + (1u64 << 61)) >> 62)
}

/// The upper half of the product of two `U64`.
fn high_product<'m, V: Copy>(a: Number<'m, V>, b: Number<'m, V>) -> Number<'m, V> {
    const LOW: u64 = u32::MAX as u64;
    let cross = (a >> 32) * (b & LOW) + (((a & LOW) * (b & LOW)) >> 32);
    (a >> 32) * (b >> 32) + (cross >> 32) + (((a & LOW) * (b >> 32) + (cross & LOW)) >> 32)
}

pub(super) fn atan<V: Copy>(x: Number<V>) -> Number<V> {
    // Turning back by an eighth or a quarter of a circle brings the tangent within `tan(pi / 8)` of 0.
    let a = x.abs();
    let (eighth, quarter) = (a.above(SQRT_2 - 1.0), a.above(SQRT_2 + 1.0));
    let t = a.unless(eighth, a - 1.0).unless(quarter, -1.0) / a.like(1.0).unless(eighth, a + 1.0).unless(quarter, a);
    let turned = a.like(0.0).unless(eighth, FRAC_PI_4).unless(quarter, FRAC_PI_2);
    let z = t * t;
    let series = z.polynomial((1..=x.by_width(8, 19)).map(|n| alternating(n) / f64::from(2 * n + 1)));
    (turned + (t * z).mul_add(series, t)).times_sign_of(x)
}
