//! `onrush bench`.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use onrush::runtime::{self, Session, TensorView};
use onrush_run::{ExecutionArgs, Failure, InputArgs, Result, TraceArgs, print, print_json, printable, views};
use serde::Serialize;

use super::flags::{CompilerArgs, Dim, check_distinct, parse_size};
use super::format::{count, duration};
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
    /// How many runs to time [default: as many as take a second, and at least 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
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
    runs: usize,
    first_ms: f64,
    median_ms: f64,
    min_ms: f64,
    max_ms: f64,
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

        let first_ms = time(&mut session, &inputs).map_err(|error| match error {
            runtime::Error::Input(message) if is_made_up => {
                Failure::Refused(format!("{message}\nThe inputs were made up. Size them with --dim, or give --inputs."))
            }
            error => error.into(),
        })?;
        // The second run still differs from the later ones, since it is the first to reuse memory or to make a graph.
        time(&mut session, &inputs)?;
        let mut times = self.repeat(|| time(&mut session, &inputs))?;
        times.sort_by(f64::total_cmp);
        let profile = self.profile.then(|| profile(&mut session, &inputs, times.len())).transpose()?;
        let traced = if self.trace.is_given() { times.len().min(TRACED_RUNS) } else { 0 };
        timeline.record(|| Ok((0..traced).try_for_each(|_| session.run(&inputs).map(drop))?))?;

        let report = Report {
            target: model.target().to_owned(),
            device: model.device().to_string(),
            threads: session.threads().count(),
            inputs: inputs
                .iter()
                .map(|(name, view)| Input { name, dtype: view.dtype().name(), shape: view.shape() })
                .collect(),
            runs: times.len(),
            first_ms,
            median_ms: times[times.len() / 2],
            min_ms: times[0],
            max_ms: times[times.len() - 1],
            profile,
        };
        if self.json { print_json(&report) } else { print(report) }
    }

    fn repeat(&self, mut run: impl FnMut() -> Result<f64, runtime::Error>) -> Result<Vec<f64>> {
        let (mut times, start) = (Vec::new(), Instant::now());
        let wants_more = |done: usize| match self.runs {
            Some(runs) => done < runs as usize,
            None => done < 5 || start.elapsed() < Duration::from_secs(1),
        };
        while wants_more(times.len()) {
            times.push(run()?);
        }
        Ok(times)
    }
}

fn profile(session: &mut Session, inputs: &Inputs, runs: usize) -> Result<Profile> {
    // That is plenty for a median, and each run's records are kept until the end.
    let runs = (0..runs.min(101)).map(|_| session.profile(inputs).map(|(_, records)| records));
    Ok(Profile::new(&runs.collect::<Result<Vec<_>, _>>()?))
}

/// In milliseconds.
fn time(session: &mut Session, inputs: &Inputs) -> Result<f64, runtime::Error> {
    let start = Instant::now();
    session.run(inputs)?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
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
        let [median, min, max, first] = [self.median_ms, self.min_ms, self.max_ms, self.first_ms].map(duration);
        let runs = count(self.runs, "run");
        let place = if self.device == "cpu" { count(self.threads, "thread") } else { format!("on {}", self.device) };
        writeln!(f, "median {median} (min {min}, max {max}, first {first}) over {runs}, {place}, {}", self.target)?;
        self.profile.iter().try_for_each(|profile| write!(f, "\n{profile}"))
    }
}
