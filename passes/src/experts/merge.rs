//! Walks the terms of all the experts in step. The result is one recipe for the term of whichever expert a row has.

use std::collections::HashMap;

use itertools::Itertools;
use onrush_ir::{Dim, Reducer, Scalar, ScalarOp, Symbol, Value, Weight};

use super::term::{EXPERT, FEATURE, MOST_DEPTH, RANK, Term, Tracer, find_index, offset_in, width_of};

/// The position of a [`Step`].
pub type Recipe = usize;

pub enum Step {
    /// The element of a value at a row-major offset.
    Read(Value, Dim),
    Known(Scalar),
    Position(Dim),
    /// A constant for each expert and feature.
    Table(Weight),
    Map(ScalarOp, Vec<Recipe>),
    Reduce(Reducer, Recipe, usize),
    /// With a matrix for each expert.
    Product(Recipe, Vec<Weight>),
}

pub struct Recipes<'t, 'a> {
    pub tracer: &'t Tracer<'a>,
    steps: Vec<Step>,
    multiplies: Vec<bool>,
    merged: HashMap<Vec<Term>, Option<Recipe>>,
}

impl<'t, 'a> Recipes<'t, 'a> {
    pub fn new(tracer: &'t Tracer<'a>) -> Self {
        Recipes { tracer, steps: vec![], multiplies: vec![], merged: HashMap::new() }
    }

    pub fn finish(self) -> Vec<Step> {
        self.steps
    }

    /// Whether a recipe has a product in it.
    pub fn multiplies(&self, recipe: Recipe) -> bool {
        self.multiplies[recipe]
    }

    pub fn merge(&mut self, terms: &[Term]) -> Option<Recipe> {
        self.merge_at(terms, 0)
    }

    fn merge_at(&mut self, terms: &[Term], depth: usize) -> Option<Recipe> {
        if let Some(&merged) = self.merged.get(terms) {
            return merged;
        }
        let read = self.read(terms);
        // What the experts share is read as it is. So is what they each have a part of, unless that hides a product.
        let opens = depth < MOST_DEPTH && (read.is_none() || !terms.iter().all_equal());
        let step = opens.then(|| self.open(terms, depth + 1)).flatten();
        let step = step.filter(|step| read.is_none() || self.has_product(step)).or(read);
        let recipe = step.map(|step| {
            self.multiplies.push(self.has_product(&step));
            self.steps.push(step);
            self.steps.len() - 1
        });
        self.merged.insert(terms.to_vec(), recipe);
        recipe
    }

    fn has_product(&self, step: &Step) -> bool {
        match step {
            Step::Read(..) | Step::Known(_) | Step::Position(_) | Step::Table(_) => false,
            Step::Map(_, operands) => operands.iter().any(|&operand| self.multiplies(operand)),
            Step::Reduce(_, inner, _) => self.multiplies(*inner),
            Step::Product(..) => true,
        }
    }

    /// Elements of one value.
    fn read(&self, terms: &[Term]) -> Option<Step> {
        let &Term::Element(value, _) = &terms[0] else { return None };
        let offset = |term: &Term| match term {
            Term::Element(own, index) if *own == value => Some(offset_in(self.tracer.graph.shape(value), index)),
            _ => None,
        };
        Some(Step::Read(value, by_expert(&terms.iter().map(offset).collect::<Option<Vec<_>>>()?)?))
    }

    fn open(&mut self, terms: &[Term], depth: usize) -> Option<Step> {
        let terms = terms.iter().map(|term| self.tracer.expand(term)).collect_vec();
        /// The same part of each term, if they all match.
        macro_rules! each {
            ($pattern:pat $(if $guard:expr)? => $part:expr) => {
                terms.iter().map(|term| match term { $pattern $(if $guard)? => Some($part), _ => None }).collect::<Option<Vec<_>>>()?
            };
        }
        Some(match &terms[0] {
            Term::Element(..) => return None,
            Term::Known(value) if terms.iter().all_equal() => Step::Known(*value),
            Term::Known(_) => table(&each!(Term::Known(value) => Weight::from(*value)))?,
            Term::Row(_) => table(&each!(Term::Row(row) => row.clone()))?,
            Term::Position(_) => Step::Position(by_expert(&each!(Term::Position(dim) => dim.clone()))?),
            Term::Map(op, first) => {
                let all = each!(Term::Map(own, operands) if own == op => operands);
                let operand = |at: usize| self.merge_at(&all.iter().map(|it| it[at].clone()).collect_vec(), depth);
                Step::Map(*op, (0..first.len()).map(operand).collect::<Option<_>>()?)
            }
            Term::Reduce(reducer, _, width) => {
                let inner =
                    each!(Term::Reduce(own, inner, size) if (own, size) == (reducer, width) => Term::clone(inner));
                Step::Reduce(*reducer, self.merge_at(&inner, depth)?, *width)
            }
            Term::Product(_, first) => {
                let is_alike = |matrix: &Weight| (matrix.dtype(), matrix.shape()) == (first.dtype(), first.shape());
                let all = each!(Term::Product(lhs, matrix) if is_alike(matrix) => (Term::clone(lhs), matrix.clone()));
                let (lhs, matrices): (Vec<_>, Vec<_>) = all.into_iter().unzip();
                (!matrices.iter().all_equal()).then_some(())?;
                Step::Product(self.merge_at(&lhs, depth)?, matrices)
            }
        })
    }
}

/// One dim for those of all the experts, which must be evenly spaced.
fn by_expert(dims: &[Dim]) -> Option<Dim> {
    let step = dims.get(1).map_or(Dim::ZERO, |second| second - &dims[0]);
    let is_even = !step.has_index() && (0..).zip(dims).all(|(at, dim)| *dim == &dims[0] + &step * Dim::new(at));
    (is_even && find_index(dims, RANK).is_none()).then(|| &dims[0] + step * Symbol::index(EXPERT, dims.len() as i64))
}

fn table(rows: &[Weight]) -> Option<Step> {
    let is_alike = rows.iter().map(|row| (row.dtype(), row.len())).all_equal();
    is_alike.then(|| Step::Table(Weight::concat(&rows.iter().map(|row| row.reshape(&[1, row.len()])).collect_vec(), 0)))
}

/// How many features a dim tells apart.
pub fn width_in(dim: &Dim) -> usize {
    find_index(std::slice::from_ref(dim), FEATURE).map_or(1, width_of)
}
