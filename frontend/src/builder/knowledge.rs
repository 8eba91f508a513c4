//! What a variant knows about the sizes of the model's inputs.
//!
//! Each dynamic axis of each input starts as a symbol of its own. A condition that every valid input meets, or that the
//! variant assumes, is solved for one symbol where possible: `mask = past + new` replaces `mask`, and `new <= 512` bounds
//! `new`. The graph that was being built then still has the old symbols, so the importer builds it again, until a pass
//! learns nothing.

use std::collections::{HashMap, HashSet};

use onrush_ir::dim::decide;
use onrush_ir::{Condition, Dim, Requirement, Symbol, SymbolKind};

use super::{at_most, equal};

#[derive(Clone, Default)]
pub struct Knowledge {
    /// Each symbol as the inputs declare it.
    declared: HashMap<SymbolKind, Symbol>,
    /// What stands for a symbol. No symbol in these values has a replacement other than itself.
    solved: HashMap<SymbolKind, Dim>,
    /// The solved conditions that valid inputs meet. Each may rely on those before it.
    requirements: Vec<Requirement>,
    /// Everything that was solved or assumed, on the declared symbols.
    guards: Vec<Condition>,
    /// Assumptions that could not be solved.
    assumed: HashSet<Condition>,
    assumptions: usize,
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

    /// The same knowledge as the start of a variant with guards. Inputs that miss a requirement fail the guards too.
    pub fn guarded(&self) -> Knowledge {
        Knowledge { requirements: vec![], is_frozen: false, ..self.clone() }
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }

    pub fn guards(&self) -> &[Condition] {
        &self.guards
    }

    /// How many conditions have been assumed.
    pub fn assumptions(&self) -> usize {
        self.assumptions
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
            let mirrored = match &condition {
                Condition::Equal(a, b) => &equal(b, a),
                other => other,
            };
            if self.assumed.contains(&condition) || self.assumed.contains(mirrored) {
                return Some(true);
            }
            decide(&condition)
        })
    }

    pub fn settle(&mut self, condition: &Condition) -> Option<bool> {
        self.decide(condition)
    }

    /// Takes in a condition that every valid input meets. If this returns true, the next pass checks it at the start.
    pub fn learn(&mut self, requirement: &Requirement) -> bool {
        let requirement = requirement.map(&mut |dim| self.current(dim));
        let shown = requirement.message.iter().filter_map(|fragment| match fragment {
            onrush_ir::Fragment::Value(dim) => Some(dim),
            onrush_ir::Fragment::Text(_) => None,
        });
        let guard = self.on_declared_symbols(&requirement.condition);
        if !shown.into_iter().all(|dim| self.is_about_inputs(dim)) || guard.is_none() {
            return false;
        }
        let solved = self.solve(&requirement.condition);
        if solved {
            self.guards.extend(guard);
            self.requirements.push(requirement);
        }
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
        let Some(guard) = self.on_declared_symbols(&condition) else { return false };
        self.guards.push(guard);
        self.assumptions += 1;
        if !self.solve(&condition) {
            self.assumed.insert(condition);
        }
        true
    }

    fn is_about_inputs(&self, dim: &Dim) -> bool {
        dim.symbols().all(|symbol| self.declared.contains_key(&symbol.kind))
    }

    /// The condition without the bounds that were learned, or nothing if it mentions a variable.
    fn on_declared_symbols(&self, condition: &Condition) -> Option<Condition> {
        let mut is_about_inputs = true;
        let guard = condition.map(&mut |dim| {
            is_about_inputs &= self.is_about_inputs(dim);
            dim.substitute(|symbol| self.declared.get(&symbol.kind).map(Dim::from))
        });
        is_about_inputs.then_some(guard)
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
        let solutions = zero.terms().iter().filter_map(|term| {
            let symbol = term.as_atom()?.as_symbol()?;
            let value = (Dim::from(term.clone()) - zero).exact_div(term.coefficient)?;
            (!value.mentions(symbol) && value.range().min >= 0).then_some((symbol, value))
        });
        // Terms are in the order of the inputs, and the earlier input keeps its symbol.
        let Some((symbol, value)) = solutions.last() else { return false };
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
        let ([term], constant) = (slack.terms(), Dim::new(slack.constant_term())) else { return false };
        let Some(symbols) = term.factors.iter().map(|atom| atom.as_symbol()).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let bound = constant.floor_div(term.coefficient.saturating_abs()).constant_term();
        let (min, max) = match (&symbols[..], term.coefficient > 0) {
            ([_], true) => (bound.saturating_neg(), i64::MAX),
            ([_], false) => (0, bound),
            (_, true) if bound == -1 => (1, i64::MAX),
            _ => return false,
        };
        if symbols.iter().any(|symbol| min > symbol.max || max < symbol.min) {
            return false;
        }
        for symbol in symbols {
            self.replace(symbol, &symbol.clone().within(min.max(symbol.min), max.min(symbol.max)).into());
        }
        true
    }

    fn replace(&mut self, symbol: &Symbol, value: &Dim) {
        let replaced = |dim: &Dim| dim.substitute(|found| (found.kind == symbol.kind).then(|| value.clone()));
        for dim in self.solved.values_mut().filter(|dim| dim.symbols().any(|found| found.kind == symbol.kind)) {
            *dim = replaced(dim);
        }
        self.solved.insert(symbol.kind.clone(), value.clone());
        self.assumed = self.assumed.iter().map(|condition| condition.map(&mut |dim| replaced(dim))).collect();
        self.is_stale = true;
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
