//! The `generate` command, which `onrush` and `onrush-generate` share. It is not a stable API.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Instant;

use clap::Args;
use onrush_run::{ExecutionArgs, Failure, Result, TraceArgs, note, peak_memory, print_json, printable};
use onrush_runtime::{LoadOptions, Model};

use crate::{Error, Finish, Generator, Options};

#[derive(Args, Debug)]
pub struct GenerateArgs {
    /// The text to continue, or with --chat the user's message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// Put the prompt in the model's chat template
    #[arg(long)]
    chat: bool,
    /// Stop after this many tokens [default: at a stop token, or when the context is full]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Divide the logits by this; 0 is greedy [default: 0, or 1 with --top-k, --top-p or --seed]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Sample among the K likeliest tokens
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Sample among the fewest tokens whose probabilities add up to P
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Make the sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    pub execution: ExecutionArgs,
    #[command(flatten)]
    pub trace: TraceArgs,
    /// Print one JSON object at the end, with the ids, the text and the speeds
    #[arg(long)]
    json: bool,
}

#[derive(Default, serde::Serialize)]
struct Report {
    prompt_ids: Vec<u32>,
    ids: Vec<u32>,
    text: String,
    finish: String,
    /// Up to the first new token.
    prefill_tokens_per_s: f64,
    /// From the first new token to the last. It is 0 if there is only one.
    decode_tokens_per_s: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_memory_bytes: Option<u64>,
}

impl GenerateArgs {
    /// Generates with the model that `load` gives. That may take a compilation, so the options are checked first.
    pub fn run(&self, file: &Path, load: impl FnOnce(&LoadOptions) -> Result<Model>) -> Result {
        let &Self { max_tokens, temperature, top_k, top_p, seed, .. } = self;
        let options = Options { max_tokens, temperature, top_k, top_p, seed };
        options.check().map_err(|error| Failure::Usage(error.to_string()))?;
        let timeline = self.trace.create(file)?;
        let model = load(&self.execution.load_options())?;
        timeline.record(|| self.generate(file, &model, &options))
    }

    fn generate(&self, file: &Path, model: &Model, options: &Options) -> Result {
        let refusal = |error: Error| match error {
            Error::Input(message) => Failure::Refused(message),
            error => Failure::in_file(file, error),
        };
        let generator = Generator::with_threads(model, self.execution.threads()).map_err(refusal)?;
        let prompt =
            if self.chat { generator.encode_chat(&[("user", &self.prompt)]) } else { generator.encode(&self.prompt) };
        let mut report = Report { prompt_ids: prompt.map_err(refusal)?, ..Report::default() };
        let mut generation = generator.generate(&report.prompt_ids, options).map_err(refusal)?;

        let mut start = Instant::now();
        for token in generation.by_ref() {
            let (token, seconds) = (token.map_err(refusal)?, start.elapsed().as_secs_f64());
            match report.ids.len() {
                0 => (report.prefill_tokens_per_s, start) = (report.prompt_ids.len() as f64 / seconds, Instant::now()),
                decoded => report.decode_tokens_per_s = decoded as f64 / seconds,
            }
            if !self.json && !show(&token.text)? {
                return Ok(());
            }
            report.ids.push(token.id);
            report.text += &token.text;
        }

        report.finish = generation.finish().map(|finish| finish.to_string()).unwrap_or_default();
        if self.json {
            return print_json(&Report { peak_memory_bytes: peak_memory(model), ..report });
        }
        show("\n")?;
        if generation.finish() == Some(Finish::Context) {
            note(format_args!("stopped: the model's context of {} tokens is full", generator.context_length()));
        }
        Ok(())
    }
}

/// Prints text at once, and tells whether anyone still reads it. A model may not steer a terminal.
fn show(text: &str) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    let is_harmless = |c: char| !stdout.is_terminal() || matches!(c, '\n' | '\t');
    let text: String = text
        .chars()
        .map(|c| if c.is_control() && !is_harmless(c) { printable(&c.to_string()) } else { c.into() })
        .collect();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::in_file("stdout".as_ref(), error)),
    }
}
