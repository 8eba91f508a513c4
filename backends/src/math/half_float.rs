//! Casts from and to `F16` and `BF16`, by way of `F32`, with no instruction that knows those types.

use onrush_ir::DType;

use super::number::Number;

/// What separates the exponent fields of equal `F32` and `F16` numbers, in the place of the former.
const REBIAS: u64 = (127 - 15) << 23;

pub(super) fn cast<V: Copy>(x: Number<V>, to: DType) -> Number<V> {
    let bits = || x.bitcast(DType::U16).cast(DType::U32);
    let wide = match x.dtype() {
        DType::F16 => from_f16(bits()),
        DType::BF16 => (bits() << 16).float(),
        _ => x.cast(DType::F32),
    };
    match to {
        DType::F16 => to_f16(wide).cast(DType::U16).bitcast(to),
        DType::BF16 => rounded(wide.bits(), 16).unless(wide.is_nan(), 0x7fc0).cast(DType::U16).bitcast(to),
        _ => wide.cast(to),
    }
}

fn from_f16<V: Copy>(bits: Number<V>) -> Number<V> {
    let magnitude = bits & 0x7fff;
    let normal = (magnitude << 13) + REBIAS;
    let denormal = magnitude.bitcast(DType::I32).cast(DType::F32) * 2f64.powi(-24);
    let wide = normal.unless(magnitude.reaches(0x7c00), normal + REBIAS).float();
    wide.unless(magnitude.below(0x400), denormal).times_sign_of((bits << 16).float())
}

fn to_f16<V: Copy>(x: Number<V>) -> Number<V> {
    let a = x.abs();
    // The last bit of 0.5 is worth as much as that of a denormal, so adding it rounds to one.
    let denormal = (a + 0.5).bits() - a.like(0.5).bits();
    let finite = rounded(a.bits() - REBIAS, 13).unless(a.below(2f64.powi(-14)), denormal);
    finite.unless(a.reaches(65520.0), 0x7c00).unless(a.is_nan(), 0x7e00) | ((x.bits() >> 16) & 0x8000)
}

/// Drops low bits, rounding to nearest even.
fn rounded<V: Copy>(bits: Number<V>, dropped: u64) -> Number<V> {
    (bits + ((1u64 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped
}
