//! Many queries, after FlashAttention-2. Each warp has 16 of the block's queries, whose scores and sums stay in registers.
//!
//! ```text
//! copy the queries, and the first tile of keys that the mask does not rule out
//! for each such tile
//!     start to copy its values
//!     scores = queries . keys; weights = exp(scores - the greatest so far); scale down what is summed so far
//!     start to copy the keys of the next
//!     sums += weights . values
//! store sums / total of the weights, by way of shared memory
//! ```

use std::ops::Range;

use onrush_ir::kernel::{Attention, Expr, ExprId, Kernel};
use onrush_ir::{DType, Dim, Gpu, ScalarOp, Symbol};

use super::cores::Cores;
use super::plain::Plain;
use super::softmax::{Running, absent, skipping};
use super::tile::Tile;
use super::{THREADS, WARPS};
use crate::cuda::{ACCESS_BYTES, Call, Shared, WARP};
use crate::element::softmax;
use crate::mlir::Value;

pub const WARP_QUERIES: usize = 16;
const QUERIES: usize = WARPS * WARP_QUERIES;

/// The sums of a wider head would not fit the registers, so it takes several blocks.
const MOST_COLUMNS: usize = 128;

/// The operands in shared memory.
pub struct Tiles {
    pub queries: Tile,
    pub keys: Tile,
    pub values: Tile,
}

/// How a warp multiplies, which decides what each of its threads holds. Matrices are lists of the thread's rows.
pub trait Engine {
    /// The thread's queries in the tile, and its keys.
    fn places<'b>(&self, call: &Call<'_, 'b>, tiles: &Tiles) -> [Vec<Value<'b>>; 2];

    /// The bits in which the lanes differ that share a query.
    fn sharing(&self) -> Range<usize>;

    fn products<'b>(&self, call: &Call<'_, 'b>, tiles: &Tiles) -> Vec<Vec<Value<'b>>>;

    /// Takes the weights before a barrier, and gives what [`Engine::add`] needs after it.
    fn hand_over<'b>(&self, call: &Call<'_, 'b>, tiles: &Tiles, weights: Vec<Vec<Value<'b>>>) -> Vec<Value<'b>>;

    fn add<'b>(&self, call: &Call<'_, 'b>, tiles: &Tiles, weights: &[Value<'b>], sums: &mut [Running<'b>]);

    /// How many of a thread's columns are neighbours. The lanes that share a query take such runs in turn.
    fn run(&self) -> usize;
}

pub struct Tiled<'k> {
    attention: &'k Attention,
    /// `q`, `k` and `v` in the type of their tiles.
    operands: [ExprId; 3],
    tiles: Tiles,
    engine: Box<dyn Engine>,
    /// This takes the place of the others at the end.
    results: Tile,
    shared_bytes: usize,
}

/// The operands as the half floats that they were widened from, if they all were.
fn halves(kernel: &Kernel, operands: [ExprId; 3]) -> Option<[ExprId; 3]> {
    let narrow = |id: ExprId| match &kernel.exprs[id] {
        Expr::Apply(ScalarOp::Cast(_), from) if kernel.exprs.dtype(from[0]).size() == 2 => Some(from[0]),
        _ => None,
    };
    let narrow = [narrow(operands[0])?, narrow(operands[1])?, narrow(operands[2])?];
    let dtypes = narrow.map(|id| kernel.exprs.dtype(id));
    (dtypes[0].is_float() && dtypes == [dtypes[0]; 3]).then_some(narrow)
}

impl<'k> Tiled<'k> {
    /// `None` unless the sizes of a head are known, and its tiles fit the shared memory.
    pub fn new(kernel: &Kernel, attention: &'k Attention, gpu: &Gpu) -> Option<Self> {
        let size = |index: &Symbol| index.extent().known().filter(|&size| size > 0).map(|size| size as usize);
        let wide = [attention.q, attention.k, attention.v];
        let operands = halves(kernel, wide).unwrap_or(wide);
        let dtype = kernel.exprs.dtype(operands[0]);
        let has_cores = dtype != DType::F32 || gpu.tf32;
        let depth = size(&attention.depth)?.next_multiple_of(2 * ACCESS_BYTES / dtype.size());
        let columns = size(&attention.column)?.min(MOST_COLUMNS).next_multiple_of(if has_cores { 16 } else { 32 });

        let with_keys = |keys: usize| {
            let (mut shared, mut afterwards) = (Shared::default(), Shared::default());
            let mut tile = |shape| Tile::new(&mut shared, dtype, shape, ACCESS_BYTES);
            let tiles =
                Tiles { queries: tile([QUERIES, depth]), keys: tile([keys, depth]), values: tile([keys, columns]) };
            let engine: Box<dyn Engine> = match has_cores {
                true => Box::new(Cores::new(dtype, kernel.written())),
                false => Box::new(Plain(Tile::new(&mut shared, DType::F32, [QUERIES, keys], 2 * ACCESS_BYTES))),
            };
            let results = Tile::new(&mut afterwards, DType::F32, [QUERIES, columns], 2 * ACCESS_BYTES);
            Tiled { attention, operands, tiles, engine, results, shared_bytes: shared.bytes.max(afterwards.bytes) }
        };
        // Scores compete with the sums for registers, and a second block on a multiprocessor hides the first one's waits.
        let most = Some(with_keys(64)).filter(|tiled| columns <= 64 && 2 * tiled.shared_bytes <= gpu.shared_bytes);
        most.into_iter().chain([32, 16].map(with_keys)).find(|tiled| tiled.shared_bytes <= gpu.shared_bytes)
    }

    pub fn grid(&self) -> [Dim; 2] {
        let Attention { query, column, .. } = self.attention;
        [query.extent().ceil_div(QUERIES as i64), column.extent().ceil_div(self.results.columns as i64)]
    }

    pub fn shared_bytes(&self) -> usize {
        self.shared_bytes
    }

    /// The block's first query, and how many it has.
    fn queries<'b>(&self, call: &Call<'_, 'b>) -> (Value<'b>, Value<'b>) {
        let end = call.scope.count(self.attention.query.extent());
        let first = call.block[1].cast(end.dtype()) * QUERIES;
        (first, (end - first).min(QUERIES).cast(DType::I32))
    }

    /// The first tile of keys from `start` on that must not be skipped. The whole block must get here.
    fn next_live<'b>(&self, call: &Call<'_, 'b>, start: Value<'b>, may_skip: Value<'b>) -> Value<'b> {
        let (b, Attention { query, key, ruled_out, .. }) = (call.scope.builder(), self.attention);
        let Some(ruled_out) = *ruled_out else { return start };
        let (keys, end, (first, count)) = (self.tiles.keys.rows, call.scope.count(key.extent()), self.queries(call));
        let count = if call.scope.kernel().exprs.depends_on(ruled_out, query) { count } else { b.int32(1) };
        let no = || vec![b.bool(false)];
        // Each thread has a key, and looks for a query that wants it. In a causal mask the last is the likeliest.
        let is_dead = |start: Value<'b>| {
            let scope = call.scope.with(key, (start + (call.thread % keys).cast(end.dtype())).min(end - 1));
            let rules_out = |row: Value<'b>| vec![scope.with(query, first + row.cast(first.dtype())).value(ruled_out)];
            let goes_on = |row: &[Value<'b>]| b.choose(row[0].at_least(0), || rules_out(row[0]), no)[0];
            let row = b.repeat_while(&[count - 1 - call.thread / keys], goes_on, |row| vec![row[0] - THREADS / keys]);
            vec![!row[0].at_least(0).in_any_thread()]
        };
        let skips = |start: &[Value<'b>]| b.choose(may_skip & start[0].below(end), || is_dead(start[0]), no)[0];
        b.repeat_while(&[start], skips, |start| vec![start[0] + keys])[0]
    }

    /// Turns the products of one tile into weights.
    fn weigh<'b>(&self, call: &Call<'_, 'b>, start: Value<'b>, rows: &mut [Running<'b>]) -> Vec<Value<'b>> {
        let (b, Attention { query, key, score, .. }) = (call.scope.builder(), self.attention);
        let (end, (first, count)) = (call.scope.count(key.extent()), self.queries(call));
        let [queries, keys] = self.engine.places(call, &self.tiles);
        let products = self.engine.products(call, &self.tiles);
        let last = (end - 1 - start).min(self.tiles.keys.rows).cast(DType::I32);
        let keys: Vec<_> = keys.iter().map(|&at| (last.at_least(at), start + at.min(last).cast(end.dtype()))).collect();
        let weights = rows.iter_mut().zip(queries).zip(products).map(|((running, row), products)| {
            let scope = call.scope.with(query, first + row.min(count - 1).cast(first.dtype()));
            let scores = keys.iter().zip(products).map(|(&(exists, at), product)| {
                exists.select(scope.with(key, at).with_result(product).value(*score), absent(b))
            });
            running.weigh(self.attention, &scores.collect::<Vec<_>>(), self.engine.sharing())
        });
        self.engine.hand_over(call, &self.tiles, weights.collect())
    }

    /// Goes through the keys. Each of the thread's queries has `stride` values in the state.
    fn pass<'b>(&self, call: &Call<'_, 'b>, state: &[Value<'b>], stride: usize, may_skip: Value<'b>) -> Vec<Value<'b>> {
        let (b, Attention { key, depth, column, .. }) = (call.scope.builder(), self.attention);
        let (end, Tiles { keys, values, .. }) = (call.scope.count(key.extent()), &self.tiles);
        let fetch_keys = |from: Value<'b>| {
            let start = self.next_live(call, from, may_skip);
            b.when(start.below(end), || keys.fill(call, [(key, start), (depth, b.int32(0))], self.operands[1]));
            start
        };
        let step = |state: &[Value<'b>]| {
            let (start, mut rows) = (state[0], state[1..].chunks(stride).map(Running::of).collect::<Vec<_>>());
            settle(call);
            values.fill(call, [(key, start), (column, call.block[2] * values.columns)], self.operands[2]);
            let weights = self.weigh(call, start, &mut rows);
            settle(call);
            let next = fetch_keys(start + keys.rows);
            self.engine.add(call, &self.tiles, &weights, &mut rows);
            [next].into_iter().chain(rows.iter().flat_map(Running::values)).collect()
        };
        let state = [&[fetch_keys(b.zero(end.dtype(), 1))], state].concat();
        b.repeat_while(&state, |state| state[0].below(end), step).split_off(1)
    }

    pub fn emit<'b>(&self, call: &Call<'_, 'b>) {
        let (b, attention @ Attention { query, depth, column, .. }) = (call.scope.builder(), self.attention);
        let (first, count) = self.queries(call);
        self.tiles.queries.fill(call, [(query, first), (depth, b.int32(0))], self.operands[0]);

        let ([rows, _], sharing, run) =
            (self.engine.places(call, &self.tiles), self.engine.sharing().end, self.engine.run());
        let one = Running::new(b, self.results.columns / sharing).values();
        let (state, stride) = (one.repeat(rows.len()), one.len());
        let scope_of = |row: Value<'b>| call.scope.with(query, first + row.pinned().min(count - 1).cast(first.dtype()));
        let has_keys = |found: &[Value<'b>]| {
            let lacks = found.chunks(stride).zip(&rows).map(|(own, &row)| {
                row.below(count) & !(Running::of(own).has_key() | softmax::had_key(&scope_of(row), attention))
            });
            !lacks.reduce(|x, y| x | y).expect("a thread has queries").in_any_thread()
        };
        let found = skipping(attention, &state, |may_skip| self.pass(call, &state, stride, may_skip), has_keys);

        settle(call);
        let (left, within) = (call.block[2] * self.results.columns, call.thread % sharing * run);
        for (own, &row) in found.chunks(stride).map(Running::of).zip(&rows) {
            let mut all = Running { total: own.total.across_lanes(1..sharing, |x, y| x + y), ..own };
            let column_of = |at: usize| left + (within + (at / run * sharing * run + at % run)).cast(left.dtype());
            let columns: Vec<Value> = (0..all.sums.len()).map(column_of).collect();
            if let Some(earlier) = Running::earlier(&scope_of(row), attention, &columns) {
                all = Running::merged(attention, &[all, earlier]);
            }
            if attention.state_column.is_some() {
                let store = || softmax::store_statistics(&scope_of(row), attention, [all.greatest, all.total]);
                b.when(row.below(count) & columns[0].equals(0), store);
            }
            let start = self.results.at(call, row, within);
            for (turn, results) in all.results(&call.scope, attention).chunks(run).enumerate() {
                start.plus(turn * sharing * run).store(b.vector(results));
            }
        }
        b.barrier();
        self.results.store(call, [(query, first), (column, left)], attention.stored_column());
    }
}

/// Waits until all copies have landed, and every thread is done with what it read before.
fn settle(call: &Call) {
    let b = call.scope.builder();
    b.commit_copies();
    b.await_copies(0);
    b.barrier();
}

/// The first query of the thread's warp in the tile, and the thread's lane.
pub fn warp_and_lane<'b>(call: &Call<'_, 'b>) -> (Value<'b>, Value<'b>) {
    (call.thread / WARP * WARP_QUERIES, call.thread % WARP)
}
