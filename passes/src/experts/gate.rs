//! Proves that a term is zero unless one of a few conditions on its row holds, and turns those into a routing.

use std::collections::HashMap;

use itertools::Itertools;
use onrush_ir::{Binary, Dim, Graph, Op, Scalar, ScalarOp, Symbol, Unary, Value};

use super::merge::{Recipe, Recipes};
use super::term::{FEATURE, MOST_DEPTH, MOST_SPELLED_OUT, SLOT, Term, Tracer, feature, find_index};

/// An element that is the same for all of a row's features has some value, or has any other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Condition {
    value: Value,
    index: Vec<Dim>,
    equals: Scalar,
    is_negated: bool,
}

/// What a term is, wherever none of the conditions holds.
#[derive(Clone)]
struct Usual {
    value: Scalar,
    unless: Vec<Condition>,
}

impl Usual {
    fn derived<'a>(value: Scalar, from: impl IntoIterator<Item = &'a Usual>) -> Usual {
        Usual { value, unless: from.into_iter().flat_map(|it| &it.unless).unique().cloned().collect() }
    }

    fn is_zero(&self) -> bool {
        self.value.to_f64() == 0.0
    }
}

pub struct Gates<'t, 'a> {
    tracer: &'t Tracer<'a>,
    /// Whether a float that is not known may be a NaN or an infinity.
    strict: bool,
    known: HashMap<Term, Option<Usual>>,
}

impl<'t, 'a> Gates<'t, 'a> {
    pub fn new(tracer: &'t Tracer<'a>, strict: bool) -> Self {
        Gates { tracer, strict, known: HashMap::new() }
    }

    /// Conditions without one of which a term is zero.
    pub fn conditions(&mut self, term: &Term) -> Option<Vec<Condition>> {
        let proved = self.usual(term, 0).filter(Usual::is_zero).map(|usual| usual.unless);
        proved.or_else(|| Some(vec![self.likely_gate(term, 0)?]))
    }

    /// That the outermost factor of a whole row which a ranking has a part in is not zero. Only a run can tell when.
    fn likely_gate(&mut self, term: &Term, depth: usize) -> Option<Condition> {
        (!self.strict && depth < 4).then_some(())?;
        match self.tracer.expand(term) {
            Term::Map(ScalarOp::Binary(Binary::Mul), factors) => {
                let own = factors.iter().find_map(|factor| self.is_not_zero(factor));
                own.or_else(|| factors.iter().find_map(|factor| self.likely_gate(factor, depth + 1)))
            }
            Term::Map(ScalarOp::Cast(_), operand) => self.likely_gate(&operand[0], depth + 1),
            Term::Product(lhs, _) => self.likely_gate(&lhs, depth + 1),
            _ => None,
        }
    }

    fn is_not_zero(&mut self, factor: &Term) -> Option<Condition> {
        let &Term::Element(value, _) = factor else { return None };
        let (traits, dtype) = (self.tracer.traits[value], self.tracer.graph.dtype(value));
        let condition = self.condition(factor, Scalar::zero(dtype))?;
        // Of a softmax over the experts, one can tell only what it would be if none of them were chosen.
        let is_known = self.usual(factor, 0).is_some_and(|usual| usual.unless.iter().map(|it| it.equals).all_equal());
        let is_likely = traits.is_gated && traits.is_ranked && dtype.is_float() && !is_known;
        is_likely.then_some(Condition { is_negated: true, ..condition })
    }

    fn usual(&mut self, term: &Term, depth: usize) -> Option<Usual> {
        if depth > MOST_DEPTH || matches!(term, Term::Element(value, _) if !self.tracer.traits[*value].is_gated) {
            return None;
        }
        if let Some(known) = self.known.get(term) {
            return known.clone();
        }
        let usual = match self.tracer.expand(term) {
            Term::Known(value) => Some(Usual { value, unless: vec![] }),
            Term::Map(ScalarOp::Select, operands) => self.selected(&operands, depth + 1),
            Term::Map(op, operands) => self.mapped(op, &operands, depth + 1),
            Term::Reduce(reducer, inner, width) if width <= MOST_SPELLED_OUT => {
                let all = (0..width).map(|at| self.usual(&self.at_feature(&inner, width, at)?, depth + 1));
                all.collect::<Option<Vec<_>>>().and_then(|all| {
                    let op = ScalarOp::from(reducer.binary());
                    Some(Usual::derived(all.iter().map(|it| it.value).reduce(|a, b| op.evaluate(&[a, b]))?, &all))
                })
            }
            Term::Product(lhs, _) if !self.strict => self.usual(&lhs, depth + 1).filter(Usual::is_zero),
            _ => None,
        };
        self.known.insert(term.clone(), usual.clone());
        usual
    }

    fn at_feature(&self, term: &Term, width: usize, at: usize) -> Option<Term> {
        let Term::Element(value, index) = term else { return None };
        let fixed = |dim: &Dim| dim.substitute(|symbol| (*symbol == feature(width)).then(|| Dim::new(at as i64)));
        Some(self.tracer.element(*value, &index.iter().map(fixed).collect_vec()))
    }

    fn mapped(&mut self, op: ScalarOp, operands: &[Term], depth: usize) -> Option<Usual> {
        let all = operands.iter().map(|operand| self.usual(operand, depth)).collect_vec();
        // What decides the result whatever the other operand is, as long as that is finite.
        let decides = |(position, usual): &(usize, &Usual)| {
            let is_lowest = usual.value.to_f64() == f64::NEG_INFINITY;
            let holds = match op {
                ScalarOp::Binary(Binary::Mul | Binary::And) => usual.is_zero(),
                ScalarOp::Binary(Binary::Div) => *position == 0 && usual.is_zero(),
                ScalarOp::Binary(Binary::Sub) => *position == 0 && is_lowest,
                _ => false,
            };
            holds && !(self.strict && usual.value.dtype().is_float())
        };
        let known = all.iter().enumerate().filter_map(|(position, usual)| Some((position, usual.as_ref()?)));
        // A choice among experts says more than a mask does.
        let is_mask = |(_, usual): &(usize, &Usual)| usual.unless.iter().any(|it| !it.equals.dtype().is_integer());
        if let Some((_, usual)) = known.filter(decides).min_by_key(is_mask) {
            return Some(usual.clone());
        }
        if let (ScalarOp::Binary(Binary::Equal), [Term::Known(number), other] | [other, Term::Known(number)]) =
            (op, operands)
            && number.dtype().is_integer()
            && let Some(condition) = self.condition(other, *number)
        {
            return Some(Usual { value: Scalar::bool(false), unless: vec![condition] });
        }
        let all: Vec<Usual> = all.into_iter().collect::<Option<_>>()?;
        Some(Usual::derived(op.evaluate(&all.iter().map(|it| it.value).collect_vec()), &all))
    }

    fn selected(&mut self, operands: &[Term], depth: usize) -> Option<Usual> {
        let branch = |is_true: bool| &operands[if is_true { 1 } else { 2 }];
        // A masked update also overwrites where it is zero itself, so its conditions must be those of its mask.
        let is_masked = matches!(operands, [_, then, Term::Known(_)] if !matches!(then, Term::Known(_)));
        if let Some(test) = self.usual(&operands[0], depth).filter(|test| test.is_zero() || !is_masked)
            && let Some(chosen) = self.usual(branch(!test.is_zero()), depth)
        {
            return Some(Usual::derived(chosen.value, [&test, &chosen]));
        }
        [false, true].into_iter().find_map(|is_true| {
            let Term::Known(value) = *branch(is_true) else { return None };
            Some(Usual { value, unless: vec![self.condition(&operands[0], Scalar::bool(!is_true))?] })
        })
    }

    fn condition(&self, term: &Term, equals: Scalar) -> Option<Condition> {
        let Term::Element(value, index) = term else { return None };
        // A ranking is the same in any integer type that holds it.
        if let Term::Map(ScalarOp::Cast(dtype), wide) = self.tracer.expand(term)
            && let Term::Element(ranking, _) = wide[0]
            && dtype.is_integer()
            && ranked(self.tracer.graph, ranking)
                .is_some_and(|count| i128::from(count) <= Scalar::highest(dtype).to_i128())
        {
            return self.condition(&wide[0], equals.cast(self.tracer.graph.dtype(ranking)));
        }
        find_index(index, FEATURE).is_none().then(|| Condition {
            value: *value,
            index: index.clone(),
            equals,
            is_negated: false,
        })
    }
}

/// How many things a value ranks, if it is a sort. A row of it names each of them once.
fn ranked(graph: &Graph, value: Value) -> Option<i64> {
    matches!(graph[value].op, Op::Sort { .. }).then(|| graph.shape(value).last()?.known())?
}

/// Whether the conditions hold for at most one position along the `folded` axes.
pub fn hold_once(graph: &Graph, conditions: &[Condition], folded: &[Symbol]) -> bool {
    let ([Condition { value, index, .. }], [axis]) = (conditions, folded) else { return folded.is_empty() };
    ranked(graph, *value).is_some()
        && index.split_last().is_some_and(|(rank, row)| {
            rank.stride(axis) == Some(Dim::ONE) && row.iter().all(|position| !position.mentions(axis))
        })
}

/// A term, and the conditions without one of which it is zero.
pub type Expert = (Term, Vec<Condition>);

/// The one number that the conditions look for, if they do.
pub fn number(conditions: &[Condition]) -> Option<i64> {
    let number = conditions.iter().map(|it| it.equals).all_equal_value().ok()?;
    (number.dtype().is_integer() && (0..1 << 16).contains(&number.to_i128())).then(|| number.to_i128() as i64)
}

/// Adds up the terms that look for the same number, as when a model has a term for each choice of each expert.
pub fn joined(terms: Vec<Expert>) -> Vec<Expert> {
    let mut experts: Vec<Expert> = vec![];
    for (term, conditions) in terms {
        match number(&conditions).and_then(|own| experts.iter_mut().find(|(_, other)| number(other) == Some(own))) {
            Some((sum, all)) => {
                *sum = Term::Map(Binary::Add.into(), vec![sum.clone(), term]);
                *all = all.drain(..).chain(conditions).unique().collect();
            }
            None => experts.push((term, conditions)),
        }
    }
    experts
}

/// How each row gets its experts, one for each of its slots.
pub enum Routing {
    /// Each slot holds a number, and the experts have these, in rising order.
    Chosen { choice: Recipe, slots: usize, numbers: Vec<i64>, are_all: bool },
    /// Nothing bounds how many experts a row has. There is a slot for each, and a test of whether it is used.
    Tested { test: Recipe, slots: usize },
}

impl Routing {
    /// Puts the experts in the order that the routing has them in.
    pub fn of(recipes: &mut Recipes, experts: &mut [Expert]) -> Option<Routing> {
        Self::chosen(recipes, experts).or_else(|| {
            let test = |(_, conditions): &Expert| {
                let holds = |it: &Condition| {
                    let sides = vec![Term::Element(it.value, it.index.clone()), Term::Known(it.equals)];
                    let is_equal = Term::Map(Binary::Equal.into(), sides);
                    if it.is_negated { Term::Map(Unary::Not.into(), vec![is_equal]) } else { is_equal }
                };
                conditions.iter().map(holds).reduce(|a, b| Term::Map(Binary::Or.into(), vec![a, b]))
            };
            let test = recipes.merge(&experts.iter().map(test).collect::<Option<Vec<_>>>()?)?;
            (!recipes.multiplies(test)).then_some(Routing::Tested { test, slots: experts.len() })
        })
    }

    /// Each expert looks for its own number in the same place, or at the same ranks of a ranking.
    fn chosen(recipes: &mut Recipes, experts: &mut [Expert]) -> Option<Routing> {
        let places = |conditions: &[Condition]| {
            let places = conditions.iter().map(|it| (it.value, it.index.clone()));
            places.sorted_by_key(|(_, index)| index.last().map(Dim::constant_term)).collect_vec()
        };
        let mut numbers: Vec<i64> = experts.iter().map(|(_, it)| number(it)).collect::<Option<_>>()?;
        let places = experts.iter().map(|(_, it)| places(it)).all_equal_value().ok()?;
        let ((value, first), slots) = (&places[0], places.len());
        let at_slot = |slot: Dim| {
            let mut index = first.clone();
            index.last_mut().into_iter().for_each(|rank| *rank = &*rank + &slot);
            (*value, index)
        };
        let count = ranked(recipes.tracer.graph, *value);
        let are_ranks = count.is_some() && (0..).zip(&places).all(|(slot, place)| *place == at_slot(Dim::new(slot)));
        (numbers.iter().all_unique() && (slots == 1 || are_ranks)).then_some(())?;

        let choice = recipes.merge(&[Term::Element(*value, at_slot(Symbol::index(SLOT, slots as i64).into()).1)])?;
        experts.sort_by_key(|(_, conditions)| number(conditions));
        numbers.sort();
        let are_all = count.is_some_and(|count| numbers.iter().copied().eq(0..count));
        Some(Routing::Chosen { choice, slots, numbers, are_all })
    }

    pub fn slots(&self) -> usize {
        let (Routing::Chosen { slots, .. } | Routing::Tested { slots, .. }) = self;
        *slots
    }
}
