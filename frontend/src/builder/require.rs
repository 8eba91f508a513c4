//! Conditions on sizes: those that valid inputs meet, and those that the fast variant takes for granted.

use onrush_ir::dim::decide;
use onrush_ir::{Condition, Dim, Fragment, Requirement, Symbol};

use super::{Builder, ScopeId};
use crate::error::{Plain, Result};
use crate::limits::MAX_ELEMENTS;

/// Checks a condition on sizes: now if it can be settled, and otherwise at each run. Each `{}` in the message stands
/// for the next argument, which may be a dim or a shape whose value is known only then.
///
/// ```text
/// require!(builder, equal(&rows, &columns), "a matrix of shape {} is not square", x.shape());
/// ```
macro_rules! require {
    ($builder:expr, $condition:expr, $message:literal $(, $piece:expr)* $(,)?) => {
        $builder.require($condition, || $crate::builder::fill_in($message, &[$(&$piece),*]))
    };
}

pub fn equal(a: impl Into<Dim>, b: impl Into<Dim>) -> Condition {
    Condition::Equal(a.into(), b.into())
}

pub fn at_most(a: impl Into<Dim>, b: impl Into<Dim>) -> Condition {
    Condition::AtMost(a.into(), b.into())
}

pub fn below(a: impl Into<Dim>, b: impl Into<Dim>) -> Condition {
    at_most(a.into() + 1, b)
}

pub fn all(parts: impl IntoIterator<Item = Condition>) -> Condition {
    Condition::All(parts.into_iter().collect())
}

pub fn any(parts: impl IntoIterator<Item = Condition>) -> Condition {
    Condition::Any(parts.into_iter().collect())
}

pub fn negated(condition: &Condition) -> Condition {
    match condition {
        Condition::Equal(a, b) => any([below(a, b), below(b, a)]),
        Condition::AtMost(a, b) => below(b, a),
        Condition::All(parts) => any(parts.iter().map(negated)),
        Condition::Any(parts) => all(parts.iter().map(negated)),
    }
}

type Message = Vec<Fragment<Dim>>;

/// Something that a message of `require!` can show.
pub trait Piece {
    fn add_to(&self, message: &mut Message);
}

macro_rules! textual_pieces {
    ($($type:ty),*) => {$(
        impl Piece for $type {
            fn add_to(&self, message: &mut Message) {
                match message.last_mut() {
                    Some(Fragment::Text(text)) => text.push_str(&self.to_string()),
                    _ => message.push(Fragment::Text(self.to_string())),
                }
            }
        }
    )*};
}

textual_pieces!(str, String, usize, i64);

impl Piece for Dim {
    fn add_to(&self, message: &mut Message) {
        match self.known() {
            Some(value) => value.add_to(message),
            None => message.push(Fragment::Value(self.clone())),
        }
    }
}

impl Piece for [Dim] {
    fn add_to(&self, message: &mut Message) {
        "[".add_to(message);
        for (axis, size) in self.iter().enumerate() {
            if axis == 0 { "" } else { ", " }.add_to(message);
            size.add_to(message);
        }
        "]".add_to(message);
    }
}

impl Piece for Vec<Dim> {
    fn add_to(&self, message: &mut Message) {
        self.as_slice().add_to(message);
    }
}

impl<T: Piece + ?Sized> Piece for &T {
    fn add_to(&self, message: &mut Message) {
        T::add_to(self, message);
    }
}

/// The template with each `{}` replaced by the next piece.
pub fn fill_in(template: &str, pieces: &[&dyn Piece]) -> Message {
    let mut message = vec![];
    for (position, text) in template.split("{}").enumerate() {
        text.add_to(&mut message);
        pieces.get(position).inspect(|piece| piece.add_to(&mut message));
    }
    message
}

/// The condition without the parts that are settled and decide nothing.
pub(super) fn simplified(condition: Condition) -> Condition {
    let open = |parts: Vec<Condition>, neutral: bool, join: fn(Vec<Condition>) -> Condition| {
        let parts = parts.into_iter().map(simplified).filter(|part| decide(part) != Some(neutral));
        <[Condition; 1]>::try_from(parts.collect::<Vec<_>>()).map_or_else(join, |[only]| only)
    };
    match condition {
        Condition::All(parts) => open(parts, true, Condition::All),
        Condition::Any(parts) => open(parts, false, Condition::Any),
        simple => simple,
    }
}

impl Builder {
    /// See `require!`.
    pub fn require(&self, condition: Condition, message: impl FnOnce() -> Message) {
        let condition = simplified(condition);
        match self.decide(&condition) {
            Some(true) => {}
            Some(false) => {
                let pieces = message().into_iter().map(|fragment| match fragment {
                    Fragment::Text(text) => text,
                    Fragment::Value(dim) => dim.to_string(),
                });
                self.fail(invalid!("{}", pieces.collect::<String>()));
            }
            None => {
                let place = Fragment::Text(format!("{}: ", self.place.borrow().description));
                let requirement = Requirement { condition, message: [place].into_iter().chain(message()).collect() };
                // A region may not run, so what it requires says nothing about the inputs.
                if self.current.get() != ScopeId::MAIN || !self.knowledge.borrow_mut().learn(&requirement) {
                    self.edit(self.current.get(), |graph| graph.require(requirement));
                }
            }
        }
    }

    /// The truth of a condition, if it is certain in this variant.
    pub fn decide(&self, condition: &Condition) -> Option<bool> {
        self.knowledge.borrow().decide(condition)
    }

    pub fn proves(&self, condition: &Condition) -> bool {
        self.decide(condition) == Some(true)
    }

    /// Whether the caller may rely on a condition that is true of nearly all real inputs. The fast variant makes it a
    /// guard and says yes. The caller must also handle no.
    pub fn assume(&self, condition: Condition) -> bool {
        self.knowledge.borrow_mut().assume(&condition)
    }

    /// The truth of a condition on which a rank depends.
    ///
    /// If the sizes of the inputs decide it, this fails, and the importer builds a variant for each answer. If a size
    /// that data decides must hit one value exactly, it is required not to.
    pub fn settle(&self, condition: &Condition) -> Result<bool> {
        if let Some(holds) = self.decide(condition) {
            return Ok(holds);
        }
        let is_coincidence = matches!(condition, Condition::Equal(a, b) if (a - b).range().max > 1);
        if !self.knowledge.borrow_mut().ask(condition) && is_coincidence {
            require!(self, negated(condition), "its result has another rank for this data, which is not supported");
            return Ok(false);
        }
        Err(unsupported!("the rank of its result is known only at run time; pinning sizes with --dim may fix it"))
    }

    /// The dim that stands for a size of an input in this variant.
    pub fn declare(&self, symbol: Symbol) -> Dim {
        self.knowledge.borrow_mut().declare(symbol)
    }

    /// Whether this variant takes it that the caller leaves out an input that has a default.
    pub fn assume_default(&self, input: u32, name: &str) -> bool {
        let given = Symbol { name: format!("given[{}]", Plain(name)).into(), ..Symbol::given(input) };
        let mut knowledge = self.knowledge.borrow_mut();
        let is_left_out = equal(knowledge.declare(given), 0);
        decide(&is_left_out) == Some(true) || knowledge.speculates && knowledge.suppose(&is_left_out)
    }

    /// A size that came from the model, checked and with bounds that say so. `what` names it in the error.
    pub fn size(&self, size: &Dim, what: &str) -> Dim {
        require!(self, at_most(0, size), "{} is {}, which is negative", what, size);
        if size.symbols().all(|symbol| symbol.max <= MAX_ELEMENTS) {
            size.max(0)
        } else {
            self.variable_for(size, what)
        }
    }

    /// A variable that holds a size which is not negative.
    pub(super) fn variable_for(&self, size: &Dim, what: &str) -> Dim {
        require!(
            self,
            at_most(size, MAX_ELEMENTS),
            "{} is {}, which exceeds the limit of {}",
            what,
            size,
            MAX_ELEMENTS
        );
        self.dim(size).measure(0, size.range().max.clamp(1, MAX_ELEMENTS.into()) as i64)
    }
}
