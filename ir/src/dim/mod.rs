//! Symbolic integers: the sizes of tensors, and the indices into them inside kernels.
//!
//! A [`Dim`] is a polynomial with integer coefficients over [`Atom`]s: symbols, and the divisions, minima and so on
//! that could not be simplified away. The form is canonical, so `==` holds for expressions that are equal as
//! polynomials. `!=` proves nothing; ask [`Dim::at_most`] or [`Dim::range`] instead.
//!
//! ```
//! use onrush_ir::{Dim, Symbol};
//!
//! let [past, new] = [0, 1].map(|input| Dim::from(Symbol::axis(input, 0, "n")));
//! let elements = (&past + &new) * 64;
//! assert_eq!(elements.floor_div(&past + &new), 64);
//! assert_eq!(new.min(&past + &new), new);
//! ```

mod atom;
mod choose;
mod display;
mod divide;
mod index;
mod polynomial;
mod prove;
mod range;
mod substitute;
mod symbol;
#[cfg(test)]
mod tests;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use atom::{Atom, AtomKind};
pub use index::{delinearize, linearize, reshape_index, row_major_strides};
pub use polynomial::Term;
pub use prove::decide;
pub use range::Range;
pub use substitute::Substitution;
pub use symbol::{Symbol, SymbolKind};

/// A symbolic integer. Cloning and comparing take constant time.
#[derive(Clone)]
pub struct Dim {
    constant: i64,
    terms: Option<Arc<polynomial::Terms>>,
}

impl Dim {
    pub const ZERO: Dim = Dim::new(0);
    pub const ONE: Dim = Dim::new(1);

    pub const fn new(value: i64) -> Dim {
        Dim { constant: value, terms: None }
    }

    /// The value, if it is the same at every run.
    pub fn known(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    /// The symbol, if this is nothing more.
    pub fn as_symbol(&self) -> Option<&Symbol> {
        self.as_atom()?.as_symbol()
    }

    /// The atom, if this is nothing more.
    pub fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [term] if self.constant == 0 && term.coefficient == 1 => term.as_atom(),
            _ => None,
        }
    }

    /// The part of the polynomial that has no atom.
    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    /// The rest of the polynomial, leading term first.
    pub fn terms(&self) -> &[Term] {
        self.terms.as_ref().map_or(&[], |terms| &terms.list)
    }

    /// Bounds on the value.
    pub fn range(&self) -> Range {
        let constant = Range::exactly(self.constant);
        self.terms.as_ref().map_or(constant, |terms| terms.range.add(constant))
    }

    /// Whether a [`SymbolKind::Index`] occurs in this.
    pub fn has_index(&self) -> bool {
        self.indices() != 0
    }

    /// The [`SymbolKind::Index`] ids that occur in this, as a bit set in which the last bit stands for all high ids.
    fn indices(&self) -> u128 {
        self.terms.as_ref().map_or(0, |terms| terms.indices)
    }

    fn fingerprint(&self) -> (i64, u128) {
        (self.constant, self.terms.as_ref().map_or(0, |terms| terms.fingerprint))
    }
}

impl PartialEq for Dim {
    fn eq(&self, other: &Dim) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Eq for Dim {}

impl PartialEq<i64> for Dim {
    fn eq(&self, other: &i64) -> bool {
        self.known() == Some(*other)
    }
}

impl Hash for Dim {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint().hash(state);
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Dim {
        Dim::new(value)
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Dim {
        dim.clone()
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Dim {
        Dim::of(AtomKind::Symbol(symbol))
    }
}

impl From<&Symbol> for Dim {
    fn from(symbol: &Symbol) -> Dim {
        symbol.clone().into()
    }
}

/// Known sizes as dims.
pub fn dims(sizes: &[i64]) -> Vec<Dim> {
    sizes.iter().map(|&size| Dim::new(size)).collect()
}

/// The sizes, if all are known.
pub fn known_sizes(shape: &[Dim]) -> Option<Vec<usize>> {
    shape.iter().map(|dim| usize::try_from(dim.known()?).ok()).collect()
}
