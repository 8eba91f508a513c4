//! `onrush compile`.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use onrush::{Offload, Options, Report, Stage};
use onrush_artifact::Size;
use onrush_run::{Failure, Result, is_quiet, print, print_json};

use super::flags::{CompilerArgs, DimArgs, one_of};
use super::format::{bytes, count, host_steps};
use super::inspect::chosen;

#[derive(Args)]
pub struct Compile {
    /// The ONNX model
    model: PathBuf,
    /// The artifact to write, or the folder for --emit [default: the model's path, ending in .rush]
    #[arg(short, long, value_name = "OUT.rush")]
    output: Option<PathBuf>,
    /// Write a stage of the compiler as text files in the folder that -o names, instead of an artifact
    #[arg(long, value_name = "STAGE", conflicts_with = "json")]
    #[arg(value_parser = one_of::<Stage>(Stage::NAMES))]
    emit: Option<Stage>,
    /// Keep onrush-run and onrush-generate within this much memory, such as 64MiB, by streaming the weights
    #[arg(long, value_name = "SIZE", help_heading = "Compiler options")]
    memory_budget: Option<Size>,
    /// Keep what the model allocates on a GPU within this much memory, likewise
    #[arg(long, value_name = "SIZE", help_heading = "Compiler options")]
    device_memory_budget: Option<Size>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    dims: DimArgs,
    #[command(flatten)]
    compiler: CompilerArgs,
}

#[derive(serde::Serialize)]
struct Outcome {
    output: String,
    target: String,
    #[serde(flatten)]
    report: Report,
    seconds: f64,
}

impl Compile {
    pub fn execute(self) -> Result {
        let Self { model, output, emit, memory_budget, device_memory_budget, json, dims, compiler } = self;
        if emit.is_some() && output.is_none() {
            return Err(Failure::Usage("--emit writes text files; name their folder with -o DIR".into()));
        }
        let output = output.unwrap_or_else(|| model.with_extension("rush"));
        let budgeted = |options: &Options| {
            let mut options = options.clone();
            options.memory_budget = memory_budget.map(|size| size.0);
            options.device_memory_budget = device_memory_budget.map(|size| size.0);
            options
        };
        if let Some(stage) = emit {
            return compiler.apply(&dims.dim, |options| onrush::emit(&model, stage, &output, &budgeted(options)));
        }
        let start = Instant::now();
        let report = compiler.apply(&dims.dim, |options| onrush::compile(&model, &output, &budgeted(options)))?;
        let targets = report.parts.iter().filter(|part| part.rank == 0).map(|part| part.target.as_str());
        let target = targets.collect::<Vec<_>>().join(", ");
        let (output, seconds) = (output.display().to_string(), start.elapsed().as_secs_f64());
        if json {
            return print_json(&Outcome { output, target, report, seconds });
        }
        if is_quiet() {
            return Ok(());
        }
        let (size, kernels) = (bytes(report.bytes), count(report.kernels, "kernel"));
        print(format_args!("{output}: {size}, {kernels} for {target}, compiled in {seconds:.1} s"))?;
        if let Some(Offload { budget_bytes, streamed_bytes, left_out, .. }) = &report.offload {
            let (budget, streamed) = (Size(*budget_bytes), bytes(*streamed_bytes));
            print(format_args!(
                "within {budget}, with {streamed} of weights streamed; `onrush inspect` shows where the room goes"
            ))?;
            left_out.iter().try_for_each(|entry| {
                print(format_args!("the entry '{entry}' is left out, since it has no bound or does not fit"))
            })?;
        }
        report.choice.iter().try_for_each(|choice| print(chosen(choice)))?;
        if !report.host_steps.is_empty() {
            print(host_steps(&report.host_steps))?;
        }
        report.losses().into_iter().try_for_each(print)
    }
}
