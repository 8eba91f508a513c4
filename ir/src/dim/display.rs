//! Dims as text.

use std::fmt::{self, Debug, Display, Formatter};

use itertools::Itertools;

use super::{Atom, AtomKind, Dim, Symbol};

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
        write!(f, "{name}({})", self.kind().operands().iter().format(", "))
    }
}

impl Display for Symbol {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plain = self.name.chars().all(|c| c.is_alphanumeric() || "_.[]".contains(c));
        if plain { f.write_str(&self.name) } else { write!(f, "{:?}", self.name) }
    }
}
