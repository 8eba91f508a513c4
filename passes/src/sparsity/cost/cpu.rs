//! The times of the dense and the sparse schedule on a processor, in cycles of one core.
//!
//! The constants were fitted to both schedules with AVX2 on Zen 3; `benches/sparsity.py sweep` checks the outcome.

use itertools::Itertools;
use onrush_ir::kernel::{Lists, Values};
use onrush_ir::{Cpu, DType};

use super::{Candidate, Verdict};

/// So many bytes of weights may stay in the last-level cache from one run to the next.
const CACHED_BYTES: f64 = 32e6;

/// What a core reads in a cycle from that cache, and from memory.
const CACHE_BANDWIDTH: f64 = 19.0;
const MEMORY_BANDWIDTH: f64 = 5.0;

/// The height of a dense register tile. The rest of the rows go in tiles of 4, 2 and 1.
const DENSE_ROWS: usize = 6;

/// The time of a dense multiply-add of vectors.
const DENSE_ROW: f64 = 0.55;

/// The estimates are rough, so a near tie goes to the dense form.
const MOST_RELATIVE_TIME: f64 = 0.9;

/// Sparse must win at every number of rows. The exception is integer codes outside decoders: they are chosen for their
/// size, and few rows hardly wait for them in either form, so there it must win on the whole.
pub(super) fn verdict(candidate: &Candidate, target: &Cpu) -> Verdict {
    let lists = Lists::choose(target, candidate.shape, candidate.encoding, candidate.sparsity.pattern);
    let model = Times { candidate, target, lists };
    let [first, worst, last] = model.ratios();
    let is_lenient = matches!(lists.values, Values::Codes { .. }) && !candidate.is_decoder;
    // Processors that share their weights must agree on the form, so the mean of their ratios decides.
    let decisive = |target| {
        let [_, worst, last] = Times { target, ..model }.ratios();
        if is_lenient { (worst.1 * last.1).sqrt() } else { worst.1 }
    };
    let deciding = target.sharers().iter().map(decisive).sum::<f64>() / target.sharers().len() as f64;
    let size = model.sparse_bytes() / model.dense_bytes();
    let is_sparse = deciding <= MOST_RELATIVE_TIME && size < 1.0;
    let times = [first, worst, last].into_iter().dedup().enumerate().map(|(position, (rows, ratio))| {
        let (what, plural) = (if position == 0 { " of the time" } else { "" }, if rows == 1 { "" } else { "s" });
        format!("{ratio:.2}{what} at {rows} row{plural}")
    });
    let verb = if is_sparse { "takes" } else { "would take" };
    Verdict { is_sparse, reason: format!("sparse {verb} {size:.2} of the bytes, and {}", times.format(", ")) }
}

struct Times<'a> {
    candidate: &'a Candidate<'a>,
    target: &'a Cpu,
    lists: Lists,
}

impl Times<'_> {
    /// Numbers of rows, each with the sparse time over the dense one: the fewest, the worst, and the most.
    fn ratios(&self) -> [(i64, f64); 3] {
        let (least, most) = (*self.candidate.rows.start(), *self.candidate.rows.end());
        // Times repeat with each block of rows, and tend to those of very many.
        let counts =
            (least..=most.min(least + Lists::most_rows(self.target) as i64)).chain([most.min(least.max(1024))]);
        let ratios =
            counts.dedup().map(|rows| (rows, self.sparse(rows as usize) / self.dense(rows as usize))).collect_vec();
        let worst = *ratios.iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a count of rows");
        [ratios[0], worst, ratios[ratios.len() - 1]]
    }

    fn lanes(&self) -> f64 {
        self.target.vector_bytes as f64 / 4.0
    }

    fn elements(&self) -> f64 {
        self.candidate.shape.iter().product::<usize>() as f64
    }

    fn dense_bytes(&self) -> f64 {
        self.elements()
            * match self.lists.values {
                Values::Floats(dtype) => dtype.size() as f64,
                Values::Codes { bits, .. } => {
                    let parameters = (self.lists.rounds_at() - Lists::SCALES_AT) / Lists::GROUP;
                    bits as f64 / 8.0 + parameters as f64 / self.lists.depth as f64
                }
            }
    }

    /// The time to read some bytes, if the whole model shrinks as this matrix does.
    fn reading(&self, bytes: f64) -> f64 {
        let cached = (CACHED_BYTES * self.dense_bytes() / bytes / self.candidate.model_bytes as f64).min(1.0);
        bytes * (cached / CACHE_BANDWIDTH + (1.0 - cached) / MEMORY_BANDWIDTH)
    }

    fn dense(&self, rows: usize) -> f64 {
        // For each vector of weights. A tile of few rows waits for its sums, or for the widening of codes.
        let least = if let Values::Codes { .. } = self.lists.values { 2.0 } else { 1.3 };
        let rest = [4, 2, 1].into_iter().filter(|part| (rows % DENSE_ROWS) & part != 0);
        let rest: f64 = rest.map(|rows| (DENSE_ROW * rows as f64).max(least)).sum();
        let arithmetic = self.elements() / self.lanes() * (DENSE_ROW * (rows - rows % DENSE_ROWS) as f64 + rest);
        arithmetic.max(self.reading(self.dense_bytes()))
    }

    /// The groups of columns in all blocks, and the steps in all their lists.
    fn groups_and_steps(&self) -> (f64, f64) {
        let ([depth, columns], lists) = (self.candidate.shape, &self.lists);
        let groups = (depth.div_ceil(lists.depth) * columns.next_multiple_of(lists.columns) / Lists::GROUP) as f64;
        // Half a step fills up the last round, and sorting leaves lists that differ by about as much.
        (groups, self.elements() * self.candidate.sparsity.density / Lists::GROUP as f64 * 1.02 + groups)
    }

    fn sparse_bytes(&self) -> f64 {
        let (groups, steps) = self.groups_and_steps();
        groups * self.lists.rounds_at() as f64 + steps / Lists::STEPS as f64 * self.lists.round_bytes() as f64
    }

    fn sparse(&self, rows: usize) -> f64 {
        let most = Lists::most_rows(self.target);
        let rest = if rows.is_multiple_of(most) { 0.0 } else { self.block(rows % most) };
        ((rows / most) as f64 * self.block(most) + rest).max(self.reading(self.sparse_bytes()))
    }

    /// The arithmetic for one block of rows.
    fn block(&self, rows: usize) -> f64 {
        let (width, (groups, steps)) = (Lists::width(self.target, rows) as f64, self.groups_and_steps());
        let vectors = (width / self.lanes()).ceil();
        let step = match (self.lists.is_shared, width < self.lanes()) {
            (false, true) => 8.0 + 0.5 * width,
            (false, false) => 6.0 + 5.0 * vectors,
            (true, true) => 1.6 + 0.5 * width,
            (true, false) => 4.5 + 3.8 * vectors,
        };
        let widening = match self.lists.values {
            Values::Floats(DType::F32) => 0.0,
            Values::Floats(_) => 0.5,
            Values::Codes { .. } => 2.5,
        };
        let transposing = 0.5 * width;
        let edges = self.candidate.shape.iter().sum::<usize>() as f64;
        steps * (step + widening) + groups * (12.0 + 10.0 * vectors) + edges * transposing
    }
}
