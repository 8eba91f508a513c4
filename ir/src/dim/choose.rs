//! The operations whose result is one of their operands.

use super::{AtomKind, Dim};

impl Dim {
    pub fn min(&self, other: impl Into<Dim>) -> Dim {
        let parts = |kind: &AtomKind| if let AtomKind::Min(all) = kind { Some(all.clone()) } else { None };
        self.choose(other.into(), parts, |a, b| a.at_most(b), AtomKind::Min)
    }

    pub fn max(&self, other: impl Into<Dim>) -> Dim {
        let parts = |kind: &AtomKind| if let AtomKind::Max(all) = kind { Some(all.clone()) } else { None };
        self.choose(other.into(), parts, |a, b| b.at_most(a), AtomKind::Max)
    }

    /// The size that two sizes broadcast to: whichever is not 1. The caller must see to it that they are equal
    /// unless one is 1.
    pub fn broadcast(&self, other: impl Into<Dim>) -> Dim {
        let parts = |kind: &AtomKind| if let AtomKind::Broadcast(all) = kind { Some(all.clone()) } else { None };
        let beats = |a: &Dim, b: &Dim| {
            a == b || *b == 1 || (!a.range().contains(1) && (a.known().is_some() || b.known().is_none()))
        };
        self.choose(other.into(), parts, beats, AtomKind::Broadcast)
    }

    /// `then` where this is 0, and `otherwise` elsewhere.
    pub fn if_zero(&self, then: impl Into<Dim>, otherwise: impl Into<Dim>) -> Dim {
        let (then, otherwise) = (then.into(), otherwise.into());
        if *self == 0 || then == otherwise {
            then
        } else if !self.range().contains(0) || (&otherwise - &then).exact_div(self).is_some() {
            otherwise
        } else {
            Dim::of(AtomKind::IfZero(self.clone(), then, otherwise))
        }
    }

    /// Joins the operands of an associative choice, without those that another always beats.
    fn choose(
        &self,
        other: Dim,
        parts: impl Fn(&AtomKind) -> Option<Vec<Dim>>,
        beats: impl Fn(&Dim, &Dim) -> bool,
        make: impl Fn(Vec<Dim>) -> AtomKind,
    ) -> Dim {
        if beats(self, &other) {
            return self.clone();
        }
        if beats(&other, self) {
            return other;
        }
        let flatten =
            |dim: &Dim| dim.as_atom().and_then(|atom| parts(atom.kind())).unwrap_or_else(|| vec![dim.clone()]);
        let mut kept = flatten(self);
        for candidate in flatten(&other) {
            if !kept.iter().any(|dim| beats(dim, &candidate)) {
                kept.retain(|dim| !beats(&candidate, dim));
                kept.push(candidate);
            }
        }
        kept.sort_by_key(|dim| {
            (dim.known().is_some(), dim.terms().first().map(|term| term.factors.clone()), dim.fingerprint())
        });
        if kept.len() == 1 { kept.remove(0) } else { Dim::of(make(kept)) }
    }
}
