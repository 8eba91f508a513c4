//! Filling the tables of a plan: its dims and buffers, and the kernels and weights that all plans share.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use onrush_ir::artifact::{self, Buffer, BufferId, DimExpr, DimId, Place, Plan, SlotId, VariableId, WeightId};
use onrush_ir::dim::{Atom, AtomKind};
use onrush_ir::kernel::{Kernel, Launch, Lists};
use onrush_ir::{Condition, DType, Dim, Scalar, Symbol, SymbolKind, Weight};

use super::compress::Compressed;
use crate::Settings;

/// What the plans of one model share.
pub(super) struct Shared<'a> {
    pub settings: &'a Settings,
    pub schedule: &'a dyn Fn(&Kernel) -> Launch,
    /// Both in the order of first use.
    pub kernels: IndexMap<Kernel, Launch>,
    pub weights: IndexSet<Weight>,
    /// For each kernel with all its constants passed, the constants of the first that was like it.
    pub first_constants: HashMap<Kernel, Vec<Dim>>,
    /// The panels of each sparse matrix.
    pub listed: HashMap<Weight, (Lists, Vec<Weight>)>,
    /// Each piece of one, for a GPU.
    pub compressed: HashMap<Weight, Compressed>,
}

impl Shared<'_> {
    /// The form of a kernel that the most others can share, and its arguments. A constant becomes an argument once it
    /// has been seen to differ, as the scales of a quantised model do from layer to layer.
    pub fn generalized(&mut self, kernel: &Kernel) -> (Kernel, Vec<Dim>) {
        let (kernel, mut arguments) = kernel.with_arguments();
        let mut all = arguments.clone();
        let outline = kernel.with_constants_passed(&mut all, |_, _| true);
        let first = self.first_constants.entry(outline).or_insert_with(|| all.split_off(arguments.len()));
        let differs =
            |position: usize, value: Scalar| first.get(position).is_none_or(|first| *first != value.bits() as i64);
        (kernel.with_constants_passed(&mut arguments, differs), arguments)
    }

    pub fn weight(&mut self, weight: &Weight) -> WeightId {
        WeightId(self.weights.insert_full(weight.clone()).0 as u32)
    }
}

pub(super) struct PlanBuilder<'a, 'b> {
    pub shared: &'a mut Shared<'b>,
    pub plan: Plan,
    /// The buffers of the states that lie in a file.
    pub spilled: Vec<BufferId>,
    dims: HashMap<Dim, DimId>,
    exprs: HashMap<DimExpr, DimId>,
    weights: HashMap<WeightId, BufferId>,
}

impl<'a, 'b> PlanBuilder<'a, 'b> {
    pub fn new(shared: &'a mut Shared<'b>) -> Self {
        Self {
            shared,
            plan: Plan::default(),
            spilled: vec![],
            dims: HashMap::new(),
            exprs: HashMap::new(),
            weights: HashMap::new(),
        }
    }

    pub fn buffer(&mut self, dtype: DType, place: Place) -> BufferId {
        self.plan.buffers.push(Buffer { dtype, place });
        BufferId(self.plan.buffers.len() as u32 - 1)
    }

    /// A buffer with a slot of its own, until the memory plan finds it one to share.
    pub fn temporary(&mut self, dtype: DType) -> BufferId {
        self.plan.slots += 1;
        self.buffer(dtype, Place::Slot(SlotId(self.plan.slots - 1)))
    }

    pub fn weight(&mut self, weight: &Weight) -> BufferId {
        let id = self.shared.weight(weight);
        if !self.weights.contains_key(&id) {
            let buffer = self.buffer(weight.dtype(), Place::Weight(id));
            self.weights.insert(id, buffer);
        }
        self.weights[&id]
    }

    pub fn variable(&mut self, symbol: &Symbol) -> VariableId {
        let SymbolKind::Variable(id) = symbol.kind else { unreachable!("{} is not a variable", symbol.name) };
        self.plan.variables = self.plan.variables.max(id + 1);
        if self.shared.settings.streams {
            // Every variable starts as 0.
            self.plan.variable_ranges.resize(self.plan.variables as usize, (0, 0));
            let (min, max) = &mut self.plan.variable_ranges[id as usize];
            (*min, *max) = (symbol.min.min(*min), symbol.max.max(*max));
        }
        VariableId(id)
    }

    pub fn condition(&mut self, condition: &Condition) -> artifact::Condition<DimId> {
        condition.map(&mut |dim| self.dim(dim))
    }

    pub fn dim(&mut self, dim: &Dim) -> DimId {
        if let Some(&id) = self.dims.get(dim) {
            return id;
        }
        let id = if let Some(atom) = dim.as_atom() { self.atom(atom) } else { self.polynomial(dim) };
        self.dims.insert(dim.clone(), id);
        id
    }

    fn polynomial(&mut self, dim: &Dim) -> DimId {
        let mut terms = vec![];
        for term in dim.all_terms() {
            let mut factors: Vec<Dim> = term.factors.into_iter().map(Dim::from).collect();
            terms.push(match factors.is_empty() {
                true => self.expr(DimExpr::Constant(term.coefficient)),
                false => {
                    factors.extend((term.coefficient != 1).then(|| Dim::new(term.coefficient)));
                    self.fold(&factors, |plan, a, b| plan.expr(DimExpr::Mul(a, b)))
                }
            });
        }
        let sum = terms.into_iter().reduce(|a, b| self.expr(DimExpr::Add(a, b)));
        sum.unwrap_or_else(|| self.expr(DimExpr::Constant(0)))
    }

    fn atom(&mut self, atom: &Atom) -> DimId {
        let expr = match atom.kind() {
            AtomKind::Symbol(symbol) => match symbol.kind {
                SymbolKind::Axis { input, axis } => DimExpr::Axis { input, axis },
                SymbolKind::Given { input } => DimExpr::Given { input },
                _ => DimExpr::Variable(self.variable(symbol)),
            },
            AtomKind::Div(a, b) => DimExpr::Div(self.dim(a), self.dim(b)),
            AtomKind::Mod(a, b) => return self.dim(&(a - a.floor_div(b) * b)),
            AtomKind::Min(all) => return self.fold(all, |plan, a, b| plan.expr(DimExpr::Min(a, b))),
            AtomKind::Max(all) => return self.fold(all, |plan, a, b| plan.expr(DimExpr::Max(a, b))),
            AtomKind::Broadcast(all) => {
                return self.fold(all, |plan, a, b| {
                    let minus_one = plan.expr(DimExpr::Constant(-1));
                    let excess = plan.expr(DimExpr::Add(a, minus_one));
                    plan.expr(DimExpr::IfZero(excess, b, a))
                });
            }
            AtomKind::IfZero(test, then, otherwise) => {
                DimExpr::IfZero(self.dim(test), self.dim(then), self.dim(otherwise))
            }
        };
        self.expr(expr)
    }

    fn fold(&mut self, all: &[Dim], combine: impl Fn(&mut Self, DimId, DimId) -> DimId) -> DimId {
        let ids: Vec<DimId> = all.iter().map(|dim| self.dim(dim)).collect();
        ids.into_iter().reduce(|a, b| combine(self, a, b)).expect("there is an operand")
    }

    fn expr(&mut self, expr: DimExpr) -> DimId {
        *self.exprs.entry(expr).or_insert_with(|| {
            self.plan.dims.push(expr);
            DimId(self.plan.dims.len() as u32 - 1)
        })
    }
}
