//! How a command prints its result and ends.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static IS_QUIET: AtomicBool = AtomicBool::new(false);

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

    pub fn status(&self) -> u8 {
        if let Self::Usage(_) = self { 2 } else { 1 }
    }

    pub fn message(&self) -> &str {
        let (Self::Refused(message) | Self::Usage(message)) = self;
        message
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Refused(error.to_string())
    }
}

/// Prints the failure, if there is one.
pub fn exit_status(result: Result) -> ExitCode {
    let Err(failure) = result else { return ExitCode::SUCCESS };
    let (status, message) = (failure.status(), failure.message());
    // Further lines are indented, so that a name with a line break cannot pass for another message.
    let lines: Vec<_> = message.split('\n').map(|line| printable(line.strip_prefix("  ").unwrap_or(line))).collect();
    io::stderr().write_all(format!("error: {}\n", lines.join("\n  ")).as_bytes()).ok();
    ExitCode::from(status)
}

pub(crate) fn set_quiet(is_quiet: bool) {
    IS_QUIET.store(is_quiet, Relaxed);
}

/// Whether `--quiet` is given.
pub fn is_quiet() -> bool {
    IS_QUIET.load(Relaxed)
}

/// Writes a line that is neither a result nor an error to stderr.
pub fn note(text: impl Display) {
    if !is_quiet() {
        writeln!(io::stderr(), "{}", printable(&text.to_string())).ok();
    }
}

/// Writes lines to stdout. A reader that has seen enough, such as `head`, is not an error.
pub fn print(text: impl Display) -> Result {
    let lines: String = text.to_string().lines().map(|line| printable(line.trim_end()) + "\n").collect();
    write_stdout(&lines)
}

pub fn print_json(value: &impl serde::Serialize) -> Result {
    write_stdout(&(printable_json(&serde_json::to_string_pretty(value)?) + "\n"))
}

/// A string of JSON.
pub(crate) fn quoted(text: &str) -> String {
    printable_json(&serde_json::to_string(text).expect("any string can be written"))
}

/// JSON has to escape only the controls of ASCII. The others stand within its strings, and may be escaped too.
pub fn printable_json(json: &str) -> String {
    let mut result = String::with_capacity(json.len());
    for character in json.chars() {
        if character > ' ' && steers(character) {
            character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| result += &format!("\\u{unit:04x}"));
        } else {
            result.push(character);
        }
    }
    result
}

fn write_stdout(text: &str) -> Result {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::in_file("stdout".as_ref(), error)),
        _ => Ok(()),
    }
}

/// Escapes the characters that are not text, so that a name from a model cannot steer the terminal.
pub fn printable(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for character in text.chars() {
        if steers(character) { result.extend(character.escape_default()) } else { result.push(character) }
    }
    result
}

/// Controls, line breaks, and the invisible characters that reorder or hide text.
fn steers(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    #[test]
    fn controls_become_text() {
        let name = "größe\x1b[2J\r\u{9b}\u{202e}\u{e0041}";
        assert_eq!(super::printable(name), r"größe\u{1b}[2J\r\u{9b}\u{202e}\u{e0041}");
        assert_eq!(super::quoted(name), r#""größe\u001b[2J\r\u009b\u202e\udb40\udc41""#);
    }
}
