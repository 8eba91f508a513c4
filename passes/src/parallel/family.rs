//! Splits that must fall at the same fractions, such as those of one layer's queries, keys, cache and output product.
//!
//! A family is dealt out in units, whose number divides every run that it splits. It starts as fine as its first run
//! and gets coarser as ops demand: 576 columns become 9 heads, and then 3 groups of heads that share their keys.

use itertools::Itertools;
use onrush_ir::Dim;

use super::mesh::{Kind, Team, gcd};

/// Columns and channels are dealt out in up to so many at a time, which keeps vectors and panels full.
const LARGEST_GRAIN: i64 = 64;
/// A rank gets at least so many grains, which keeps the shares even.
const LEAST_GRAINS: i64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Family(usize);

#[derive(Default)]
pub(super) struct Families {
    parents: Vec<usize>,
    /// These hold for the families that are their own parents.
    units: Vec<Dim>,
    /// Whether the units may not change any more.
    fixed: Vec<bool>,
}

impl Families {
    pub fn add(&mut self, units: Dim) -> Family {
        self.parents.push(self.units.len());
        self.units.push(units);
        self.fixed.push(false);
        Family(self.units.len() - 1)
    }

    /// A family that is dealt out exactly as one of another graph was.
    pub fn add_fixed(&mut self, units: Dim) -> Family {
        let family = self.add(units);
        self.fixed[family.0] = true;
        family
    }

    /// The one that stands for all that have been joined to this.
    pub fn root(&self, Family(mut at): Family) -> Family {
        while self.parents[at] != at {
            at = self.parents[at];
        }
        Family(at)
    }

    pub fn units(&self, family: Family) -> &Dim {
        &self.units[self.root(family).0]
    }

    /// One family for each known number of units.
    pub fn of_known_units(&self) -> impl Iterator<Item = Family> {
        let known = (0..self.units.len()).map(Family).filter(|&family| self.units(family).known().is_some());
        known.unique_by(|&family| self.units(family))
    }

    /// Makes the units divide these sizes too, unless nothing would be left to split.
    pub fn coarsen<'a>(&mut self, family: Family, sizes: impl IntoIterator<Item = &'a Dim>) -> bool {
        let root = self.root(family).0;
        let units = common_units(&self.units[root], sizes).filter(|it| !self.fixed[root] || *it == self.units[root]);
        units.map(|units| self.units[root] = units).is_some()
    }

    /// Makes two families one, if they have units in common.
    pub fn join(&mut self, a: Family, b: Family) -> bool {
        let (a, b) = (self.root(a), self.root(b));
        let (a, b) = if self.fixed[b.0] { (b, a) } else { (a, b) };
        let is_compatible = !self.fixed[b.0] || self.units[a.0] == self.units[b.0];
        let is_joined = is_compatible && self.coarsen(a, [&self.units[b.0].clone()]);
        if is_joined {
            self.parents[b.0] = a.0;
        }
        is_joined
    }

    pub fn shares(&self, family: Family, kind: Kind, team: &Team) -> Shares {
        let units = self.units(family).clone();
        let Some(count) = units.known().filter(|_| matches!(kind, Kind::Tensor | Kind::Expert)) else {
            let lengths = (0..team.size()).map(|index| team.length(&units, index)).collect();
            return Shares { starts: team.bounds(&units), lengths, units, own: team.index };
        };
        let room = (count / (LEAST_GRAINS * team.size() as i64)).clamp(1, LARGEST_GRAIN);
        let bounds = team.bounds_in_grains(count, 1 << room.ilog2());
        let lengths = bounds.iter().tuple_windows().map(|(from, to)| Dim::new(to - from)).collect();
        Shares { starts: bounds.into_iter().map(Dim::new).collect(), lengths, units, own: team.index }
    }
}

/// The most units that divide `units` and all the sizes, if that is more than one.
pub(super) fn common_units<'a>(units: &Dim, sizes: impl IntoIterator<Item = &'a Dim>) -> Option<Dim> {
    let common = sizes.into_iter().try_fold(units.clone(), |units, size| match (units.known(), size.known()) {
        (Some(a), Some(b)) => Some(Dim::new(gcd(a, b))),
        _ if size.exact_div(&units).is_some() => Some(units),
        _ => units.exact_div(size).map(|_| size.clone()),
    });
    common.filter(|units| units.range().max > 1)
}

/// Which units of a family each member of a team has.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Shares {
    pub units: Dim,
    pub starts: Vec<Dim>,
    pub lengths: Vec<Dim>,
    /// The member in hand.
    pub own: usize,
}

impl Shares {
    /// Where a member's part of a run begins.
    pub fn start(&self, run: &Dim, member: usize) -> Dim {
        self.per_unit(run) * &self.starts[member]
    }

    /// How long a member's part of a run is, or of several.
    pub fn length(&self, run: &Dim, member: usize) -> Dim {
        self.per_unit(run) * &self.lengths[member]
    }

    pub fn own_start(&self, run: &Dim) -> Dim {
        self.start(run, self.own)
    }

    pub fn own_length(&self, run: &Dim) -> Dim {
        self.length(run, self.own)
    }

    fn per_unit(&self, run: &Dim) -> Dim {
        run.exact_div(&self.units).expect("a family's units divide each run that it splits")
    }
}
