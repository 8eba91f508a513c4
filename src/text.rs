//! The stages of a compilation as text files.

use std::fs;
use std::io::Write;
use std::path::Path;

use onrush_artifact::{AtomicFile, MAIN_ENTRY};
use onrush_backends::{self as backends, Form};
use onrush_ir::Model;
use onrush_run::printable;

use crate::companions::Companion;
use crate::draft::Draft;
use crate::{Error, Options, Stage, pipeline};

pub(crate) fn emit(
    model: Model,
    companions: &[Companion],
    stage: Stage,
    folder: &Path,
    options: &Options,
) -> Result<(), Error> {
    options.check()?;
    let [options] = &options.by_target()[..] else {
        return Err(Error::Options("a stage is emitted for one target at a time; give --target once".into()));
    };
    let mut all = Vec::from_iter((stage == Stage::Graph).then(|| ("imported.txt".to_owned(), format!("{model:#}"))));
    let (program, _) = pipeline::prepare(model, options)?;
    let mesh = crate::cluster::Split::fitting(&program, options)?.mesh;
    let programs = pipeline::shard(program, &mesh)?.into_iter().map(|program| pipeline::finish(program, options));
    let drafts = pipeline::plan(programs.collect::<Result<_, _>>()?, companions, options, &Default::default())?;
    for (rank, draft) in drafts.into_iter().enumerate() {
        let prefix = if mesh.ranks() > 1 { format!("rank{rank}_") } else { String::new() };
        let files = files(draft, stage, options)?;
        all.extend(files.into_iter().map(|(name, text)| (format!("{prefix}{name}"), text)));
    }
    fs::create_dir_all(folder).map_err(Error::io(folder))?;
    all.into_iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        let written = AtomicFile::create(&path).and_then(|mut file| {
            file.write_all(harmless(&text).as_bytes())?;
            file.commit()
        });
        written.map_err(Error::io(&path))
    })
}

/// The files are for reading in a terminal, and hold names from the model.
fn harmless(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

fn prefix(entry: &str) -> String {
    if entry == MAIN_ENTRY { String::new() } else { format!("{entry}_") }
}

/// The name and the text of each of a rank's files.
fn files(draft: Draft, stage: Stage, options: &Options) -> Result<Vec<(String, String)>, Error> {
    if stage == Stage::Graph {
        let file = |(name, model): &(&str, Model)| (format!("{}optimized.txt", prefix(name)), format!("{model:#}"));
        return Ok(draft.program.entries.iter().map(file).collect());
    }

    let names = draft.kernels.iter().enumerate().map(|(position, kernel)| backends::name(position, kernel));
    let (form, extension) = match stage {
        Stage::Graph | Stage::Kernels => {
            let kernels: Vec<String> =
                names.zip(&draft.kernels).map(|(name, kernel)| format!("{name}{kernel}")).collect();
            return Ok(vec![("kernels.txt".into(), kernels.join("\n"))]);
        }
        Stage::Plan => {
            let plans = draft.manifest.entries.iter().flat_map(|entry| {
                let name = |position| format!("{}plan_{position}.txt", prefix(&entry.name));
                entry.plans.iter().enumerate().map(move |(position, plan)| (name(position), plan.to_string()))
            });
            return Ok(plans.collect());
        }
        Stage::Mlir => (Form::Mlir, "mlir"),
        Stage::Llvm => (Form::Llvm, "ll"),
        Stage::Asm | Stage::Ptx if options.target.gpu().is_some() => (Form::Assembly, "ptx"),
        Stage::Ptx => {
            return Err(Error::Options("only a GPU has PTX; give a target such as cuda:sm_80, or emit asm".into()));
        }
        Stage::Asm => (Form::Assembly, "s"),
    };
    Ok(names
        .map(|name| format!("{name}.{extension}"))
        .zip(backends::print(&draft.kernels, &options.processor(), form)?)
        .collect())
}
