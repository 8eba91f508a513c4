//! The factors of a polynomial's terms.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Dim, Range, Symbol};
use crate::fingerprint::fingerprint;

/// An expression that polynomial arithmetic cannot see into.
#[derive(Clone)]
pub struct Atom(Arc<Inner>);

struct Inner {
    kind: AtomKind,
    range: Range,
    indices: u128,
    fingerprint: u128,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum AtomKind {
    Symbol(Symbol),
    /// See [`Dim::floor_div`].
    Div(Dim, Dim),
    /// See [`Dim::modulo`].
    Mod(Dim, Dim),
    Min(Vec<Dim>),
    Max(Vec<Dim>),
    /// See [`Dim::broadcast`].
    Broadcast(Vec<Dim>),
    /// See [`Dim::if_zero`].
    IfZero(Dim, Dim, Dim),
}

impl AtomKind {
    pub fn operands(&self) -> Vec<&Dim> {
        match self {
            Self::Symbol(_) => vec![],
            Self::Div(a, b) | Self::Mod(a, b) => vec![a, b],
            Self::Min(all) | Self::Max(all) | Self::Broadcast(all) => all.iter().collect(),
            Self::IfZero(test, then, otherwise) => vec![test, then, otherwise],
        }
    }

    fn range(&self) -> Range {
        let over = |all: &[Dim], f: fn(Range, Range) -> Range| all.iter().map(Dim::range).reduce(f).expect("operands");
        match self {
            Self::Symbol(symbol) => Range { min: symbol.min.into(), max: symbol.max.into() },
            Self::Div(a, b) => a.range().floor_div(b.range()),
            Self::Mod(a, b) => match b.range() {
                Range { min: 1.., max } => Range { min: 0, max: max - 1 },
                Range { min: 0, .. } if a.range().min >= 0 => Range { min: 0, max: a.range().max },
                divisor => divisor.union(a.range()).union(Range::exactly(0)),
            },
            Self::Min(all) => over(all, |a, b| a.corners(b, i128::min)),
            Self::Max(all) => over(all, |a, b| a.corners(b, i128::max)),
            Self::Broadcast(all) => over(all, Range::union),
            Self::IfZero(_, then, otherwise) => then.range().union(otherwise.range()),
        }
    }
}

impl Atom {
    pub fn kind(&self) -> &AtomKind {
        &self.0.kind
    }

    pub fn as_symbol(&self) -> Option<&Symbol> {
        match self.kind() {
            AtomKind::Symbol(symbol) => Some(symbol),
            _ => None,
        }
    }

    pub fn range(&self) -> Range {
        self.0.range
    }

    /// Whether a kernel index occurs in this.
    pub fn has_index(&self) -> bool {
        self.0.indices != 0
    }

    pub(super) fn indices(&self) -> u128 {
        self.0.indices
    }

    fn rank(&self) -> ((u8, u32, u32), u128) {
        (self.as_symbol().map_or((u8::MAX, 0, 0), Symbol::rank), self.0.fingerprint)
    }
}

impl Dim {
    /// An atom as it stands, with no simplification beyond noticing that it has one possible value.
    pub(super) fn of(kind: AtomKind) -> Dim {
        let range = kind.range();
        if let Ok(value) = i64::try_from(range.min)
            && range.min == range.max
        {
            return Dim::new(value);
        }
        let indices = match &kind {
            AtomKind::Symbol(symbol) => symbol.index_bit(),
            _ => kind.operands().iter().fold(0, |set, operand| set | operand.indices()),
        };
        Atom(Arc::new(Inner { fingerprint: fingerprint(&kind), kind, range, indices })).into()
    }
}

impl PartialEq for Atom {
    fn eq(&self, other: &Atom) -> bool {
        self.0.fingerprint == other.0.fingerprint
    }
}

impl Eq for Atom {}

impl Hash for Atom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.fingerprint.hash(state);
    }
}

impl Ord for Atom {
    fn cmp(&self, other: &Atom) -> Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Atom {
    fn partial_cmp(&self, other: &Atom) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
