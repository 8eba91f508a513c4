//! Numbers for sizes that are not known until run time. They steer choices of speed and memory, never results.

use std::cell::RefCell;

use onrush_ir::dim::{Atom, Substitution};
use onrush_ir::{Dim, Graph, Op, Value};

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

/// How many products each element of a value is the sum of, if it is a product, a convolution or an attention.
pub(crate) fn terms(graph: &Graph, value: Value) -> Option<Dim> {
    let shape = |operand: usize| graph.shape(graph[value].operands[operand]);
    match graph[value].op {
        Op::Contract | Op::Grouped => shape(0).last().cloned(),
        Op::Conv { .. } => Some(shape(1)[1..].iter().product()),
        Op::Attention(_) => Some(&shape(1)[shape(1).len() - 2] * 2),
        _ => None,
    }
}
