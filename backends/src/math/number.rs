//! Lets formulas be written with operators. A literal takes the type of the number beside it.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use onrush_ir::{Binary, DType, Scalar, ScalarOp, Unary};

use super::Arithmetic;

/// An [`Arithmetic`] that many numbers can refer to at once.
trait Machine<V> {
    fn dtype(&self, value: V) -> DType;
    fn constant(&self, element: Scalar) -> V;
    fn apply(&self, op: ScalarOp, operands: &[V]) -> V;
    fn mul_add(&self, a: V, b: V, c: V) -> V;
    fn repeat_while(&self, state: &[V], condition: &Step<'_, V, V>, body: &Step<'_, V, Vec<V>>) -> Vec<V>;
}

type Step<'a, V, Output> = dyn Fn(&[Number<'_, V>]) -> Output + 'a;

impl<A: Arithmetic> Machine<A::Value> for RefCell<&mut A> {
    fn dtype(&self, value: A::Value) -> DType {
        self.borrow().dtype(value)
    }

    fn constant(&self, element: Scalar) -> A::Value {
        self.borrow_mut().constant(element)
    }

    fn apply(&self, op: ScalarOp, operands: &[A::Value]) -> A::Value {
        self.borrow_mut().apply(op, operands)
    }

    fn mul_add(&self, a: A::Value, b: A::Value, c: A::Value) -> A::Value {
        self.borrow_mut().mul_add(a, b, c)
    }

    fn repeat_while(
        &self,
        state: &[A::Value],
        condition: &Step<'_, A::Value, A::Value>,
        body: &Step<'_, A::Value, Vec<A::Value>>,
    ) -> Vec<A::Value> {
        let mut condition = |a: &mut A, state: &[A::Value]| with_numbers(a, state, condition);
        let mut body = |a: &mut A, state: &[A::Value]| with_numbers(a, state, body);
        self.borrow_mut().repeat_while(state, &mut condition, &mut body)
    }
}

pub(super) fn with_numbers<A: Arithmetic, Output>(
    a: &mut A,
    values: &[A::Value],
    compute: impl FnOnce(&[Number<'_, A::Value>]) -> Output,
) -> Output {
    let machine = &RefCell::new(a);
    compute(&values.iter().map(|&value| Number { machine, value }).collect::<Vec<_>>())
}

/// See [`Arithmetic::repeat_while`]. Whatever the steps use must be part of the state.
pub(super) fn repeat_while<'m, V: Copy, const N: usize>(
    state: [Number<'m, V>; N],
    condition: impl Fn([Number<'_, V>; N]) -> Number<'_, V>,
    body: impl Fn([Number<'_, V>; N]) -> [Number<'_, V>; N],
) -> [Number<'m, V>; N] {
    let values = state[0].machine.repeat_while(
        &state.map(|x| x.value),
        &|state| condition(std::array::from_fn(|index| state[index])).value,
        &|state| body(std::array::from_fn(|index| state[index])).map(|x| x.value).to_vec(),
    );
    std::array::from_fn(|index| state[0].with(values[index]))
}

#[derive(Clone, Copy)]
pub(super) struct Number<'m, V> {
    machine: &'m dyn Machine<V>,
    pub value: V,
}

/// A number, or a literal: `f64` for a value, `u64` for a pattern of bits.
pub(super) trait Operand<'m, V>: Copy {
    fn beside(self, other: Number<'m, V>) -> Number<'m, V>;
}

impl<'m, V: Copy> Operand<'m, V> for Number<'m, V> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'m, V: Copy> Operand<'m, V> for f64 {
    fn beside(self, other: Number<'m, V>) -> Number<'m, V> {
        other.with(other.machine.constant(Scalar::float(other.dtype(), self)))
    }
}

impl<'m, V: Copy> Operand<'m, V> for u64 {
    fn beside(self, other: Number<'m, V>) -> Number<'m, V> {
        other.with(other.machine.constant(Scalar::from_bits(other.dtype(), self)))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'m, V: Copy, Other: Operand<'m, V>> $name<Other> for Number<'m, V> {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight);

impl<V: Copy> Neg for Number<'_, V> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl<V: Copy> Not for Number<'_, V> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

impl<'m, V: Copy> Number<'m, V> {
    fn with(self, value: V) -> Self {
        Number { value, ..self }
    }

    pub fn dtype(self) -> DType {
        self.machine.dtype(self.value)
    }

    /// A literal as a number of this one's type.
    pub fn like(self, literal: impl Operand<'m, V>) -> Self {
        literal.beside(self)
    }

    /// The first choice for an `F32`, and the second for an `F64`.
    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.dtype() == DType::F32 { single } else { double }
    }

    fn unary(self, op: impl Into<ScalarOp>) -> Self {
        self.with(self.machine.apply(op.into(), &[self.value]))
    }

    fn binary(self, op: Binary, other: impl Operand<'m, V>) -> Self {
        self.with(self.machine.apply(op.into(), &[self.value, self.like(other).value]))
    }

    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.unary(ScalarOp::Cast(dtype)) }
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.unary(ScalarOp::Bitcast(dtype))
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn floor(self) -> Self {
        self.unary(Unary::Floor)
    }

    pub fn equals(self, other: impl Operand<'m, V>) -> Self {
        self.binary(Binary::Equal, other)
    }

    pub fn below(self, other: impl Operand<'m, V>) -> Self {
        self.binary(Binary::Less, other)
    }

    pub fn above(self, other: impl Operand<'m, V>) -> Self {
        self.like(other).below(self)
    }

    pub fn reaches(self, other: impl Operand<'m, V>) -> Self {
        self.like(other).binary(Binary::LessOrEqual, self)
    }

    pub fn is_nan(self) -> Self {
        !self.equals(self)
    }

    /// `other` where the condition holds, and this elsewhere.
    pub fn unless(self, condition: Self, other: impl Operand<'m, V>) -> Self {
        self.with(self.machine.apply(ScalarOp::Select, &[condition.value, self.like(other).value, self.value]))
    }

    /// Keeps a NaN, in the form that x86 does in one instruction.
    pub fn at_least(self, bound: f64) -> Self {
        let bound = self.like(bound);
        self.unless(self.below(bound), bound)
    }

    /// As [`Number::at_least`].
    pub fn at_most(self, bound: f64) -> Self {
        let bound = self.like(bound);
        self.unless(self.above(bound), bound)
    }

    pub fn mul_add(self, factor: impl Operand<'m, V>, term: impl Operand<'m, V>) -> Self {
        self.with(self.machine.mul_add(self.value, self.like(factor).value, self.like(term).value))
    }

    /// The coefficients start with the constant one.
    pub fn polynomial(self, coefficients: impl IntoIterator<Item = f64, IntoIter: DoubleEndedIterator>) -> Self {
        let coefficients = coefficients.into_iter().rev().map(|coefficient| self.like(coefficient));
        coefficients.reduce(|sum, coefficient| sum.mul_add(self, coefficient)).expect("a coefficient")
    }

    /// How many bits of a float lie below its exponent.
    pub fn fraction_bits(self) -> u64 {
        self.by_width(23, 52)
    }

    /// The exponent field of 1.0.
    pub fn bias(self) -> u64 {
        self.by_width(127, 1023)
    }

    /// Added to a float well below it, this rounds that to a whole number, which appears in the low bits of the sum.
    pub fn rounder(self) -> f64 {
        (3u64 << (self.fraction_bits() - 1)) as f64
    }

    /// A float's bits, as an unsigned integer.
    pub fn bits(self) -> Self {
        self.bitcast(self.by_width(DType::U32, DType::U64))
    }

    /// The float that has this unsigned integer's bits.
    pub fn float(self) -> Self {
        self.bitcast(if self.dtype() == DType::U32 { DType::F32 } else { DType::F64 })
    }

    /// This float, negated where `other` has its sign bit set.
    pub fn times_sign_of(self, other: Self) -> Self {
        (self.bits() ^ (other.bits() & self.like(-0.0).bits())).float()
    }

    /// An `F64` cut to its leading bits, so that products of such are exact.
    pub fn leading(self, bits: u32) -> Self {
        (self.bits() & (u64::MAX << (53 - bits))).float()
    }
}

pub(super) fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}

/// 1 for even `n`, and -1 for odd.
pub(super) fn alternating(n: u32) -> f64 {
    if n.is_multiple_of(2) { 1.0 } else { -1.0 }
}
