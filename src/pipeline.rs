//! The compiler from end to end. This module is public for the project's own tests, and may change in any release.

use std::path::Path;

use onrush_backends::{self as backends, Cache};
use onrush_ir::kernel::Dot;
use onrush_ir::{Graph, Model};
use onrush_passes::parallel::Mesh;
use onrush_passes::{self as passes, Lowered, Program, Rounding, Settings};

use crate::cluster::Split;
use crate::companions::Companion;
use crate::draft::{self, Draft};
use crate::report::Losses;
pub use crate::report::host_steps;
use crate::{Error, Options, Pass, Report, budget};

/// Compiles an imported model to an artifact.
pub fn compile(model: Model, output: &Path, options: &Options) -> Result<Report, Error> {
    compile_with(model, &[], output, options)
}

/// The same, with the files that travel in the artifact if the model is a decoder.
pub(crate) fn compile_with(
    model: Model,
    files: &[Companion],
    output: &Path,
    options: &Options,
) -> Result<Report, Error> {
    options.check()?;
    let (targets, cache, mut drafts) = (options.by_target(), Cache::default(), vec![]);
    let (program, losses) = prepare(model.clone(), &targets[0])?;
    let Split { mesh, choice, .. } = Split::fitting(&program, &targets[0])?;
    let programs = shard(program, &mesh)?;
    for options in &targets {
        // So far only the types of 8-bit codes follow the target. The ranks of a job may run different targets, and so
        // must agree even on those.
        let is_alike = Dot::quad_types(&options.target) == Dot::quad_types(&targets[0].target) || mesh.ranks() > 1;
        let programs = if is_alike { programs.clone() } else { vec![prepare(model.clone(), options)?.0] };
        let programs = programs.into_iter().map(|program| finish(program, options));
        drafts.extend(plan(programs.collect::<Result<_, _>>()?, files, options, &cache)?);
    }
    budget::agree_on_prefill(&mut drafts);
    let report = draft::write(drafts, &mesh.to_string(), files, output, options, &cache)?;
    Ok(Report { choice, ..report.with_losses(&losses) })
}

/// All the passes from graph to graph, for a model that is not split over ranks.
pub fn optimize(model: Model, options: &Options) -> Result<(Program, Losses), Error> {
    let (program, losses) = prepare(model, options)?;
    Ok((finish(program, options)?, losses))
}

/// The passes that see the whole model, and what changing the weights has cost.
pub fn prepare(mut model: Model, options: &Options) -> Result<(Program, Losses), Error> {
    options.report("optimising", 0, 1);
    options.check()?;
    verify(&model, "import")?;
    rewrite(&mut model, "quantize", |graph| {
        graph.rewrite_nested(&mut |graph| passes::quantize(graph, &options.processor()))
    })?;
    if options.runs(Pass::Sparsity) {
        passes::group_experts(&mut model, options.strict);
        verify(&model, "experts")?;
    }
    rewrite(&mut model, "fold", passes::fold)?;
    let pruning = options.prune.map(|prune| {
        options.report("pruning", 0, 1);
        passes::prune(&mut model, prune.0)
    });
    let mut notes = vec![];
    if options.runs(Pass::Sparsity) && !options.strict {
        let is_rounded = matches!(options.weights.rounding(), Some(Rounding::Integer { .. }));
        notes = passes::remove_dead_channels(&mut model, is_rounded);
        verify(&model, "dead channels")?;
    }
    if options.runs(Pass::Simplify) {
        passes::simplify(&mut model);
        verify(&model, "simplify")?;
    }
    let mut model = passes::share(&model);
    verify(&model, "share")?;
    options.report("encoding weights", 0, 1);
    let rounding = passes::encode(&mut model, options.weights.rounding());
    verify(&model, "encode")?;
    let mut program = passes::state(model, &options.states, options.runs(Pass::State)).map_err(Error::Options)?;
    program.entries.iter().try_for_each(|(_, model)| verify(model, "state"))?;
    program.sparsity = notes;
    Ok((program, Losses { pruning, rounding }))
}

/// The program of each rank.
pub fn shard(program: Program, mesh: &Mesh) -> Result<Vec<Program>, Error> {
    shard_for(&program, mesh, &(0..mesh.ranks()).collect::<Vec<_>>())
}

/// The same for some of the ranks.
pub(crate) fn shard_for(program: &Program, mesh: &Mesh, ranks: &[usize]) -> Result<Vec<Program>, Error> {
    if mesh.ranks() == 1 {
        return Ok(vec![program.clone()]);
    }
    let programs = passes::parallel::shard(program, mesh, ranks).map_err(Error::Options)?;
    programs.iter().flat_map(|program| &program.entries).try_for_each(|(_, model)| verify(model, "shard"))?;
    Ok(programs)
}

/// The passes that fit one rank's graphs to the target.
pub fn finish(mut program: Program, options: &Options) -> Result<Program, Error> {
    for (_, model) in &mut program.entries {
        passes::lay_tables(model, &settings(options));
        verify(model, "tables")?;
    }
    if options.runs(Pass::Sparsity) {
        passes::sparsify(&mut program, &settings(options));
    }
    if options.target.gpu().is_some() {
        passes::halve(program.entries.iter_mut().map(|(_, model)| model));
    }
    for (_, model) in &mut program.entries {
        passes::layout(model, &settings(options));
        verify(model, "layout")?;
    }
    Ok(program)
}

/// From each rank's graphs to the plans that an artifact holds, within the budget if there is one.
pub(crate) fn plan(
    programs: Vec<Program>,
    files: &[Companion],
    options: &Options,
    cache: &Cache,
) -> Result<Vec<Draft>, Error> {
    let files = if programs[0].decoder.is_some() { files } else { &[] };
    let freely = |program| {
        let lowered = lower(&program, options);
        Draft::new(program, lowered, options)
    };
    let mut drafts = match options.budget() {
        Some(limit) => budget::fit(programs, files, limit, options, cache)?,
        None => programs.into_iter().map(freely).collect(),
    };
    (0..).zip(&mut drafts).for_each(|(rank, draft)| draft.rank = rank);
    Ok(drafts)
}

/// From graphs to kernels, and the plans that call them.
pub fn lower(program: &Program, options: &Options) -> Lowered {
    options.report("planning", 0, 1);
    lower_with(program, &settings(options))
}

pub fn lower_with(program: &Program, settings: &Settings) -> Lowered {
    let mut lowered = passes::lower(program, settings, &|kernel| backends::launch(kernel, &settings.target));
    for entry in &mut lowered.entries {
        entry.plans.iter_mut().for_each(|plan| passes::share_slots(plan, &entry.inputs));
    }
    lowered
}

/// Compiles the kernels, and streams them and the weights to a file.
pub fn write(
    program: Program,
    lowered: Lowered,
    files: &[Companion],
    output: &Path,
    options: &Options,
) -> Result<Report, Error> {
    draft::write(vec![Draft::new(program, lowered, options)], "", files, output, options, &Cache::default())
}

/// Plans a program for each rank, and writes them as one artifact.
pub fn write_ranks(programs: Vec<Program>, output: &Path, options: &Options) -> Result<Report, Error> {
    let cache = Cache::default();
    draft::write(plan(programs, &[], options, &cache)?, "by hand", &[], output, options, &cache)
}

/// What the passes from layout on may know and do.
pub fn settings(options: &Options) -> Settings {
    Settings {
        target: options.processor(),
        layout: options.runs(Pass::Layout),
        fusion: options.runs(Pass::Fusion),
        winograd: options.runs(Pass::Winograd) && !options.strict,
        strict: options.strict,
        largest_weight: None,
        streams: options.budget().is_some(),
        left_out: vec![],
    }
}

fn rewrite(model: &mut Model, name: &str, pass: impl Fn(&Graph) -> Graph) -> Result<(), Error> {
    model.variants.iter_mut().for_each(|variant| variant.graph = pass(&variant.graph));
    verify(model, name)
}

/// Debug builds check the model after each pass.
fn verify(model: &Model, pass: &str) -> Result<(), Error> {
    let verdict = if cfg!(debug_assertions) { model.verify() } else { Ok(()) };
    verdict.map_err(|error| Error::Internal(format!("the graph is malformed after {pass}: {error}")))
}
