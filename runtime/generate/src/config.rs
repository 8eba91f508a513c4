//! Reads the files that travel with a decoder, which are as the transformers library writes them.

use std::collections::BTreeMap;

use onrush_artifact::Artifact;
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::Error;
use crate::chat::Template;

const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const CHAT_TEMPLATE: &str = "chat_template.jinja";
const MODEL_CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";

/// What the compiler looks for beside a model. Only the first is needed.
pub const FILES: &[&str] =
    &[TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, CHAT_TEMPLATE, MODEL_CONFIG, GENERATION_CONFIG];

/// What the families of models call the length of their context.
const CONTEXT_KEYS: &[&str] =
    &["max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "max_sequence_length", "seq_length"];

pub(crate) struct Config {
    pub tokenizer: Tokenizer,
    pub template: Option<Template>,
    pub stop_tokens: Vec<u32>,
    pub context: Option<u64>,
}

impl Config {
    pub fn read(artifact: &Artifact) -> Result<Self, Error> {
        let file =
            |name| artifact.attachment(name).map_err(|cause| onrush_runtime::Error::Artifact { path: None, cause });
        let json = |name| match file(name)? {
            Some(bytes) => serde_json::from_slice(&bytes).map_err(|cause| Error::in_file(name, cause)),
            None => Ok(Value::Null),
        };
        let missing = || {
            Error::Unsupported(format!(
                "the model has no tokenizer; put its {TOKENIZER} beside the ONNX file and compile it again"
            ))
        };
        let unusable = |cause| Error::in_file(TOKENIZER, cause);
        let mut tokenizer = crate::tokenizer::parse(&file(TOKENIZER)?.ok_or_else(missing)?).map_err(unusable)?;
        // These are left over from training, and would change a prompt silently.
        tokenizer.with_padding(None).with_truncation(None).map_err(unusable)?;

        let (settings, model, generation) = (json(TOKENIZER_CONFIG)?, json(MODEL_CONFIG)?, json(GENERATION_CONFIG)?);
        let special = special_tokens(&[&json(SPECIAL_TOKENS)?, &settings]);
        let sections = [&generation, &model, &model["text_config"]];

        let listed = sections.iter().map(|section| ids(&section["eos_token_id"])).find(|ids| !ids.is_empty());
        let named = special.get("eos_token").and_then(|token| tokenizer.token_to_id(token));
        let stop_tokens = listed.into_iter().flatten().chain(named).collect();

        let lengths = sections[1..].iter().flat_map(|section| CONTEXT_KEYS.iter().map(|&key| &section[key]));
        let context = lengths.chain([&settings["model_max_length"]]).find_map(|it| it.as_u64().filter(|&it| it > 0));

        let jinja = file(CHAT_TEMPLATE)?;
        let source = match &jinja {
            Some(bytes) => Some(str::from_utf8(bytes).map_err(|cause| Error::in_file(CHAT_TEMPLATE, cause))?),
            None => default_template(&settings["chat_template"]),
        };
        let template = source.map(|source| Template { source: source.to_owned(), special });
        Ok(Self { tokenizer, template, stop_tokens, context })
    }
}

/// One id, or a list of them.
fn ids(value: &Value) -> Vec<u32> {
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    all.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

/// `bos_token` and its kin, each of which is a string or an object with one. Later files win.
fn special_tokens(files: &[&Value]) -> BTreeMap<String, String> {
    let fields = files.iter().filter_map(|file| file.as_object()).flatten().filter(|(key, _)| key.ends_with("_token"));
    fields.filter_map(|(key, it)| Some((key.clone(), it.as_str().or(it["content"].as_str())?.to_owned()))).collect()
}

/// The only template, or among several the one named `default`.
fn default_template(value: &Value) -> Option<&str> {
    value.as_str().or_else(|| value.as_array()?.iter().find(|it| it["name"] == "default")?["template"].as_str())
}
