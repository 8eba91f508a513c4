//! A decoder with its tokenizer.

use std::fmt;
use std::sync::Arc;

use onrush_artifact::Decoder;
use onrush_runtime::{Model, Session, Threads};

use crate::config::Config;
use crate::{Error, Generation, Options};

/// Makes any number of [`Generation`]s, which may run at the same time. Clones share the model and the threads.
#[derive(Clone)]
pub struct Generator(Arc<Shared>);

struct Shared {
    model: Model,
    threads: Threads,
    decoder: Decoder,
    config: Config,
}

impl Generator {
    /// A generator with threads of its own, one for each core that the process may use. It reads the tokenizer.
    pub fn new(model: &Model) -> Result<Self, Error> {
        Self::with_threads(model, Threads::default())
    }

    /// A generator that runs on these threads, which sessions may share.
    pub fn with_threads(model: &Model, threads: Threads) -> Result<Self, Error> {
        let Some(decoder) = model.artifact().manifest().decoder.clone() else {
            return Err(Error::Unsupported(match model.states().len() {
                0 => "the model cannot generate text: it has no cache; export a decoder with its past keys and values",
                _ => "the model cannot generate text: a decoder gives logits, and takes nothing but its state, the \
                      tokens of one sequence, their positions and a mask",
            }.into()));
        };
        let config = Config::read(model.artifact())?;
        Ok(Self(Arc::new(Shared { model: model.clone(), threads, decoder, config })))
    }

    /// The most tokens that a prompt and what follows it may have together.
    pub fn context_length(&self) -> usize {
        let longest = self.0.decoder.longest.max(0) as u64;
        self.0.config.context.map_or(longest, |context| context.min(longest)) as usize
    }

    /// The tokens of a text to continue, with those that the tokenizer puts around it.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        if text.is_empty() {
            return Err(empty_prompt());
        }
        self.tokenize(text, true)
    }

    /// The tokens of a conversation for the assistant to answer. A message is a role, such as `user`, and its words.
    pub fn encode_chat(&self, messages: &[(&str, &str)]) -> Result<Vec<u32>, Error> {
        let Some(template) = &self.0.config.template else {
            let advice = "give it plain text, or put a chat_template.jinja beside the ONNX file and compile it again";
            return Err(Error::Unsupported(format!("the model has no chat template; {advice}")));
        };
        if messages.iter().all(|(_, content)| content.is_empty()) {
            return Err(empty_prompt());
        }
        self.tokenize(&template.render(messages)?, false)
    }

    /// Starts to continue a prompt. The model runs as the tokens are asked for.
    pub fn generate(&self, prompt: &[u32], options: &Options) -> Result<Generation, Error> {
        options.check()?;
        let (length, context) = (prompt.len(), self.context_length());
        if length == 0 {
            return Err(empty_prompt());
        }
        if length > context {
            return Err(Error::Input(format!(
                "the prompt has {length} tokens, which is longer than the model's context of {context}; shorten it"
            )));
        }
        Generation::new(self.clone(), Session::with_threads(&self.0.model, self.0.threads.clone()), prompt, options)
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    pub(crate) fn decoder(&self) -> &Decoder {
        &self.0.decoder
    }

    fn tokenize(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, Error> {
        crate::tokenizer::encode(&self.0.config.tokenizer, text, add_special_tokens)
            .map_err(|cause| Error::Input(format!("the prompt cannot be tokenized: {cause}")))
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator").field("context_length", &self.context_length()).finish_non_exhaustive()
    }
}

fn empty_prompt() -> Error {
    Error::Input("the prompt is empty; give the model some text to continue".into())
}
