//! Shares the iterations of a nest among threads, so that neighbours touch neighbouring memory.

use std::ops::Range;

use onrush_ir::kernel::{Expr, ExprId, Kernel, instructions, iterations};
use onrush_ir::{Dim, Symbol};

use crate::cuda::ACCESS_BYTES;
use crate::element::{Run, Scope, alignment};
use crate::mlir::Value;

/// Beyond so many instructions for an element, wider accesses gain nothing and only multiply the code.
const MOST_INSTRUCTIONS: u32 = 128;

/// The nest counts as one loop. Threads take it a vector at a time where that is aligned, and otherwise an element.
pub struct Sweep {
    nest: Vec<Symbol>,
    pub lanes: usize,
    /// Of all the accesses that move with the innermost loop.
    offsets: Vec<Dim>,
}

/// Gives the next state, from a scope, its lanes and the state so far.
type Round<'a, 'b> = dyn Fn(&Scope<'_, 'b>, usize, &[Value<'b>]) -> Vec<Value<'b>> + 'a;

impl Sweep {
    /// For computing an expression.
    pub fn reading(kernel: &Kernel, nest: &[Symbol], root: ExprId) -> Sweep {
        Sweep::new(kernel, nest, vec![root], None)
    }

    /// For computing and writing the kernel's result.
    pub fn storing(kernel: &Kernel, nest: &[Symbol]) -> Sweep {
        let store = &kernel.store;
        let roots = kernel.exprs.lookups_in(&store.offset).into_iter().chain([store.value]).chain(store.when);
        Sweep::new(kernel, nest, roots.collect(), Some(&store.offset))
    }

    fn new(kernel: &Kernel, nest: &[Symbol], roots: Vec<ExprId>, stored: Option<&Dim>) -> Sweep {
        let mut sweep = Sweep { nest: nest.to_vec(), lanes: 1, offsets: stored.into_iter().cloned().collect() };
        let (exprs, Some(last)) = (&kernel.exprs, nest.last()) else { return sweep };
        let mut is_masked = stored.and(kernel.store.when).is_some_and(|when| exprs.depends_on(when, last));
        let (mut widest, mut cost) = (stored.map_or(1, |_| kernel.written().size()), 0);
        for id in exprs.reachable(roots).into_iter().filter(|&id| exprs.depends_on(id, last)) {
            match &exprs[id] {
                Expr::Load(load) => {
                    is_masked |= load.guards.iter().any(|guard| exprs.indices_of(guard).contains(&last.id()));
                    widest = widest.max(exprs.dtype(id).size());
                    sweep.offsets.push(load.offset.clone());
                }
                Expr::Apply(op, _) => cost += instructions(*op),
                _ => {}
            }
        }
        // If lanes had to make accesses of their own, those of a warp would no longer be neighbours.
        let suits = |&lanes: &usize| {
            let divides =
                |extent: i64| if nest.len() == 1 { extent >= lanes as i64 } else { extent % lanes as i64 == 0 };
            let is_aligned = sweep.offsets.iter().all(|offset| alignment(exprs, offset, last, lanes).is_some());
            let fits = lanes * widest <= ACCESS_BYTES && cost * lanes as u32 <= 4 * MOST_INSTRUCTIONS;
            fits && is_aligned && last.extent().known().is_none_or(divides)
        };
        if !is_masked && !sweep.offsets.is_empty() && cost <= MOST_INSTRUCTIONS {
            sweep.lanes = [16, 8, 4, 2].into_iter().find(suits).unwrap_or(1);
        }
        sweep
    }

    pub fn iterations(&self) -> Dim {
        iterations(&self.nest)
    }

    /// Runs the part of a range that falls to one of `size` threads, and threads a state through the body, which is
    /// told its lanes. The range starts at a multiple of the lanes, and ends at one or with the nest.
    pub fn fold<'b>(
        &self,
        scope: &Scope<'_, 'b>,
        range: Range<Value<'b>>,
        [member, size]: [Value<'b>; 2],
        state: &[Value<'b>],
        body: &Round<'_, 'b>,
    ) -> Vec<Value<'b>> {
        let (b, lanes, counter) = (scope.builder(), self.lanes, scope.counter(&self.iterations()));
        let [start, end, member, size] = [range.start, range.end, member, size].map(|value| value.cast(counter));
        let singly = |start: Value<'b>, state: &[Value<'b>]| {
            b.fold_by(start + member..end, size, state, |at, state| body(&scope.in_iteration(&self.nest, at), 1, state))
        };
        let Some((last, outer)) = self.nest.split_last().filter(|_| lanes > 1) else { return singly(start, state) };

        let (is_aligned, is_even) =
            (scope.is_aligned(&self.offsets, last, lanes), scope.is_multiple(last.extent(), lanes));
        let is_wide = if outer.is_empty() { is_aligned } else { is_aligned & is_even };
        let cut = is_wide.select(end & -(lanes as i32), start);
        let state = b.fold_by(start + member * lanes..cut, size * lanes, state, |at, state| {
            let position = at.delinearize(&scope.extents(&self.nest));
            body(
                &scope.with_all(outer, &position).across(last, Run::aligned(position[outer.len()], lanes)),
                lanes,
                state,
            )
        });
        if (is_aligned & is_even).known() == Some(1) { state } else { singly(cut, &state) }
    }
}
