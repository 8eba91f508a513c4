//! The `onrush` program.

mod cli;

fn main() -> std::process::ExitCode {
    onrush_run::exit_status(<cli::Command as clap::Parser>::parse().execute())
}
