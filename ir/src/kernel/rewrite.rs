//! Changing the dims of a whole kernel.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{Expr, ExprId, Exprs, Family, Kernel, Load, Lookup, Rhs};
use crate::dim::{Atom, Substitution};
use crate::{DType, Dim, Scalar, ScalarOp, Symbol, SymbolKind};

/// Everything in a family that a rewrite may change.
pub(super) struct Parts<'a> {
    /// Lists of loops, which may be split and merged.
    pub nests: Vec<&'a mut Vec<Symbol>>,
    pub singles: Vec<&'a mut Symbol>,
    pub exprs: Vec<&'a mut ExprId>,
}

impl Family {
    pub(super) fn parts(&mut self) -> Parts<'_> {
        let (nests, singles, exprs) = match self {
            Family::Loops(f) => (vec![&mut f.outer, &mut f.ordered, &mut f.inner], vec![], vec![]),
            Family::Product(f) => {
                let mut exprs = vec![&mut f.lhs];
                if let Rhs::Computed(rhs) = &mut f.rhs {
                    exprs.push(rhs);
                }
                exprs.extend(f.group.iter_mut().flat_map(|group| [&mut group.matrix, &mut group.rows]));
                (vec![&mut f.batch, &mut f.rows, &mut f.depth], vec![&mut f.column], exprs)
            }
            Family::Winograd(f) => {
                let result = [&mut f.image, &mut f.y, &mut f.x, &mut f.column];
                let input = [&mut f.input_y, &mut f.input_x, &mut f.channel];
                (vec![], result.into_iter().chain(input).collect(), vec![&mut f.input, &mut f.direct])
            }
            Family::Attention(f) => {
                let exprs = [&mut f.q, &mut f.k, &mut f.v, &mut f.score].into_iter().chain(&mut f.ruled_out);
                let earlier = f.earlier.iter_mut().flat_map(|e| [&mut e.sum, &mut e.greatest, &mut e.total]);
                let singles = [&mut f.query, &mut f.key, &mut f.depth, &mut f.column].into_iter();
                (vec![&mut f.batch], singles.chain(&mut f.state_column).collect(), exprs.chain(earlier).collect())
            }
            Family::Sort(f) => (vec![&mut f.rows], vec![&mut f.position, &mut f.rank], vec![&mut f.key]),
        };
        Parts { nests, singles, exprs }
    }
}

impl Kernel {
    /// Rewrites every position with `dim`, and replaces every index by the indices that `index` gives for it; by
    /// exactly one, unless it is in a nest. Dead expressions are dropped.
    pub(super) fn rewritten(&self, dim: impl FnMut(&Dim) -> Dim, index: impl FnMut(&Symbol) -> Vec<Symbol>) -> Kernel {
        self.rebuilt(dim, index, |_, constant| Expr::Constant(constant))
    }

    fn rebuilt(
        &self,
        mut dim: impl FnMut(&Dim) -> Dim,
        mut index: impl FnMut(&Symbol) -> Vec<Symbol>,
        mut constant: impl FnMut(&mut Exprs, Scalar) -> Expr,
    ) -> Kernel {
        let mut exprs = Exprs::default();
        exprs.next_index = self.exprs.next_index;
        let mut new: HashMap<ExprId, ExprId> = HashMap::new();
        for id in self.live() {
            let expr = match &self.exprs[id] {
                Expr::Index(position) => Expr::Index(dim(position)),
                Expr::Inside(guards) => Expr::Inside(guards.iter().map(&mut dim).collect()),
                Expr::Load(Load { source, offset, guards }) => Expr::Load(Load {
                    source: *source,
                    offset: dim(offset),
                    guards: guards.iter().map(&mut dim).collect(),
                }),
                Expr::Apply(op, operands) => Expr::Apply(*op, operands.iter().map(|operand| new[operand]).collect()),
                Expr::Reduce { reducer, over, body } => Expr::Reduce {
                    reducer: *reducer,
                    over: over.iter().flat_map(&mut index).collect(),
                    body: new[body],
                },
                Expr::Constant(value) => constant(&mut exprs, *value),
                Expr::Result => Expr::Result,
            };
            let value = exprs.add(expr, self.exprs.dtype(id));
            new.insert(id, value);
            for lookup in self.exprs.lookups().iter().filter(|lookup| lookup.value == id) {
                exprs.define(Lookup { symbol: index(&lookup.symbol).remove(0), value });
            }
        }

        let (mut family, mut store) = (self.family.clone(), self.store.clone());
        let parts = family.parts();
        parts.nests.into_iter().for_each(|nest| *nest = nest.iter().flat_map(&mut index).collect());
        parts.singles.into_iter().for_each(|single| *single = index(single).remove(0));
        parts.exprs.into_iter().chain([&mut store.value]).chain(&mut store.when).for_each(|id| *id = new[id]);
        store.offset = dim(&store.offset);
        Kernel { reads: self.reads.clone(), arguments: self.arguments, family, exprs, store }
    }

    /// Every list of loops: the family's, then those of reductions.
    pub(super) fn nests(&self) -> Vec<Vec<Symbol>> {
        let mut nests: Vec<_> = self.family.clone().parts().nests.into_iter().map(std::mem::take).collect();
        nests.extend(self.exprs.iter().filter_map(|(_, expr)| match expr {
            Expr::Reduce { over, .. } => Some(over.clone()),
            _ => None,
        }));
        nests
    }

    /// The index of every loop.
    pub fn loops(&self) -> Vec<Symbol> {
        let mut family = self.family.clone();
        let singles = family.parts().singles.into_iter().map(|single| single.clone());
        self.nests().into_iter().flatten().chain(singles).collect()
    }

    /// Every position and guard.
    pub(super) fn dims(&self) -> impl Iterator<Item = &Dim> {
        self.exprs.iter().flat_map(|(_, expr)| expr.dims()).chain([&self.store.offset])
    }

    /// Passes some of the `F32` and `I32` constants as further arguments, whose values it appends. `is_passed` gets the
    /// position of each such constant among them.
    pub fn with_constants_passed(&self, arguments: &mut Vec<Dim>, is_passed: impl Fn(usize, Scalar) -> bool) -> Kernel {
        let mut positions = 0..;
        let kernel = self.rebuilt(
            Dim::clone,
            |index| vec![index.clone()],
            |exprs, value| {
                let may_pass = matches!(value.dtype(), DType::F32 | DType::I32);
                if !may_pass || !positions.next().is_some_and(|position| is_passed(position, value)) {
                    return Expr::Constant(value);
                }
                arguments.push(Dim::new(value.bits() as i64));
                let wide = exprs.position(&Symbol::argument(arguments.len() as u32 - 1).into());
                Expr::Apply(ScalarOp::Bitcast(value.dtype()), vec![exprs.apply(ScalarOp::Cast(DType::U32), &[wide])])
            },
        );
        Kernel { arguments: arguments.len(), ..kernel }
    }

    /// The kernel in terms of [`Symbol::argument`]s rather than the model's dims, and the value of each argument.
    ///
    /// Layers that differ only in their weights and in the names of their sizes come out equal, and so do kernels that
    /// differ only in where in a buffer they start, like the steps of an unrolled loop.
    pub fn with_arguments(&self) -> (Kernel, Vec<Dim>) {
        let mut arguments: Vec<Dim> = vec![];
        let mut argument = |atom: &Atom| {
            let (value, range) = (Dim::from(atom.clone()), atom.range());
            let position = arguments.iter().position(|known| *known == value).unwrap_or(arguments.len());
            if position == arguments.len() {
                arguments.push(value);
            }
            let [min, max] = [range.min, range.max].map(|bound| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
            Dim::from(Symbol::argument(position as u32).within(min, max))
        };

        let looked_up = self.exprs.lookups().iter().map(|lookup| lookup.symbol.clone());
        let mut indices: HashMap<u32, Symbol> = HashMap::new();
        for index in self.loops().into_iter().chain(looked_up) {
            let extent = Substitution::new(|atom: &Atom| Some(argument(atom))).apply(index.extent());
            indices.insert(index.id(), Symbol::index(index.id(), extent));
        }

        let mut substitution = Substitution::new(|atom: &Atom| match atom.as_symbol().map(|symbol| &symbol.kind) {
            Some(SymbolKind::Index { id, .. }) => Some(Dim::from(&indices[id])),
            _ => (!atom.has_index()).then(|| argument(atom)),
        });
        let kernel = self.rewritten(|dim| substitution.apply(dim), |index| vec![indices[&index.id()].clone()]);

        let loads =
            kernel.exprs.iter().filter_map(|(_, expr)| if let Expr::Load(load) = expr { Some(load) } else { None });
        let only_loads = loads
            .into_group_map_by(|load| load.source)
            .into_values()
            .filter_map(|loads| loads.into_iter().exactly_one().ok());
        let mut offsets: HashSet<&Dim> =
            only_loads.filter(|load| load.guards.is_empty()).map(|load| &load.offset).collect();
        offsets.insert(&kernel.store.offset);
        let mut moved: HashMap<Dim, Dim> = HashMap::new();
        let with_start = |dim: &Dim| {
            if dim.constant_term() == 0 || !offsets.contains(dim) {
                return dim.clone();
            }
            let with_argument = || {
                arguments.push(dim.constant_term().into());
                dim - dim.constant_term() + Symbol::argument(arguments.len() as u32 - 1)
            };
            moved.entry(dim.clone()).or_insert_with(with_argument).clone()
        };
        let kernel = kernel.rewritten(with_start, |index| vec![index.clone()]);
        (Kernel { arguments: arguments.len(), ..kernel }, arguments)
    }
}
