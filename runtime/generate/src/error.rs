//! What can go wrong when text is generated.

/// An error of the generator. Its message is complete.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model is no decoder, or what should travel with it is missing or unusable.
    #[error("{0}")]
    Unsupported(String),
    /// The prompt or an option is refused.
    #[error("{0}")]
    Input(String),
    /// A step of the model failed.
    #[error(transparent)]
    Runtime(#[from] onrush_runtime::Error),
}

impl Error {
    /// A file that travels with the model cannot be used.
    pub(crate) fn in_file(name: &str, cause: impl std::fmt::Display) -> Self {
        Self::Unsupported(format!("the model's {name} cannot be used: {cause}"))
    }
}
