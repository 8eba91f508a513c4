//! Why a model is refused.

use std::fmt::{self, Write};

/// The messages do not name the model's file, which the caller knows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A file could not be read or written.
    #[error("{0}")]
    Io(String),
    /// The file is not a model, or breaks a rule of ONNX.
    #[error("invalid model: {0}")]
    Invalid(String),
    /// The model may be valid, but Onrush cannot compile it.
    #[error("unsupported model: {0}")]
    Unsupported(String),
    /// The values of some inputs set axes or ranks. The model imports once they are constants.
    #[error("unsupported model: {message}")]
    NeedsConstants { inputs: Vec<String>, message: String },
    /// The options do not fit the model.
    #[error("{0}")]
    Options(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Says where the error happened.
    pub(crate) fn within(mut self, place: impl fmt::Display) -> Error {
        let (Self::Io(message)
        | Self::Invalid(message)
        | Self::Unsupported(message)
        | Self::NeedsConstants { message, .. }
        | Self::Options(message)) = &mut self;
        *message = format!("{place}: {message}");
        self
    }
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::Invalid(format!($($message)*)) };
}

/// An [`Error::Unsupported`] with a formatted message.
macro_rules! unsupported {
    ($($message:tt)*) => { $crate::Error::Unsupported(format!($($message)*)) };
}

/// Returns an [`Error::Invalid`] unless something is true now. For sizes, see `require!`.
macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        match $holds {
            true => {}
            false => return Err(invalid!($($message)*)),
        }
    };
}

/// A name from the model as messages show it: in quotes, cut short, and with nothing that a terminal would act on.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", Plain(self.0))
    }
}

/// As [`Quoted`], without the quotes.
pub(crate) struct Plain<'a>(pub &'a str);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 300;
        let mut characters = self.0.chars();
        for c in characters.by_ref().take(SHOWN) {
            if c.is_control() { write!(f, "{}", c.escape_default())? } else { f.write_char(c)? }
        }
        if characters.next().is_some() { f.write_str("...") } else { Ok(()) }
    }
}
