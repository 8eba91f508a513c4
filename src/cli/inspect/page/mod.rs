//! `onrush inspect --html`: one page that shows what the compiler did.
//!
//! This side gathers the facts as JSON. The scripts in `assets` group and draw them; `assets/report.js` has the types.

mod memory;
mod source;
mod steps;
mod timing;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use onrush::cluster::{Ledger, Peaks, Prediction, Probe};
use onrush::sizes::Sizes;
use onrush::{Choice, Options, Target};
use onrush_artifact::{Artifact, Container, SparsityNote};
use onrush_run::{
    ExecutionArgs, Failure, InputArgs, NamedTensors, Output, Result, is_quiet, note, print, printable, views,
};
use serde::Serialize;

use super::artifact::Description;
use super::budget::BudgetDescription;
use super::prediction::at;
use crate::cli::flags::{CompilerArgs, Dim, check_settled, sizes};
use crate::cli::made_up;
use memory::Memory;
use source::Source;
use steps::Step;
use timing::Timing;

/// Later parts of an artifact are only listed.
const MOST_PARTS: usize = 16;

#[derive(Args)]
#[command(next_help_heading = "Page options")]
#[command(mut_arg("inputs", |flag| flag.requires("html")), mut_arg("input", |flag| flag.requires("html")))]
pub struct PageArgs {
    /// Write a page of graphs, kernel times, memory and decisions. This RUNS the model [default: its path, ending in .html]
    #[arg(long, value_name = "FILE.html", num_args = 0..=1, conflicts_with = "json")]
    html: Option<Option<PathBuf>>,
    /// Another way to name the page
    #[arg(short, long, value_name = "FILE.html", requires = "html")]
    output: Option<PathBuf>,
    /// Run nothing, and show predicted times
    #[arg(long, requires = "html")]
    no_run: bool,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    pub execution: ExecutionArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    file: String,
    description: Description<'a>,
    /// An artifact holds none.
    source: Option<Source>,
    losses: Vec<String>,
    choice: Option<Choice>,
    /// Of all ranks together, if there are several.
    prediction: Option<Prediction>,
    parts: Vec<Part<'a>>,
}

/// The plan that one target and rank has for the inputs.
#[derive(Serialize)]
struct Part<'a> {
    target: &'a str,
    rank: u32,
    entry: &'a str,
    /// Of the dims that are not pinned.
    sizes: BTreeMap<String, i64>,
    steps: Vec<Step<'a>>,
    memory: Memory,
    has_guesses: bool,
    timing: Timing,
    roof: Peaks,
    /// The name, the element type and the size of each.
    weights: Vec<(&'a str, &'static str, u64)>,
    weight_bytes: u64,
    budget: Option<BudgetDescription<'a>>,
    sparsity: &'a [SparsityNote],
}

impl PageArgs {
    pub fn is_given(&self) -> bool {
        self.html.is_some()
    }

    /// The file to inspect. In `--html model.rush` it has been taken for the name of the page.
    pub fn take_file(&mut self) -> Option<PathBuf> {
        self.html.as_mut()?.take_if(|path| path.extension().is_none_or(|extension| extension != "html"))
    }

    pub fn write(&self, file: &Path, dims: &[Dim], compiler: &CompilerArgs) -> Result {
        let path = match (self.html.clone().flatten(), &self.output) {
            (Some(_), Some(_)) => return Err(Failure::Usage("--html and -o both name the page; give one name".into())),
            (named, output) => named.or(output.clone()).unwrap_or_else(|| file.with_extension("html")),
        };
        self.inputs.check_files_exist()?;
        let (is_artifact, output) = (onrush::is_artifact(file)?, Output::create(&path, &["html"], file)?);
        if is_artifact {
            check_settled(file, dims, compiler)?;
        }
        let (compiled, options) = compiler.apply_loading(dims, &self.execution.load_options(), |options| {
            let compiled = (!is_artifact).then(|| onrush::compile_temporary(file, options)).transpose()?;
            Ok((compiled, options.clone()))
        })?;
        let artifact = compiled.as_ref().map_or(file, |(artifact, _)| artifact.path());
        let parts = Container::open(artifact).and_then(|container| super::parts_of(&container));
        let parts = parts.map_err(|error| Failure::in_file(file, error))?;

        let (options, tensors) = self.sized(options, dims, &parts[0], is_artifact)?;
        let prediction = (parts[0].container().index().ranks > 1).then(|| Prediction::of_artifact(&parts, &options));
        let mut report = Report {
            file: file.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            description: Description::of(&parts),
            source: (!is_artifact).then(|| Source::read(file, dims)).transpose()?,
            losses: compiled.iter().flat_map(|(_, report)| report.losses()).collect(),
            choice: compiled.as_ref().and_then(|(_, report)| report.choice.clone()),
            prediction: prediction.transpose()?,
            parts: Vec::new(),
        };
        let (model, mut roofs) = (timing::load(artifact, &parts[0], self), HashMap::new());
        for artifact in parts.iter().take(MOST_PARTS) {
            let onrush_artifact::Part { target, rank, .. } = artifact.part();
            let probe = || Peaks::of(&target.parse().unwrap_or(Target::host()), self.execution.threads().count());
            let roof = planned_roof(report.prediction.as_ref(), *rank);
            let roof = roof.unwrap_or_else(|| roofs.entry(target).or_insert_with(probe).clone());
            let (manifest, ledger) = (artifact.manifest(), Ledger::of(artifact, &options.typical, roof.rates.typical)?);
            let (mut steps, memory) = steps::list(manifest, &ledger);
            let timing = match &model {
                Ok(model) if model.artifact().part() == artifact.part() => {
                    note(format_args!(
                        "running {} to time its kernels; --no-run predicts them instead",
                        file.display()
                    ));
                    let made_up = made_up::of_shapes(model.inputs(), &ledger.input_shapes, &tensors)?;
                    let inputs = [views(&tensors), views(&made_up)].concat();
                    timing::measure(&mut self.execution.session(model), &inputs, &mut steps)
                }
                Ok(model) => Err(format!("this machine runs the code for {}", model.target())),
                Err(reason) => Err(reason.clone()),
            };
            report.parts.push(Part {
                target,
                rank: *rank,
                entry: &ledger.entry.name,
                sizes: ledger.sizes,
                steps,
                memory,
                has_guesses: ledger.has_guesses,
                timing: timing.unwrap_or_else(|reason| Timing::Predicted { reason }),
                roof,
                weights: manifest.weights.iter().map(|it| (it.name.as_str(), it.dtype.name(), it.size)).collect(),
                weight_bytes: manifest.weights_size(),
                budget: manifest.budget.as_ref().map(|budget| BudgetDescription::of(manifest, budget)),
                sparsity: &manifest.sparsity,
            });
        }
        output.write(|sink| assemble(&report, sink))?;
        if is_quiet() { Ok(()) } else { print(printable(&format!("{}: {}", path.display(), outcome(&report.parts)))) }
    }

    /// Reads the inputs, and makes their sizes and those of `--dim` the typical ones.
    fn sized(
        &self,
        mut options: Options,
        dims: &[Dim],
        part: &Artifact,
        is_artifact: bool,
    ) -> Result<(Options, NamedTensors)> {
        let ports = &part.manifest().entries[0].inputs;
        let (tensors, pinned) = (self.inputs.read(ports)?, dims.iter().filter(|(_, it)| it.start() == it.end()));
        // Compiling has checked the names, and may have left nothing of a dim.
        let is_kept = |size: &(String, i64)| is_artifact || Sizes(vec![size.clone()]).check(ports).is_ok();
        options.typical.extend(sizes(&pinned.cloned().collect::<Vec<_>>()).0.into_iter().filter(is_kept));
        options.typical.extend(made_up::sizes_of(ports, &tensors));
        Ok((options, tensors))
    }
}

/// What the cost model takes a rank's node to manage.
fn planned_roof(prediction: Option<&Prediction>, rank: u32) -> Option<Peaks> {
    let rates = prediction?.rows.iter().find(|row| row.ranks.contains(&rank))?.rates;
    Some(Peaks { rates: Probe { best: rates, typical: rates }, basis: prediction?.cluster.clone() })
}

/// `times measured at batch=1`.
fn outcome(parts: &[Part]) -> String {
    let part = parts.iter().find(|part| matches!(part.timing, Timing::Measured { .. })).unwrap_or(&parts[0]);
    match &part.timing {
        Timing::Measured { .. } => format!("times measured{}", at(&part.sizes)),
        Timing::Predicted { reason } => format!("times predicted{} ({reason})", at(&part.sizes)),
    }
}

fn assemble(report: &Report, sink: &mut impl Write) -> io::Result<()> {
    const SCRIPTS: [&str; 11] = [
        include_str!("assets/report.js"),
        include_str!("assets/text.js"),
        include_str!("assets/groups.js"),
        include_str!("assets/layout.js"),
        include_str!("assets/pane.js"),
        include_str!("assets/matches.js"),
        include_str!("assets/graphs.js"),
        include_str!("assets/kernels.js"),
        include_str!("assets/memory.js"),
        include_str!("assets/decisions.js"),
        include_str!("assets/main.js"),
    ];
    // With no `<` in it, no name can end the element that holds the report.
    let json = onrush_run::printable_json(&serde_json::to_string(report)?).replace('<', "\\u003c");
    let page = include_str!("assets/page.html")
        .replacen("/* STYLE */", include_str!("assets/page.css"), 1)
        .replacen("/* SCRIPTS */", &SCRIPTS.join("\n"), 1)
        .replacen("/* REPORT */", &json, 1);
    sink.write_all(page.as_bytes())
}
