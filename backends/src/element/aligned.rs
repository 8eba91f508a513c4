//! Proving that vectors start at multiples of their size, which a GPU demands of each access.
//!
//! Buffers are aligned, so an offset is if all its strides are. Strides that come from dynamic sizes are tested as the
//! kernel starts.

use itertools::Itertools;
use onrush_ir::dim::{Atom, Term};
use onrush_ir::kernel::{ExprId, Exprs, Kernel};
use onrush_ir::{DType, Dim, Symbol, SymbolKind};

use super::{Run, Scope};
use crate::mlir::Value;

/// The offsets of an expression's loads.
pub fn offsets(kernel: &Kernel, root: ExprId) -> Vec<Dim> {
    kernel.exprs.loads(root).map(|(_, load)| load.offset.clone()).collect()
}

/// The dynamic sizes that must be multiples of `lanes`, for a vector along `index` to be one aligned access. `None` if
/// it never is.
pub fn alignment(exprs: &Exprs, offset: &Dim, index: &Symbol, lanes: usize) -> Option<Vec<Dim>> {
    exprs.stride(offset, index).filter(|stride| *stride == 1)?;
    let split = |term: Term| {
        let (indices, factors): (Vec<Atom>, _) = term.factors.into_iter().partition(Atom::has_index);
        (indices, Dim::from(Term { coefficient: term.coefficient, factors }))
    };
    let terms = (offset - Dim::from(index)).all_terms().map(split).collect_vec();
    let stride = |indices| terms.iter().filter(|(own, _)| own == indices).map(|(_, part)| part.clone()).sum::<Dim>();
    let strides = terms.iter().map(|(indices, _)| indices).unique().map(stride);
    let open = strides.filter(|stride| stride.exact_div(lanes as i64).is_none());
    open.map(|stride| stride.known().is_none().then_some(stride)).collect()
}

impl<'b> Scope<'_, 'b> {
    /// Whether a [`Run::aligned`] may be used with these offsets. All threads agree. An offset without any
    /// [`alignment`] does not stand in the way, since each lane then makes an access of its own.
    pub fn is_aligned(&self, offsets: &[Dim], index: &Symbol, lanes: usize) -> Value<'b> {
        let sizes = offsets.iter().filter_map(|offset| alignment(&self.kernel().exprs, offset, index, lanes));
        let tests = sizes.flatten().unique().map(|size| self.is_multiple(&size, lanes));
        tests.fold(self.builder().bool(true), |all, holds| all & holds)
    }

    /// Whether [`Run::aligned`]s of an index can store the results of so many columns.
    pub fn stores_aligned(&self, index: &Symbol, columns: &Dim, lanes: usize) -> Value<'b> {
        let store = &self.kernel().store;
        let accessed = [offsets(self.kernel(), store.value), vec![store.offset.clone()]].concat();
        self.is_aligned(&accessed, index, lanes) & self.is_multiple(columns, lanes)
    }

    /// Whether a size is a multiple of a power of two.
    pub fn is_multiple(&self, size: &Dim, of: usize) -> Value<'b> {
        let size = if size.exact_div(of as i64).is_some() { &Dim::ZERO } else { size };
        (self.index(size).cast(DType::I32) & (of - 1)).equals(0)
    }

    /// Whether one instruction can reach the consecutive elements that a run has at an offset.
    pub(super) fn is_one_access(&self, offset: &Dim, run: Run<'b>) -> bool {
        let is_aligned = |index: &Symbol| {
            let runs = self.bindings.iter().any(|(id, bound)| *id == index.id() && bound.lanes > 1);
            runs && alignment(&self.kernel().exprs, offset, index, run.lanes).is_some()
        };
        let mut indices = offset.symbols().filter(|symbol| matches!(symbol.kind, SymbolKind::Index { .. }));
        !self.builder().is_gpu() || (run.is_aligned && indices.any(is_aligned))
    }
}
