//! Replacing and listing what a dim is made of. Atoms are shared, so each walk visits an atom once.

use std::collections::{HashMap, HashSet};

use super::{Atom, AtomKind, Dim, Symbol};

/// Replaces atoms in any number of dims, and simplifies the results.
pub struct Substitution<F> {
    replace: F,
    done: HashMap<Atom, Dim>,
}

impl<F: FnMut(&Atom) -> Option<Dim>> Substitution<F> {
    /// `replace` sees each atom before its operands, which it does not see if it replaces the atom.
    pub fn new(replace: F) -> Self {
        Substitution { replace, done: HashMap::new() }
    }

    pub fn apply(&mut self, dim: &Dim) -> Dim {
        let terms = dim.terms().iter().map(|term| {
            term.factors.iter().fold(Dim::new(term.coefficient), |product, atom| product * self.apply_to_atom(atom))
        });
        terms.fold(Dim::new(dim.constant), |total, term| total + term)
    }

    fn apply_to_atom(&mut self, atom: &Atom) -> Dim {
        if let Some(done) = self.done.get(atom) {
            return done.clone();
        }
        let result = (self.replace)(atom).unwrap_or_else(|| {
            let operands: Vec<Dim> = atom.kind().operands().into_iter().map(|dim| self.apply(dim)).collect();
            atom.with_operands(operands)
        });
        self.done.insert(atom.clone(), result.clone());
        result
    }
}

impl Atom {
    /// The same operation on other operands, simplified.
    fn with_operands(&self, operands: Vec<Dim>) -> Dim {
        if operands.iter().eq(self.kind().operands()) {
            return self.clone().into();
        }
        let fold = |f: fn(&Dim, Dim) -> Dim| operands.iter().cloned().reduce(|a, b| f(&a, b)).expect("operands");
        match self.kind() {
            AtomKind::Symbol(_) => self.clone().into(),
            AtomKind::Div(..) => fold(|a, b| a.floor_div(b)),
            AtomKind::Mod(..) => fold(|a, b| a.modulo(b)),
            AtomKind::Min(_) => fold(|a, b| a.min(b)),
            AtomKind::Max(_) => fold(|a, b| a.max(b)),
            AtomKind::Broadcast(_) => fold(|a, b| a.broadcast(b)),
            AtomKind::IfZero(..) => operands[0].if_zero(&operands[1], &operands[2]),
        }
    }
}

impl Dim {
    /// Replaces the symbols for which `value` has an answer.
    pub fn substitute(&self, mut value: impl FnMut(&Symbol) -> Option<Dim>) -> Dim {
        Substitution::new(|atom: &Atom| value(atom.as_symbol()?)).apply(self)
    }

    /// The value, given that of every symbol.
    pub fn evaluate(&self, mut value: impl FnMut(&Symbol) -> i64) -> i64 {
        self.known().unwrap_or_else(|| self.substitute(|symbol| Some(value(symbol).into())).constant)
    }

    /// Every distinct atom, outer ones first.
    pub fn atoms(&self) -> Vec<&Atom> {
        let (mut seen, mut found, mut pending) = (HashSet::new(), vec![], vec![self]);
        while let Some(dim) = pending.pop() {
            for atom in dim.terms().iter().flat_map(|term| &term.factors).filter(|&atom| seen.insert(atom)) {
                found.push(atom);
                pending.extend(atom.kind().operands());
            }
        }
        found
    }

    /// Every distinct symbol.
    pub fn symbols(&self) -> impl Iterator<Item = &Symbol> {
        self.atoms().into_iter().filter_map(Atom::as_symbol)
    }

    pub fn mentions(&self, symbol: &Symbol) -> bool {
        let bit = symbol.index_bit();
        self.indices() & bit == bit && self.symbols().any(|found| found == symbol)
    }

    /// The change per unit of `symbol`, if this is linear in it.
    pub fn stride(&self, symbol: &Symbol) -> Option<Dim> {
        let mut stride = vec![];
        for term in self.terms() {
            let mut inside = term.factors.iter().filter(|&atom| Dim::from(atom.clone()).mentions(symbol));
            match (inside.next(), inside.next()) {
                (None, _) => {}
                (Some(atom), None) if atom.as_symbol().is_some() => {
                    stride.extend(term.without(std::slice::from_ref(atom)))
                }
                _ => return None,
            }
        }
        Some(Dim::from_terms(stride))
    }
}
