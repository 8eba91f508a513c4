//! Reads and runs a tokenizer, and reckons the memory that this takes.

use std::{panic, thread};

use serde_json::Value;
use tokenizers::models::bpe::BPE;
use tokenizers::{
    DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, Tokenizer, TokenizerImpl,
};

type PairTokenizer = TokenizerImpl<BPE, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>;

/// The library holds a model's JSON in two more forms while it finds out its kind, which naming the usual kind avoids.
pub(crate) fn parse(file: &[u8]) -> tokenizers::Result<Tokenizer> {
    serde_json::from_slice::<PairTokenizer>(file).map(Tokenizer::from).or_else(|_| Tokenizer::from_bytes(file))
}

/// The library caches words in a thread-local table that outlives the tokenizer, so a program that loads models again
/// and again would grow for ever. This gives it a thread that ends.
pub(crate) fn encode(tokenizer: &Tokenizer, text: &str, add_special_tokens: bool) -> tokenizers::Result<Vec<u32>> {
    let encode = || Ok(tokenizer.encode_fast(text, add_special_tokens)?.get_ids().to_vec());
    thread::scope(|scope| match thread::Builder::new().name("onrush-encode".into()).spawn_scoped(scope, encode) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
        Err(_) => encode(),
    })
}

/// Upper bounds on the bytes that a tokenizer takes. For Onrush's compiler; it may change in any release.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct TokenizerMemory {
    /// Once it has been read, with the sampler's tables.
    pub kept: u64,
    pub peak: u64,
}

impl TokenizerMemory {
    /// The factors are bytes of resident memory, the allocator's waste included.
    pub fn of(file: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(file).unwrap_or_default();
        let (model, count) = (&json["model"], |it: &Value| it.as_array().map_or(0, Vec::len) as u64);
        let (words, letters) = match &model["vocab"] {
            Value::Object(words) => (words.len(), words.keys().map(String::len).sum()),
            Value::Array(words) => (words.len(), words.iter().filter_map(|it| it[0].as_str()).map(str::len).sum()),
            _ => (0, 0_usize),
        };
        let (words, letters, merges) = (words as u64, letters as u64, count(&model["merges"]));
        // A unigram model has a trie, with a table in each node.
        let per_letter = if model["vocab"].is_array() { 256 } else { 2 };
        let kept = 240 * words + per_letter * letters + 40 * merges + 2048 * count(&json["added_tokens"]);
        let parsing = if model["merges"].is_array() { 240 * merges } else { 400 * words };
        Self { kept, peak: kept + parsing + file.len() as u64 }
    }
}
