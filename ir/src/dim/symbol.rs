//! The unknowns that dims are made of.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Dim;
use crate::MAX_ELEMENTS;

/// An integer that is not known until run time, with inclusive bounds. The name is for people and is never compared.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub kind: SymbolKind,
    pub name: Arc<str>,
    pub min: i64,
    pub max: i64,
}

/// Where a symbol gets its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SymbolKind {
    /// The size of an axis of one of the model's inputs.
    Axis { input: u32, axis: u32 },
    /// 1 if the caller gave this input, 0 if its default stands in.
    Given { input: u32 },
    /// Set by a `Measure`, `If` or `Loop` op. Numbered across a graph and all the regions in it.
    Variable(u32),
    /// One of a kernel's integer arguments.
    Argument(u32),
    /// A position in `0..extent` inside a kernel.
    Index { id: u32, extent: Dim },
}

impl Symbol {
    pub fn axis(input: u32, axis: u32, name: &str) -> Symbol {
        Symbol { kind: SymbolKind::Axis { input, axis }, name: name.into(), min: 0, max: MAX_ELEMENTS }
    }

    pub fn given(input: u32) -> Symbol {
        Symbol { kind: SymbolKind::Given { input }, name: format!("given{input}").into(), min: 0, max: 1 }
    }

    /// A variable that may hold any value. Narrow it with [`Symbol::within`].
    pub fn variable(id: u32) -> Symbol {
        Symbol { kind: SymbolKind::Variable(id), name: format!("v{id}").into(), min: i64::MIN, max: i64::MAX }
    }

    /// A kernel argument that may hold any value.
    pub fn argument(id: u32) -> Symbol {
        Symbol { kind: SymbolKind::Argument(id), name: format!("n{id}").into(), min: i64::MIN, max: i64::MAX }
    }

    pub fn index(id: u32, extent: impl Into<Dim>) -> Symbol {
        let extent = extent.into();
        let max = (extent.range().max - 1).clamp(0, MAX_ELEMENTS.into()) as i64;
        Symbol { kind: SymbolKind::Index { id, extent }, name: format!("i{id}").into(), min: 0, max }
    }

    /// The same symbol with these bounds. Simplification trusts them, so they must hold at every run.
    pub fn within(self, min: i64, max: i64) -> Symbol {
        Symbol { min, max, ..self }
    }

    /// The number of values that an index takes.
    ///
    /// # Panics
    /// If this is not an index.
    pub fn extent(&self) -> &Dim {
        match &self.kind {
            SymbolKind::Index { extent, .. } => extent,
            _ => panic!("{} is not an index", self.name),
        }
    }

    /// The number of an index, which is unique in its kernel.
    ///
    /// # Panics
    /// If this is not an index.
    pub fn id(&self) -> u32 {
        match self.kind {
            SymbolKind::Index { id, .. } => id,
            _ => panic!("{} is not an index", self.name),
        }
    }

    /// Orders symbols as a reader would list them.
    pub(super) fn rank(&self) -> (u8, u32, u32) {
        match self.kind {
            SymbolKind::Index { id, .. } => (0, id, 0),
            SymbolKind::Axis { input, axis } => (1, input, axis),
            SymbolKind::Given { input } => (2, input, 0),
            SymbolKind::Variable(id) => (3, id, 0),
            SymbolKind::Argument(id) => (4, id, 0),
        }
    }

    pub(super) fn index_bit(&self) -> u128 {
        match self.kind {
            SymbolKind::Index { id, .. } => 1 << id.min(127),
            _ => 0,
        }
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Symbol) -> bool {
        (&self.kind, self.min, self.max) == (&other.kind, other.min, other.max)
    }
}

impl Eq for Symbol {}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.kind, self.min, self.max).hash(state);
    }
}
