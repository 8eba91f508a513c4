//! Values, their operators, and arithmetic on indices.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Not, Rem, Shl, Shr, Sub};

use onrush_ir::{Binary, DType, Scalar, ScalarOp, Unary};

use super::{Builder, Facts, Type};

/// A scalar, a vector or a pointer in the function under construction.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    pub(super) builder: &'b Builder,
    pub(super) id: usize,
}

/// A value, or a number that takes the type of the value that it meets.
pub trait Operand<'b>: Copy {
    fn beside(self, other: Value<'b>) -> Value<'b>;
}

impl<'b> Operand<'b> for Value<'b> {
    fn beside(self, _: Value<'b>) -> Value<'b> {
        self
    }
}

macro_rules! literal_operands {
    ($($number:ty => $make:expr;)*) => {$(
        impl<'b> Operand<'b> for $number {
            fn beside(self, other: Value<'b>) -> Value<'b> {
                other.builder.constant($make(other.dtype(), self))
            }
        }
    )*};
}

literal_operands! {
    i32 => Scalar::int;
    i64 => Scalar::int;
    usize => |dtype, value| Scalar::int(dtype, value as u64);
    f64 => Scalar::float;
}

impl<'b> Value<'b> {
    pub(super) fn facts(self) -> Facts {
        self.builder.state.borrow().values[self.id]
    }

    pub(super) fn known_as(self, constant: Option<Scalar>) -> Self {
        self.builder.state.borrow_mut().values[self.id].constant = constant;
        self
    }

    /// The same bits under another type that MLIR spells alike.
    pub(super) fn retyped(self, ty: Type) -> Self {
        let facts = self.facts();
        let constant = facts.constant.map(|constant| Scalar::from_bits(ty.dtype, constant.bits()));
        self.builder.declare(|_| Facts { ty, constant, ..facts })
    }

    /// The same value, but nothing that is computed from it leaves the current block.
    pub fn pinned(self) -> Self {
        let (facts, level) = (self.facts(), self.builder.level());
        if facts.level == level {
            return self;
        }
        self.builder.declare(|state| Facts { level, block: state.open[level].0, constant: None, ..facts })
    }

    /// The same value, which LLVM cannot see into. Its strength reduction computes divisions and extremes anew inside
    /// the loops whose addresses depend on them, unless they are hidden.
    pub(super) fn opaque(self) -> Self {
        if self.ty() == Type::INDEX && !self.builder.is_gpu {
            self.builder.pure("llvm.freeze", vec![], &[self], self.ty())
        } else {
            self
        }
    }

    /// Whether the block that defines the value is still open.
    pub fn is_visible(self) -> bool {
        let facts = self.facts();
        self.builder.state.borrow().open.get(facts.level).is_some_and(|(block, _)| *block == facts.block)
    }

    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// Equal for values that are interchangeable.
    pub fn identity(self) -> usize {
        self.id
    }

    /// How deeply nested the block is that defines the value.
    pub fn depth(self) -> usize {
        self.facts().level
    }

    pub fn ty(self) -> Type {
        self.facts().ty
    }

    pub fn dtype(self) -> DType {
        self.ty().dtype
    }

    pub fn lanes(self) -> usize {
        self.ty().lanes
    }

    pub fn constant(self) -> Option<Scalar> {
        self.facts().constant
    }

    /// The value of an integer or a `Bool`, if it is a constant.
    pub fn known(self) -> Option<i64> {
        self.constant().filter(|constant| !constant.dtype().is_float()).map(|constant| constant.to_i128() as i64)
    }

    pub fn binary(self, op: Binary, other: impl Operand<'b>) -> Self {
        self.builder.apply(op.into(), &[self, other.beside(self)])
    }

    pub fn min(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::Min, other)
    }

    pub fn max(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::Max, other)
    }

    pub fn equals(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::Equal, other)
    }

    pub fn below(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::Less, other)
    }

    pub fn at_least(self, other: impl Operand<'b>) -> Self {
        other.beside(self).binary(Binary::LessOrEqual, self)
    }

    /// `then` where this `Bool` holds, and `otherwise` elsewhere.
    pub fn select(self, then: Self, otherwise: impl Operand<'b>) -> Self {
        self.builder.apply(ScalarOp::Select, &[self, then, otherwise.beside(then)])
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.builder.apply(ScalarOp::Cast(dtype), &[self])
    }

    /// The quotient of an index by a positive one, rounded up.
    pub fn div_ceil(self, divisor: impl Operand<'b>) -> Self {
        (self + (divisor.beside(self) - 1)) / divisor
    }

    /// Splits a row-major offset into a position of the same type. The first extent is not needed.
    pub fn delinearize(self, extents: &[Self]) -> Vec<Self> {
        let (mut position, mut rest) = (vec![self; extents.len()], self);
        for axis in (0..extents.len()).rev() {
            let extent = extents[axis].cast(self.dtype());
            (position[axis], rest) = if axis == 0 { (rest, rest) } else { (rest % extent, rest / extent) };
        }
        position
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<'b, T: Operand<'b>> $trait<T> for Value<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
    Shr shr ShiftRight,
}

impl Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.builder.apply(Unary::Not.into(), &[self])
    }
}

/// Floats divide as usual. Integers must not be negative, and a divisor of 0 counts as 1.
impl<'b, T: Operand<'b>> Div<T> for Value<'b> {
    type Output = Self;

    fn div(self, divisor: T) -> Self {
        if self.dtype().is_float() {
            return self.binary(Binary::Div, divisor);
        }
        let divisor = divisor.beside(self).max(1);
        match (self.known(), divisor.known()) {
            (_, Some(1)) | (Some(0), _) => self,
            (Some(_), Some(_)) => self.binary(Binary::Div, divisor),
            _ => self.builder.lanewise("arith.divui", &[self, divisor], self.dtype()).opaque(),
        }
    }
}

/// What integer division leaves.
impl<'b, T: Operand<'b>> Rem<T> for Value<'b> {
    type Output = Self;

    fn rem(self, divisor: T) -> Self {
        if self.builder.is_gpu
            && self.known().is_none()
            && divisor.beside(self).known().is_some_and(|divisor| divisor > 1)
        {
            return self.builder.lanewise("arith.remui", &[self, divisor.beside(self)], self.dtype());
        }
        self - self / divisor * divisor
    }
}
