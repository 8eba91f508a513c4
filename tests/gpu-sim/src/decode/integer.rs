//! Integer arithmetic, logic and bit fields.

use super::{Decoder, unknown};
use crate::error::Result;
use crate::execute::{Scalar, UNDEFINED};
use crate::ptx::Type;

/// Evaluates `$body` with `$int` as the Rust type for a PTX integer type, and `$wide` as one of twice its width.
macro_rules! typed {
    ($ty:expr, |$int:ident, $wide:ident| $body:expr) => {
        typed!(@ $ty, $int, $wide, $body,
            Type::Signed(16), i16, i32; Type::Unsigned(16) | Type::Bits(16), u16, u32;
            Type::Signed(32), i32, i64; Type::Unsigned(32) | Type::Bits(32), u32, u64;
            Type::Signed(64), i64, i128; Type::Unsigned(64) | Type::Bits(64), u64, u128)
    };
    ($ty:expr, |$int:ident| $body:expr) => {
        typed!($ty, |$int, _Wide| $body)
    };
    (@ $ty:expr, $int:ident, $wide:ident, $body:expr, $($pattern:pat, $narrow:ty, $double:ty);*) => {
        match $ty {
            $($pattern => {
                type $int = $narrow;
                type $wide = $double;
                $body
            })*
            _ => unknown(),
        }
    };
}

/// Likewise where only the width matters, and bits above it may be anything.
macro_rules! sized {
    ($decoder:expr, $ty:expr, $method:ident, |$int:ident| $function:expr) => {
        match $ty.bits() {
            16 => sized!(@ $decoder, $method, $int, u16, $function),
            32 => sized!(@ $decoder, $method, $int, u32, $function),
            64 => sized!(@ $decoder, $method, $int, u64, $function),
            _ => unknown(),
        }
    };
    (@ $decoder:expr, $method:ident, $int:ident, $rust:ty, $function:expr) => {{
        type $int = $rust;
        $decoder.$method($function)
    }};
}

impl Decoder<'_> {
    pub(super) fn integer(&mut self, name: &str) -> Result {
        if let Some(pair) = self.choice(&["s16x2", "u16x2"]) {
            return self.integer_pair(name, if pair == "s16x2" { Type::Signed(16) } else { Type::Unsigned(16) });
        }
        let ty = self.ty()?;
        match name {
            "and" if ty == Type::Predicate => self.binary(|a: bool, b: bool| a & b),
            "or" if ty == Type::Predicate => self.binary(|a: bool, b: bool| a | b),
            "xor" if ty == Type::Predicate => self.binary(|a: bool, b: bool| a ^ b),
            "not" if ty == Type::Predicate => self.unary(|a: bool| !a),
            "and" => sized!(self, ty, binary, |T| |a: T, b: T| a & b),
            "or" => sized!(self, ty, binary, |T| |a: T, b: T| a | b),
            "xor" => sized!(self, ty, binary, |T| |a: T, b: T| a ^ b),
            "not" => sized!(self, ty, unary, |T| |a: T| !a),
            "add" => sized!(self, ty, binary, |T| T::wrapping_add),
            "sub" => sized!(self, ty, binary, |T| T::wrapping_sub),
            "neg" => sized!(self, ty, unary, |T| T::wrapping_neg),
            "shl" => sized!(self, ty, binary, |T| T::unbounded_shl),
            "shr" => typed!(ty, |T| self.binary(T::unbounded_shr)),
            "mul" | "mad" => self.product(ty, name == "mad"),
            // A quotient by zero is unspecified, but is no fault.
            "div" => typed!(ty, |T| self.binary(|a: T, b: T| if b == 0 { UNDEFINED as T } else { a.wrapping_div(b) })),
            "rem" => typed!(ty, |T| self.binary(|a: T, b: T| if b == 0 { UNDEFINED as T } else { a.wrapping_rem(b) })),
            "min" if ty == Type::Signed(32) && self.has("relu") => self.binary(|a: i32, b: i32| a.min(b).max(0)),
            "max" if ty == Type::Signed(32) && self.has("relu") => self.binary(|a: i32, b: i32| a.max(b).max(0)),
            "min" => typed!(ty, |T| self.binary(T::min)),
            "max" => typed!(ty, |T| self.binary(T::max)),
            "setp" => {
                let [less, equal, greater, _] = self.comparison(false)?;
                typed!(ty, |T| self.binary(move |a: T, b: T| (a < b) & less | (a == b) & equal | (a > b) & greater))
            }
            _ => self.bit_field(name, ty),
        }
    }

    /// The result for less, equal, greater and unordered.
    pub(super) fn comparison(&mut self, float: bool) -> Result<[bool; 4]> {
        let ordered = ["lt", "eq", "le", "gt", "ne", "ge"];
        let others =
            if float { ["ltu", "equ", "leu", "gtu", "neu", "geu"] } else { ["lo", "eq", "ls", "hi", "ne", "hs"] };
        let special: &[_] = if float { &["num", "nan"] } else { &[] };
        let name = self.require(&[&ordered[..], &others, special].concat())?;
        let position = |names: [&str; 6]| names.iter().position(|&known| known == name).map(|index| index + 1);
        let table = match name {
            "num" => 7,
            "nan" => 8,
            _ => position(ordered).unwrap_or_else(|| 8 | position(others).unwrap_or_default()),
        };
        Ok([1, 2, 4, 8].map(|bit| table & bit != 0))
    }

    fn product(&mut self, ty: Type, adds: bool) -> Result {
        match (self.require(&["lo", "hi", "wide"])?, ty) {
            ("lo", _) if adds => sized!(self, ty, ternary, |T| |a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c)),
            ("lo", _) => sized!(self, ty, binary, |T| T::wrapping_mul),
            ("hi", _) if !adds => typed!(ty, |T, W| self.binary(|a: T, b: T| ((a as W * b as W) >> T::BITS) as T)),
            ("wide", Type::Signed(16)) => self.wide::<i16, i32>(adds, i32::wrapping_add),
            ("wide", Type::Unsigned(16)) => self.wide::<u16, u32>(adds, u32::wrapping_add),
            ("wide", Type::Signed(32)) => self.wide::<i32, i64>(adds, i64::wrapping_add),
            ("wide", Type::Unsigned(32)) => self.wide::<u32, u64>(adds, u64::wrapping_add),
            _ => unknown(),
        }
    }

    fn wide<T: Scalar, W>(&mut self, adds: bool, add: impl Fn(W, W) -> W + Send + Sync + 'static) -> Result
    where
        W: Scalar + From<T> + std::ops::Mul<Output = W>,
    {
        match adds {
            true => self.ternary(move |a: T, b: T, c: W| add(W::from(a) * W::from(b), c)),
            false => self.binary(|a: T, b: T| W::from(a) * W::from(b)),
        }
    }

    fn integer_pair(&mut self, name: &str, ty: Type) -> Result {
        self.needs_sm(90)?;
        let floor = if name != "add" && self.has("relu") { 0 } else { i64::MIN };
        let function: fn(i64, i64) -> i64 = match name {
            "add" => i64::wrapping_add,
            "min" => i64::min,
            "max" => i64::max,
            _ => return unknown(),
        };
        let half = move |a, b| function(ty.extend(a) as i64, ty.extend(b) as i64).max(floor) as u64 & 0xffff;
        self.general(32, &[32, 32], Box::new(move |[a, b, ..]| half(a, b) | half(a >> 16, b >> 16) << 16))
    }

    fn bit_field(&mut self, name: &str, ty: Type) -> Result {
        let (bits, signed) = (ty.bits(), matches!(ty, Type::Signed(_)));
        let own = move |value| Type::Bits(bits).extend(value);
        match (name, bits) {
            ("abs", _) => self.general(bits, &[bits], Box::new(move |[a, ..]| (ty.extend(a) as i64).unsigned_abs())),
            ("popc", 32 | 64) => self.general(32, &[bits], Box::new(move |[a, ..]| own(a).count_ones().into())),
            ("clz", 32 | 64) => {
                self.general(32, &[bits], Box::new(move |[a, ..]| (own(a).leading_zeros() + bits - 64).into()))
            }
            ("brev", 32 | 64) => self.general(bits, &[bits], Box::new(move |[a, ..]| a.reverse_bits() >> (64 - bits))),
            ("bfe", 32) if signed => {
                self.ternary(|a: i32, at: u32, size: u32| extract(a.into(), at, size, true) as i32)
            }
            ("bfe", 32) => self.ternary(|a: u32, at: u32, size: u32| extract(a.into(), at, size, false) as u32),
            ("bfe", 64) => self.ternary(move |a: i64, at: u32, size: u32| extract(a, at, size, signed)),
            ("bfi", 32 | 64) => {
                let insert = |[a, b, at, size]: [u64; 4]| {
                    let field = ones(size as u32 & 0xff).unbounded_shl(at as u32 & 0xff);
                    b & !field | a.unbounded_shl(at as u32 & 0xff) & field
                };
                self.general(bits, &[bits, bits, 32, 32], Box::new(insert))
            }
            ("szext", 32) => {
                let limit = self.shift_limit()?;
                self.binary(move |a: u32, size: u32| extract(a.into(), 0, limit(size), signed) as u32)
            }
            ("shf", 32) => {
                let (left, limit) = (self.require(&["l", "r"])? == "l", self.shift_limit()?);
                self.ternary(move |low: u32, high: u32, amount: u32| {
                    let both = u64::from(high) << 32 | u64::from(low);
                    (if left { both << limit(amount) >> 32 } else { both >> limit(amount) }) as u32
                })
            }
            ("prmt", 32) => self.ternary(permute),
            ("lop3", 32) => {
                let table = self.literal(4)? as u32;
                self.ternary(move |a: u32, b: u32, c: u32| {
                    let pick = |value: u32, row: u32, bit: u32| if row & bit != 0 { value } else { !value };
                    let rows = (0..8).filter(|row| table >> row & 1 == 1);
                    rows.fold(0, |all, row| all | pick(a, row, 4) & pick(b, row, 2) & pick(c, row, 1))
                })
            }
            ("dp4a", 32) => {
                let signs = [signed, self.ty()? == Type::Signed(32)];
                self.ternary(move |a: u32, b: u32, c: i32| {
                    let byte = |word: u32, at: u32, side: usize| extract(word.into(), at * 8, 8, signs[side]) as i32;
                    (0..4).fold(c, |sum, at| sum.wrapping_add(byte(a, at, 0) * byte(b, at, 1)))
                })
            }
            _ => unknown(),
        }
    }

    fn shift_limit(&mut self) -> Result<impl Fn(u32) -> u32 + use<>> {
        let wraps = self.require(&["wrap", "clamp"])? == "wrap";
        Ok(move |amount: u32| if wraps { amount & 31 } else { amount.min(32) })
    }
}

fn ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// `value` has been extended to 64 bits, so a field that reaches past its top reads as PTX defines.
#[inline(always)]
fn extract(value: i64, position: u32, size: u32, signed: bool) -> i64 {
    let (position, size) = (position & 0xff, (size & 0xff).min(64));
    match signed {
        true => value.unbounded_shr(position).unbounded_shl(64 - size).unbounded_shr(64 - size),
        false => ((value as u64).unbounded_shr(position) & ones(size)) as i64,
    }
}

#[inline(always)]
fn permute(a: u32, b: u32, selectors: u32) -> u32 {
    (0..4).fold(0, |result, index| {
        let selector = selectors >> (4 * index);
        let byte = (if selector & 4 == 0 { a } else { b }) >> (8 * (selector & 3)) & 0xff;
        result | (if selector & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * index)
    })
}
