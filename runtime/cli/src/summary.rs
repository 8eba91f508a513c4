//! A few lines about a tensor.

use std::fmt;

use half::{bf16, f16};
use onrush_runtime::{DType, TensorView};
use serde::Serialize;

use crate::printable;

/// How many elements are shown. A classifier of ten classes is shown whole.
const SHOWN: usize = 10;

#[derive(Serialize)]
pub(crate) struct Summary<'a> {
    name: &'a str,
    dtype: &'static str,
    shape: &'a [usize],
    /// The first elements. Floats of at most 8 bits and integers of fewer are given as their bytes.
    first: Vec<Number>,
    #[serde(flatten)]
    statistics: Option<Statistics>,
    nans: usize,
}

/// Of the elements that are not NaN.
#[derive(Serialize)]
struct Statistics {
    min: Number,
    max: Number,
    mean: Number,
    /// The position of the first maximum, counted in row-major order.
    argmax: usize,
}

/// JSON has no NaN or infinity, so they become `null` there.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize)]
#[serde(untagged)]
enum Number {
    Integer(i128),
    Single(f32),
    Double(f64),
    Byte(u8),
}

impl<'a> Summary<'a> {
    pub fn of(name: &'a str, tensor: TensorView<'a>) -> Self {
        let dtype = tensor.dtype();
        let numbers = || tensor.bytes().chunks_exact(dtype.size()).map(|bytes| Number::decode(dtype, bytes));
        let (mut extremes, mut sum, mut nans) = (None, 0.0, 0);
        for (index, number) in numbers().enumerate().filter(|_| !dtype.is_storage_only()) {
            if number.to_f64().is_nan() {
                nans += 1;
                continue;
            }
            let (min, max, argmax) = extremes.get_or_insert((number, number, index));
            if number < *min {
                *min = number;
            } else if number > *max {
                (*max, *argmax) = (number, index);
            }
            sum += number.to_f64();
        }
        let mean = Number::Double(sum / (numbers().len() - nans) as f64);
        let statistics = extremes.map(|(min, max, argmax)| Statistics { min, max, mean, argmax });
        Self {
            name,
            dtype: dtype.name(),
            shape: tensor.shape(),
            first: numbers().take(SHOWN).collect(),
            statistics,
            nans,
        }
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}{:?}", printable(self.name), self.dtype, self.shape)?;
        let count: usize = self.shape.iter().product();
        let first: Vec<_> = self.first.iter().map(Number::to_string).collect();
        writeln!(f, "  [{}{}]", first.join(", "), if count > SHOWN { ", ..." } else { "" })?;
        let nans = if self.nans > 0 { format!("{} of {count} are NaN", self.nans) } else { String::new() };
        match &self.statistics {
            _ if count <= 1 => Ok(()),
            Some(Statistics { min, max, mean, argmax }) => {
                let separator = if nans.is_empty() { "" } else { "; " };
                writeln!(f, "  min {min}, mean {mean}, max {max} at {argmax}{separator}{nans}")
            }
            None if self.nans > 0 => writeln!(f, "  {nans}"),
            None => Ok(()),
        }
    }
}

impl Number {
    fn decode(dtype: DType, bytes: &[u8]) -> Self {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        let (bits, unused) = (u64::from_le_bytes(word), 64 - 8 * bytes.len());
        match dtype {
            DType::F16 => Self::Single(f16::from_bits(bits as u16).to_f32()),
            DType::BF16 => Self::Single(bf16::from_bits(bits as u16).to_f32()),
            DType::F32 => Self::Single(f32::from_bits(bits as u32)),
            DType::F64 => Self::Double(f64::from_bits(bits)),
            _ if dtype.is_storage_only() => Self::Byte(bits as u8),
            _ if dtype.is_signed() => Self::Integer(((bits << unused) as i64 >> unused).into()),
            _ => Self::Integer(bits.into()),
        }
    }

    fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Single(value) => value.into(),
            Self::Double(value) => value,
            Self::Byte(value) => value.into(),
        }
    }
}

/// Floats have five significant digits.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Byte(value) => write!(f, "{value:#04x}"),
            Self::Single(_) | Self::Double(_) => {
                let rounded = format!("{:.4e}", self.to_f64()).parse().unwrap_or(f64::NAN);
                let is_plain = rounded == 0.0 || (1e-4..1e6).contains(&f64::abs(rounded));
                if is_plain { write!(f, "{rounded}") } else { write!(f, "{rounded:e}") }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use onrush_runtime::Element;

    use super::*;

    fn text<T: Element>(shape: &[usize], elements: &[T]) -> String {
        Summary::of("y", TensorView::new(shape, elements).unwrap()).to_string()
    }

    #[test]
    fn floats_are_rounded_and_nans_are_counted_apart() {
        assert_eq!(
            text(&[2, 2], &[f32::NAN, 1.0 / 3.0, 2e9, -1e-7]),
            "y: float32[2, 2]\n  [NaN, 0.33333, 2e9, -1e-7]\n  min -1e-7, mean 6.6667e8, max 2e9 at 2; 1 of 4 are NaN\n"
        );
        assert_eq!(text(&[2], &[f64::NAN; 2]), "y: float64[2]\n  [NaN, NaN]\n  2 of 2 are NaN\n");
    }

    #[test]
    fn integers_are_exact_and_long_tensors_are_cut() {
        assert_eq!(text(&[], &[i64::MIN + 1]), "y: int64[]\n  [-9223372036854775807]\n");
        assert_eq!(text::<u8>(&[0, 3], &[]), "y: uint8[0, 3]\n  []\n");
        assert_eq!(
            text(&[11], &[-1_i8, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9]),
            "y: int8[11]\n  [-1, 0, 1, 2, 3, 4, 5, 6, 7, 8, ...]\n  min -1, mean 4, max 9 at 10\n"
        );
    }
}
