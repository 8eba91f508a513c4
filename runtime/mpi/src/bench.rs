//! `--bench`: the time of a call as rank 0 sees it, from sending the inputs until every rank is done.

use std::fmt;

use clap::Args;
use onrush_run::{Result, RunArgs, RunsArgs, Timing, count, print, print_json, views};
use onrush_runtime::{LoadOptions, Model};

#[derive(Args)]
#[command(mut_arg("runs", |flag| flag.requires("bench")))]
pub struct BenchArgs {
    /// Time repeated runs on the inputs, instead of reporting the outputs
    #[arg(long, conflicts_with_all = ["output", "chunk"])]
    pub bench: bool,
    #[command(flatten)]
    runs: RunsArgs,
}

#[derive(serde::Serialize)]
struct Report<'a> {
    target: &'a str,
    device: String,
    ranks: u32,
    /// Those of rank 0.
    threads: usize,
    #[serde(flatten)]
    timing: Timing,
}

impl BenchArgs {
    pub fn run(&self, run: &RunArgs, load: impl FnOnce(&LoadOptions) -> Result<Model>) -> Result {
        run.inputs.check_files_exist()?;
        let model = run.load(load)?;
        let (mut session, inputs) = (run.execution.session(&model), run.inputs.read(model.inputs())?);
        let timing = self.runs.measure(&mut session, &views(&inputs))?;
        let (device, threads) = (model.device().to_string(), session.threads().count());
        let report = Report { target: model.target(), device, ranks: model.ranks(), threads, timing };
        if run.json { print_json(&report) } else { print(report) }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { target, device, ranks, threads, timing } = self;
        let place = if device == "cpu" { format!("of {}", count(*threads, "thread")) } else { "on GPUs".into() };
        writeln!(f, "{timing}, {} {place}, {target}", count(*ranks as usize, "rank"))
    }
}
