//! Sums and products in canonical form. Coefficients saturate, as the runtime's arithmetic does, so that an absurd
//! size stays absurd and is refused rather than wrapping to a plausible one.

use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use super::{Atom, Dim, Range};
use crate::fingerprint::fingerprint;

/// A coefficient times a sorted product of atoms.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Term {
    pub coefficient: i64,
    pub factors: Vec<Atom>,
}

/// Terms with distinct, non-empty products, by falling degree and then by their atoms. That is a monomial order, which
/// long division needs.
pub(super) struct Terms {
    pub list: Vec<Term>,
    pub range: Range,
    pub indices: u128,
    pub fingerprint: u128,
}

impl Term {
    /// The only factor, if there is exactly one.
    pub fn as_atom(&self) -> Option<&Atom> {
        match &self.factors[..] {
            [atom] => Some(atom),
            _ => None,
        }
    }

    pub fn range(&self) -> Range {
        self.factors.iter().fold(Range::exactly(self.coefficient), |range, atom| range.mul(atom.range()))
    }

    fn times(&self, other: &Term) -> Term {
        let factors = itertools::merge(&self.factors, &other.factors).cloned().collect();
        Term { coefficient: self.coefficient.saturating_mul(other.coefficient), factors }
    }

    /// This term without the factors of `divisor`, if it has them all.
    pub(super) fn without(&self, divisor: &[Atom]) -> Option<Term> {
        let mut factors = self.factors.clone();
        for atom in divisor {
            factors.remove(factors.iter().position(|factor| factor == atom)?);
        }
        Some(Term { coefficient: self.coefficient, factors })
    }
}

impl Dim {
    /// The sum of terms in any order; those without factors are constants.
    pub(super) fn from_terms(terms: impl IntoIterator<Item = Term>) -> Dim {
        let mut terms: Vec<Term> = terms.into_iter().collect();
        terms.sort_by(|a, b| b.factors.len().cmp(&a.factors.len()).then_with(|| a.factors.cmp(&b.factors)));
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            alike
        });
        let constant = terms.pop_if(|term| term.factors.is_empty()).map_or(0, |term| term.coefficient);
        terms.retain(|term| term.coefficient != 0);
        let Some(range) = terms.iter().map(Term::range).reduce(Range::add) else { return Dim::new(constant) };
        let indices = terms.iter().flat_map(|term| &term.factors).fold(0, |set, atom| set | atom.indices());
        Dim { constant, terms: Some(Arc::new(Terms { fingerprint: fingerprint(&terms), list: terms, range, indices })) }
    }

    /// Every term, with a non-zero constant as the last.
    pub fn all_terms(&self) -> impl Iterator<Item = Term> + '_ {
        let constant = (self.constant != 0).then(|| Term { coefficient: self.constant, factors: vec![] });
        self.terms().iter().cloned().chain(constant)
    }

    fn plus(&self, other: &Dim) -> Dim {
        match (&self.terms, &other.terms) {
            (terms, None) | (None, terms) => {
                Dim { constant: self.constant.saturating_add(other.constant), terms: terms.clone() }
            }
            _ => Dim::from_terms(self.all_terms().chain(other.all_terms())),
        }
    }

    fn times(&self, other: &Dim) -> Dim {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => Dim::new(a.saturating_mul(b)),
            (Some(1), _) => other.clone(),
            (_, Some(1)) => self.clone(),
            _ => Dim::from_terms(self.all_terms().flat_map(|a| other.all_terms().map(move |b| a.times(&b)))),
        }
    }

    fn minus(&self, other: &Dim) -> Dim {
        match other.known() {
            Some(value) => Dim { constant: self.constant.saturating_sub(value), terms: self.terms.clone() },
            None => self.plus(&-other),
        }
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Dim {
        Term { coefficient: 1, factors: vec![atom] }.into()
    }
}

impl From<Term> for Dim {
    fn from(term: Term) -> Dim {
        Dim::from_terms([term])
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $implementation:ident) => {
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;

            fn $method(self, other: T) -> Dim {
                self.$implementation(&other.into())
            }
        }

        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;

            fn $method(self, other: T) -> Dim {
                self.$implementation(&other.into())
            }
        }
    };
}

operator!(Add, add, plus);
operator!(Sub, sub, minus);
operator!(Mul, mul, times);

impl Neg for &Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        self * -1
    }
}

impl Neg for Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        -&self
    }
}

impl<T: Into<Dim>> Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(Dim::ZERO, |total, dim| total + dim)
    }
}

impl<T: Into<Dim>> Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(Dim::ONE, |total, dim| total * dim)
    }
}
