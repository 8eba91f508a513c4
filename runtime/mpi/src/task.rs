//! The flags: those of `onrush-run`, or with `--prompt` those of `onrush-generate`.

use std::path::Path;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use onrush_generate::cli::GenerateArgs;
use onrush_run::{ExecutionArgs, Result, RunArgs, TraceArgs};
use onrush_runtime::{LoadOptions, Model};

use crate::bench::BenchArgs;

const PROMPT: &str = "prompt";

pub enum Task {
    Run(RunArgs, BenchArgs),
    Generate(GenerateArgs),
}

impl Task {
    /// Does what rank 0 does, with the model that `load` gives.
    pub fn lead(&self, file: &Path, load: impl FnOnce(&LoadOptions) -> Result<Model>) -> Result {
        match self {
            Self::Run(run, bench) if bench.bench => bench.run(run, load),
            Self::Run(run, _) => run.run(file, load),
            Self::Generate(generate) => generate.run(file, load),
        }
    }

    pub fn execution_mut(&mut self) -> &mut ExecutionArgs {
        match self {
            Self::Run(run, _) => &mut run.execution,
            Self::Generate(generate) => &mut generate.execution,
        }
    }

    pub fn trace_mut(&mut self) -> &mut TraceArgs {
        match self {
            Self::Run(run, _) => &mut run.trace,
            Self::Generate(generate) => &mut generate.trace,
        }
    }

    /// Loads the model as [`lead`](Self::lead) does, for another rank.
    pub fn load(&self, load: impl FnOnce(&LoadOptions) -> Result<Model>) -> Result<Model> {
        match self {
            Self::Run(run, _) => run.load(load),
            Self::Generate(generate) => load(&generate.execution.load_options()),
        }
    }
}

/// A flag that both programs have stands once. Each of the others goes only with its own kind of task.
impl Args for Task {
    fn augment_args(command: Command) -> Command {
        let flags = |command: Command| command.get_arguments().cloned().collect::<Vec<_>>();
        let running = flags(BenchArgs::augment_args(RunArgs::augment_args(Command::new("run"))));
        let generating = flags(GenerateArgs::augment_args(Command::new("generate")));
        let is_among = |flag: &Arg, flags: &[Arg]| flags.iter().any(|other| other.get_id() == flag.get_id());

        let to_run = running.iter().cloned().map(|flag| match is_among(&flag, &generating) {
            true => flag,
            false => flag.conflicts_with(PROMPT),
        });
        let to_generate = generating.iter().filter(|flag| !is_among(flag, &running)).cloned().map(|flag| {
            if flag.get_id() == PROMPT { flag.required(false) } else { flag.requires(PROMPT) }
                .help_heading("Generating")
        });
        let threads = "How many threads each rank uses [default: its share of the cores that it is bound to]";
        let command = command.args(to_run.chain(to_generate).map(|flag| flag.display_order(None)));
        command.mut_args(|flag| if flag.get_id() == "threads" { flag.help(threads) } else { flag })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Task {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(match matches.contains_id(PROMPT) {
            true => Self::Generate(GenerateArgs::from_arg_matches(matches)?),
            false => Self::Run(RunArgs::from_arg_matches(matches)?, BenchArgs::from_arg_matches(matches)?),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|task| *self = task)
    }
}
