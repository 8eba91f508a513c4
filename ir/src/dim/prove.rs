//! Proving inequalities. Every answer of `true` is a proof; `false` only means that none was found.

use super::{AtomKind, Dim, SymbolKind, Term};
use crate::Condition;

/// How many atoms one proof may replace by their bounds, in all of its branches together.
const FUEL: u32 = 24;
/// Each step of a proof takes time for every term, and a longer polynomial would run out of fuel anyway.
const MAX_TERMS: usize = 32;

impl Dim {
    /// Whether `self <= other` at every run.
    pub fn at_most(&self, other: impl Into<Dim>) -> bool {
        let other = other.into();
        let (mine, theirs) = (self.range(), other.range());
        let mut fuel = FUEL;
        mine.max <= theirs.min || (mine.min <= theirs.max && (other - self).non_negative(&mut fuel))
    }

    /// Whether `self < other` at every run.
    pub fn below(&self, other: impl Into<Dim>) -> bool {
        self.constant < i64::MAX && (self + 1).at_most(other)
    }

    /// Replaces one atom after another by whatever bounds it on the unfavourable side.
    fn non_negative(&self, fuel: &mut u32) -> bool {
        let range = self.range();
        if range.min >= 0 || range.max < 0 || *fuel == 0 || self.terms().len() > MAX_TERMS || self.is_saturated() {
            return range.min >= 0;
        }
        *fuel -= 1;
        // An index ends below its extent, so one that pulls the sum down is tried first: that is what cancels.
        let candidates = self.terms().iter().flat_map(|term| term.factors.iter().map(move |atom| (term, atom)));
        let mut candidates: Vec<_> = candidates.collect();
        candidates.sort_by_key(|(term, atom)| (!atom.has_index(), term.coefficient > 0));
        candidates.into_iter().any(|(term, atom)| {
            let scale = Dim::from(term.without(std::slice::from_ref(atom)).expect("the atom is a factor"));
            let rising = scale.range().min >= 0;
            if !rising && scale.range().max > 0 {
                return false;
            }
            let rest = self - Dim::from(Term::clone(term));
            let mut holds_with = |bound: &Dim| (&rest + &scale * bound).non_negative(fuel);
            match (atom.kind(), rising) {
                (AtomKind::Symbol(symbol), false) => match &symbol.kind {
                    SymbolKind::Index { extent, .. } => holds_with(&(extent - 1)),
                    _ => false,
                },
                (AtomKind::Min(all), true) | (AtomKind::Max(all), false) | (AtomKind::Broadcast(all), _) => {
                    all.iter().all(holds_with)
                }
                (AtomKind::Min(all), false) | (AtomKind::Max(all), true) => all.iter().any(holds_with),
                (AtomKind::IfZero(_, then, otherwise), _) => holds_with(then) && holds_with(otherwise),
                // An index exists only where the sizes that it was cut from are not 0.
                (AtomKind::Mod(numerator, divisor), false)
                    if divisor.range().min >= i128::from(!numerator.has_index()) =>
                {
                    holds_with(&(divisor - 1))
                }
                (AtomKind::Div(numerator, divisor), _) => divisor.known().is_some_and(|divisor| {
                    let slack = if rising { divisor - 1 } else { 0 };
                    divisor > 0 && (&rest * divisor + &scale * (numerator - slack) + (divisor - 1)).non_negative(fuel)
                }),
                (AtomKind::Symbol(_) | AtomKind::Mod(..), _) => false,
            }
        })
    }

    fn is_saturated(&self) -> bool {
        self.terms().iter().any(|term| term.coefficient.unsigned_abs() >= i64::MAX as u64)
    }
}

/// The truth of a condition, if it is the same at every run and can be proved so.
pub fn decide(condition: &Condition) -> Option<bool> {
    let settle = |parts: &[Condition], decisive: bool| {
        let answers: Vec<_> = parts.iter().map(decide).collect();
        if answers.contains(&Some(decisive)) { Some(decisive) } else { (!answers.contains(&None)).then_some(!decisive) }
    };
    match condition {
        Condition::Equal(a, b) if a == b => Some(true),
        Condition::Equal(a, b) => (a.below(b) || b.below(a)).then_some(false),
        Condition::AtMost(a, b) if a.at_most(b) => Some(true),
        Condition::AtMost(a, b) => b.below(a).then_some(false),
        Condition::Any(parts) => settle(parts, true),
        Condition::All(parts) => settle(parts, false),
    }
}
