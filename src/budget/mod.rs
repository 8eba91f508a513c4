//! Compiling to a memory budget: a search for the plan that gives up the least speed and still fits.
//!
//! ```text
//! keep every weight in memory
//! stream the weights, in pieces as large as the room allows
//! feed a decoder fewer tokens at once, spill its cache, tile the activations, and stream as before
//! the tightest plan of all
//! ```
//!
//! The tightest plan does not depend on the budget. So when it fails too, its peak is a budget that is sure to work.

mod explain;
mod overhead;
mod ranks;

use onrush_artifact::{Breakdown, Budget, Footprint, GENERATE_ENTRY, MAIN_ENTRY, Memory, Overhead, STEP_ENTRY};
use onrush_backends::Cache;
use onrush_passes::{self as passes, Lowered, Program, Settings};

pub(crate) use ranks::{agree_on_prefill, fit};

use crate::draft::Draft;
use crate::{Error, Options, pipeline};

/// The sizes to which weights are cut. Larger pieces read no faster, and smaller ones cost more in steps than they save.
const PIECES: [u64; 5] = [4 << 20, 2 << 20, 1 << 20, 512 << 10, 256 << 10];
/// Reading further ahead than this hides nothing more.
const LONGEST_WINDOW: u64 = 16 << 20;
/// Reading runs ahead by up to half of the room, which should hold this many pieces.
const PIECES_IN_WINDOW: u64 = 3;
/// With less room for weights, other things are made to give way.
const LEAST_ROOM: u64 = 1 << 20;
/// The most tokens of a prompt in one step, at first and at the least.
const CHUNKS: [i64; 2] = [256, 16];
const MOST_TRIES: usize = 8;
/// What is said to have no bound.
const UNBOUNDED: u64 = 1 << 40;

/// One program's compiled plans that keep to `bytes` of `memory`, or else what its tightest plan takes.
fn fit_one(
    program: Program,
    has_tokenizer: bool,
    (memory, bytes): (Memory, u64),
    overhead: Overhead,
    options: &Options,
    cache: &Cache,
) -> Result<Result<Draft, Breakdown>, Error> {
    let has = |wanted: &str| program.entries.iter().any(|(name, _)| *name == wanted);
    // Generating needs a tokenizer.
    let needed = [GENERATE_ENTRY, STEP_ENTRY]
        .into_iter()
        .skip((!has_tokenizer).into())
        .find(|name| has(name))
        .unwrap_or(MAIN_ENTRY);
    let mut search =
        Search { program, options, cache, memory, bytes, overhead, needed, optional: vec![], left_out: vec![] };
    let mut trial = search.choose_entries()?;

    let mut shape = Shape::WHOLE;
    for _ in 0..MOST_TRIES {
        let taken = *trial.of(needed);
        let excess = match search.spend(trial)? {
            Ok(draft) => return Ok(Ok(draft)),
            Err(excess) => excess,
        };
        if search.optional.is_empty() {
            let Some(tighter) = search.tighter(shape, &taken, excess) else { break };
            shape = tighter;
        }
        search.left_out.append(&mut search.optional);
        trial = search.trial(search.shaped(shape), PIECES[0]);
    }

    let mut tightest = search.tightest();
    search.compile(&mut tightest)?;
    Ok(if tightest.footprint.peak() > bytes { Err(*tightest.of(needed)) } else { Ok(tightest.draft) })
}

struct Search<'a> {
    program: Program,
    options: &'a Options,
    cache: &'a Cache,
    memory: Memory,
    bytes: u64,
    overhead: Overhead,
    /// The entry that must fit.
    needed: &'static str,
    /// The others are kept if they fit as they are. Each has a budget with which it would be, if there is a bound.
    optional: Vec<(&'static str, Option<u64>)>,
    left_out: Vec<(&'static str, Option<u64>)>,
}

/// What is done to the graphs.
#[derive(Clone, Copy)]
struct Shape {
    chunk: i64,
    spills: bool,
    activations: Option<u64>,
}

impl Shape {
    const WHOLE: Self = Self { chunk: CHUNKS[0], spills: false, activations: None };
}

/// Plans, and what they take.
struct Trial {
    draft: Draft,
    footprint: Footprint,
    /// Before any loads were added.
    lowered: Lowered,
}

impl Trial {
    fn of(&self, entry: &str) -> &Breakdown {
        let position = self.draft.manifest.entries.iter().position(|other| other.name == entry);
        &self.footprint.entries[position.expect("the program has the entry")]
    }

    /// The bytes of the weights that are read whole.
    fn loaded_bytes(&self) -> u64 {
        let manifest = &self.draft.manifest;
        manifest.loaded_weights().into_iter().map(|weight| manifest.resident_size(weight)).sum()
    }

    /// What the most demanding entry takes with a second thread, which is worth more than any weight.
    fn wants(&self) -> u64 {
        let wants = |it: &Breakdown| it.running().saturating_add(it.threads).max(it.peak());
        self.footprint.entries.iter().map(wants).max().unwrap_or(0)
    }
}

/// What an entry needs to run well, if its weights are cut small.
fn without_weights(entry: &Breakdown) -> u64 {
    Breakdown { staging: 0, ..*entry }.running().saturating_add(entry.threads)
}

impl Search<'_> {
    /// Leaves out the entries that have no bound or do not fit, and returns the first trial.
    fn choose_entries(&mut self) -> Result<Trial, Error> {
        for (name, model) in &self.shaped(Shape::WHOLE).entries {
            match explain::unbounded_dims(model) {
                Some(error) if *name == self.needed => return Err(error),
                Some(_) => self.left_out.push((name, None)),
                None => {}
            }
        }
        let (trial, before) = (self.trial(self.shaped(Shape::WHOLE), PIECES[0]), self.left_out.len());
        // With the largest pieces, and a margin for the size of the code.
        let ample = |name| trial.of(name).peak().saturating_add(trial.of(name).threads).saturating_add(2 * LEAST_ROOM);
        for (&(name, _), entry) in trial.draft.program.entries.iter().zip(&trial.draft.manifest.entries) {
            if name == self.needed && ample(name) >= UNBOUNDED {
                return Err(explain::unbounded_size(entry, UNBOUNDED));
            }
            if name != self.needed && !entry.plans.is_empty() {
                let ample = Some(ample(name).max(ample(self.needed))).filter(|&bytes| bytes < UNBOUNDED);
                let fits = without_weights(trial.of(name)).saturating_add(LEAST_ROOM) <= self.bytes;
                if fits { &mut self.optional } else { &mut self.left_out }.push((name, ample));
            }
        }
        Ok(if self.left_out.len() == before { trial } else { self.trial(self.shaped(Shape::WHOLE), PIECES[0]) })
    }

    /// Gives the room that a trial leaves to its weights. If there is too little, returns how many bytes are missing.
    fn spend(&self, mut trial: Trial) -> Result<Result<Draft, u64>, Error> {
        let fixed = trial.footprint.entries.iter().map(without_weights).max().unwrap_or(0);
        let room = self.bytes.saturating_sub(fixed);
        let program = trial.draft.program.clone();
        if trial.loaded_bytes() <= room {
            let mut whole = self.staged(program.clone(), self.lower(&program, None), None);
            if self.fits(&mut whole)? {
                return Ok(Ok(whole.draft));
            }
        }
        if room < LEAST_ROOM {
            return Ok(Err(fixed.saturating_add(LEAST_ROOM) - self.bytes));
        }

        let window = (room / 2).min(LONGEST_WINDOW);
        let piece =
            PIECES.into_iter().find(|piece| piece * PIECES_IN_WINDOW <= window).unwrap_or(PIECES[PIECES.len() - 1]);
        let lowered = if piece == PIECES[0] { trial.lowered.clone() } else { self.lower(&program, Some(piece)) };
        // Slots take more than what is in them at any one time, and some room should be left for threads.
        for quarters in (0..=4).rev() {
            trial = self.staged(program.clone(), lowered.clone(), Some(window / 4 * quarters));
            let is_modest = quarters == 0 || trial.of(self.needed).staging <= room / 4 * 3;
            if is_modest && self.fits(&mut trial)? {
                return Ok(Ok(trial.draft));
            }
        }
        Ok(Err(trial.wants().saturating_sub(self.bytes)))
    }

    /// Compiles the kernels if the trial may fit, since only that tells the size of their code.
    fn fits(&self, trial: &mut Trial) -> Result<bool, Error> {
        if trial.wants() > self.bytes {
            return Ok(false);
        }
        self.compile(trial)?;
        Ok(trial.footprint.peak() <= self.bytes)
    }

    /// The next thing to give up, unless nothing could free enough.
    fn tighter(&self, shape: Shape, taken: &Breakdown, excess: u64) -> Option<Shape> {
        let can_spill = !shape.spills && self.can_spill();
        if excess > taken.arena.saturating_add(taken.threads).saturating_add(if can_spill { taken.state } else { 0 }) {
            None
        } else if can_spill && excess > taken.arena / 4 * 3 {
            Some(Shape { spills: true, ..shape })
        } else if self.needed == GENERATE_ENTRY && shape.chunk > CHUNKS[1] {
            Some(Shape { chunk: shape.chunk / 4, ..shape })
        } else {
            // Slots take somewhat more than the values that are live at once.
            let limit = shape.activations.map_or(taken.arena, |limit| limit / 8 * 7).min(taken.arena);
            (limit > 0).then_some(Shape { activations: Some(limit.saturating_sub(excess)), ..shape })
        }
    }

    fn can_spill(&self) -> bool {
        self.memory == Memory::Host && self.needed != MAIN_ENTRY
    }

    /// The trial of the needed entry with the least peak.
    fn tightest(&self) -> Trial {
        let least = |trials: &mut dyn Iterator<Item = Trial>| {
            trials.min_by_key(|trial| trial.footprint.peak()).expect("there is a trial")
        };
        let plain = Shape { chunk: CHUNKS[1], ..Shape::WHOLE };
        let tiled = Shape { activations: Some(0), ..plain };
        let shapes = [plain, tiled].into_iter().chain(self.can_spill().then_some(Shape { spills: true, ..tiled }));
        let best = least(&mut shapes.map(|shape| self.trial(self.shaped(shape), PIECES[2])));
        let program = best.draft.program.clone();
        let others = [PIECES[0], PIECES[4]].into_iter().map(|piece| self.trial(program.clone(), piece));
        least(&mut [best].into_iter().chain(others))
    }

    fn shaped(&self, Shape { chunk, spills, activations }: Shape) -> Program {
        let (mut program, settings) = (self.program.clone(), pipeline::settings(self.options));
        passes::bound_prefill(&mut program, chunk);
        let is_left_out = |name: &str| self.left_out.iter().any(|(other, _)| *other == name);
        let left_out: Vec<_> = program.entries.extract_if(.., |(name, _)| is_left_out(name)).collect();
        if spills {
            passes::spill(&mut program, &settings);
        }
        activations.into_iter().for_each(|limit| passes::tile(&mut program, &settings, limit));
        program.entries.extend(left_out);
        program.entries.sort_by_key(|(name, _)| self.program.entries.iter().position(|(other, _)| other == name));
        program
    }

    fn lower(&self, program: &Program, largest_weight: Option<u64>) -> Lowered {
        let left_out = self.left_out.iter().map(|(name, _)| *name).collect();
        let settings = Settings { largest_weight, left_out, ..pipeline::settings(self.options) };
        self.options.report("planning", 0, 1);
        pipeline::lower_with(program, &settings)
    }

    /// With no reading ahead.
    fn trial(&self, program: Program, piece: u64) -> Trial {
        let lowered = self.lower(&program, Some(piece));
        self.staged(program, lowered, Some(0))
    }

    fn staged(&self, program: Program, lowered: Lowered, window: Option<u64>) -> Trial {
        let mut streamed = lowered.clone();
        let keep = passes::stream(&mut streamed, window);
        let mut draft = Draft::new(program, streamed, self.options);
        let overhead = overhead::with_plans(self.overhead, self.memory, &draft);
        let left_out = self.left_out.iter().map(|&(name, bytes)| (name.to_owned(), bytes)).collect();
        let budget = Budget { memory: self.memory, bytes: self.bytes, overhead, keep, left_out };
        let footprint = Footprint::new(&draft.manifest, &budget);
        draft.manifest.budget = Some(budget);
        Trial { draft, footprint, lowered }
    }

    fn compile(&self, Trial { draft, footprint, .. }: &mut Trial) -> Result<(), Error> {
        draft.compile(self.options, self.cache)?;
        let mut budget = draft.manifest.budget.take().expect("a trial has a budget");
        budget.overhead = overhead::with_plans(self.overhead, self.memory, draft);
        *footprint = Footprint::new(&draft.manifest, &budget);
        draft.manifest.budget = Some(budget);
        Ok(())
    }
}
