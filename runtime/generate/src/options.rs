//! What a user can choose about a generation.

use crate::Error;

/// Start from the default, which picks the likeliest token until the model stops or its context is full.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The most tokens to make.
    pub max_tokens: Option<usize>,
    /// Divides the logits; 0 is greedy. Unless it is set, it is 1 if `top_k`, `top_p` or `seed` is, and otherwise 0.
    pub temperature: Option<f32>,
    /// Sample among this many of the likeliest tokens; 0 means all.
    pub top_k: Option<usize>,
    /// Then sample among the fewest of those whose probabilities add up to this.
    pub top_p: Option<f32>,
    /// The same seed, prompt and artifact give the same tokens. Without one, each generation differs.
    pub seed: Option<u64>,
}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Some(temperature) = self.temperature.filter(|it| !(0.0..f32::INFINITY).contains(it)) {
            return Err(Error::Input(format!("the temperature must be 0 or more, and finite, but is {temperature}")));
        }
        match self.top_p {
            Some(top_p) if !(0.0..=1.0).contains(&top_p) => {
                Err(Error::Input(format!("top-p must be from 0 to 1, but is {top_p}")))
            }
            _ => Ok(()),
        }
    }
}
