//! Times an artifact without the compiler, and prints JSON. It is the stopwatch of the GPU bundle.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use onrush_run::arrays::npz;
use onrush_run::{Failure, InputArgs, Result, exit_status, print_json, views};
use onrush_runtime::{Model, Session};

#[derive(Parser)]
struct Cli {
    file: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// Gets the outputs of the last run, which on a GPU is the replay of a graph
    #[arg(short, long)]
    output: PathBuf,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Also time each kernel
    #[arg(long)]
    profile: bool,
}

/// Medians, in milliseconds.
#[derive(serde::Serialize)]
struct Report {
    /// From inputs on the host to outputs on the host.
    run_ms: f64,
    kernels_ms: BTreeMap<String, f64>,
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2] * 1e3
}

fn time(cli: &Cli) -> Result {
    let model = Model::load(&cli.file)?;
    let mut session = Session::new(&model);
    let tensors = cli.inputs.read(model.inputs())?;
    let inputs = views(&tensors);

    // The first run allocates, and the second makes the graph.
    session.run(&inputs)?;
    let (mut outputs, mut times) = (session.run(&inputs)?, Vec::new());
    for _ in 0..cli.runs {
        outputs.clear();
        let start = Instant::now();
        outputs = session.run(&inputs)?;
        times.push(start.elapsed().as_secs_f64());
    }
    let arrays = model.outputs().iter().zip(&outputs).map(|(port, tensor)| (port.name.as_str(), tensor.view()));
    let written = File::create(&cli.output).and_then(|file| npz::write(BufWriter::new(file), arrays));
    written.map_err(|error| Failure::in_file(&cli.output, error))?;

    let mut kernels = BTreeMap::<String, Vec<f64>>::new();
    let profiles = if cli.profile { cli.runs as usize } else { 0 };
    for run in 0..profiles {
        for record in session.profile(&inputs)?.1 {
            kernels.entry(record.kernel).or_insert_with(|| vec![0.0; profiles])[run] += record.time.as_secs_f64();
        }
    }
    let kernels_ms = kernels.into_iter().map(|(name, times)| (name, median(times))).collect();
    print_json(&Report { run_ms: median(times), kernels_ms })
}

fn main() -> ExitCode {
    exit_status(time(&Cli::parse()))
}
