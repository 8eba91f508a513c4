//! How a command prints its result and ends.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

/// Why a command stopped.
#[derive(Debug)]
pub enum Failure {
    /// A refused input or a failed run: exit status 1.
    Refused(String),
    /// Flags that make no sense together: exit status 2.
    Usage(String),
}

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

impl Failure {
    pub fn in_file(path: &Path, cause: impl Display) -> Self {
        Self::Refused(format!("{}: {cause}", path.display()))
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Refused(error.to_string())
    }
}

/// Prints the failure, if there is one.
pub fn exit_status(result: Result) -> ExitCode {
    let (status, message) = match result {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Refused(message)) => (1, message),
        Err(Failure::Usage(message)) => (2, message),
    };
    let lines: Vec<_> = message.lines().map(printable).collect();
    writeln!(io::stderr(), "error: {}", lines.join("\n")).ok();
    ExitCode::from(status)
}

/// Writes lines to stdout. A reader that has seen enough, such as `head`, is not an error.
pub fn print(text: impl Display) -> Result {
    let lines: String = text.to_string().lines().map(|line| printable(line.trim_end()) + "\n").collect();
    write_stdout(&lines)
}

pub fn print_json(value: &impl serde::Serialize) -> Result {
    write_stdout(&(serde_json::to_string_pretty(value)? + "\n"))
}

fn write_stdout(text: &str) -> Result {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::in_file("stdout".as_ref(), error)),
        _ => Ok(()),
    }
}

/// Escapes control characters, so that a name from a model cannot steer the terminal.
pub fn printable(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { result.extend(character.escape_default()) } else { result.push(character) }
    }
    result
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_become_text() {
        assert_eq!(super::printable("größe\x1b[2J\r\u{9b}"), r"größe\u{1b}[2J\r\u{9b}");
    }
}
