//! Splits PTX into words and marks. Dots and double colons belong to words, so an opcode is one token.

use crate::error::{Result, invalid};

pub struct Tokens<'a> {
    text: &'a str,
    /// The next token, which is empty at the end.
    next: std::ops::Range<usize>,
    pub line: u32,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut tokens = Tokens { text, next: 0..0, line: 1 };
        tokens.take();
        tokens
    }

    pub fn peek(&self) -> &'a str {
        &self.text[self.next.clone()]
    }

    pub fn position(&self) -> usize {
        self.next.start
    }

    /// The text from `start` up to the next token.
    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.next.start]
    }

    pub fn take(&mut self) -> &'a str {
        let taken = self.peek();
        let mut rest = &self.text[self.next.end..];
        loop {
            rest = rest.trim_start();
            let closing = match rest.as_bytes() {
                [b'/', b'/', ..] => "\n",
                [b'/', b'*', ..] => "*/",
                _ => break,
            };
            rest = rest[2..].split_once(closing).map_or("", |(_, after)| after);
        }
        let start = self.text.len() - rest.len();
        self.line += self.text[self.next.end..start].bytes().filter(|&byte| byte == b'\n').count() as u32;
        self.next = start..start + token_length(rest);
        taken
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        if found {
            self.take();
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Result {
        if self.eat(token) { Ok(()) } else { invalid(format!("expected `{token}`, found `{}`", self.peek())) }
    }

    pub fn integer(&mut self) -> Result<u64> {
        let negative = self.eat("-");
        let word = self.take();
        let digits = word.trim_end_matches('U');
        let value = match digits.as_bytes() {
            [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16),
            [b'0', b'b' | b'B', ..] => u64::from_str_radix(&digits[2..], 2),
            [b'0', _, ..] => u64::from_str_radix(digits, 8),
            _ => digits.parse(),
        };
        let value = value.or_else(|_| invalid(format!("expected an integer, found `{word}`")))?;
        Ok(if negative { value.wrapping_neg() } else { value })
    }

    /// Items with commas between them, and then `closing`.
    pub fn list<T>(&mut self, closing: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(closing) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}

fn token_length(text: &str) -> usize {
    if let Some(string) = text.strip_prefix('"') {
        return string.find('"').map_or(text.len(), |end| end + 2);
    }
    let mut length = 0;
    loop {
        match text.as_bytes()[length..] {
            [b':', b':', ..] => length += 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte) => length += 1,
            _ if length == 0 => return text.chars().next().map_or(0, char::len_utf8),
            _ => return length,
        }
    }
}
