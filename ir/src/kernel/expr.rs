//! What a kernel computes for one element.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::Index;

use itertools::Itertools;

use crate::{DType, Dim, Reducer, Scalar, ScalarOp, Symbol, SymbolKind};

/// An entry of an [`Exprs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExprId(pub(super) u32);

impl ExprId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A scalar that depends on a kernel's indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Constant(Scalar),
    /// As an `I64`.
    Index(Dim),
    /// Whether none of these is negative.
    Inside(Vec<Dim>),
    Load(Load),
    Apply(ScalarOp, Vec<ExprId>),
    /// Combines the body over every value of the indices, the last of which varies fastest in memory.
    Reduce {
        reducer: Reducer,
        over: Vec<Symbol>,
        body: ExprId,
    },
    /// What the kernel's family has worked out for this position, such as the sum in a product.
    Result,
}

/// The element at `offset`; or zero, with no memory touched, if a guard is negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Load {
    pub source: Source,
    pub offset: Dim,
    pub guards: Vec<Dim>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// One of [`super::Kernel::reads`].
    Read(usize),
    /// The buffer that the kernel writes, as earlier iterations left it.
    Written,
}

/// An index whose value comes from data: an `I64` expression, clamped into the symbol's range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub symbol: Symbol,
    pub value: ExprId,
}

/// Expressions without duplicates, each after those that it uses, and the indices that they mention.
#[derive(Clone, Debug, Default)]
pub struct Exprs {
    nodes: Vec<Entry>,
    known: HashMap<(Expr, DType), ExprId>,
    lookups: Vec<Lookup>,
    pub(super) next_index: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Entry {
    expr: Expr,
    dtype: DType,
    free: Vec<u32>,
}

impl Exprs {
    /// Stands for [`Expr::Result`] among the ids of [`Exprs::free_indices`].
    pub const RESULT: u32 = u32::MAX;

    pub fn add(&mut self, expr: Expr, dtype: DType) -> ExprId {
        let key = (expr, dtype);
        if let Some(&id) = self.known.get(&key) {
            return id;
        }
        let id = ExprId(self.nodes.len() as u32);
        self.nodes.push(Entry { expr: key.0.clone(), dtype, free: self.find_free(&key.0) });
        self.known.insert(key, id);
        id
    }

    fn find_free(&self, expr: &Expr) -> Vec<u32> {
        let of_dims = expr.dims().into_iter().flat_map(|dim| self.indices_of(dim));
        let of_operands = expr.operands().iter().flat_map(|&operand| self.free_indices(operand).iter().copied());
        let mut free: Vec<u32> = of_dims.chain(of_operands).sorted().dedup().collect();
        match expr {
            Expr::Result => free.push(Self::RESULT),
            Expr::Reduce { over, .. } => free.retain(|&id| over.iter().all(|symbol| symbol.id() != id)),
            _ => {}
        }
        free
    }

    pub fn constant(&mut self, value: Scalar) -> ExprId {
        self.add(Expr::Constant(value), value.dtype())
    }

    pub fn position(&mut self, dim: &Dim) -> ExprId {
        match dim.known() {
            Some(value) => self.constant(Scalar::int(DType::I64, value)),
            None => self.add(Expr::Index(dim.clone()), DType::I64),
        }
    }

    pub fn apply(&mut self, op: impl Into<ScalarOp>, operands: &[ExprId]) -> ExprId {
        let op = op.into();
        let last = self.dtype(operands[operands.len() - 1]);
        if op == ScalarOp::Cast(last) {
            return operands[0];
        }
        self.add(Expr::Apply(op, operands.to_vec()), op.result(last))
    }

    /// `then` where no guard is negative, and `otherwise` elsewhere.
    pub fn guarded(&mut self, guards: &[Dim], then: ExprId, otherwise: ExprId) -> ExprId {
        let gives_zero = |load: &Load| guards.iter().all(|guard| load.guards.contains(guard));
        let is_zero = matches!(self[otherwise], Expr::Constant(value) if value.bits() == 0);
        if guards.is_empty() || (is_zero && matches!(&self[then], Expr::Load(load) if gives_zero(load))) {
            return then;
        }
        let inside = self.add(Expr::Inside(guards.to_vec()), DType::Bool);
        self.apply(ScalarOp::Select, &[inside, then, otherwise])
    }

    /// An index that nothing mentions yet.
    pub fn fresh_index(&mut self, extent: impl Into<Dim>) -> Symbol {
        self.next_index += 1;
        Symbol::index(self.next_index - 1, extent)
    }

    /// An index that holds `value`, clamped into `0..extent`.
    pub fn look_up(&mut self, value: ExprId, extent: &Dim) -> Symbol {
        let known = self.lookups.iter().find(|lookup| lookup.value == value && lookup.symbol.extent() == extent);
        if let Some(lookup) = known {
            return lookup.symbol.clone();
        }
        let symbol = self.fresh_index(extent);
        self.define(Lookup { symbol: symbol.clone(), value });
        symbol
    }

    pub(super) fn define(&mut self, lookup: Lookup) {
        self.lookups.push(lookup);
    }

    pub fn lookups(&self) -> &[Lookup] {
        &self.lookups
    }

    /// The expression that gives an index its value, unless a loop does.
    pub fn lookup_of(&self, symbol: &Symbol) -> Option<ExprId> {
        self.lookups.iter().find(|lookup| lookup.symbol.id() == symbol.id()).map(|lookup| lookup.value)
    }

    pub fn dtype(&self, id: ExprId) -> DType {
        self.nodes[id.index()].dtype
    }

    /// The ids of the loop indices on which an expression depends, also through lookups, in rising order.
    pub fn free_indices(&self, id: ExprId) -> &[u32] {
        &self.nodes[id.index()].free
    }

    pub fn depends_on(&self, id: ExprId, index: &Symbol) -> bool {
        self.free_indices(id).contains(&index.id())
    }

    /// As [`Exprs::free_indices`], for a dim.
    pub fn indices_of(&self, dim: &Dim) -> Vec<u32> {
        let indices = dim.symbols().filter(|symbol| matches!(symbol.kind, SymbolKind::Index { .. }));
        let through = |symbol: &Symbol| match self.lookup_of(symbol) {
            Some(value) => self.free_indices(value).to_vec(),
            None => vec![symbol.id()],
        };
        indices.flat_map(through).sorted().dedup().collect()
    }

    /// The change in a dim per unit of a loop index, if it is linear in it and no lookup interferes.
    pub fn stride(&self, dim: &Dim, index: &Symbol) -> Option<Dim> {
        let varies = |lookup: &Lookup| self.depends_on(lookup.value, index) && dim.mentions(&lookup.symbol);
        if self.lookups.iter().any(varies) { None } else { dim.stride(index) }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (ExprId, &Expr)> {
        self.nodes.iter().enumerate().map(|(index, entry)| (ExprId(index as u32), &entry.expr))
    }

    /// The roots and all that they use, also through lookups, in rising order.
    pub fn reachable(&self, roots: impl IntoIterator<Item = ExprId>) -> Vec<ExprId> {
        let mut used = vec![false; self.nodes.len()];
        roots.into_iter().for_each(|root| used[root.index()] = true);
        for (id, expr) in self.iter().rev() {
            if used[id.index()] {
                let looked_up = expr.dims().into_iter().flat_map(|dim| self.lookups_in(dim));
                looked_up.chain(expr.operands().iter().copied()).for_each(|operand| used[operand.index()] = true);
            }
        }
        self.iter().map(|(id, _)| id).filter(|id| used[id.index()]).collect()
    }

    /// The expressions that a dim's lookups take their values from.
    pub fn lookups_in(&self, dim: &Dim) -> Vec<ExprId> {
        self.lookups.iter().filter(|lookup| dim.mentions(&lookup.symbol)).map(|lookup| lookup.value).collect()
    }

    /// The loads that an expression makes.
    pub fn loads(&self, root: ExprId) -> impl Iterator<Item = (ExprId, &Load)> {
        self.reachable([root]).into_iter().filter_map(|id| match &self[id] {
            Expr::Load(load) => Some((id, load)),
            _ => None,
        })
    }
}

impl Expr {
    pub fn operands(&self) -> &[ExprId] {
        match self {
            Expr::Apply(_, operands) => operands,
            Expr::Reduce { body, .. } => std::slice::from_ref(body),
            Expr::Constant(_) | Expr::Index(_) | Expr::Inside(_) | Expr::Load(_) | Expr::Result => &[],
        }
    }

    /// Positions and guards, but not extents.
    pub fn dims(&self) -> Vec<&Dim> {
        match self {
            Expr::Index(dim) => vec![dim],
            Expr::Inside(guards) => guards.iter().collect(),
            Expr::Load(load) => [&load.offset].into_iter().chain(&load.guards).collect(),
            Expr::Constant(_) | Expr::Apply(..) | Expr::Reduce { .. } | Expr::Result => vec![],
        }
    }
}

impl Index<ExprId> for Exprs {
    type Output = Expr;

    fn index(&self, id: ExprId) -> &Expr {
        &self.nodes[id.index()].expr
    }
}

impl PartialEq for Exprs {
    fn eq(&self, other: &Exprs) -> bool {
        (&self.nodes, &self.lookups) == (&other.nodes, &other.lookups)
    }
}

impl Eq for Exprs {}

impl Hash for Exprs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.nodes, &self.lookups).hash(state);
    }
}
