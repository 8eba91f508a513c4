//! The commands, one file each.

mod bench;
mod compile;
mod flags;
mod format;
mod inspect;
mod made_up;
mod profile;
mod progress;
mod verify;

use std::path::PathBuf;

use clap::{Args, Parser};
use onrush::generate::cli::GenerateArgs;
use onrush_run::{Result, RunArgs};

use flags::{CompilerArgs, DimArgs};

/// Compiles ONNX models to native code, and runs them.
#[derive(Parser)]
#[command(name = "onrush", version, after_help = EXAMPLES)]
pub enum Command {
    /// Compile an ONNX model to an artifact
    Compile(compile::Compile),
    /// Run an artifact or an ONNX model once
    Run(Run),
    /// Generate text with a decoder
    Generate(Generate),
    /// Time an artifact or an ONNX model
    Bench(bench::Bench),
    /// Describe an ONNX model, or an artifact and its kernels
    Inspect(inspect::Inspect),
    /// Compare compiled results with the reference interpreter, and name the first node that differs
    Verify(verify::Verify),
    /// Measure this machine, and print it as a node of a cluster file
    Cluster,
}

const EXAMPLES: &str = "Examples:
  onrush compile model.onnx -o model.rush
  onrush run model.rush --inputs inputs.npz -o outputs.npz
  onrush bench model.rush --dim batch=1 --dim sequence=128 --profile
  onrush generate model.rush --prompt 'Once upon a time' --max-tokens 64
  onrush inspect model.rush";

#[derive(Args)]
pub struct Run {
    /// An artifact, or an ONNX model, which is compiled once into a cache
    file: PathBuf,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    dims: DimArgs,
    #[command(flatten)]
    compiler: CompilerArgs,
}

#[derive(Args)]
pub struct Generate {
    /// An artifact, or an ONNX model with its tokenizer.json beside it, which is compiled once into a cache
    file: PathBuf,
    #[command(flatten)]
    generate: GenerateArgs,
    #[command(flatten)]
    dims: DimArgs,
    #[command(flatten)]
    compiler: CompilerArgs,
}

impl Command {
    pub fn execute(self) -> Result {
        match self {
            Self::Compile(compile) => compile.execute(),
            Self::Run(Run { file, run, dims, compiler }) => {
                run.run(&file, |load| compiler.load(&file, &dims.dim, load))
            }
            Self::Generate(Generate { file, generate, dims, compiler }) => {
                generate.run(&file, |load| compiler.load(&file, &dims.dim, load))
            }
            Self::Bench(bench) => bench.execute(),
            Self::Inspect(inspect) => inspect.execute(),
            Self::Verify(verify) => verify.execute(),
            Self::Cluster => onrush_run::print(onrush::cluster::describe_this_machine()),
        }
    }
}
