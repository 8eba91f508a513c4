//! The compiler from end to end. This module is public for the project's own tests, and may change in any release.

use std::path::Path;

use onrush_artifact::{Manifest, WEIGHT_ALIGNMENT, WeightInfo};
use onrush_backends as backends;
use onrush_ir::{Graph, Model, Weight};
use onrush_passes::{self as passes, Loss, Lowered, Program, Settings};

use crate::companions::Companion;
use crate::{Error, Options, Pass, Report};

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
    let (program, loss) = optimize(model, options)?;
    let lowered = lower(&program, options);
    let files = if program.decoder.is_some() { files } else { &[] };
    Ok(write(program, lowered, files, output, options)?.with_loss(&loss))
}

/// The passes from graph to graph, and what rounding the weights has cost.
pub fn optimize(mut model: Model, options: &Options) -> Result<(Program, Loss), Error> {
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
    if options.runs(Pass::Simplify) {
        passes::simplify(&mut model);
        verify(&model, "simplify")?;
    } else {
        rewrite(&mut model, "fold", passes::fold)?;
    }
    let mut model = passes::share(&model);
    verify(&model, "share")?;
    options.report("encoding weights", 0, 1);
    let loss = passes::encode(&mut model, &options.processor(), options.weights.rounding());
    verify(&model, "encode")?;
    let mut program = passes::state(model, &options.states, options.runs(Pass::State)).map_err(Error::Options)?;
    program.entries.iter().try_for_each(|(_, model)| verify(model, "state"))?;
    if options.target.gpu().is_some() {
        passes::halve(program.entries.iter_mut().map(|(_, model)| model));
    }
    for (_, model) in &mut program.entries {
        passes::layout(model, &settings(options));
        verify(model, "layout")?;
    }
    Ok((program, loss))
}

/// From graphs to kernels, and the plans that call them.
pub fn lower(program: &Program, options: &Options) -> Lowered {
    options.report("planning", 0, 1);
    let mut lowered =
        passes::lower(program, &settings(options), &|kernel| backends::launch(kernel, &options.processor()));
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
    let Lowered { entries, kernels, weights } = lowered;
    let progress = |done: usize| options.report("compiling kernels", done as u64, kernels.len() as u64);
    let (target, code) = backends::compile(&kernels, &options.processor(), &progress)?;
    let manifest = Manifest {
        compiler: concat!("onrush ", env!("CARGO_PKG_VERSION")).into(),
        model: program.entries[0].1.info.clone(),
        entries,
        targets: vec![target],
        weights: weight_table(&weights),
        states: program.states,
        decoder: program.decoder,
        attachments: files.iter().map(|file| file.name.into()).collect(),
        budget: None,
        sparsity: vec![],
    };
    manifest.verify().map_err(|error| Error::Internal(format!("the plan is unsound: {error}")))?;

    let attachments: Vec<&[u8]> = files.iter().map(|file| &file.bytes[..]).collect();
    let size = onrush_artifact::write(output, &manifest, &[&code], &attachments, |id, file| {
        options.report("writing weights", manifest.weights[id.index()].offset, manifest.weights_size());
        weights[id.index()].write(file)
    });
    Ok(Report::new(&manifest, size.map_err(Error::io(output))?))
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

fn weight_table(weights: &[Weight]) -> Vec<WeightInfo> {
    let mut end: u64 = 0;
    let place = |weight: &Weight| {
        let (offset, size) = (end.next_multiple_of(WEIGHT_ALIGNMENT), (weight.len() * weight.dtype().size()) as u64);
        end = offset + size;
        WeightInfo { name: weight.name().into(), dtype: weight.dtype(), offset, size }
    };
    weights.iter().map(place).collect()
}
