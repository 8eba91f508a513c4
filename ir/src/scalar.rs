//! Single elements, and the operations on them.
//!
//! Arithmetic exists for `F32`, `F64` and the integers of 8 bits or more. The other types can be moved, selected and
//! bit-cast, and `F16`, `BF16` and `Bool` can be cast; [`crate::Graph::map`] widens half floats around an operation.

use std::fmt;

use half::{bf16, f16};

use crate::DType;

/// One element of any type. Equality is that of the bits, so a NaN equals itself and 0.0 differs from -0.0.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// Keeps as many low bits as the type has bytes for.
    #[inline(always)]
    pub fn from_bits(dtype: DType, bits: u64) -> Scalar {
        Scalar { dtype, bits: bits & (u64::MAX >> (64 - 8 * dtype.size())) }
    }

    /// A number as `dtype`, converted as [`ScalarOp::Cast`] does.
    #[inline(always)]
    pub fn float(dtype: DType, value: f64) -> Scalar {
        let bits = match dtype {
            DType::F16 => f16::from_f32(value as f32).to_bits().into(),
            DType::BF16 => bf16::from_f32(value as f32).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            DType::Bool => (value != 0.0).into(),
            DType::U64 if value >= 0.0 => value as u64,
            _ => value as i64 as u64,
        };
        Scalar::from_bits(dtype, bits)
    }

    /// An integer as `dtype`, converted as [`ScalarOp::Cast`] does.
    #[inline(always)]
    pub fn int(dtype: DType, value: impl Into<i128>) -> Scalar {
        let value = value.into();
        match dtype {
            DType::F64 | DType::Bool => Scalar::float(dtype, value as f64),
            _ if dtype.is_float() => Scalar::float(dtype, (value as f32).into()),
            _ => Scalar::from_bits(dtype, value as u64),
        }
    }

    pub fn zero(dtype: DType) -> Scalar {
        Scalar { dtype, bits: 0 }
    }

    pub fn bool(value: bool) -> Scalar {
        Scalar { dtype: DType::Bool, bits: value.into() }
    }

    /// The least value of the type: minus infinity for floats.
    pub fn lowest(dtype: DType) -> Scalar {
        if dtype.is_float() {
            return Scalar::float(dtype, f64::NEG_INFINITY);
        }
        Scalar::from_bits(dtype, u64::from(dtype.is_signed()) << (8 * dtype.size() - 1))
    }

    /// The greatest value of the type: infinity for floats.
    pub fn highest(dtype: DType) -> Scalar {
        if dtype.is_float() || dtype == DType::Bool {
            return Scalar::float(dtype, f64::INFINITY);
        }
        Scalar::from_bits(dtype, !Scalar::lowest(dtype).bits)
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The nearest `f64`.
    #[inline(always)]
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).into(),
            DType::BF16 => bf16::from_bits(self.bits as u16).into(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            _ => self.to_i128() as f64,
        }
    }

    /// The exact value of an integer or a `Bool`; a float is truncated, and a storage-only type gives its bits.
    #[inline(always)]
    pub fn to_i128(self) -> i128 {
        let spare = 64 - 8 * self.dtype.size();
        match self.dtype {
            dtype if dtype.is_float() => self.to_f64() as i128,
            dtype if dtype.is_signed() => ((self.bits << spare) as i64 >> spare).into(),
            _ => self.bits.into(),
        }
    }

    /// See [`ScalarOp::Cast`].
    #[inline(always)]
    pub fn cast(self, dtype: DType) -> Scalar {
        match self.dtype {
            from if from == dtype => self,
            from if from.is_float() => Scalar::float(dtype, self.to_f64()),
            _ => Scalar::int(dtype, self.to_i128()),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => write!(f, "{}", self.bits != 0),
            DType::F64 => write!(f, "{:?}", self.to_f64()),
            dtype if dtype.is_float() => write!(f, "{:?}", self.to_f64() as f32),
            _ => write!(f, "{}", self.to_i128()),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}: {}", self.dtype)
    }
}

/// An operation on single elements. None traps, and none has an undefined result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ScalarOp {
    Unary(Unary),
    /// Both operands have one type.
    Binary(Binary),
    /// A `Bool`, the value where it is true, and the value where it is false.
    Select,
    /// Converts the value. Floats round to nearest even, reaching a half float by way of `F32`. Integers wrap. A float
    /// becomes an integer by truncating and saturating to `I64` (to `U64` for that type, unless negative), and then
    /// wrapping; NaN becomes 0. Anything but zero becomes `true`.
    Cast(DType),
    /// Keeps the bits, as another type of the same size. Neither type is `Bool`.
    Bitcast(DType),
}

/// `Neg` and `Abs` take floats and integers, which wrap. `Not` takes integers and `Bool`. The rest take floats, follow
/// C for special values, and are within a few units in the last place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Unary {
    Neg,
    Abs,
    Not,
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Atan,
    Tanh,
    Erf,
}

/// Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers truncate, and give 0 when the divisor is 0.
    Div,
    /// Has the sign of the dividend, like C's `%` and `fmod`. Integers give 0 when the divisor is 0.
    Rem,
    /// For floats, C's `pow`. For integers a negative exponent gives 0, unless the base is 1 or -1.
    Pow,
    /// NaN if either operand is. Either zero may be returned for a pair of zeros. Also takes `Bool`.
    Min,
    /// As `Min`.
    Max,
    /// Bitwise, on integers and `Bool`.
    And,
    Or,
    Xor,
    /// The count is taken as unsigned; one of the type's width or more shifts every bit out.
    ShiftLeft,
    /// As `ShiftLeft`; arithmetic for signed types.
    ShiftRight,
    /// Comparisons give `Bool`, false if either operand is NaN. They also take `Bool`.
    Equal,
    Less,
    LessOrEqual,
}

impl ScalarOp {
    /// The type of the result, given that of the last operand.
    pub fn result(self, operand: DType) -> DType {
        match self {
            Self::Binary(Binary::Equal | Binary::Less | Binary::LessOrEqual) => DType::Bool,
            Self::Unary(_) | Self::Binary(_) | Self::Select => operand,
            Self::Cast(dtype) | Self::Bitcast(dtype) => dtype,
        }
    }
}

impl From<Unary> for ScalarOp {
    fn from(op: Unary) -> ScalarOp {
        ScalarOp::Unary(op)
    }
}

impl From<Binary> for ScalarOp {
    fn from(op: Binary) -> ScalarOp {
        ScalarOp::Binary(op)
    }
}

impl fmt::Display for ScalarOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unary(op) => f.write_str(&format!("{op:?}").to_lowercase()),
            Self::Binary(Binary::ShiftLeft) => f.write_str("shift_left"),
            Self::Binary(Binary::ShiftRight) => f.write_str("shift_right"),
            Self::Binary(Binary::LessOrEqual) => f.write_str("less_or_equal"),
            Self::Binary(op) => f.write_str(&format!("{op:?}").to_lowercase()),
            Self::Select => f.write_str("select"),
            Self::Cast(dtype) => write!(f, "cast<{dtype}>"),
            Self::Bitcast(dtype) => write!(f, "bitcast<{dtype}>"),
        }
    }
}

/// An operation that combines any number of elements, in any order. `Min` and `Max` of `Bool` are "all" and "any".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reducer {
    Sum,
    Product,
    Min,
    Max,
}

impl Reducer {
    /// What combines two elements.
    pub fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Self::Sum => Scalar::zero(dtype),
            Self::Product => Scalar::int(dtype, 1),
            Self::Min => Scalar::highest(dtype),
            Self::Max => Scalar::lowest(dtype),
        }
    }
}

impl fmt::Display for Reducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
