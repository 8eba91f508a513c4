//! Sizes that pass through floats, as in `floor(cast(height) * 0.5)`.
//!
//! Float arithmetic on whole numbers and halves, quarters and so on is exact while the numbers are small. The fast
//! variant assumes that they are, and so still knows the result as a dim.

use onrush_ir::{Binary, DType, Dim, Scalar, ScalarOp, Unary};

use super::evaluate::is_tame;

/// Up to this, `F32` holds every integer.
pub const EXACT: i64 = 1 << 24;

/// The value of a float, provided that no dim of `peaks` exceeds [`EXACT`].
#[derive(Clone, PartialEq)]
pub struct Ratio {
    numerator: Dim,
    /// Unless this is a power of two the float is rounded, though never across an integer.
    denominator: i64,
    pub peaks: Vec<Dim>,
}

impl Ratio {
    pub fn whole(numerator: Dim) -> Option<Ratio> {
        Ratio::new(numerator, 1, &[])
    }

    pub fn of_constant(constant: Scalar) -> Option<Ratio> {
        let value = matches!(constant.dtype(), DType::F32 | DType::F64).then(|| constant.to_f64())?;
        let denominator = (0..=10).map(|power| 1 << power).find(|&scale| (value * scale as f64).fract() == 0.0)?;
        Ratio::new(Dim::new((value * denominator as f64) as i64), denominator, &[])
    }

    fn new(numerator: Dim, denominator: i64, from: &[&Ratio]) -> Option<Ratio> {
        let own = [-&numerator, numerator.clone()].into_iter().filter(|peak| !peak.at_most(EXACT));
        let mut peaks: Vec<Dim> = from.iter().flat_map(|ratio| ratio.peaks.clone()).chain(own).collect();
        peaks.dedup();
        let is_small = is_tame(&numerator) && denominator <= EXACT && peaks.len() <= 16;
        is_small.then_some(Ratio { numerator, denominator, peaks })
    }

    pub fn apply(op: ScalarOp, operands: &[Ratio]) -> Option<Ratio> {
        let are_exact = operands.iter().all(|ratio| ratio.denominator.count_ones() == 1);
        match (op, operands) {
            (ScalarOp::Cast(DType::F32 | DType::F64), [a]) => Some(a.clone()),
            (ScalarOp::Unary(Unary::Floor), [a]) => Ratio::new(a.numerator.floor_div(a.denominator), 1, &[a]),
            (ScalarOp::Unary(Unary::Ceil), [a]) => Ratio::new(a.numerator.ceil_div(a.denominator), 1, &[a]),
            (ScalarOp::Unary(Unary::Neg), [a]) => Ratio::new(-&a.numerator, a.denominator, &[a]),
            (ScalarOp::Binary(op), [a, b]) if are_exact => {
                let common = a.denominator.max(b.denominator);
                let [x, y] = [a, b].map(|ratio| &ratio.numerator * (common / ratio.denominator));
                let (numerator, denominator) = match op {
                    Binary::Add => (x + y, common),
                    Binary::Sub => (x - y, common),
                    Binary::Min => (x.min(y), common),
                    Binary::Max => (x.max(y), common),
                    Binary::Mul => (&a.numerator * &b.numerator, a.denominator * b.denominator),
                    Binary::Div => (x, y.known().filter(|&divisor| divisor > 0)?),
                    _ => return None,
                };
                Ratio::new(numerator, denominator, &[a, b])
            }
            _ => None,
        }
    }

    /// Rounded toward zero, as a cast to an integer is.
    pub fn truncated(&self) -> Dim {
        if self.denominator == 1 {
            return self.numerator.clone();
        }
        self.numerator.max(0).floor_div(self.denominator) - (-&self.numerator).max(0).floor_div(self.denominator)
    }
}
