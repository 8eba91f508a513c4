//! Statements about sizes, generic over how a size is written: the compiler and the plan each have their own way.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

/// A statement about integers that is settled at run time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Condition<D> {
    Equal(D, D),
    AtMost(D, D),
    Any(Vec<Condition<D>>),
    All(Vec<Condition<D>>),
}

impl<D> Condition<D> {
    /// The same statement with each integer rewritten.
    pub fn map<E>(&self, f: &mut impl FnMut(&D) -> E) -> Condition<E> {
        match self {
            Self::Equal(a, b) => Condition::Equal(f(a), f(b)),
            Self::AtMost(a, b) => Condition::AtMost(f(a), f(b)),
            Self::Any(parts) => Condition::Any(parts.iter().map(|part| part.map(f)).collect()),
            Self::All(parts) => Condition::All(parts.iter().map(|part| part.map(f)).collect()),
        }
    }

    /// Checks each integer in turn.
    pub fn try_for_each<E>(&self, check: &mut impl FnMut(&D) -> Result<(), E>) -> Result<(), E> {
        match self {
            Self::Equal(a, b) | Self::AtMost(a, b) => check(a).and_then(|()| check(b)),
            Self::Any(parts) | Self::All(parts) => parts.iter().try_for_each(|part| part.try_for_each(check)),
        }
    }

    /// Whether the statement is true, given the value of each integer.
    pub fn holds(&self, value: &mut impl FnMut(&D) -> i64) -> bool {
        match self {
            Self::Equal(a, b) => value(a) == value(b),
            Self::AtMost(a, b) => value(a) <= value(b),
            Self::Any(parts) => parts.iter().any(|part| part.holds(value)),
            Self::All(parts) => parts.iter().all(|part| part.holds(value)),
        }
    }
}

/// `any(a == 1, a <= b)`.
impl<D: Display> Display for Condition<D> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (name, parts) = match self {
            Self::Equal(a, b) => return write!(f, "{a} == {b}"),
            Self::AtMost(a, b) => return write!(f, "{a} <= {b}"),
            Self::Any(parts) => ("any", parts),
            Self::All(parts) => ("all", parts),
        };
        write!(f, "{name}({})", parts.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
    }
}

/// A piece of an error message.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fragment<D> {
    Text(String),
    Value(D),
}

/// A condition that valid inputs meet, and what to tell the user when theirs do not.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirement<D> {
    pub condition: Condition<D>,
    pub message: Vec<Fragment<D>>,
}

impl<D> Requirement<D> {
    /// The same requirement with each integer rewritten.
    pub fn map<E>(&self, f: &mut impl FnMut(&D) -> E) -> Requirement<E> {
        let condition = self.condition.map(f);
        let message = self.message.iter().map(|fragment| match fragment {
            Fragment::Text(text) => Fragment::Text(text.clone()),
            Fragment::Value(dim) => Fragment::Value(f(dim)),
        });
        Requirement { condition, message: message.collect() }
    }

    /// Checks the condition, given the value of each integer. The error is the message with its values filled in.
    pub fn check(&self, value: &mut impl FnMut(&D) -> i64) -> Result<(), String> {
        if self.condition.holds(value) {
            return Ok(());
        }
        let pieces = self.message.iter().map(|fragment| match fragment {
            Fragment::Text(text) => text.clone(),
            Fragment::Value(dim) => value(dim).to_string(),
        });
        Err(pieces.collect())
    }
}

/// `a <= 8 else "too long: {a}"`.
impl<D: Display> Display for Requirement<D> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let pieces = self.message.iter().map(|fragment| match fragment {
            Fragment::Text(text) => text.clone(),
            Fragment::Value(dim) => format!("{{{dim}}}"),
        });
        write!(f, "{} else {:?}", self.condition, pieces.collect::<String>())
    }
}
