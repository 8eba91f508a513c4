//! Powers and remainders.

use onrush_ir::DType;

use super::exponential::{exp, exp_of_sum};
use super::logarithm::{binade, log, precise_log};
use super::number::{Number, repeat_while};

pub(super) fn float_power<'m, V: Copy>(x: Number<'m, V>, y: Number<'m, V>) -> Number<'m, V> {
    // The exponential magnifies the error of its argument, which therefore needs more bits than the result has.
    let magnitude = if x.dtype() == DType::F32 {
        exp(y.cast(DType::F64) * log(x.abs().cast(DType::F64))).cast(DType::F32)
    } else {
        let ((head, tail), y_head) = (precise_log(x.abs()), y.leading(26));
        let rough = y * head;
        exp_of_sum(rough.unless(rough.abs().below(1e3), y_head * head), (y - y_head).mul_add(head, y * tail))
    };
    let magnitude = magnitude.unless(x.abs().equals(1.0), 1.0);
    let is_whole = |y: Number<'m, V>| y.floor().equals(y);
    let signed = magnitude.unless(is_whole(y) & !is_whole(y * 0.5), magnitude.times_sign_of(x));
    signed.unless(x.below(0.0) & x.above(f64::NEG_INFINITY) & !is_whole(y), f64::NAN).unless(y.equals(0.0), 1.0)
}

pub(super) fn integer_power<'m, V: Copy>(base: Number<'m, V>, exponent: Number<'m, V>) -> Number<'m, V> {
    let negative = exponent.below(0);
    let [power, ..] = repeat_while(
        [base.like(1), base, exponent.unless(negative, exponent & 1)],
        |[.., exponent]| !exponent.equals(0),
        |[power, base, exponent]| [(power * base).unless((exponent & 1).equals(0), power), base * base, exponent >> 1],
    );
    power.unless(negative & !base.abs().equals(1), 0)
}

/// Long division. Each round takes off the greatest `|y| * 2^n` that fits, which is exact.
pub(super) fn remainder<'m, V: Copy>(x: Number<'m, V>, y: Number<'m, V>) -> Number<'m, V> {
    let (dividend, divisor) = (x.abs(), y.abs());
    let defined = dividend.below(f64::INFINITY) & divisor.above(0.0);
    let [rest, ..] = repeat_while(
        [dividend.unless(!defined, f64::NAN), divisor, divisor / binade(divisor)],
        |[rest, divisor, _]| rest.reaches(divisor),
        |[rest, divisor, mantissa]| {
            let multiple = mantissa * binade(rest);
            [rest - multiple.unless(multiple.above(rest), multiple * 0.5), divisor, mantissa]
        },
    );
    rest.times_sign_of(x)
}
