//! Operations across the lanes of vectors.

use itertools::Itertools;
use onrush_ir::{DType, Scalar};

use super::{Builder, Type, Value};

impl Builder {
    /// `0, 1, 2, ...` in an integer type.
    pub fn lane_numbers(&self, dtype: DType, lanes: usize) -> Value<'_> {
        if lanes == 1 {
            return self.constant(Scalar::zero(dtype));
        }
        let ty = Type::of(dtype, lanes);
        let value = format!("dense<[{}]> : {}", (0..lanes).join(", "), ty.spelling());
        self.pure("arith.constant", vec![("value", value)], &[], ty)
    }

    /// A vector with one of these scalars in each lane.
    pub fn vector<'b>(&'b self, lanes: &[Value<'b>]) -> Value<'b> {
        let ty = Type { lanes: lanes.len(), ..lanes[0].ty() };
        if let [only] = lanes { *only } else { self.pure("vector.from_elements", vec![], lanes, ty) }
    }

    /// Transposes a square of vectors, by swapping ever larger blocks between pairs of them.
    pub fn transpose<'b>(&'b self, mut rows: Vec<Value<'b>>) -> Vec<Value<'b>> {
        let lanes = rows.len();
        for block in (0..lanes.ilog2()).map(|power| 1 << power) {
            for upper in (0..lanes).filter(|row| row & block == 0) {
                [rows[upper], rows[upper + block]] = rows[upper].swap_blocks(rows[upper + block], block);
            }
        }
        rows
    }
}

impl<'b> Value<'b> {
    /// A scalar in every lane. A vector stays as it is.
    pub fn splat(self, lanes: usize) -> Self {
        if self.lanes() == lanes {
            return self;
        }
        assert_eq!(self.lanes(), 1, "vectors of {} and {lanes} lanes meet", self.lanes());
        self.builder.pure("vector.broadcast", vec![], &[self], Type { lanes, ..self.ty() }).known_as(self.constant())
    }

    /// One lane of a vector. A scalar stays as it is.
    pub fn lane(self, lane: usize) -> Self {
        if self.lanes() == 1 { self } else { self.shuffle(self, [lane]) }
    }

    /// Every lane, as a scalar.
    pub fn elements(self) -> Vec<Self> {
        (0..self.lanes()).map(|lane| self.lane(lane)).collect()
    }

    /// Picks lanes from this vector followed by another.
    pub fn shuffle(self, other: Self, sources: impl IntoIterator<Item = usize>) -> Self {
        let sources = sources.into_iter().collect_vec();
        if let [lane] = sources[..] {
            let position = vec![("static_position", format!("array<i64: {lane}>"))];
            return self.builder.pure("vector.extract", position, &[self], Type::of(self.dtype(), 1));
        }
        let mask = vec![("mask", format!("array<i64: {}>", sources.iter().join(", ")))];
        self.builder.pure("vector.shuffle", mask, &[self, other], Type::of(self.dtype(), sources.len()))
    }

    /// The two vectors, once each odd block of lanes in this one has changed places with the block before it in the other.
    pub fn swap_blocks(self, other: Self, block: usize) -> [Self; 2] {
        let lanes = self.lanes();
        let source = |lane: usize| if lane & block == 0 { lane } else { lanes + lane - block };
        [0, block].map(|shift| self.shuffle(other, (0..lanes).map(|lane| source(lane) + shift)))
    }

    /// Combines the halves of the vector until `lanes` are left.
    pub fn fold_to(self, lanes: usize, combine: impl Fn(Self, Self) -> Self) -> Self {
        let mut value = self;
        while value.lanes() > lanes {
            let half = value.lanes() / 2;
            value = combine(value.shuffle(value, 0..half), value.shuffle(value, half..2 * half));
        }
        value
    }

    /// Whether this `Bool` holds in any lane.
    pub fn any(self) -> Self {
        if self.lanes() == 1 {
            return self;
        }
        self.builder.pure(
            "vector.reduction",
            vec![("kind", "#vector.kind<or>".into())],
            &[self],
            Type::of(DType::Bool, 1),
        )
    }

    /// The same bits as elements of another type, and so perhaps in another number of lanes.
    pub fn bitcast(self, dtype: DType) -> Self {
        let ty = Type::of(dtype, self.lanes() * self.dtype().size() / dtype.size());
        if ty.spelling() == self.ty().spelling() {
            return self.retyped(ty);
        }
        self.builder.pure("llvm.bitcast", vec![], &[self], ty)
    }

    /// A mask of the lanes whose number is below this index.
    pub fn first_lanes(self, lanes: usize) -> Self {
        self.builder.lane_numbers(DType::I32, lanes).below(self.max(0).min(lanes).cast(DType::I32))
    }
}
