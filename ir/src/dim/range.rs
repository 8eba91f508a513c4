//! Interval arithmetic.

/// Inclusive bounds on an integer, wide enough that sums and products of `i64`s saturate only far outside `i64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    pub min: i128,
    pub max: i128,
}

impl Range {
    pub(super) fn exactly(value: i64) -> Range {
        Range { min: value.into(), max: value.into() }
    }

    pub fn contains(self, value: i64) -> bool {
        (self.min..=self.max).contains(&value.into())
    }

    pub(super) fn add(self, other: Range) -> Range {
        Range { min: self.min.saturating_add(other.min), max: self.max.saturating_add(other.max) }
    }

    pub(super) fn mul(self, other: Range) -> Range {
        self.corners(other, i128::saturating_mul)
    }

    pub(super) fn floor_div(self, divisor: Range) -> Range {
        if divisor.min < 0 {
            let magnitude = self.min.saturating_abs().max(self.max.saturating_abs());
            return Range { min: -magnitude, max: magnitude };
        }
        let quotient = self.corners(Range { min: divisor.min.max(1), max: divisor.max.max(1) }, i128::div_euclid);
        if divisor.min == 0 { quotient.union(Range::exactly(0)) } else { quotient }
    }

    pub(super) fn union(self, other: Range) -> Range {
        Range { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    /// The bounds of a function that is monotonic in each argument while the other is fixed.
    pub(super) fn corners(self, other: Range, f: impl Fn(i128, i128) -> i128) -> Range {
        let [a, b, c, d] =
            [f(self.min, other.min), f(self.min, other.max), f(self.max, other.min), f(self.max, other.max)];
        Range { min: a.min(b).min(c).min(d), max: a.max(b).max(c).max(d) }
    }
}
