//! `onrush generate` for artifacts, as a program without the compiler.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use onrush_generate::cli::GenerateArgs;
use onrush_run::{exit_status, start};
use onrush_runtime::Model;

/// Generates text with a decoder that `onrush compile` has compiled.
#[derive(Parser)]
#[command(name = "onrush-generate", version, after_help = EXAMPLES)]
struct Cli {
    /// The artifact. It holds machine code, so trust it as you would a shared library
    file: PathBuf,
    #[command(flatten)]
    generate: GenerateArgs,
}

const EXAMPLES: &str = "Examples:
  onrush-generate model.rush --prompt 'Once upon a time' --max-tokens 64
  onrush-generate model.rush --chat --prompt 'Why is the sky blue?' --temperature 0.7 --top-p 0.9";

fn main() -> ExitCode {
    let cli = start::<Cli>();
    exit_status(cli.generate.run(&cli.file, |options| Ok(Model::load_with(&cli.file, options)?)))
}
