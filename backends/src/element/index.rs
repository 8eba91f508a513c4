//! Emits dims: sizes, offsets and guards.

use itertools::Itertools;
use onrush_ir::dim::{Atom, AtomKind, Term};
use onrush_ir::{DType, Dim, Symbol, SymbolKind};

use super::{Run, Scope};
use crate::mlir::Value;

/// The greatest magnitude that is counted in 32 bits. The rest is room for the threads that run past an end.
const MOST_NARROW: i128 = 1 << 28;

/// Which lanes of a dim are wanted.
#[derive(Clone, Copy, PartialEq)]
enum Lanes {
    All,
    First,
}

/// How a dim changes from lane to lane.
pub(super) enum Spread<'b> {
    Same(Value<'b>),
    Steps { run: Run<'b>, first: Value<'b>, stride: Dim },
    Each { run: Run<'b>, values: Value<'b> },
}

impl<'b> Scope<'_, 'b> {
    /// An `I64`, or a vector of them.
    pub fn index(&self, dim: &Dim) -> Value<'b> {
        match self.spread(dim) {
            Spread::Same(value) | Spread::Each { values: value, .. } => value,
            Spread::Steps { run, first, stride } => {
                self.builder().lane_numbers(DType::I64, run.lanes) * self.index(&stride) + first
            }
        }
    }

    /// The type in which to count up to a dim. A GPU takes several instructions for 64 bits, so it uses 32 where they
    /// provably suffice.
    pub fn counter(&self, dim: &Dim) -> DType {
        let fits = -MOST_NARROW <= dim.range().min && dim.range().max <= MOST_NARROW;
        if fits && self.builder().is_gpu() { DType::I32 } else { DType::I64 }
    }

    /// A dim in the type of its [`Scope::counter`].
    pub fn count(&self, dim: &Dim) -> Value<'b> {
        self.index(dim).cast(self.counter(dim))
    }

    pub(super) fn spread(&self, dim: &Dim) -> Spread<'b> {
        let exprs = &self.kernel().exprs;
        let Some((id, run)) = dim.has_index().then(|| self.run_among(&exprs.indices_of(dim))).flatten() else {
            return Spread::Same(self.polynomial(dim, Lanes::First));
        };
        let index = dim.symbols().find(|symbol| matches!(symbol.kind, SymbolKind::Index { id: own, .. } if own == id));
        match index.and_then(|index| exprs.stride(dim, index)) {
            Some(stride) => Spread::Steps { run, first: self.polynomial(dim, Lanes::First), stride },
            None => Spread::Each { run, values: self.polynomial(dim, Lanes::All).splat(run.lanes) },
        }
    }

    /// Whether no guard is negative: a `Bool`, or a vector of them.
    pub fn inside(&self, guards: &[Dim]) -> Value<'b> {
        let holds = |guard: &Dim| match self.spread(guard) {
            Spread::Steps { run, first, stride } if stride == 1 => {
                !(self.builder().int(0) - first).first_lanes(run.lanes)
            }
            Spread::Steps { run, first, stride } if stride == -1 => (first + 1).first_lanes(run.lanes),
            _ => self.index(guard).at_least(0),
        };
        let all = guards
            .iter()
            .filter(|guard| !self.assumed.contains(guard))
            .map(holds)
            .sorted_by_key(|holds| (holds.lanes(), holds.depth()));
        all.fold(self.builder().bool(true), |all, holds| all & holds)
    }

    /// Sums and multiplies what changes least often first, so that those partial results leave the inner loops. The
    /// constant comes last, where it fits into an addressing mode.
    fn polynomial(&self, dim: &Dim, lanes: Lanes) -> Value<'b> {
        let (b, count) = (self.builder(), dim.terms().len() as i64);
        let is_narrow =
            |term: &&Term| b.is_gpu() && self.counter(&(Dim::from(Term::clone(term)) * count)) == DType::I32;
        let (narrow, wide): (Vec<_>, Vec<_>) = dim.terms().iter().partition(is_narrow);
        let by_change = |value: &Value| (value.lanes(), value.depth());
        let product = |term: &Term, dtype: DType| {
            let factors = term.factors.iter().map(|atom| self.atom(atom, lanes).cast(dtype)).sorted_by_key(by_change);
            factors.fold(b.int(term.coefficient).cast(dtype), |product, factor| factor * product)
        };
        let narrow = narrow.into_iter().map(|term| product(term, DType::I32)).sorted_by_key(by_change);
        let narrow = narrow.reduce(|sum, term| sum + term).map(|sum| sum.cast(DType::I64));
        let terms = wide.into_iter().map(|term| product(term, DType::I64)).chain(narrow);
        let (constants, terms): (Vec<_>, Vec<_>) =
            terms.sorted_by_key(by_change).partition(|term| term.known().is_some());
        let constant = constants.into_iter().fold(b.int(dim.constant_term()), |sum, term| sum + term);
        terms.into_iter().fold(b.int(0), |sum, term| sum + term) + constant
    }

    fn atom(&self, atom: &Atom, lanes: Lanes) -> Value<'b> {
        let of = |dim: &Dim| self.polynomial(dim, lanes);
        let fold = |all: &[Dim], combine: fn(Value<'b>, Value<'b>) -> Value<'b>| {
            all.iter().map(of).reduce(combine).expect("there is an operand")
        };
        match atom.kind() {
            AtomKind::Symbol(symbol) => self.symbol(symbol, lanes),
            AtomKind::Div(a, divisor) => self.floor_div(a, divisor, lanes),
            AtomKind::Mod(a, divisor) => of(a) - self.floor_div(a, divisor, lanes) * of(divisor),
            AtomKind::Min(all) => fold(all, |a, b| a.min(b)),
            AtomKind::Max(all) => fold(all, |a, b| a.max(b)),
            AtomKind::Broadcast(all) => fold(all, |a, b| a.equals(1).select(b, a)),
            AtomKind::IfZero(test, then, otherwise) => of(test).equals(0).select(of(then), of(otherwise)),
        }
    }

    fn symbol(&self, symbol: &Symbol, lanes: Lanes) -> Value<'b> {
        if let SymbolKind::Argument(position) = symbol.kind {
            return self.argument(position as usize);
        }
        if let Some(position) = self.kernel().exprs.lookup_of(symbol) {
            return self.value(position).min(self.extent(symbol) - 1).max(0);
        }
        let run = self.binding(symbol.id());
        run.first + self.builder().lane_numbers(DType::I64, if lanes == Lanes::All { run.lanes } else { 1 })
    }

    fn floor_div(&self, numerator: &Dim, divisor: &Dim, lanes: Lanes) -> Value<'b> {
        let (mut a, mut b) = (self.polynomial(numerator, lanes), self.polynomial(divisor, lanes));
        let (range, divisor_range) = (numerator.range(), divisor.range());
        if divisor_range.min < 0 {
            let sign = (b >> 63) | 1;
            (a, b) = (a * sign, b * sign);
        } else if range.min >= 0 {
            // Vector units can divide 32-bit lanes by a constant, but not 64-bit ones. A GPU is slow at those.
            let is_narrow =
                (a.lanes() > 1 || self.builder().is_gpu()) && range.max.max(divisor_range.max) <= u32::MAX.into();
            return if is_narrow { (a.cast(DType::U32) / b.cast(DType::U32)).cast(DType::I64) } else { a / b };
        }
        // For a negative `a`, the floor of `a / b` is the complement of `!a / b`.
        let sign = a >> 63;
        ((a ^ sign) / b) ^ sign
    }
}
