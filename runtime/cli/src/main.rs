//! `onrush run` for artifacts, as a small program without the compiler.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use onrush_run::{RunArgs, exit_status, start};
use onrush_runtime::Model;

// With an unwinder of its own, the program needs nothing but the C library.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}

/// Runs a model that `onrush compile` has compiled.
#[derive(Parser)]
#[command(name = "onrush-run", version, after_help = EXAMPLES)]
struct Cli {
    /// The artifact. It holds machine code, so trust it as you would a shared library
    file: PathBuf,
    #[command(flatten)]
    run: RunArgs,
}

const EXAMPLES: &str = "Examples:
  onrush-run model.rush --inputs inputs.npz -o outputs.npz
  onrush-run model.rush --input image=cat.npy --threads 2";

fn main() -> ExitCode {
    let cli = start::<Cli>();
    exit_status(cli.run.run(&cli.file, |options| Ok(Model::load_with(&cli.file, options)?)))
}
