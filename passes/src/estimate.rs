//! Numbers for sizes that are not known until run time. They steer choices of speed and memory, never results.

use std::cell::RefCell;

use onrush_ir::Dim;
use onrush_ir::dim::{Atom, Substitution};

/// What an unknown size is taken to be, unless its bounds say otherwise: large enough that repeating work along it
/// never looks cheap, even after a network has halved it five times.
pub(crate) const TYPICAL_SIZE: i64 = 128;

type Typical = fn(&Atom) -> Option<Dim>;

/// Remembers what it has worked out, since the sizes in one graph share most of their parts.
pub(crate) struct Estimator(RefCell<Substitution<Typical>>);

impl Default for Estimator {
    fn default() -> Estimator {
        let typical: Typical = |atom| atom.as_symbol().map(|symbol| TYPICAL_SIZE.clamp(symbol.min, symbol.max).into());
        Estimator(RefCell::new(Substitution::new(typical)))
    }
}

impl Estimator {
    /// The product of some sizes, each taken as at least 1.
    pub fn product<'a>(&self, sizes: impl IntoIterator<Item = &'a Dim>) -> f64 {
        let size = |dim: &Dim| dim.known().unwrap_or_else(|| self.0.borrow_mut().apply(dim).constant_term());
        sizes.into_iter().map(|dim| size(dim).max(1) as f64).product()
    }
}
