//! What a variant knows about the sizes of the model's inputs.
//!
//! Each dynamic axis of each input starts as a symbol of its own. A condition that every valid input meets, or that the
//! variant assumes, is solved for one symbol where possible: `mask = past + new` replaces `mask`, and `new <= 512` bounds
//! `new`. The graph that was being built then still has the old symbols, so the importer builds it again, until a pass
//! learns nothing.

use std::collections::HashMap;

use onrush_ir::dim::decide;
use onrush_ir::{Condition, Dim, Fragment, Requirement, Symbol, SymbolKind};

use super::require::simplified;
use super::{at_most, equal, negated};

#[derive(Clone, Default)]
pub struct Knowledge {
    /// Each symbol as the inputs declare it.
    declared: HashMap<SymbolKind, Symbol>,
    /// What stands for a symbol. No symbol in these values has a replacement other than itself.
    solved: HashMap<SymbolKind, Dim>,
    /// Everything that was solved or assumed, on the declared symbols. Each may rely on those before it.
    premises: Vec<Requirement>,
    /// How many of those there are up to the last assumption.
    guards: usize,
    /// The truth of assumptions that could not be solved, in their normalized form.
    assumed: HashMap<Condition, bool>,
    /// What the last pass needed to know and could not.
    pub question: Option<Condition>,
    /// Whether likely conditions are assumed.
    pub speculates: bool,
    /// Whether conditions are left unsolved, so that the next pass is the last.
    pub is_frozen: bool,
    /// Whether something was solved since this was last cleared.
    pub is_stale: bool,
}

impl Knowledge {
    /// The dim that stands for a symbol of an input.
    pub fn declare(&mut self, symbol: Symbol) -> Dim {
        self.declared.insert(symbol.kind.clone(), symbol.clone());
        self.current(&symbol.into())
    }

    /// What the variant relies on: first its guards, then what is an error if it does not hold.
    pub fn premises(&self) -> (&[Requirement], &[Requirement]) {
        self.premises.split_at(self.guards)
    }

    fn current(&self, dim: &Dim) -> Dim {
        if dim.known().is_some() {
            dim.clone()
        } else {
            dim.substitute(|symbol| self.solved.get(&symbol.kind).cloned())
        }
    }

    pub fn decide(&self, condition: &Condition) -> Option<bool> {
        decide(condition).or_else(|| {
            let condition = condition.map(&mut |dim| self.current(dim));
            self.assumed.get(&normalized(&condition)).copied().or_else(|| decide(&condition))
        })
    }

    /// Notes that the graph cannot be built without knowing whether a condition holds, if that is about the inputs.
    pub fn ask(&mut self, condition: &Condition) -> bool {
        let is_about_inputs = self.is_about_inputs(&assumption(condition));
        if is_about_inputs {
            self.question.get_or_insert(condition.clone());
        }
        is_about_inputs
    }

    /// The knowledge of the variant for one answer to a question.
    pub fn given(&self, condition: &Condition, holds: bool) -> Knowledge {
        let mut knowledge = Knowledge { question: None, ..self.clone() };
        knowledge.suppose(&if holds { condition.clone() } else { simplified(negated(condition)) });
        knowledge.assumed.insert(normalized(&condition.map(&mut |dim| knowledge.current(dim))), holds);
        knowledge
    }

    /// Takes in a condition that every valid input meets. If this returns true, it is one of the premises.
    pub fn learn(&mut self, requirement: &Requirement) -> bool {
        let requirement = requirement.map(&mut |dim| self.current(dim));
        let Some(premise) = self.on_declared_symbols(&requirement) else { return false };
        let solved = self.solve(&requirement.condition);
        self.premises.extend(solved.then_some(premise));
        solved
    }

    /// Assumes a condition if this variant speculates and the condition is plausible. Returns whether it now holds.
    pub fn assume(&mut self, condition: &Condition) -> bool {
        self.decide(condition).unwrap_or_else(|| {
            self.speculates && is_plausible(&condition.map(&mut |dim| self.current(dim))) && self.suppose(condition)
        })
    }

    /// Makes a condition a guard, if it is about the inputs alone.
    pub fn suppose(&mut self, condition: &Condition) -> bool {
        let condition = condition.map(&mut |dim| self.current(dim));
        let Some(premise) = self.on_declared_symbols(&assumption(&condition)) else { return false };
        self.premises.push(premise);
        self.guards = self.premises.len();
        if !self.solve(&condition) {
            self.assumed.insert(normalized(&condition), true);
        }
        true
    }

    pub fn is_about_inputs(&self, requirement: &Requirement) -> bool {
        self.on_declared_symbols(requirement).is_some()
    }

    /// The requirement without the bounds that were learned, or nothing if it mentions a variable.
    fn on_declared_symbols(&self, requirement: &Requirement) -> Option<Requirement> {
        let mut is_about_inputs = true;
        let premise = requirement.map(&mut |dim| {
            is_about_inputs &= dim.symbols().all(|symbol| self.declared.contains_key(&symbol.kind));
            dim.substitute(|symbol| self.declared.get(&symbol.kind).map(Dim::from))
        });
        is_about_inputs.then_some(premise)
    }

    /// Changes symbols so that the condition holds by itself, if there is a way.
    fn solve(&mut self, condition: &Condition) -> bool {
        match condition {
            _ if self.is_frozen => false,
            Condition::Equal(a, b) => self.solve_zero(&(a - b)),
            Condition::AtMost(a, b) => self.solve_non_negative(&(b - a)),
            Condition::All(_) | Condition::Any(_) => false,
        }
    }

    fn solve_zero(&mut self, zero: &Dim) -> bool {
        let mut solutions = zero.terms().iter().filter_map(|term| {
            let symbol = term.as_atom()?.as_symbol()?;
            let value = (Dim::from(term.clone()) - zero).exact_div(term.coefficient)?;
            (!value.mentions(symbol) && value.range().min >= 0).then_some((symbol, value))
        });
        // Terms are in the order of the inputs, and the earlier input keeps its symbol.
        let Some((symbol, value)) = solutions.next_back() else { return false };
        if value.known().is_some_and(|size| size < symbol.min || size > symbol.max) {
            return false;
        }
        self.replace(symbol, &value);
        for slack in [&value - symbol.min, Dim::new(symbol.max) - &value] {
            let slack = self.current(&slack);
            if slack.range().min < 0 && value.as_symbol().is_some() {
                self.solve_non_negative(&slack);
            }
        }
        true
    }

    fn solve_non_negative(&mut self, slack: &Dim) -> bool {
        let symbols: Vec<&Symbol> = slack.symbols().collect();
        let narrowed = match (&symbols[..], slack.terms()) {
            ([symbol], _) => values_for_non_negative(slack, symbol).map(|symbol| vec![symbol]),
            // A product is positive if each factor is.
            (_, [product]) if (1..=product.coefficient).contains(&slack.constant_term().saturating_neg()) => {
                let positive = |symbol: &Symbol| symbol.clone().within(symbol.min.max(1), symbol.max);
                product.factors.iter().map(|atom| atom.as_symbol().map(positive)).collect()
            }
            _ => None,
        };
        narrowed.iter().flatten().for_each(|symbol| self.replace(symbol, &symbol.into()));
        narrowed.is_some()
    }

    fn replace(&mut self, symbol: &Symbol, value: &Dim) {
        let replaced = |dim: &Dim| dim.substitute(|found| (found.kind == symbol.kind).then(|| value.clone()));
        for dim in self.solved.values_mut().filter(|dim| dim.symbols().any(|found| found.kind == symbol.kind)) {
            *dim = replaced(dim);
        }
        self.solved.insert(symbol.kind.clone(), value.clone());
        let restated = |condition: &Condition| normalized(&condition.map(&mut |dim| replaced(dim)));
        self.assumed = self.assumed.iter().map(|(condition, &holds)| (restated(condition), holds)).collect();
        self.is_stale = true;
    }
}

/// The only symbol of `slack` with just the values for which that is not negative, if they lie at one end of its range.
fn values_for_non_negative(slack: &Dim, symbol: &Symbol) -> Option<Symbol> {
    let over = |min: i64, max: i64| slack.substitute(|_| Some(symbol.clone().within(min, max).into())).range();
    let holds_at = |value: i64| over(value, value).min >= 0;
    let (is_rising, mut low, mut high) = (holds_at(symbol.max), symbol.min, symbol.max);
    if holds_at(low) == is_rising {
        return None;
    }
    while high - low > 1 {
        let middle = low.midpoint(high);
        *if holds_at(middle) == is_rising { &mut high } else { &mut low } = middle;
    }
    let (lower, upper) = ((symbol.min, low), (high, symbol.max));
    let (kept, dropped) = if is_rising { (upper, lower) } else { (lower, upper) };
    let is_exact = over(kept.0, kept.1).min >= 0 && over(dropped.0, dropped.1).max < 0;
    is_exact.then(|| symbol.clone().within(kept.0, kept.1))
}

/// An assumption, with the error for when no other variant can take over.
fn assumption(condition: &Condition) -> Requirement {
    fn spell(condition: &Condition) -> String {
        let list = |parts: &[Condition], word: &str| parts.iter().map(spell).collect::<Vec<_>>().join(word);
        match condition {
            Condition::Equal(a, b) => format!("{a} = {b}"),
            Condition::AtMost(a, b) => format!("{a} <= {b}"),
            Condition::All(parts) => list(parts, " and "),
            Condition::Any(parts) => list(parts, " or "),
        }
    }
    let text = format!(
        "the compiled model serves only inputs for which {}; for others, compile it with their sizes pinned",
        spell(condition)
    );
    Requirement { condition: condition.clone(), message: vec![Fragment::Text(text)] }
}

/// One form for the ways to write a comparison.
fn normalized(condition: &Condition) -> Condition {
    match condition {
        Condition::Equal(a, b) if (a - b).terms().first().is_some_and(|term| term.coefficient < 0) => equal(b - a, 0),
        Condition::Equal(a, b) => equal(a - b, 0),
        Condition::AtMost(a, b) => at_most(0, b - a),
        Condition::All(_) | Condition::Any(_) => condition.clone(),
    }
}

/// Whether a condition leaves room for ordinary inputs, unlike `past + new = new`, which holds for an empty past alone.
fn is_plausible(condition: &Condition) -> bool {
    let is_tight = |slack: Dim| decide(&at_most(slack, 0)) == Some(true);
    match condition {
        Condition::Equal(a, b) => {
            let is_linear = (a - b).atoms().iter().all(|atom| atom.as_symbol().is_some());
            !is_linear || !(is_tight(a - b) || is_tight(b - a))
        }
        Condition::AtMost(a, b) => !is_tight(b - a),
        Condition::All(_) | Condition::Any(_) => true,
    }
}
