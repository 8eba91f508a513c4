//! Dims as text.

use std::fmt::{self, Debug, Display, Formatter};

use itertools::Itertools;

use super::{Atom, AtomKind, Dim, Symbol};
use crate::fingerprint::fingerprint;

/// Atoms share their parts, so text can be exponentially longer than they are. A larger one is shown by a short hash.
const MOST_SPELLED: usize = 48;

impl Display for Dim {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(value) = self.known() {
            return write!(f, "{value}");
        }
        for (position, term) in self.all_terms().enumerate() {
            f.write_str(match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let magnitude = term.coefficient.unsigned_abs();
            let number = (magnitude != 1 || term.factors.is_empty()).then(|| magnitude.to_string());
            write!(f, "{}", number.into_iter().chain(term.factors.iter().map(Atom::to_string)).format("*"))?;
        }
        Ok(())
    }
}

impl Debug for Dim {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = match self.kind() {
            AtomKind::Symbol(symbol) => return Display::fmt(symbol, f),
            AtomKind::Div(..) => "div",
            AtomKind::Mod(..) => "mod",
            AtomKind::Min(_) => "min",
            AtomKind::Max(_) => "max",
            AtomKind::Broadcast(_) => "broadcast",
            AtomKind::IfZero(..) => "if_zero",
        };
        match self.spelled_within(MOST_SPELLED) {
            Some(_) => write!(f, "{name}({})", self.kind().operands().iter().format(", ")),
            None => write!(f, "{name}(..{:04x})", fingerprint(self) as u16),
        }
    }
}

impl Atom {
    /// What is left of a budget of atoms once this one is written out, if it fits.
    fn spelled_within(&self, budget: usize) -> Option<usize> {
        let terms = self.kind().operands().into_iter().flat_map(Dim::terms);
        terms.flat_map(|term| &term.factors).try_fold(budget.checked_sub(1)?, |left, atom| atom.spelled_within(left))
    }
}

impl Display for Symbol {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plain = self.name.chars().all(|c| c.is_alphanumeric() || "_.[]".contains(c));
        if plain { f.write_str(&self.name) } else { write!(f, "{:?}", self.name) }
    }
}
