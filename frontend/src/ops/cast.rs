//! Conversions between element types.
//!
//! Kernels have no arithmetic for floats of 8 bits or fewer, or for integers of fewer, so those are taken apart and put
//! together with operations on their bits.

use super::prelude::*;

operators! {
    "BitCast" => bit_cast,
    "Cast" => |node| cast(node, node.required("to")?),
    "CastLike" => |node| cast(node, node.input(1)?.dtype()),
}

fn cast(node: Node, to: DType) -> Result<Tensor> {
    let x = node.input(0)?;
    let saturate = node.get("saturate", true);
    if to == DType::F8E8M0 && x.dtype() != to {
        let modes = [("up", Rounding::Up), ("down", Rounding::Down), ("nearest", Rounding::Nearest)];
        return Ok(encode_exponent(decoded(x).cast(DType::F32), node.choice("round_mode", &modes)?, saturate));
    }
    Ok(convert(x, to, saturate))
}

fn bit_cast(node: Node) -> Result<Tensor> {
    let (x, to) = (node.input(0)?, node.required::<DType>("to")?);
    let width = |dtype: DType| if dtype == DType::Bool { 8 } else { dtype.bits() };
    ensure!(width(x.dtype()) == width(to), "{} and {to} differ in width", x.dtype());
    let bits = if x.dtype() == DType::Bool { x.cast(DType::U8) } else { x };
    Ok(if to == DType::Bool { bits.bitcast(DType::U8).cast(to) } else { bits.bitcast(to) })
}

/// Converts between any two types. With `saturate`, a number too large for a float of 8 bits becomes the largest.
pub fn convert(x: Tensor, to: DType, saturate: bool) -> Tensor {
    if x.dtype() == to {
        return x;
    }
    match Minifloat::of(to) {
        Some(format) => format.encode(decoded(x), saturate).bitcast(to),
        None if to == DType::F8E8M0 => encode_exponent(decoded(x).cast(DType::F32), Rounding::Up, saturate),
        None if to.is_storage_only() => encode_integer(decoded(x), to),
        None => decoded(x).cast(to),
    }
}

/// The same values in a type that has arithmetic: `F32`, `I8` or `U8` for those that have none.
pub fn decoded(x: Tensor) -> Tensor {
    let (dtype, spare) = (x.dtype(), 8 - x.dtype().bits() as i64);
    match dtype {
        DType::U4 | DType::U2 => x.bitcast(DType::U8),
        DType::I4 | DType::I2 => (x.bitcast(DType::I8) << spare) >> spare,
        DType::F8E8M0 => {
            let code = x.bitcast(DType::U8).cast(DType::I32);
            let bits = code.eq(0).select(1 << (F32_MANTISSA - 1), code << F32_MANTISSA);
            code.eq(255).select(f64::NAN, bits.bitcast(DType::F32))
        }
        _ => Minifloat::of(dtype).map_or(x, |format| format.decode(x.bitcast(DType::U8).cast(DType::I32))),
    }
}

/// An integer wraps. ONNX leaves a float that is out of range undefined, and its reference makes it 0.
fn encode_integer(x: Tensor, to: DType) -> Tensor {
    let count = 1 << to.bits();
    let least = if matches!(to, DType::I4 | DType::I2) { -count / 2 } else { 0 };
    let x = if x.dtype().is_float() { (x.gt(least - 1) & x.lt(least + count)).select(x, 0) } else { x };
    (x.cast(DType::U8) & (count - 1)).bitcast(to)
}

const F32_MANTISSA: i64 = 23;
const F32_BIAS: i64 = 127;

/// A float with a sign bit, an exponent and a mantissa.
struct Minifloat {
    /// The sign bit as a number.
    sign: i64,
    mantissa: i64,
    bias: i64,
    /// The code of the largest finite number.
    largest: i64,
    special: Special,
}

#[derive(PartialEq)]
enum Special {
    /// The code after the largest is infinity, and the rest are NaN.
    Ieee,
    /// The code after the largest is NaN.
    Nan,
    /// The code of minus zero is NaN.
    NanForMinusZero,
    None,
}

impl Minifloat {
    fn of(dtype: DType) -> Option<Minifloat> {
        let (mantissa, bias, largest, special) = match dtype {
            DType::F8E4M3Fn => (3, 7, 0x7e, Special::Nan),
            DType::F8E4M3Fnuz => (3, 8, 0x7f, Special::NanForMinusZero),
            DType::F8E5M2 => (2, 15, 0x7b, Special::Ieee),
            DType::F8E5M2Fnuz => (2, 16, 0x7f, Special::NanForMinusZero),
            DType::F4E2M1 => (1, 1, 0x7, Special::None),
            _ => return None,
        };
        Some(Minifloat { sign: 1 << (dtype.bits() - 1), mantissa, bias, largest, special })
    }

    /// The distance between subnormal numbers.
    fn quantum(&self) -> f64 {
        2_f64.powi((1 - self.bias - self.mantissa) as i32)
    }

    /// From `I32` codes to `F32`.
    fn decode<'a>(&self, code: Tensor<'a>) -> Tensor<'a> {
        let magnitude = code & (self.sign - 1);
        let normal = (magnitude << (F32_MANTISSA - self.mantissa)) + ((F32_BIAS - self.bias) << F32_MANTISSA);
        let subnormal = magnitude.cast(DType::F32) * self.quantum();
        let value = magnitude.lt(1 << self.mantissa).select(subnormal, normal.bitcast(DType::F32));
        let value = match self.special {
            Special::Ieee => {
                magnitude.le(self.largest).select(value, magnitude.eq(self.largest + 1).select(f64::INFINITY, f64::NAN))
            }
            Special::Nan => magnitude.le(self.largest).select(value, f64::NAN),
            Special::NanForMinusZero => code.eq(self.sign).select(f64::NAN, value),
            Special::None => value,
        };
        code.ge(self.sign).select(-value, value)
    }

    /// From any type with arithmetic to `U8` codes, rounding once, to nearest even.
    fn encode<'a>(&self, x: Tensor<'a>, saturate: bool) -> Tensor<'a> {
        let (x, integer, mantissa, bias) = match x.dtype() {
            DType::F32 | DType::F16 | DType::BF16 => (x.cast(DType::F32), DType::I32, F32_MANTISSA, F32_BIAS),
            _ => (x.cast(DType::F64), DType::I64, 52, 1023),
        };
        let (bits, dropped) = (x.abs().bitcast(integer), mantissa - self.mantissa);
        let rounded = (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
        let normal = rounded - ((bias - self.bias) << self.mantissa);
        let in_quanta = x.abs() * (1.0 / self.quantum());
        let magnitude = in_quanta.lt(1 << self.mantissa).select(in_quanta.round().cast(integer), normal);
        let magnitude = magnitude.min(self.largest + i64::from(!saturate && self.special != Special::None));
        let (magnitude, is_negative) = match self.special {
            Special::Ieee => (x.is_nan().select(self.sign - 2, magnitude), x.bitcast(integer).lt(0)),
            Special::Nan => (x.is_nan().select(self.sign - 1, magnitude), x.bitcast(integer).lt(0)),
            Special::NanForMinusZero => (x.is_nan().select(self.sign, magnitude), x.lt(0) & magnitude.ne(0)),
            Special::None => (x.is_nan().select(self.sign, magnitude), x.bitcast(integer).lt(0)),
        };
        is_negative.select(magnitude | self.sign, magnitude).cast(DType::U8)
    }
}

#[derive(Clone, Copy)]
enum Rounding {
    Up,
    Down,
    Nearest,
}

/// From `F32` to `F8E8M0`, which holds a power of two and no sign.
fn encode_exponent(x: Tensor, rounding: Rounding, saturate: bool) -> Tensor {
    let bits = x.abs().bitcast(DType::I32);
    let carry = match rounding {
        Rounding::Up => (1 << F32_MANTISSA) - 1,
        Rounding::Down => 0,
        Rounding::Nearest => 1 << (F32_MANTISSA - 1),
    };
    // Code 0 stands for a number that is subnormal in `F32`.
    let least = 1 << (F32_MANTISSA - 1);
    let code = bits.le(least).select(0, (bits + carry) >> F32_MANTISSA);
    let code = if saturate { code.min(254) } else { bits.lt(least).select(255, code) };
    x.is_nan().select(255, code).cast(DType::U8).bitcast(DType::F8E8M0)
}
