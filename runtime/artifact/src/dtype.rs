//! Element types.

#![warn(missing_docs)]

use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of a tensor's elements.
///
/// Elements are little-endian. Types narrower than a byte take one byte each, in its low bits with the rest zero, and
/// a `Bool` is a byte that holds 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DType {
    /// A byte that holds 0 or 1.
    Bool,
    /// A signed integer of 8 bits.
    I8,
    /// A signed integer of 16 bits.
    I16,
    /// A signed integer of 32 bits.
    I32,
    /// A signed integer of 64 bits.
    I64,
    /// An unsigned integer of 8 bits.
    U8,
    /// An unsigned integer of 16 bits.
    U16,
    /// An unsigned integer of 32 bits.
    U32,
    /// An unsigned integer of 64 bits.
    U64,
    /// An IEEE half float.
    F16,
    /// The upper half of an `F32`.
    BF16,
    /// An IEEE single float.
    F32,
    /// An IEEE double float.
    F64,
    /// A float with 4 bits of exponent and 3 of mantissa, and no infinity.
    F8E4M3Fn,
    /// The same with no minus zero.
    F8E4M3Fnuz,
    /// A float with 5 bits of exponent and 2 of mantissa.
    F8E5M2,
    /// The same with no infinity and no minus zero.
    F8E5M2Fnuz,
    /// A power of two.
    F8E8M0,
    /// A float with 2 bits of exponent and 1 of mantissa.
    F4E2M1,
    /// A signed integer of 4 bits.
    I4,
    /// An unsigned integer of 4 bits.
    U4,
    /// A signed integer of 2 bits.
    I2,
    /// An unsigned integer of 2 bits.
    U2,
}

impl DType {
    /// Every type.
    pub const ALL: &[Self] = &[
        Self::Bool,
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::U8,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::F16,
        Self::BF16,
        Self::F32,
        Self::F64,
        Self::F8E4M3Fn,
        Self::F8E4M3Fnuz,
        Self::F8E5M2,
        Self::F8E5M2Fnuz,
        Self::F8E8M0,
        Self::F4E2M1,
        Self::I4,
        Self::U4,
        Self::I2,
        Self::U2,
    ];

    /// The type with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The type with this number in ONNX's `TensorProto.DataType`.
    pub const fn from_onnx(code: i32) -> Option<Self> {
        Some(match code {
            1 => Self::F32,
            2 => Self::U8,
            3 => Self::I8,
            4 => Self::U16,
            5 => Self::I16,
            6 => Self::I32,
            7 => Self::I64,
            9 => Self::Bool,
            10 => Self::F16,
            11 => Self::F64,
            12 => Self::U32,
            13 => Self::U64,
            16 => Self::BF16,
            17 => Self::F8E4M3Fn,
            18 => Self::F8E4M3Fnuz,
            19 => Self::F8E5M2,
            20 => Self::F8E5M2Fnuz,
            21 => Self::U4,
            22 => Self::I4,
            23 => Self::F4E2M1,
            24 => Self::F8E8M0,
            25 => Self::U2,
            26 => Self::I2,
            _ => return None,
        })
    }

    /// How many of an element's bits may be set.
    pub const fn bits(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::I2 | Self::U2 => 2,
            Self::F4E2M1 | Self::I4 | Self::U4 => 4,
            _ => 8 * self.size(),
        }
    }

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            _ => 1,
        }
    }

    /// Whether this is `F16`, `BF16`, `F32` or `F64`.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed integer of 8 bits or more.
    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an unsigned integer of 8 bits or more.
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is an integer of 8 bits or more.
    pub const fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether this is a float of at most 8 bits or an integer of fewer. Kernels move these as bytes and give them no
    /// arithmetic.
    #[doc(hidden)]
    pub const fn is_storage_only(self) -> bool {
        !(self.is_float() || self.is_integer() || matches!(self, Self::Bool))
    }

    /// The name that numpy, with `ml_dtypes`, gives the type.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::F8E4M3Fn => "float8_e4m3fn",
            Self::F8E4M3Fnuz => "float8_e4m3fnuz",
            Self::F8E5M2 => "float8_e5m2",
            Self::F8E5M2Fnuz => "float8_e5m2fnuz",
            Self::F8E8M0 => "float8_e8m0fnu",
            Self::F4E2M1 => "float4_e2m1fn",
            Self::I4 => "int4",
            Self::U4 => "uint4",
            Self::I2 => "int2",
            Self::U2 => "uint2",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
