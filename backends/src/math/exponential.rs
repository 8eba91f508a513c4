//! `exp(x) = 2^n * exp(r)`, where `x = n * ln 2 + r` and `|r| <= ln 2 / 2`.

use std::f64::consts::LOG2_E;

use onrush_ir::DType;

use super::number::{Number, factorial};

/// `exp(r)` with the least relative error, 9.2e-8, among the polynomials of this degree that start with 1.
const SINGLE: [f64; 6] = [1.0, 0.9999997, 0.49999148, 0.16667637, 0.041898098, 0.008290284];

/// `ln 2` in two parts. The first is so short that its product with an exponent is exact.
pub(super) fn ln_2<V: Copy>(x: Number<V>) -> [f64; 2] {
    x.by_width([0.693115234375, 3.194618329871446e-5], [0.6931471806019545, -4.2009150726810846e-11])
}

struct Reduced<'m, V> {
    /// `n` and an offset, in the low bits of an integer.
    exponent: Number<'m, V>,
    n: Number<'m, V>,
    /// `r`, but for the second part of `ln 2`. It is exact.
    rough: Number<'m, V>,
    r: Number<'m, V>,
}

fn reduce<V: Copy>(x: Number<V>, offset: u64) -> Reduced<V> {
    let ([high, low], rounder) = (ln_2(x), x.rounder() + offset as f64);
    let sum = x.mul_add(LOG2_E, rounder);
    let n = sum - rounder;
    let rough = n.mul_add(-high, x);
    Reduced { exponent: sum.bits(), n, rough, r: n.mul_add(-low, rough) }
}

/// `x * 2^n`, given `n` plus twice the bias. Two steps reach both the denormals and infinity.
fn scale<'m, V: Copy>(x: Number<'m, V>, exponent: Number<'m, V>) -> Number<'m, V> {
    let half = (exponent >> 1) << x.fraction_bits();
    x * half.float() * ((exponent << x.fraction_bits()) - half).float()
}

/// `exp(r) - 1 - r`.
fn curvature<V: Copy>(r: Number<V>) -> Number<V> {
    r * r * r.polynomial((2..=r.by_width(7, 13)).map(|n| 1.0 / factorial(n)))
}

pub(super) fn exp<V: Copy>(x: Number<V>) -> Number<V> {
    if x.dtype() == DType::F64 {
        return exp_of_sum(x, x.like(0.0));
    }
    let Reduced { exponent, r, .. } = reduce(x.at_least(-104.0).at_most(89.0), 2 * x.bias());
    scale(r.polynomial(SINGLE), exponent)
}

pub(super) fn exp_nonpositive<V: Copy>(x: Number<V>) -> Number<V> {
    // At the bound the exponent field is 0, and so is the scale.
    let Reduced { exponent, r, .. } = reduce(x.at_least(-88.0), x.bias());
    r.polynomial(SINGLE) * (exponent << x.fraction_bits()).float()
}

/// `exp(x + tail)` for `F64` and a small tail, so closely that a result which can be represented comes out exactly.
pub(super) fn exp_of_sum<'m, V: Copy>(x: Number<'m, V>, tail: Number<'m, V>) -> Number<'m, V> {
    let Reduced { exponent, n, rough, .. } = reduce(x.at_least(-750.0).at_most(750.0), 2 * x.bias());
    let tail = n.mul_add(-ln_2(x)[1], tail.unless(x.abs().above(750.0), 0.0));
    let head = rough + 1.0;
    let lost = rough - (head - 1.0);
    scale(head + (lost + tail + curvature(rough + tail)), exponent)
}

pub(super) fn expm1<V: Copy>(x: Number<V>) -> Number<V> {
    // Half of `2^n` cannot overflow where the result does not.
    let Reduced { exponent, r, .. } = reduce(x.at_least(-40.0).at_most(x.by_width(89.0, 710.0)), x.bias() - 1);
    let half = (exponent << x.fraction_bits()).float();
    (half.mul_add(r + curvature(r), half - 0.5) * 2.0).unless(x.abs().below(1e-20), x)
}
