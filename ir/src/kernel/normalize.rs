//! Reshaping a kernel's loops to suit its offsets.
//!
//! A view that splits an axis leaves a quotient and a remainder of a loop's index in an offset. Splitting the loop the
//! same way makes the offset linear again. Then neighbouring loops that every offset treats as one are merged, which
//! gives vectors and tiles longer runs.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;

use super::{Expr, Kernel, Load};
use crate::dim::AtomKind;
use crate::{Dim, Symbol};

/// An innermost loop shorter than this would waste most of each vector, which costs more than a gather.
const SHORTEST_INNERMOST_SPLIT: i64 = 8;

impl Kernel {
    /// The same kernel with as few divisions, and then as few loops, as splitting and merging can leave. The order of
    /// iterations stays, except within a reduction.
    pub fn normalized(&self) -> Kernel {
        let mut kernel = self.rewritten(Dim::clone, |index| match self.is_in_nest(index) && *index.extent() == 1 {
            true => vec![],
            false => vec![index.clone()],
        });
        // Each split removes a division, but may uncover another.
        for _ in 0..16 {
            let Some((index, factor, rest)) = kernel.find_split() else { break };
            let (high, low) = (kernel.exprs.fresh_index(rest), kernel.exprs.fresh_index(&factor));
            let value = Dim::from(&high) * &factor + &low;
            kernel = kernel.replace(&[(index, value, vec![high, low])]);
        }
        kernel = kernel.with_reductions_in_order();
        while let Some((outer, inner)) = kernel.find_merge() {
            let both = kernel.exprs.fresh_index(outer.extent() * inner.extent());
            kernel = kernel.replace(&[(outer, Dim::ZERO, vec![]), (inner, Dim::from(&both), vec![both])]);
        }
        kernel
    }

    /// Sorts the loops of each reduction so that its first load goes through memory in order.
    fn with_reductions_in_order(&self) -> Kernel {
        let mut moved: HashMap<&Symbol, &Symbol> = HashMap::new();
        for (_, expr) in self.exprs.iter() {
            let Expr::Reduce { over, body, .. } = expr else { continue };
            let steps = |load: &Load| {
                let step = |index| load.offset.stride(index).filter(|stride| *stride != 0);
                over.iter()
                    .map(|index| Some(step(index)?.known().map_or(u64::MAX, i64::unsigned_abs)))
                    .collect::<Option<Vec<_>>>()
            };
            if let Some(steps) = self.exprs.loads(*body).find_map(|(_, load)| steps(load)) {
                moved.extend(
                    over.iter().zip((0..over.len()).sorted_by_key(|&at| Reverse(steps[at])).map(|at| &over[at])),
                );
            }
        }
        self.rewritten(Dim::clone, |index| vec![moved.get(index).copied().unwrap_or(index).clone()])
    }

    fn is_in_nest(&self, index: &Symbol) -> bool {
        self.nests().iter().flatten().any(|other| other == index)
    }

    /// Gives each of some indices a value in offsets, and other loops in its place.
    fn replace(&self, changes: &[(Symbol, Dim, Vec<Symbol>)]) -> Kernel {
        let change = |symbol: &Symbol| changes.iter().find(|(index, ..)| index == symbol);
        self.rewritten(
            |dim| dim.substitute(|symbol| change(symbol).map(|(_, value, _)| value.clone())),
            |index| change(index).map_or_else(|| vec![index.clone()], |(.., loops)| loops.clone()),
        )
    }

    /// An index, the extent of the inner loop to split it into, and that of the outer one.
    fn find_split(&self) -> Option<(Symbol, Dim, Dim)> {
        let nests = self.nests();
        self.dims().flat_map(Dim::atoms).find_map(|atom| {
            let (AtomKind::Div(numerator, divisor) | AtomKind::Mod(numerator, divisor)) = atom.kind() else {
                return None;
            };
            let loops = nests.iter().flat_map(|nest| nest.iter().map(move |index| (index, nest.last() == Some(index))));
            loops.filter(|(index, _)| !divisor.has_index() && numerator.mentions(index)).find_map(|(index, is_last)| {
                let factor = divisor.exact_div(numerator.stride(index).filter(|stride| !stride.has_index())?)?;
                let rest = index.extent().exact_div(&factor)?;
                let least = if is_last { SHORTEST_INNERMOST_SPLIT } else { 2 };
                let pays = factor.known().map_or(factor.range().min >= 0, |factor| factor >= least) && rest != 1;
                pays.then(|| (index.clone(), factor, rest))
            })
        })
    }

    fn find_merge(&self) -> Option<(Symbol, Symbol)> {
        let nests = self.nests();
        let mut pairs = nests.iter().flat_map(|nest| nest.windows(2));
        pairs.find(|pair| self.dims().all(|dim| runs_on(dim, pair))).map(|pair| (pair[0].clone(), pair[1].clone()))
    }

    /// Whether the store and all that it reads treat a nest as one loop. Its last index may then count through all the
    /// iterations, with the others at 0.
    pub fn stores_as_one(&self, nest: &[Symbol]) -> bool {
        let roots =
            self.exprs.lookups_in(&self.store.offset).into_iter().chain([self.store.value]).chain(self.store.when);
        let read = self.exprs.reachable(roots).into_iter().flat_map(|id| self.exprs[id].dims());
        let is_kept = |index: &Symbol| Dim::from(index).as_symbol().is_some();
        nest.iter().all(is_kept)
            && read.chain([&self.store.offset]).all(|dim| nest.windows(2).all(|pair| runs_on(dim, pair)))
    }
}

/// Whether one step of the outer of two loops moves a dim as far as a whole pass of the inner one does.
fn runs_on(dim: &Dim, pair: &[Symbol]) -> bool {
    match (dim.stride(&pair[0]), dim.stride(&pair[1])) {
        (Some(long), Some(short)) => !short.has_index() && long == short * pair[1].extent(),
        _ => false,
    }
}
