//! The header of an `.npy` file: a Python literal such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }`.

/// numpy's own limit.
const MAX_RANK: usize = 64;

#[derive(Debug, PartialEq)]
pub(super) struct Header<'a> {
    pub descr: &'a str,
    pub fortran_order: bool,
    pub shape: Vec<usize>,
}

impl<'a> Header<'a> {
    pub fn parse(text: &'a str) -> Result<Self, &'static str> {
        let mut parser = Parser(text);
        match parser.dictionary() {
            Some(header) if header.shape.len() > MAX_RANK => Err("the array has more than 64 axes"),
            Some(header) => Ok(header),
            None if parser.0.starts_with('[') => Err("the array has a structured dtype; save each field as an array"),
            None => Err("its .npy header is damaged"),
        }
    }
}

/// What is left of the text.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn dictionary(&mut self) -> Option<Header<'a>> {
        let (mut descr, mut fortran_order, mut shape) = (None, None, None);
        self.list("{", "}", |parser| {
            let key = parser.string()?;
            parser.token(":")?;
            match key {
                "descr" => descr = Some(parser.string()?),
                "fortran_order" => fortran_order = Some(parser.boolean()?),
                "shape" => shape = Some(parser.list("(", ")", Self::integer)?),
                _ => return None,
            }
            Some(())
        })?;
        Some(Header { descr: descr?, fortran_order: fortran_order?, shape: shape? })
    }

    /// Items between brackets, with an optional comma after the last.
    fn list<T>(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.token(open)?;
        let mut items = Vec::new();
        while self.token(close).is_none() {
            items.push(item(self)?);
            if self.token(",").is_none() {
                self.token(close)?;
                break;
            }
        }
        Some(items)
    }

    fn string(&mut self) -> Option<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.token(quote).is_some())?;
        let (string, rest) = self.0.split_once(quote)?;
        self.0 = rest;
        Some(string)
    }

    fn boolean(&mut self) -> Option<bool> {
        self.token("True").map(|()| true).or_else(|| self.token("False").map(|()| false))
    }

    fn integer(&mut self) -> Option<usize> {
        let text = self.0.trim_start();
        let (digits, rest) = text.split_at(text.find(|character: char| !character.is_ascii_digit())?);
        // Python 2 marked long integers.
        self.0 = rest.strip_prefix('L').unwrap_or(rest);
        digits.parse().ok()
    }

    fn token(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_start();
        self.0 = self.0.strip_prefix(token)?;
        Some(())
    }
}
