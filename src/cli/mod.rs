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
    #[command(after_help = "Examples:
  onrush compile model.onnx
  onrush compile model.onnx -o small.rush --weights int8 --dim batch=1 --dim sequence=1..512
  onrush compile model.onnx --target x86-64-v3 --target aarch64
  onrush compile model.onnx --shard tensor=2
  onrush compile model.onnx --emit plan -o stages")]
    Compile(compile::Compile),
    /// Run an artifact or an ONNX model once
    #[command(after_help = "Examples:
  onrush run model.rush --inputs inputs.npz -o outputs.npz
  onrush run model.onnx --input image=cat.npy --threads 2")]
    Run(Run),
    /// Generate text with a decoder
    #[command(after_help = "Examples:
  onrush generate model.onnx --prompt 'Once upon a time' --max-tokens 64
  onrush generate model.rush --chat --prompt 'Why is the sky blue?' --temperature 0.7 --seed 1")]
    Generate(Generate),
    /// Time an artifact or an ONNX model
    #[command(after_help = "Examples:
  onrush bench model.rush --dim batch=1 --dim sequence=128 --profile
  onrush bench model.onnx --inputs inputs.npz --threads 2 --trace trace.json")]
    Bench(bench::Bench),
    /// Describe an ONNX model, or an artifact and its kernels
    #[command(after_help = "Examples:
  onrush inspect model.onnx
  onrush inspect model.rush --json
  onrush inspect model.onnx --html page.html --dim sequence=128
  onrush inspect model.onnx --shard auto=8")]
    Inspect(inspect::Inspect),
    /// Compare compiled results with the reference interpreter, and name the first node that differs
    #[command(after_help = "Examples:
  onrush verify model.onnx --inputs inputs.npz
  onrush verify model.onnx --dim batch=2 --disable fusion")]
    Verify(verify::Verify),
    /// Measure this machine, and print it as a node of a cluster file
    #[command(after_help = "Examples:
  onrush cluster > cluster.toml")]
    Cluster,
}

const EXAMPLES: &str = "Examples:
  onrush compile model.onnx -o model.rush
  onrush run model.rush --inputs inputs.npz -o outputs.npz
  onrush bench model.rush --dim batch=1 --dim sequence=128 --profile
  onrush generate model.rush --prompt 'Once upon a time' --max-tokens 64
  onrush inspect model.onnx --html page.html";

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
