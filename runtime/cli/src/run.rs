//! The `run` command.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use onrush_artifact::Size;
use onrush_runtime::{Device, LoadOptions, Model, Session, Threads};

use crate::arrays::{npy, npz};
use crate::chunks::{self, Chunk};
use crate::summary::Summary;
use crate::{Failure, InputArgs, Output, Result, TraceArgs, count, print, print_json, views};

#[derive(Args, Debug)]
pub struct RunArgs {
    #[command(flatten)]
    pub inputs: InputArgs,
    /// Write the outputs here, keyed by name, instead of summarising them; an only output may go to an .npy file
    #[arg(short, long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    /// Feed the inputs in steps of N along the dimension NAME or INPUT[AXIS], carrying the model's state
    #[arg(long, value_name = "NAME=N")]
    chunk: Option<Chunk>,
    #[command(flatten)]
    pub execution: ExecutionArgs,
    #[command(flatten)]
    pub trace: TraceArgs,
    /// Read all the weights first and compare their checksum
    #[arg(long)]
    pub check_weights: bool,
    /// Print the summary as JSON
    #[arg(long)]
    pub json: bool,
}

/// Where a model runs.
#[derive(Args, Debug)]
pub struct ExecutionArgs {
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=Threads::MAX as i64))]
    pub threads: Option<u16>,
    /// Keep more weights in memory than the artifact's own budget allows; an ONNX model is compiled for this budget
    #[arg(long, value_name = "SIZE")]
    memory_budget: Option<Size>,
    /// The same for a GPU's memory
    #[arg(long, value_name = "SIZE")]
    device_memory_budget: Option<Size>,
    /// Where to keep a cache that does not fit in the memory budget [default: $TMPDIR or /tmp; /var/tmp if that is in memory]
    #[arg(long, value_name = "DIR")]
    spill_dir: Option<PathBuf>,
    /// Name the kernels in /tmp/perf-PID.map for a perf that attaches later; under `perf record` that needs no flag
    #[arg(long)]
    perf_map: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Args, Debug)]
pub struct DeviceArgs {
    /// Where to run [default: what the model is compiled for]
    #[arg(long, value_name = "cpu|cuda[:N]")]
    device: Option<Device>,
}

impl DeviceArgs {
    pub fn load_options(&self) -> LoadOptions {
        let mut options = LoadOptions::default();
        options.device = self.device;
        options
    }
}

impl ExecutionArgs {
    pub fn load_options(&self) -> LoadOptions {
        let mut options = self.device.load_options();
        options.memory_budget = self.memory_budget.map(|size| size.0);
        options.device_memory_budget = self.device_memory_budget.map(|size| size.0);
        options.spill_dir = self.spill_dir.clone();
        options.perf_map = self.perf_map;
        options
    }

    pub fn session(&self, model: &Model) -> Session {
        Session::with_threads(model, self.threads())
    }

    pub fn threads(&self) -> Threads {
        Threads::new(self.threads.unwrap_or(0).into())
    }
}

impl RunArgs {
    /// The model that `load` gives, checked as the flags ask.
    pub fn load(&self, load: impl FnOnce(&LoadOptions) -> Result<Model>) -> Result<Model> {
        let model = load(&self.execution.load_options())?;
        if self.check_weights {
            model.check_weights()?;
        }
        Ok(model)
    }

    /// Runs the model that `load` gives. That may take a compilation, so a wrong path is reported before it is called.
    pub fn run(&self, file: &Path, load: impl FnOnce(&LoadOptions) -> Result<Model>) -> Result {
        self.inputs.check_files_exist()?;
        if self.output.as_deref().is_some_and(|path| self.trace.is_at(path)) {
            return Err(Failure::Usage("--trace and -o name the same file; give each its own".into()));
        }
        let output = self.output.as_deref().map(|path| Output::create(path, &["npz", "npy"], file)).transpose()?;
        let timeline = self.trace.create(file)?;
        let model = self.load(load)?;
        let is_one_array = self.output.as_deref().and_then(Path::extension).is_some_and(|extension| extension == "npy");
        if is_one_array && model.outputs().len() != 1 {
            let outputs = count(model.outputs().len(), "output");
            return Err(Failure::Refused(format!(
                "an .npy file holds one array, and the model has {outputs}; name an .npz file"
            )));
        }
        let mut session = self.execution.session(&model);
        let inputs = self.inputs.read(model.inputs())?;
        let tensors = timeline.record(|| match &self.chunk {
            Some(chunk) => chunks::run(&mut session, &inputs, chunk),
            None => Ok(session.run(&views(&inputs))?),
        })?;

        let named: Vec<_> = model.outputs().iter().map(|port| port.name.as_str()).zip(&tensors).collect();
        if let Some(output) = output {
            output.write(|file| match is_one_array {
                true => {
                    file.write_all(&npy::header(tensors[0].view())?).and_then(|()| file.write_all(tensors[0].bytes()))
                }
                false => npz::write(file, named.iter().map(|(name, tensor)| (*name, tensor.view()))),
            })?;
        }
        let summaries = named.iter().map(|&(name, tensor)| Summary::of(name, tensor.view()));
        if self.json {
            print_json(&Report { outputs: summaries.collect(), peak_memory_bytes: peak_memory(&model) })
        } else if self.output.is_none() {
            print(summaries.map(|summary| summary.to_string()).collect::<String>())
        } else {
            Ok(())
        }
    }
}

#[derive(serde::Serialize)]
struct Report<'a> {
    outputs: Vec<Summary<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_memory_bytes: Option<u64>,
}

/// The largest resident set that this process has had, as the system reports it, if the model has a budget.
pub fn peak_memory(model: &Model) -> Option<u64> {
    model.artifact().manifest().budget.as_ref()?;
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"))?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}
