//! The `onrush` program.

mod cli;

fn main() -> std::process::ExitCode {
    onrush_run::exit_status(onrush_run::start::<cli::Command>().execute())
}
