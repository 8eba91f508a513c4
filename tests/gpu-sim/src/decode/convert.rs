//! Moves, selections and conversions.

use super::float::Clamps;
use super::{Decoder, unknown};
use crate::error::{Result, invalid};
use crate::execute::{Register, each};
use crate::numbers::{BF16, F16, F32, F64, Format, Rounding, TF32, widen_f16};
use crate::ptx::{Operand, Type};

/// `Type::extend`, in a form that vectorises.
pub fn extender(ty: Type) -> impl Fn(u64) -> u64 + Copy {
    let mask = !0 >> (64 - ty.bits());
    let sign = if matches!(ty, Type::Signed(_)) { 1 << (ty.bits() - 1) } else { 0 };
    move |value| (value & mask ^ sign).wrapping_sub(sign)
}

/// The integers of a type.
fn limits(ty: Type) -> (i128, i128) {
    let low = if matches!(ty, Type::Signed(_)) { -(1 << (ty.bits() - 1)) } else { 0 };
    (low, low + (1 << ty.bits()) - 1)
}

fn integer(ty: Type, bits: u64) -> i128 {
    if matches!(ty, Type::Signed(_)) { (ty.extend(bits) as i64).into() } else { ty.extend(bits).into() }
}

impl Decoder<'_> {
    pub(super) fn copy(&mut self) -> Result {
        let bits = self.ty()?.bits();
        match (self.operand(0)?, self.operand(1)?) {
            (Operand::List(parts), _) => {
                let (whole, width) = (self.source(1, bits)?, bits / parts.len().max(1) as u32);
                for (index, part) in self.vector(0, parts.len(), width..=width, Self::output)?.into_iter().enumerate() {
                    self.map(part, whole, move |value| value >> (index as u32 * width));
                }
            }
            (_, Operand::List(parts)) => {
                let (whole, width) = (self.target(0, bits)?, bits / parts.len().max(1) as u32);
                let parts = self.vector(1, parts.len(), width..=width, Self::input)?;
                self.emit(move |block, mask| {
                    let mut values = [0u64; 32];
                    for &part in parts.iter().rev() {
                        let low = block.warp.registers.get_wide(part);
                        values = each(|lane| values[lane].unbounded_shl(width) | low[lane] & !0 >> (64 - width));
                    }
                    block.warp.registers.set_wide(whole, mask, &values);
                    Ok(())
                });
            }
            _ => match bits {
                1 => self.unary(|value: bool| value)?,
                16 => self.unary(|value: u16| value)?,
                32 => self.unary(|value: u32| value)?,
                _ => self.unary(|value: u64| value)?,
            },
        }
        Ok(())
    }

    pub(super) fn select(&mut self) -> Result {
        match self.ty()?.bits() {
            16 => self.ternary(|a: u16, b: u16, first: bool| if first { a } else { b }),
            32 => self.ternary(|a: u32, b: u32, first: bool| if first { a } else { b }),
            64 => self.ternary(|a: u64, b: u64, first: bool| if first { a } else { b }),
            _ => unknown(),
        }
    }

    pub(super) fn convert(&mut self) -> Result {
        let (to, from) = (self.ty()?, self.ty()?);
        let (target, source) = (self.operand(0)?, self.operand(1)?);
        let (target, source) = (self.output(target, to.bits()..=64)?, self.input(source, from.bits()..=64)?);
        match (to, from) {
            (_, Type::Pair(_) | Type::Float(TF32) | Type::Predicate) | (Type::Predicate, _) => return unknown(),
            (Type::Float(format) | Type::Pair(format), Type::Float(own)) => {
                self.between_floats(to, format, own, target, source)?;
            }
            (Type::Pair(_), _) => return unknown(),
            (Type::Float(format), _) => {
                let (rounding, extend) = (self.rounding()?, extender(from));
                if format == F32 && rounding == Rounding::NearestEven && from != Type::Unsigned(64) {
                    self.map(target, source, move |bits| (extend(bits) as i64 as f32).to_bits().into());
                } else {
                    let round =
                        move |value: i128| format.round_scaled(value < 0, value.unsigned_abs() as u64, 0, rounding);
                    self.apply(target, vec![source], Box::new(move |[bits, ..]| round(integer(from, bits))));
                }
            }
            (_, Type::Float(format)) => {
                let Some(whole) = self.integral() else { return invalid("the conversion needs an integer rounding") };
                let (clamps, _) = (Clamps { flush: self.has("ftz"), ..Clamps::default() }, self.has("sat"));
                let (low, high) = limits(to);
                let nan = if format == F64 || to.bits() == 64 { to.extend(1 << (to.bits() - 1)) } else { 0 };
                let convert = move |[bits, ..]: [u64; 4]| match whole(clamps.read(format, bits)) {
                    value if value.is_nan() => nan,
                    value => (value as i128).clamp(low, high) as u64,
                };
                self.apply(target, vec![source], Box::new(convert));
            }
            _ if self.has("sat") => {
                let (low, high) = limits(to);
                let clamp = move |[bits, ..]: [u64; 4]| integer(from, bits).clamp(low, high) as u64;
                self.apply(target, vec![source], Box::new(clamp));
            }
            _ => {
                let (read, write) = (extender(from), extender(to));
                self.map(target, source, move |bits| write(read(bits)));
            }
        }
        Ok(())
    }

    fn between_floats(&mut self, to: Type, format: Format, own: Format, target: Register, source: Register) -> Result {
        let clamps = Clamps { flush: self.has("ftz"), saturate: self.has("sat"), relu: self.has("relu") };
        if format == F32 && clamps == Clamps::default() && [F16, BF16].contains(&own) {
            match own {
                F16 => self.map(target, source, |bits| widen_f16(bits as u32).to_bits().into()),
                _ => self.map(target, source, |bits| (bits & 0xffff) << 16),
            }
            return Ok(());
        }
        let whole = if format == own { self.integral() } else { None };
        let exact = format == own || Type::Float(format).bits() > Type::Float(own).bits();
        let rounding = if exact { Rounding::NearestEven } else { self.rounding()? };
        // `.ftz` applies only to the side that is `f32`.
        let [reading, writing] = [own, format].map(|side| Clamps { flush: clamps.flush && side == F32, ..clamps });
        let one = move |bits| {
            let value = reading.read(own, bits);
            writing.write(format, whole.map_or(value, |whole| whole(value)), rounding)
        };
        if matches!(to, Type::Pair(_)) {
            let sources = vec![source, self.source(2, 32)?];
            self.apply(target, sources, Box::new(move |[high, low, ..]| one(high) << 16 | one(low)));
        } else {
            let shift = if format == TF32 { 13 } else { 0 };
            self.apply(target, vec![source], Box::new(move |[bits, ..]| one(bits) << shift));
        }
        Ok(())
    }

    fn rounding(&mut self) -> Result<Rounding> {
        Ok(match self.require(&["rn", "rna", "rz", "rm", "rp"])? {
            "rn" => Rounding::NearestEven,
            "rna" => Rounding::NearestAway,
            "rz" => Rounding::Zero,
            "rm" => Rounding::Down,
            _ => Rounding::Up,
        })
    }

    fn integral(&mut self) -> Option<fn(f64) -> f64> {
        Some(match self.choice(&["rni", "rzi", "rmi", "rpi"])? {
            "rni" => f64::round_ties_even,
            "rzi" => f64::trunc,
            "rmi" => f64::floor,
            _ => f64::ceil,
        })
    }
}
