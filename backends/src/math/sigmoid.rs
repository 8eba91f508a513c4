//! `tanh` and `erf`: odd functions that rise to 1.

use std::f64::consts::FRAC_2_SQRT_PI;

use onrush_ir::DType;

use super::exponential::{exp, expm1};
use super::number::{Number, alternating, factorial};

/// `f(x) / x` as a ratio of polynomials in `x^2`, with the least relative error, 1.5e-8, for `|x|` up to `end`.
struct Ratio<const N: usize> {
    numerator: [f64; N],
    denominator: [f64; N],
    end: f64,
}

const TANH: Ratio<5> = Ratio {
    numerator: [1.0, 0.13400468, 0.003518746, 2.0993864e-5, 1.3897676e-8],
    denominator: [1.0, 0.46733788, 0.0259649, 3.323651e-4, 7.996546e-7],
    end: 8.7,
};

const ERF: Ratio<6> = Ratio {
    numerator: [FRAC_2_SQRT_PI, 0.18789999, 0.05248, 0.0036740254, 2.8567633e-4, 2.1082553e-6],
    denominator: [1.0, 0.49985492, 0.1131299, 0.014785084, 0.0011455228, 3.873174e-5],
    end: 3.85,
};

/// `erfc(x) * exp(x^2)` for `x` from 1 to 6, as a Chebyshev fit in `1 / (x + 2) - 1 / 4`.
#[rustfmt::skip]
const SCALED_ERFC: [f64; 15] = [
    0.25539567631050575, 1.7087433896558315, 3.866531107879518, 5.054629185014562, 0.9556204552940134,
    -7.165400829699659, -3.4698985393194697, 16.088716424201866, 2.8543682119405336, -45.70925559433623,
    28.881063180413665, 115.96120381135542, -236.01403460406522, -122.14774219921223, 1051.4775993545124,
];

impl<const N: usize> Ratio<N> {
    /// Beyond the end the ratio stays as it is, so the product passes 1 and is cut to exactly that.
    fn evaluate<'m, V: Copy>(&self, x: Number<'m, V>) -> Number<'m, V> {
        let z = (x * x).at_most(self.end * self.end);
        (x * (z.polynomial(self.numerator) / z.polynomial(self.denominator))).at_least(-1.0).at_most(1.0)
    }
}

pub(super) fn tanh<V: Copy>(x: Number<V>) -> Number<V> {
    if x.dtype() == DType::F32 {
        return TANH.evaluate(x);
    }
    let grown = expm1(x.abs().at_most(20.0) * 2.0);
    (grown / (grown + 2.0)).times_sign_of(x)
}

pub(super) fn erf<V: Copy>(x: Number<V>) -> Number<V> {
    if x.dtype() == DType::F32 {
        return ERF.evaluate(x);
    }
    let a = x.abs().at_most(6.0);
    let z = a * a;
    let near =
        a * z.polynomial((0..18).map(|n| FRAC_2_SQRT_PI * alternating(n) / (factorial(n) * f64::from(2 * n + 1))));
    let far = (-exp(-z)).mul_add((a.like(1.0) / (a + 2.0) - 0.25).polynomial(SCALED_ERFC), 1.0);
    far.unless(a.below(1.0), near).times_sign_of(x)
}
