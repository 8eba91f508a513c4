//! The ranks as a grid, with one axis for each kind of parallelism.

use std::fmt;

use itertools::Itertools;
use onrush_ir::{Dim, Group};

/// Shares are multiples of this part of the largest, which keeps the sizes that follow from them simple.
const SHARE_STEPS: f64 = 64.0;

/// A way to split a model. The earlier ones exchange more, so their ranks are numbered closer together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Tensor,
    Expert,
    Sequence,
    Pipeline,
    Data,
}

impl Kind {
    pub const ALL: [Kind; 5] = [Kind::Tensor, Kind::Expert, Kind::Sequence, Kind::Pipeline, Kind::Data];

    pub fn name(self) -> &'static str {
        ["tensor", "expert", "sequence", "pipeline", "data"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mesh {
    counts: [usize; 5],
    /// Of each rank, relative to the others.
    speeds: Vec<f64>,
    pub(super) wants_many_rows: bool,
}

impl Mesh {
    /// A grid of equal ranks. A kind that is not listed has a count of 1.
    pub fn new(kinds: &[(Kind, usize)]) -> Mesh {
        let mut counts = [1; 5];
        kinds.iter().for_each(|&(kind, count)| counts[kind as usize] = count);
        Mesh { counts, speeds: vec![1.0; counts.iter().product()], wants_many_rows: false }
    }

    /// The same grid, whose ranks get shares in proportion to these.
    pub fn with_speeds(self, speeds: Vec<f64>) -> Mesh {
        assert_eq!(speeds.len(), self.ranks(), "each rank needs a speed");
        Mesh { speeds, ..self }
    }

    /// The same grid, for ranks whose products need hundreds of rows to keep busy, and so larger micro-batches.
    pub fn wanting_many_rows(self, wants_many_rows: bool) -> Mesh {
        Mesh { wants_many_rows, ..self }
    }

    pub fn ranks(&self) -> usize {
        self.speeds.len()
    }

    pub fn speeds(&self) -> &[f64] {
        &self.speeds
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.counts[kind as usize]
    }

    /// How far apart the ranks are that differ by one place along this kind.
    pub fn stride(&self, kind: Kind) -> usize {
        self.counts[..kind as usize].iter().product()
    }

    /// A rank's place along one kind.
    pub fn index(&self, kind: Kind, rank: usize) -> usize {
        rank / self.stride(kind) % self.count(kind)
    }

    /// The ranks with which this one shares the work of one kind. All teams of a kind have the same shares.
    pub fn team(&self, kind: Kind, rank: usize) -> Team {
        let mut speeds = vec![0.0; self.count(kind)];
        self.speeds.iter().enumerate().for_each(|(rank, speed)| speeds[self.index(kind, rank)] += speed);
        let fastest = speeds.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let steps = speeds.iter().map(|speed| ((speed / fastest * SHARE_STEPS).round() as i64).max(1)).collect_vec();
        let common = steps.iter().copied().fold(0, gcd);
        Team {
            group: Group { stride: self.stride(kind) as u32, size: self.count(kind) as u32 },
            index: self.index(kind, rank),
            weights: steps.iter().map(|steps| steps / common).collect(),
        }
    }
}

/// As `--shard` spells it.
impl fmt::Display for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = Kind::ALL.into_iter().filter(|&kind| self.count(kind) > 1);
        write!(f, "{}", used.map(|kind| format!("{}={}", kind.name(), self.count(kind))).join(","))
    }
}

/// The ranks along one axis of a [`Mesh`], as one of them sees them.
#[derive(Clone, Debug, PartialEq)]
pub struct Team {
    pub group: Group,
    /// The place of the rank in hand.
    pub index: usize,
    weights: Vec<i64>,
}

impl Team {
    pub fn size(&self) -> usize {
        self.weights.len()
    }

    /// The part of the work that a member should get.
    pub fn share(&self, index: usize) -> f64 {
        self.weights[index] as f64 / self.before(self.size()) as f64
    }

    /// Where each member's part of so many things begins, and where the last ends. A lone thing goes to the first.
    pub fn bounds(&self, size: &Dim) -> Vec<Dim> {
        (0..=self.size()).map(|index| self.bound(size, index)).collect()
    }

    /// The difference of two bounds. It is one atom with a tight range, so that sizes made from it stay simple.
    pub fn length(&self, size: &Dim, index: usize) -> Dim {
        let total = self.before(self.size());
        let carried = (size * self.before(index) + (total - 1)).modulo(total);
        (size * self.weights[index] + carried).floor_div(total)
    }

    /// Bounds that are the nearest multiples of `grain`, but for the last.
    pub(super) fn bounds_in_grains(&self, size: i64, grain: i64) -> Vec<i64> {
        let total = self.before(self.size());
        let nearest = |index: usize| (2 * size * self.before(index) + total * grain) / (2 * total * grain) * grain;
        (0..self.size()).map(|index| nearest(index).min(size)).chain([size]).collect()
    }

    fn bound(&self, size: &Dim, index: usize) -> Dim {
        (size * self.before(index)).ceil_div(self.before(self.size()))
    }

    fn before(&self, index: usize) -> i64 {
        self.weights[..index].iter().sum()
    }
}

pub(super) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use onrush_ir::Symbol;

    use super::*;

    #[test]
    fn lengths_add_up_for_every_size_and_follow_the_speeds() {
        let mesh = Mesh::new(&[(Kind::Data, 3), (Kind::Tensor, 2)]).with_speeds(vec![2.0, 2.0, 1.0, 1.0, 1.0, 1.0]);
        let team = mesh.team(Kind::Data, 3);
        assert_eq!((team.group, team.index), (Group { stride: 2, size: 3 }, 1));
        let batch = Dim::from(Symbol::axis(0, 0, "batch"));
        for size in 0..20 {
            let lengths = (0..3).map(|index| team.length(&batch, index).evaluate(|_| size)).collect_vec();
            let bounds = team.bounds(&batch).iter().map(|bound| bound.evaluate(|_| size)).collect_vec();
            assert_eq!(lengths, bounds.iter().tuple_windows().map(|(from, to)| to - from).collect_vec());
            assert_eq!((bounds[0], bounds[3]), (0, size));
        }
        assert_eq!(team.bounds_in_grains(1000, 16), [0, 496, 752, 1000]);
    }
}
