//! One sequence that is being continued.

use std::fmt;

use onrush_artifact::GENERATE_ENTRY;
use onrush_runtime::{DType, Model, Port, Session, Tensor};

use crate::sample::Sampler;
use crate::text::Detokenizer;
use crate::{Error, Generator, Options};

/// The most tokens of a prompt in one step. More would gain products nothing, and activations would leave the cache.
const PREFILL_CHUNK: usize = 256;

/// A new token.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// Its number in the vocabulary.
    pub id: u32,
    /// The characters that it completes. There are none for a stop token, or for one that ends inside a character.
    pub text: String,
}

/// Why a generation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model made a stop token, which was the last item.
    Stop,
    /// As many tokens were made as [`Options::max_tokens`] allows.
    MaxTokens,
    /// The prompt and the new tokens fill the model's context.
    Context,
}

/// `stop`, `max_tokens` or `context`.
impl fmt::Display for Finish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Stop => "stop",
            Self::MaxTokens => "max_tokens",
            Self::Context => "context",
        })
    }
}

/// The tokens that follow a prompt, each made when it is asked for. Nothing comes after an error.
pub struct Generation {
    generator: Generator,
    session: Session,
    sampler: Sampler,
    text: Detokenizer,
    /// The tokens that the model has yet to see, and how many it has seen.
    pending: Vec<u32>,
    seen: usize,
    /// How many more tokens may be made, and why it ends then.
    remaining: usize,
    finish: Option<Finish>,
}

impl Generation {
    pub(crate) fn new(
        generator: Generator,
        session: Session,
        prompt: &[u32],
        options: &Options,
    ) -> Result<Self, Error> {
        let text = Detokenizer::after(&generator.config().tokenizer, prompt)?;
        let room = generator.context_length() - prompt.len();
        let (remaining, finish) = match options.max_tokens {
            Some(most) if most <= room => (most, Finish::MaxTokens),
            _ => (room, Finish::Context),
        };
        let (sampler, pending) = (Sampler::new(options), prompt.to_vec());
        Ok(Self { generator, session, sampler, text, pending, seen: 0, remaining, finish: Some(finish) })
    }

    /// Why there are no more tokens. It is `None` until the last has been made, and after an error.
    pub fn finish(&self) -> Option<Finish> {
        self.finish.filter(|_| self.remaining == 0)
    }

    /// Reads one step's worth of the prompt, if more than that is left, and tells whether it did. A caller can so
    /// attend to other things during a long prompt. For Onrush's own crates.
    #[doc(hidden)]
    pub fn read_ahead(&mut self) -> Result<bool, Error> {
        let is_long = self.remaining > 0 && self.pending.len() > self.step_length();
        if is_long {
            self.step().inspect_err(|_| self.fail())?;
        }
        Ok(is_long)
    }

    fn fail(&mut self) {
        (self.remaining, self.finish) = (0, None);
    }

    /// The most tokens in one step.
    fn step_length(&self) -> usize {
        let tokens = input(self.session.model(), self.generator.decoder().tokens);
        tokens.shape.last().map_or(1, |extent| extent.max as usize).clamp(1, PREFILL_CHUNK)
    }

    /// Shows the model as many of the pending tokens as one step takes.
    fn step(&mut self) -> Result<Vec<Tensor>, Error> {
        let (model, decoder) = (self.session.model().clone(), self.generator.decoder());
        let count = self.step_length().min(self.pending.len());
        let mut inputs =
            vec![row(input(&model, decoder.tokens), self.pending.drain(..count).map(i64::from).collect())?];
        for &positions in &decoder.positions {
            inputs.push(row(input(&model, positions), (self.seen as i64..).take(count).collect())?);
        }
        self.seen += count;
        Ok(self.session.predict(&inputs.iter().map(|(name, it)| (*name, it.view())).collect::<Vec<_>>())?)
    }

    fn make(&mut self) -> Result<Token, Error> {
        while self.read_ahead()? {}
        let outputs = self.step()?;
        let (model, decoder, config) = (self.session.model(), self.generator.decoder(), self.generator.config());
        let states = &model.artifact().manifest().states;
        let logits = decoder.logits as usize - states.iter().filter(|state| state.output < decoder.logits).count();
        let id = self.sampler.pick(outputs[logits].as_slice()?).ok_or_else(|| {
            Error::Unsupported(format!(
                "the model's logits after {} tokens are not numbers, or are infinite",
                self.seen
            ))
        })?;
        self.pending = vec![id];
        self.remaining -= 1;
        if config.stop_tokens.contains(&id) {
            (self.remaining, self.finish) = (0, Some(Finish::Stop));
            return Ok(Token { id, text: String::new() });
        }
        Ok(Token { id, text: self.text.push(&config.tokenizer, id)? })
    }
}

impl Iterator for Generation {
    type Item = Result<Token, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.remaining > 0).then(|| self.make().inspect_err(|_| self.fail()))
    }
}

impl fmt::Debug for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generation").field("seen", &self.seen).field("finish", &self.finish()).finish_non_exhaustive()
    }
}

/// Under a memory budget, the entry for generating may take fewer tokens at once than the model does.
fn input(model: &Model, index: u32) -> &Port {
    let entry = model.artifact().manifest().entries.iter().find(|entry| entry.name == GENERATE_ENTRY);
    &entry.map_or(model.inputs(), |entry| &entry.inputs)[index as usize]
}

/// Integers for a port, along its last axis.
fn row(port: &Port, values: Vec<i64>) -> Result<(&str, Tensor), Error> {
    let mut shape = vec![1; port.shape.len() - 1];
    shape.push(values.len());
    let tensor = match port.dtype {
        DType::I32 => Tensor::new(&shape, &values.iter().map(|&it| it.min(i32::MAX.into()) as i32).collect::<Vec<_>>()),
        _ => Tensor::new(&shape, &values),
    };
    Ok((&port.name, tensor?))
}
