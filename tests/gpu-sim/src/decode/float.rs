//! Floating-point arithmetic.
//!
//! Plain `f32` instructions have loops of their own. The rest compute in `f64` and round once more, which gives the
//! correctly rounded sum, product, quotient and root in each narrower format.

use super::{Decoder, unknown};
use crate::error::Result;
use crate::numbers::{BF16, F32, F64, Format, Rounding};
use crate::ptx::Type;

/// The modifiers that apply to the values going into and out of an instruction.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Clamps {
    pub flush: bool,
    pub saturate: bool,
    pub relu: bool,
}

impl Clamps {
    pub fn read(self, format: Format, bits: u64) -> f64 {
        format.value(if self.flush { format.flush(bits) } else { bits })
    }

    pub fn write(self, format: Format, value: f64, rounding: Rounding) -> u64 {
        let value = if self.saturate { maximum(value, 0.0, false).min(1.0) } else { value };
        let bits = format.round(if self.relu && value <= 0.0 { 0.0 } else { value }, rounding);
        if self.flush { format.flush(bits) } else { bits }
    }
}

/// A NaN wins if it `spreads`, and loses otherwise. Positive zero is above negative zero.
#[inline(always)]
pub fn maximum(a: f64, b: f64, spreads: bool) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (true, _) | (_, true) if spreads => f64::NAN,
        (true, _) => b,
        (_, true) => a,
        _ if a == b => f64::from_bits(a.to_bits() & b.to_bits()),
        _ => a.max(b),
    }
}

type Function = fn(f64, f64, f64) -> f64;

impl Decoder<'_> {
    pub(super) fn float(&mut self, name: &str) -> Result {
        let ty = self.ty()?;
        let (Type::Float(format) | Type::Pair(format)) = ty else { return unknown() };
        if format == BF16 {
            self.needs_sm(if ["fma", "min", "max", "abs", "neg"].contains(&name) { 80 } else { 90 })?;
        }
        let mut clamps = Clamps { flush: self.has("ftz"), ..Clamps::default() };
        if name == "setp" {
            return self.compare(ty, format, clamps);
        }
        // Approximate results lose low bits, so that kernels see about as much error as hardware may give them.
        let mut lost = 0;
        match name {
            "add" | "sub" | "mul" => (_, clamps.saturate) = (self.has("rn"), self.has("sat")),
            "fma" | "mad" => {
                (_, clamps.saturate, clamps.relu) = (self.require(&["rn"])?, self.has("sat"), self.has("relu"))
            }
            "div" | "rcp" | "sqrt" => lost = u32::from(self.require(&["rn", "approx", "full"])? != "rn"),
            "rsqrt" | "ex2" | "lg2" => lost = self.require(&["approx"]).map(|_| 1)?,
            "sin" | "cos" => lost = self.require(&["approx"]).map(|_| 3)?,
            "tanh" => lost = self.require(&["approx"]).map(|_| 12)?,
            _ => {}
        }
        let spreads = matches!(name, "min" | "max") && self.has("NaN");
        if format == F32 && clamps == Clamps::default() && lost == 0 {
            let larger = move |a: f32, b: f32| maximum(a.into(), b.into(), spreads) as f32;
            match name {
                "add" => return self.binary(|a: f32, b: f32| a + b),
                "sub" => return self.binary(|a: f32, b: f32| a - b),
                "mul" => return self.binary(|a: f32, b: f32| a * b),
                "div" => return self.binary(|a: f32, b: f32| a / b),
                "fma" | "mad" => return self.ternary(f32::mul_add),
                "abs" => return self.unary(f32::abs),
                "neg" => return self.unary(|a: f32| -a),
                "max" => return self.binary(larger),
                "min" => return self.binary(move |a: f32, b: f32| -larger(-a, -b)),
                _ => {}
            }
        }
        let (arity, function): (usize, Function) = match name {
            "add" => (2, |a, b, _| a + b),
            "sub" => (2, |a, b, _| a - b),
            "mul" => (2, |a, b, _| a * b),
            "div" => (2, |a, b, _| a / b),
            "fma" | "mad" => (3, f64::mul_add),
            "abs" => (1, |a, _, _| a.abs()),
            "neg" => (1, |a, _, _| -a),
            "max" if spreads => (2, |a, b, _| maximum(a, b, true)),
            "max" => (2, |a, b, _| maximum(a, b, false)),
            "min" if spreads => (2, |a, b, _| -maximum(-a, -b, true)),
            "min" => (2, |a, b, _| -maximum(-a, -b, false)),
            "copysign" => (2, |a, b, _| b.copysign(a)),
            "rcp" => (1, |a, _, _| a.recip()),
            "sqrt" => (1, |a, _, _| a.sqrt()),
            "rsqrt" => (1, |a, _, _| a.sqrt().recip()),
            "ex2" => (1, |a, _, _| a.exp2()),
            "lg2" => (1, |a, _, _| a.log2()),
            "sin" => (1, |a, _, _| a.sin()),
            "cos" => (1, |a, _, _| a.cos()),
            "tanh" => (1, |a, _, _| a.tanh()),
            _ => return unknown(),
        };
        let lost = match format {
            F32 => lost,
            // The flushing approximations of `f64` work on its upper word alone.
            F64 if clamps.flush => lost * 32,
            _ => 0,
        };
        let one = move |[a, b, c]: [u64; 3]| {
            let value = function(clamps.read(format, a), clamps.read(format, b), clamps.read(format, c));
            clamps.write(format, value, Rounding::NearestEven) >> lost << lost
        };
        let pair = matches!(ty, Type::Pair(_));
        let both = move |[a, b, c, _]: [u64; 4]| {
            one([a, b, c]) | if pair { one([a >> 16, b >> 16, c >> 16]) << 16 } else { 0 }
        };
        self.general(ty.bits(), &vec![ty.bits(); arity], Box::new(both))
    }

    fn compare(&mut self, ty: Type, format: Format, clamps: Clamps) -> Result {
        let [less, equal, greater, unordered] = self.comparison(true)?;
        let test = move |a: f64, b: f64| {
            (a < b) & less | (a == b) & equal | (a > b) & greater | (a.is_nan() | b.is_nan()) & unordered
        };
        if format == F32 && !clamps.flush {
            return self.binary(move |a: f32, b: f32| test(a.into(), b.into()));
        }
        let targets = self.vector(0, if matches!(ty, Type::Pair(_)) { 2 } else { 1 }, 1..=1, Self::output)?;
        let sources = vec![self.source(1, ty.bits())?, self.source(2, ty.bits())?];
        for (half, target) in targets.into_iter().enumerate() {
            let read = move |bits: u64| clamps.read(format, bits >> (16 * half));
            self.apply(target, sources.clone(), Box::new(move |[a, b, ..]| test(read(a), read(b)).into()));
        }
        Ok(())
    }
}
