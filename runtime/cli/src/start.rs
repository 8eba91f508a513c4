//! How each program begins: the flags that all have, and shell completions.

use clap::{Arg, ArgAction, ArgMatches, Command, Parser};
use clap_complete::Generator;
use clap_complete::aot::{Bash, Fish, Zsh};

use crate::{exit_status, interrupt, print, terminal};

const COMPLETIONS: &str = "completions";

/// Parses the command line and prepares for Ctrl-C. It exits after wrong usage, `--help`, `--version` or completions.
pub fn start<Cli: Parser>() -> Cli {
    interrupt::install();
    let mut command = command::<Cli>();
    let mut matches = command.get_matches_mut();
    if let Some(shell) = requested_shell(&matches) {
        let printed = print(completions(self::command::<Cli>(), shell));
        std::process::exit(i32::from(exit_status(printed) != std::process::ExitCode::SUCCESS));
    }
    terminal::set_quiet(matches.get_flag("quiet"));
    Cli::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.format(&mut command).exit())
}

/// A program's own flags, and those that all have.
pub fn command<Cli: Parser>() -> Command {
    const ABOUT: &str = "Print a script that lets a shell complete this program's arguments";
    const EXAMPLES: &str = "Examples:
  onrush completions bash > ~/.local/share/bash-completion/completions/onrush
  onrush completions zsh > ~/.zfunc/_onrush
  onrush completions fish > ~/.config/fish/completions/onrush.fish";
    let quiet = Arg::new("quiet").short('q').long("quiet").action(ArgAction::SetTrue).global(true).display_order(900);
    let command =
        Cli::command().next_help_heading(None).arg(quiet.help("Print only results and errors: no progress or notes"));
    let shell = Arg::new(COMPLETIONS).value_name("SHELL").value_parser(["bash", "zsh", "fish"]);
    if command.has_subcommands() {
        command.subcommand(Command::new(COMPLETIONS).about(ABOUT).after_help(EXAMPLES).arg(shell.required(true)))
    } else {
        command.arg(shell.long(COMPLETIONS).exclusive(true).help(ABOUT))
    }
}

fn requested_shell(matches: &ArgMatches) -> Option<&String> {
    matches.subcommand().map_or(matches, |(_, inner)| inner).try_get_one(COMPLETIONS).ok()?
}

fn completions(command: Command, shell: &str) -> String {
    // zsh takes a colon or a bracket in the name of a value, as in `cuda[:N]`, for its own syntax.
    fn plain(command: Command) -> Command {
        let is_odd = |arg: &Arg| arg.get_value_names().into_iter().flatten().any(|name| name.contains([':', '[']));
        command.mut_args(|arg| if is_odd(&arg) { arg.value_name("VALUE") } else { arg }).mut_subcommands(plain)
    }
    let generator: &dyn Generator = match shell {
        "bash" => &Bash,
        "zsh" => &Zsh,
        _ => &Fish,
    };
    let name = command.get_name().to_owned();
    let (mut command, mut script) = (plain(command).bin_name(name), Vec::new());
    command.build();
    generator.generate(&command, &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
