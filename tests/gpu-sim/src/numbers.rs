//! Floating-point formats, and rounding into them in each of PTX's modes.

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

/// The widths of the fields of a binary format.
#[derive(Clone, Copy, PartialEq)]
pub struct Format {
    exponent: u32,
    fraction: u32,
}

pub const F16: Format = Format { exponent: 5, fraction: 10 };
pub const BF16: Format = Format { exponent: 8, fraction: 7 };
pub const TF32: Format = Format { exponent: 8, fraction: 10 };
pub const F32: Format = Format { exponent: 8, fraction: 23 };
pub const F64: Format = Format { exponent: 11, fraction: 52 };

#[inline(always)]
pub fn widen_f16(bits: u32) -> f32 {
    let (sign, magnitude) = ((bits & 0x8000) << 16, bits & 0x7fff);
    let wide = match magnitude {
        0..0x400 => (magnitude as f32 / (1 << 24) as f32).to_bits(),
        0x400..0x7c00 => (magnitude << 13) + (112 << 23),
        _ => (magnitude << 13) | 0x7f80_0000,
    };
    f32::from_bits(sign | wide)
}

impl Format {
    pub fn sign(self) -> u64 {
        1 << (self.exponent + self.fraction)
    }

    pub fn infinity(self) -> u64 {
        ((1 << self.exponent) - 1) << self.fraction
    }

    /// What `.ftz` does: a subnormal number becomes a zero of its sign.
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 { bits & self.sign() } else { bits }
    }

    /// The value of the low bits. `TF32` is never read this way.
    pub fn value(self, bits: u64) -> f64 {
        match self {
            F16 => widen_f16(bits as u32).into(),
            BF16 => f32::from_bits((bits as u32) << 16).into(),
            F32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }

    pub fn round(self, value: f64, rounding: Rounding) -> u64 {
        let negative = value.is_sign_negative();
        if value.is_nan() {
            return self.sign() - 1;
        }
        if value.is_infinite() {
            return self.infinity() | if negative { self.sign() } else { 0 };
        }
        let (field, fraction) = ((value.to_bits() >> 52 & 0x7ff) as i32, value.to_bits() & ((1 << 52) - 1));
        let magnitude = if field == 0 { fraction } else { fraction | 1 << 52 };
        self.round_scaled(negative, magnitude, field.max(1) - 1075, rounding)
    }

    /// The bits for `magnitude` times two to the `scale`.
    pub fn round_scaled(self, negative: bool, magnitude: u64, scale: i32, rounding: Rounding) -> u64 {
        let sign = if negative { self.sign() } else { 0 };
        if magnitude == 0 {
            return sign;
        }
        let lowest = 2 - (1 << (self.exponent - 1));
        let exponent = (magnitude.ilog2() as i32 + scale).max(lowest);
        let dropped = exponent - self.fraction as i32 - scale;
        // The kept bits lie above bit 64, and the rest below it. Bits that fall off the end only need to stay nonzero.
        let split = if dropped > 64 { 1 } else { u128::from(magnitude) << (64 - dropped) };
        let (kept, rest) = ((split >> 64) as u64, split as u64);
        let outward = match rounding {
            Rounding::NearestEven | Rounding::NearestAway => true,
            Rounding::Zero => false,
            Rounding::Down => negative,
            Rounding::Up => !negative,
        };
        let increment = match rounding {
            Rounding::NearestEven => rest > 1 << 63 || rest == 1 << 63 && kept & 1 == 1,
            Rounding::NearestAway => rest >= 1 << 63,
            _ => outward && rest != 0,
        };
        // The leading one of a normal number carries into the exponent's field.
        let bits = (((exponent - lowest) as u64) << self.fraction) + kept + u64::from(increment);
        sign | bits.min(self.infinity() - u64::from(!outward))
    }
}
