//! Turns tokens into text as they come, in whole characters.
//!
//! A token may end inside a character, and its text may depend on the token before it. So each is decoded together with
//! a few before it, and only what that adds is given out. A tokenizer shows an unfinished character as U+FFFD.

use tokenizers::Tokenizer;

use crate::Error;

#[derive(Default)]
pub(crate) struct Detokenizer {
    /// Starts at the start of a character.
    window: Vec<u32>,
    /// How many of those come before the latest such start.
    settled: usize,
    /// The text of the window that has been given out.
    shown: String,
}

impl Detokenizer {
    /// One that gives out what follows a prompt.
    pub fn after(tokenizer: &Tokenizer, prompt: &[u32]) -> Result<Self, Error> {
        let mut this = Self::default();
        prompt.iter().try_for_each(|&id| this.push(tokenizer, id).map(drop))?;
        // A U+FFFD at the end of the prompt is the prompt's own.
        this.shown = decode(tokenizer, &this.window)?;
        Ok(this)
    }

    /// The characters that a token completes.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> Result<String, Error> {
        self.window.push(id);
        let text = decode(tokenizer, &self.window)?;
        let whole = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
        let common = whole.chars().zip(self.shown.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8());
        let fresh = &whole[common.sum()..];
        if whole.len() == text.len() && !fresh.is_empty() {
            self.window.drain(..self.settled);
            self.settled = self.window.len();
            self.shown = decode(tokenizer, &self.window)?;
        } else if !fresh.is_empty() {
            self.shown = whole.to_owned();
        }
        Ok(fresh.to_owned())
    }
}

fn decode(tokenizer: &Tokenizer, ids: &[u32]) -> Result<String, Error> {
    tokenizer.decode(ids, false).map_err(|cause| Error::in_file("tokenizer", cause))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// What each token of the vocabulary gives out, in order.
    fn pieces(vocabulary: &[&str], decoder: Value) -> Vec<String> {
        let vocab: serde_json::Map<_, _> = (0..).zip(vocabulary).map(|(id, it)| (it.to_string(), json!(id))).collect();
        let file = json!({ "model": { "type": "BPE", "vocab": vocab, "merges": [] }, "decoder": decoder });
        let (tokenizer, mut stream) = (Tokenizer::from_bytes(file.to_string()).unwrap(), Detokenizer::default());
        (0..vocabulary.len() as u32).map(|id| stream.push(&tokenizer, id).unwrap()).collect()
    }

    #[test]
    fn a_character_waits_for_its_last_byte_and_holds_nothing_else_back() {
        let decoder =
            json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true });
        // The bytes of "é" are C3 A9, and those of "€" E2 82 AC. FF starts no character.
        assert_eq!(pieces(&["aÃ", "©â", "Ĥ", "¬!", "ÿ", "b"], decoder), ["a", "é", "", "€!", "", "\u{fffd}b"]);
    }

    #[test]
    fn words_keep_their_spaces_and_runs_of_bytes_their_characters() {
        let decoder = json!({ "type": "Sequence", "decoders": [
            { "type": "Replace", "pattern": { "String": "▁" }, "content": " " },
            { "type": "ByteFallback" },
            { "type": "Fuse" },
            { "type": "Strip", "content": " ", "start": 1, "stop": 0 },
        ] });
        let vocabulary = ["▁a", "▁b", "▁", "<0xC3>", "<0xA9>", "<0xE2>", "<0x82>", "<0xAC>", "▁c"];
        assert_eq!(pieces(&vocabulary, decoder), ["a", " b", " ", "", "é", "", "", "€", " c"]);
    }
}
