//! What `--shard` asks for.

use std::fmt;
use std::str::FromStr;

use onrush_passes::parallel::{Kind, Mesh};

use crate::Error;

const MOST_RANKS: usize = 4096;

/// How to split a model over the ranks of an MPI job.
///
/// It is parsed from text such as `tensor=2,pipeline=2`, whose counts multiply, or `auto=4`. The kinds are `tensor`,
/// `pipeline`, `data`, `sequence` and `expert`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shard(pub(crate) Request);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Request {
    Kinds(Vec<(Kind, usize)>),
    /// The compiler chooses the kinds for so many ranks.
    Auto(usize),
}

impl Shard {
    /// How many ranks the job must have.
    pub fn ranks(&self) -> usize {
        match &self.0 {
            Request::Kinds(kinds) => kinds.iter().fold(1, |ranks, (_, count)| ranks.saturating_mul(*count)),
            Request::Auto(ranks) => *ranks,
        }
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |problem: String| Error::Options(format!("cannot shard by '{text}': {problem}"));
        let (mut kinds, mut auto) = (vec![], None);
        for item in text.split(',') {
            let expected = || refuse("expected KIND=N, such as tensor=2 or tensor=2,pipeline=2".into());
            let (name, count) = item.split_once('=').ok_or_else(expected)?;
            let (name, count) = (name.trim(), count.trim().parse::<usize>().ok().filter(|&count| count > 0));
            let count = count.ok_or_else(|| refuse(format!("{name} needs a whole number of ranks, 1 or more")))?;
            match Kind::ALL.into_iter().find(|kind| kind.name() == name) {
                Some(kind) if kinds.iter().any(|&(other, _)| other == kind) => {
                    return Err(refuse(format!("{name} is given twice")));
                }
                Some(kind) => kinds.push((kind, count)),
                None if name == "auto" && !text.contains(',') => auto = Some(Request::Auto(count)),
                None if name == "auto" => return Err(refuse("auto chooses every kind, so give it alone".into())),
                None => {
                    let names = Kind::ALL.map(Kind::name).join(", ");
                    return Err(refuse(format!("unknown kind '{name}'; choose from {names} and auto")));
                }
            }
        }
        kinds.sort();
        let shard = Shard(auto.unwrap_or(Request::Kinds(kinds)));
        if shard.ranks() > MOST_RANKS {
            return Err(refuse(format!("that is more than {MOST_RANKS} ranks")));
        }
        Ok(shard)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Request::Kinds(kinds) if self.ranks() > 1 => Mesh::new(kinds).fmt(f),
            _ => write!(f, "auto={}", self.ranks()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_compose_in_any_order_and_mistakes_are_named() {
        let shard: Shard = " pipeline = 3, tensor=2".parse().unwrap();
        assert_eq!((shard.ranks(), shard.to_string()), (6, "tensor=2,pipeline=3".into()));
        for (text, problem) in [
            ("tensor", "expected KIND=N"),
            ("tensor=0", "1 or more"),
            ("tensor=two", "whole number"),
            ("tensr=2", "unknown kind 'tensr'"),
            ("data=2,data=2", "twice"),
            ("auto=2,data=2", "alone"),
            ("data=4294967296,tensor=4294967296", "more than 4096"),
        ] {
            let error = text.parse::<Shard>().unwrap_err().to_string();
            assert!(error.contains(problem), "{text}: {error}");
        }
    }
}
