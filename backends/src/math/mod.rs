//! Elementary functions, spelled in operations that every processor has.
//!
//! Kernels call no library, so the builder of MLIR implements [`Arithmetic`] for its vectors and gets the rest from
//! [`expand`]. Special values follow C. The code relies on each addition being rounded as written: a product may be
//! fused with a sum, but sums must not be reassociated.

mod circular;
mod exponential;
mod half_float;
mod logarithm;
mod number;
mod power;
mod sigmoid;
#[cfg(test)]
mod tests;

use onrush_ir::{Binary, DType, Scalar, ScalarOp, Unary};

use number::with_numbers;

/// Primitive operations on vectors of lanes.
#[allow(clippy::type_complexity)]
pub trait Arithmetic {
    type Value: Copy;

    fn dtype(&self, value: Self::Value) -> DType;

    /// The same element in every lane.
    fn constant(&mut self, element: Scalar) -> Self::Value;

    /// An operation for which [`expand`] gives `None`.
    fn apply(&mut self, op: ScalarOp, operands: &[Self::Value]) -> Self::Value;

    /// `a * b + c` for floats, rounded once or twice.
    fn mul_add(&mut self, a: Self::Value, b: Self::Value, c: Self::Value) -> Self::Value;

    /// Replaces the state by what `body` makes of it, while the `Bool` that `condition` gives holds in any lane. Lanes
    /// in which it does not hold keep their state.
    fn repeat_while(
        &mut self,
        state: &[Self::Value],
        condition: &mut dyn FnMut(&mut Self, &[Self::Value]) -> Self::Value,
        body: &mut dyn FnMut(&mut Self, &[Self::Value]) -> Vec<Self::Value>,
    ) -> Vec<Self::Value>;
}

/// Spells an operation in primitive ones, or gives `None` and emits nothing if it is primitive itself.
pub fn expand<A: Arithmetic>(a: &mut A, op: ScalarOp, operands: &[A::Value]) -> Option<A::Value> {
    let is_half = |dtype| matches!(dtype, DType::F16 | DType::BF16);
    with_numbers(a, operands, |operands| {
        let (x, dtype) = (operands[0], operands[0].dtype());
        let result = match op {
            ScalarOp::Unary(Unary::Exp) => exponential::exp(x),
            ScalarOp::Unary(Unary::Expm1) => exponential::expm1(x),
            ScalarOp::Unary(Unary::Log) => logarithm::log(x),
            ScalarOp::Unary(Unary::Log1p) => logarithm::log1p(x),
            ScalarOp::Unary(Unary::Sin) => circular::sin(x),
            ScalarOp::Unary(Unary::Cos) => circular::cos(x),
            ScalarOp::Unary(Unary::Atan) => circular::atan(x),
            ScalarOp::Unary(Unary::Tanh) => sigmoid::tanh(x),
            ScalarOp::Unary(Unary::Erf) => sigmoid::erf(x),
            ScalarOp::Binary(Binary::Rem) if dtype.is_float() => power::remainder(x, operands[1]),
            ScalarOp::Binary(Binary::Pow) if dtype.is_float() => power::float_power(x, operands[1]),
            ScalarOp::Binary(Binary::Pow) => power::integer_power(x, operands[1]),
            ScalarOp::Cast(to) if is_half(dtype) || is_half(to) => half_float::cast(x, to),
            _ => return None,
        };
        Some(result.value)
    })
}

/// `exp` of an `F32` that is at most 0, or NaN, in fewer instructions. Results below the normal range may become 0.
pub fn exp_nonpositive<A: Arithmetic>(a: &mut A, x: A::Value) -> A::Value {
    with_numbers(a, &[x], |x| exponential::exp_nonpositive(x[0]).value)
}
