//! A team of threads takes each row: it computes the row's reductions together, one after another, and then its results.
//!
//! ```text
//! for each row                         a team
//!     for each reduction of the row    each member takes its share, and shuffles combine them
//!     for each result in the row       each member stores its share
//! ```

use onrush_ir::kernel::{Expr, ExprId, Kernel, Loops, iterations};
use onrush_ir::{DType, Dim, Reducer, Symbol};

use super::THREADS;
use super::sweep::Sweep;
use super::team::Team;
use crate::cuda::call::Array;
use crate::cuda::{Call, Schedule, Shared};
use crate::element::scattered_loads;

/// Up to so many terms, each thread is better off computing a reduction for itself: if several results share it, if its
/// terms are neighbours in memory, and otherwise, as in a window.
const FEW_SHARED_TERMS: i64 = 4;
const FEW_NEIGHBOURING_TERMS: i64 = 15;
const FEW_TERMS: i64 = 256;

/// So many results keep a GPU busy with one thread for each.
const MANY_RESULTS: i64 = 1 << 16;

/// A row with more results than this, and than its reductions have terms, is cut into parts, whose teams each repeat them.
const PART: i64 = 8192;

pub struct RowSchedule<'k> {
    rows: &'k [Symbol],
    reductions: Vec<Reduction>,
    results: Sweep,
    /// How many results a team stores, and how many teams a row has.
    part: Dim,
    parts: Dim,
    team: Team,
    shared: Shared,
}

struct Reduction {
    id: ExprId,
    reducer: Reducer,
    body: ExprId,
    terms: Sweep,
    partials: Array,
}

impl<'k> RowSchedule<'k> {
    /// `None` if no reduction is worth a team.
    pub fn new(kernel: &Kernel, loops: &'k Loops) -> Option<Self> {
        let (exprs, nest) = (&kernel.exprs, &loops.outer[..]);
        if !(loops.ordered.is_empty() && loops.inner.is_empty()) {
            return None;
        }
        // How many of the loops a reduction needs. Those that depend on the index of another have no depth.
        let depth = |id: ExprId| {
            let place = |&free: &u32| nest.iter().position(|index| index.id() == free);
            exprs.free_indices(id).iter().try_fold(0, |depth, free| Some(depth.max(place(free)? + 1)))
        };
        let all = exprs.iter().filter_map(|(id, expr)| match expr {
            Expr::Reduce { reducer, over, body } if !over.is_empty() => Some((id, depth(id)?, *reducer, over, *body)),
            _ => None,
        });
        let all: Vec<_> = all.collect();

        let lies_along = |over: &[Symbol], body: ExprId| {
            let scattered = |index| scattered_loads(kernel, body, index);
            nest.last().is_none_or(|last| last.extent().below(4) || scattered(&over[over.len() - 1]) < scattered(last))
        };
        let is_busy = iterations(nest).range().min >= MANY_RESULTS.into();
        let wanting = all.iter().filter_map(|&(_, depth, _, over, body)| {
            let (few, is_along) = match depth < nest.len() {
                true => (FEW_SHARED_TERMS, true),
                false if lies_along(over, body) => (FEW_NEIGHBOURING_TERMS, true),
                false => (FEW_TERMS, false),
            };
            (!iterations(over).at_most(few) && (is_along || !is_busy)).then_some((depth, is_along, over, body))
        });
        let (depth, is_along, over, body) = wanting.min_by_key(|&(depth, ..)| depth)?;

        let (rows, results) = (&nest[..depth], Sweep::storing(kernel, &nest[depth..]));
        let (terms, count) = (iterations(over), results.iterations());
        let (part, parts) = match count.at_most(&terms) || count.at_most(PART) {
            true => (count.clone(), count.if_zero(0, 1)),
            false => {
                let part = terms.max(PART).ceil_div(PART) * PART;
                (part.clone(), count.ceil_div(part))
            }
        };
        let lanes = Sweep::reading(kernel, over, body).lanes;
        let team = if is_along { Team::along(&terms.max(count.min(PART)), lanes) } else { Team::Across };

        let mut shared = Shared::default();
        let reductions = all.iter().filter(|(_, own, ..)| *own <= depth).map(|&(id, _, reducer, over, body)| {
            let partials = shared.add(exprs.dtype(id), team.partials());
            Reduction { id, reducer, body, terms: Sweep::reading(kernel, over, body), partials }
        });
        Some(Self { rows, reductions: reductions.collect(), results, part, parts, team, shared })
    }

    fn teams(&self) -> Dim {
        iterations(self.rows) * &self.parts
    }
}

impl Schedule for RowSchedule<'_> {
    fn grid(&self) -> Vec<Dim> {
        vec![self.teams().ceil_div(self.team.per_block())]
    }

    fn threads(&self) -> usize {
        THREADS
    }

    fn shared_bytes(&self) -> usize {
        self.shared.bytes
    }

    fn emit(&self, call: &Call) {
        let (b, (team, place)) = (call.scope.builder(), self.team.locate(call));
        let teams = call.scope.count(&self.teams());
        let counted = |dim: &Dim| call.scope.index(dim).cast(teams.dtype());
        let number = call.block[0].cast(teams.dtype()) * counted(&self.team.per_block()) + team.cast(teams.dtype());
        // A team beyond the last row has no work, but must still meet the others.
        let (has_work, number) = (number.below(teams), number.min(teams - 1));
        let parts = if self.parts.at_most(1) { counted(&Dim::ONE) } else { counted(&self.parts) };
        let scope = call.scope.in_iteration(self.rows, number / parts);

        for Reduction { id, reducer, body, terms, partials } in &self.reductions {
            let identity = b.constant(reducer.identity(scope.kernel().exprs.dtype(*id)));
            let range = b.int(0)..has_work.select(scope.index(&terms.iterations()), 0);
            let own = terms.fold(&scope, range, place, &[identity], &|scope, lanes, so_far| {
                let term = scope.value(*body).splat(lanes).fold_to(1, |x, y| x.binary(reducer.binary(), y));
                vec![so_far[0].binary(reducer.binary(), term)]
            });
            let all = self.team.combine(call, own[0], call.shared(partials), |x, y| x.binary(reducer.binary(), y));
            scope.define(*id, all);
        }

        let (part, count) = (scope.index(&self.part), scope.index(&self.results.iterations()));
        let start = (number % parts).cast(DType::I64) * part;
        self.results.fold(
            &scope,
            start..has_work.select((start + part).min(count), start),
            place,
            &[],
            &|scope, _, _| {
                scope.store();
                vec![]
            },
        );
    }
}
