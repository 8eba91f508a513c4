//! `onrush bench`.

use std::fmt;
use std::path::PathBuf;

use clap::Args;
use onrush::runtime::{self, Session, TensorView};
use onrush_run::{
    ExecutionArgs, Failure, InputArgs, Result, RunsArgs, Timing, TraceArgs, print, print_json, printable, views,
};
use serde::Serialize;

use super::flags::{CompilerArgs, Dim, check_distinct, parse_size};
use super::format::count;
use super::made_up;
use super::profile::Profile;

/// A few runs show what repeats and what is chance.
const TRACED_RUNS: usize = 3;

#[derive(Args)]
pub struct Bench {
    /// An artifact, or an ONNX model, which is compiled once into a cache
    file: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// The size of a dynamic dimension in the inputs that are made up, which is otherwise 1; repeatable
    #[arg(long, value_name = "NAME=N", value_parser = parse_size)]
    dim: Vec<Dim>,
    #[command(flatten)]
    execution: ExecutionArgs,
    #[command(flatten)]
    runs: RunsArgs,
    /// Also time each kernel
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    trace: TraceArgs,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compiler: CompilerArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    target: String,
    device: String,
    threads: usize,
    inputs: Vec<Input<'a>>,
    #[serde(flatten)]
    timing: Timing,
    #[serde(flatten)]
    profile: Option<Profile>,
}

#[derive(Serialize)]
struct Input<'a> {
    name: &'a str,
    dtype: &'static str,
    shape: &'a [usize],
}

type Inputs<'a> = [(&'a str, TensorView<'a>)];

impl Bench {
    pub fn execute(self) -> Result {
        check_distinct("--dim", &self.dim)?;
        self.inputs.check_files_exist()?;
        let timeline = self.trace.create(&self.file)?;
        let model = self.compiler.load(&self.file, &[], &self.execution.load_options())?;
        let mut session = self.execution.session(&model);
        let mut tensors = self.inputs.read(model.inputs())?;
        let is_made_up = made_up::complete(model.inputs(), &self.dim, &mut tensors)?;
        let mut inputs = views(&tensors);
        inputs.sort_by_cached_key(|(name, _)| model.inputs().iter().position(|port| port.name == *name));

        let timing = self.runs.measure(&mut session, &inputs).map_err(|error| match error {
            runtime::Error::Input(message) if is_made_up => {
                Failure::Refused(format!("{message}\nThe inputs were made up. Size them with --dim, or give --inputs."))
            }
            error => error.into(),
        })?;
        let profile = self.profile.then(|| profile(&mut session, &inputs, timing.runs)).transpose()?;
        let traced = if self.trace.is_given() { timing.runs.min(TRACED_RUNS) } else { 0 };
        timeline.record(|| Ok((0..traced).try_for_each(|_| session.run(&inputs).map(drop))?))?;

        let report = Report {
            target: model.target().to_owned(),
            device: model.device().to_string(),
            threads: session.threads().count(),
            inputs: inputs
                .iter()
                .map(|(name, view)| Input { name, dtype: view.dtype().name(), shape: view.shape() })
                .collect(),
            timing,
            profile,
        };
        if self.json { print_json(&report) } else { print(report) }
    }
}

fn profile(session: &mut Session, inputs: &Inputs, runs: usize) -> Result<Profile> {
    let runs = (0..runs.min(Profile::MOST_RUNS)).map(|_| session.profile(inputs).map(|(_, records)| records));
    Ok(Profile::new(&runs.collect::<Result<Vec<_>, _>>()?))
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        for Input { name, dtype, shape } in self.inputs.iter().take(SHOWN) {
            writeln!(f, "{}: {dtype}{shape:?}", printable(name))?;
        }
        if self.inputs.len() > SHOWN {
            writeln!(f, "and {}", count(self.inputs.len() - SHOWN, "more input"))?;
        }
        let place = if self.device == "cpu" { count(self.threads, "thread") } else { format!("on {}", self.device) };
        writeln!(f, "{}, {place}, {}", self.timing, self.target)?;
        self.profile.iter().try_for_each(|profile| write!(f, "\n{profile}"))
    }
}
