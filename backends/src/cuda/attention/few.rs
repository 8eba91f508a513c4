//! One query, whose time goes into reading the keys and values once.
//!
//! ```text
//! for each round of keys        a warp; skipped if the mask rules out all of them
//!     for a few keys            a team of its lanes, which lie along the depth and then along the columns
//!         score, weigh, and add the value to the team's own sums
//! merge the teams by shuffles, and the warps through shared memory
//! ```

use onrush_ir::kernel::{Attention, ExprId, Kernel};
use onrush_ir::{DType, Dim, Symbol};

use super::softmax::{Running, absent, greater, skipping};
use super::{THREADS, WARPS};
use crate::cuda::call::Array;
use crate::cuda::{ACCESS_BYTES, Call, Shared, WARP};
use crate::element::{Run, Scope, offsets, softmax};
use crate::mlir::Value;

/// A thread has the loads of so many elements of keys in flight, and as many of values, to hide the latency of memory.
const ELEMENTS_AT_ONCE: usize = 32;

pub struct Few<'k> {
    attention: &'k Attention,
    /// The elements that a thread loads at once, and the threads of a team.
    lanes: usize,
    team: usize,
    /// For each warp: its greatest score and its total, and its sums.
    statistics: Array,
    sums: Array,
    shared: Shared,
}

/// The sums lie lane by lane, so far apart that neither neighbouring threads nor neighbouring columns share a bank.
fn pitch(lanes: usize) -> usize {
    WARP + WARP / lanes
}

impl<'k> Few<'k> {
    pub fn new(kernel: &Kernel, attention: &'k Attention) -> Self {
        let sizes = [attention.depth.extent(), attention.column.extent()];
        let loads = [attention.k, attention.v].into_iter().flat_map(|root| kernel.exprs.loads(root));
        let widest = loads.map(|(id, _)| kernel.exprs.dtype(id).size()).max().unwrap_or(4);
        let divides = |lanes: usize| sizes.iter().all(|size| size.exact_div(lanes as i64).is_some());
        let lanes = [8, 4, 2].into_iter().find(|&lanes| lanes * widest <= ACCESS_BYTES && divides(lanes)).unwrap_or(1);
        let longest = sizes[0].range().max.max(sizes[1].range().max).clamp(1, (WARP * lanes) as i128) as usize;
        let (team, mut shared) = (longest.div_ceil(lanes).next_power_of_two(), Shared::default());
        let (statistics, sums) =
            (shared.add(DType::F32, WARPS * 2), shared.add(DType::F32, WARPS * lanes * pitch(lanes)));
        Self { attention, lanes, team, statistics, sums, shared }
    }

    /// The columns of one block.
    fn width(&self) -> usize {
        self.team * self.lanes
    }

    pub fn grid(&self) -> [Dim; 2] {
        [self.attention.query.extent().clone(), self.attention.column.extent().ceil_div(self.width() as i64)]
    }

    pub fn shared_bytes(&self) -> usize {
        self.shared.bytes
    }

    /// A thread's elements of an operand, from `first` on. Beyond the end, the last ones stand in.
    fn elements<'b>(&self, scope: &Scope<'_, 'b>, operand: ExprId, index: &Symbol, first: Value<'b>) -> Value<'b> {
        let first = first.min(scope.extent(index).cast(first.dtype()) - self.lanes);
        let along = |run: Run<'b>| vec![scope.across(index, run).value(operand).splat(self.lanes)];
        if self.lanes == 1 {
            return along(Run::single(first))[0];
        }
        let is_aligned = scope.is_aligned(&offsets(scope.kernel(), operand), index, self.lanes);
        scope.builder().choose(
            is_aligned,
            || along(Run::aligned(first, self.lanes)),
            || along(Run::full(first, self.lanes)),
        )[0]
    }

    /// The products of the query and some keys, in every thread of the team.
    fn products<'b>(&self, query: &Scope<'_, 'b>, keys: &[Scope<'_, 'b>], member: Value<'b>) -> Vec<Value<'b>> {
        let (b, Attention { depth, q, k, .. }) = (query.builder(), self.attention);
        let (end, zero) = (query.count(depth.extent()), b.zero(DType::F32, 1));
        let parts = b.fold(b.zero(end.dtype(), 1)..end, self.width(), &vec![zero; keys.len()], |start, so_far| {
            let first = start + member.cast(end.dtype()) * self.lanes;
            let q = b.hoisted(&[first], || self.elements(query, *q, depth, first));
            let add = |(key, &so_far): (&Scope<'_, 'b>, &Value<'b>)| {
                let k = self.elements(key, *k, depth, first);
                let sum = (0..self.lanes).fold(so_far, |sum, lane| q.lane(lane).mul_add(k.lane(lane), sum));
                first.below(end).select(sum, so_far)
            };
            keys.iter().zip(so_far).map(add).collect()
        });
        parts.into_iter().map(|part| part.across_lanes(1..self.team, |x, y| x + y)).collect()
    }

    /// What a team makes of its share of the keys.
    fn pass<'b>(&self, call: &Call<'_, 'b>, scope: &Scope<'_, 'b>, may_skip: Value<'b>) -> Vec<Value<'b>> {
        let (b, Attention { key, column, v, score, ruled_out, .. }) = (scope.builder(), self.attention);
        let (end, teams, member) = (scope.count(key.extent()), WARP / self.team, call.thread % self.team);
        let [warp, team] = [call.thread / WARP, call.thread % WARP / self.team].map(|value| value.cast(end.dtype()));
        let first_column = (call.block[2] * self.width() + member * self.lanes).cast(scope.counter(column.extent()));
        let turns = ELEMENTS_AT_ONCE / self.lanes.max(4);
        let round = teams * turns;
        b.fold(warp * round..end, WARPS * round, &Running::new(b, self.lanes).values(), |start, state| {
            let places: Vec<Value> = (0..turns).map(|turn| start + team + turn * teams).collect();
            let keys = || places.iter().map(|place| scope.with(key, place.pinned().min(end - 1))).collect::<Vec<_>>();
            let attend = || {
                let (keys, mut running) = (keys(), Running::of(state));
                let values: Vec<Value> = keys.iter().map(|key| self.elements(key, *v, column, first_column)).collect();
                let products = self.products(scope, &keys, member);
                let scored = |turn: usize| keys[turn].with_result(products[turn]).value(*score);
                let scores = (0..turns).map(|turn| places[turn].below(end).select(scored(turn), absent(b)));
                let weights = running.weigh(self.attention, &scores.collect::<Vec<_>>(), 0..0);
                for turn in 0..turns {
                    for (lane, sum) in running.sums.iter_mut().enumerate() {
                        *sum =
                            places[turn].below(end).select(weights[turn].mul_add(values[turn].lane(lane), *sum), *sum);
                    }
                }
                running.values()
            };
            let Some(ruled_out) = ruled_out else { return attend() };
            let is_live = keys().iter().fold(!may_skip, |is_live, key| is_live | !key.value(*ruled_out));
            b.choose(is_live.in_any_lane(), attend, || state.to_vec())
        })
    }

    pub fn emit<'b>(&self, call: &Call<'_, 'b>) {
        let (b, attention) = (call.scope.builder(), self.attention);
        let scope = call.scope.with(&attention.query, call.block[1]);
        let has_key =
            |found: &[Value<'b>]| (Running::of(found).has_key() | softmax::had_key(&scope, attention)).in_any_thread();
        let start = Running::new(b, self.lanes).values();
        let own = Running::of(&skipping(attention, &start, |may_skip| self.pass(call, &scope, may_skip), has_key));

        let (warp, lane, others) = (call.thread / WARP, call.thread % WARP, self.team..WARP);
        let own = own.raised(attention, own.greatest.across_lanes(others.clone(), greater));
        let [total, sums] =
            [own.total, b.vector(&own.sums)].map(|part| part.across_lanes(others.clone(), |x, y| x + y));
        let (statistics, all_sums) = (call.shared(&self.statistics), call.shared(&self.sums));
        statistics.at(warp * 2).store_if(b.vector(&[own.greatest, total]), Some(lane.equals(0)));
        let (lanes, pitch) = (self.lanes, pitch(self.lanes));
        let own_sums = all_sums.at(warp * (lanes * pitch) + lane);
        b.when(lane.below(self.team), || (0..lanes).for_each(|at| own_sums.plus(at * pitch).store(sums.lane(at))));
        b.barrier();

        let first = call.block[2].cast(DType::I64) * self.width();
        let count = (scope.extent(&attention.column) - first).min(self.width()).cast(DType::I32);
        b.for_each(call.thread..count, THREADS, |at| {
            let of_warp = |warp: usize| {
                let (both, sum) = (
                    statistics.plus(warp * 2).load(2),
                    all_sums.at(at % lanes * pitch + at / lanes).plus(warp * lanes * pitch).load(1),
                );
                Running { greatest: both.lane(0), total: both.lane(1), sums: vec![sum] }
            };
            let column = first + at.cast(DType::I64);
            let parts: Vec<Running> =
                (0..WARPS).map(of_warp).chain(Running::earlier(&scope, attention, &[column])).collect();
            let all = Running::merged(attention, &parts);
            scope.with(attention.stored_column(), column).with_result(all.results(&scope, attention)[0]).store();
            if attention.state_column.is_some() {
                b.when(column.equals(0), || softmax::store_statistics(&scope, attention, [all.greatest, all.total]));
            }
        });
    }
}
