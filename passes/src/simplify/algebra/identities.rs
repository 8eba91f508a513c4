//! Rules that are plain patterns over maps.
//!
//! A number matches a constant of any type that has exactly that value, and on the right it takes the type of `?x`. Sums
//! and products on the left match with their operands in either order.

use std::sync::LazyLock;

use egg::{ENodeOrVar, FromOp, FromOpError, Id, Language, Pattern, PatternAst, Searcher, Subst, Var};
use itertools::Itertools;
use onrush_ir::{Binary, Scalar, ScalarOp, Unary};

use super::terms::{Head, Term, Terms};

#[derive(Clone, Copy, PartialEq)]
enum Holds {
    /// For every type and every value.
    Always,
    /// For floats, with NaN, infinities and the sign of zero as they were. A result may differ in its last bits.
    ToRounding,
    /// For floats, where the right side is the correctly rounded result or as near to it as `pow` is.
    ForFloats,
}
use Holds::*;

#[rustfmt::skip]
const RULES: &[(Holds, &str, &str)] = &[
    (Always, "(neg (neg ?x))", "?x"),
    (Always, "(not (not ?x))", "?x"),
    (Always, "(add ?x (neg ?y))", "(sub ?x ?y)"),
    (Always, "(select (not ?c) ?x ?y)", "(select ?c ?y ?x)"),
    (Always, "(select ?c ?x ?x)", "?x"),
    (Always, "(pow ?x 1)", "?x"),
    (Always, "(pow ?x 2)", "(mul ?x ?x)"),
    (ToRounding, "(pow ?x 3)", "(mul (mul ?x ?x) ?x)"),
    (ToRounding, "(pow ?x 4)", "(mul (mul ?x ?x) (mul ?x ?x))"),
    (ForFloats, "(pow ?x -1)", "(div 1 ?x)"),
    // `pow` has no sign for a zero, and gives infinity for minus infinity.
    (ForFloats, "(pow ?x 0.5)", "(abs (sqrt (select (equal ?x -inf) inf ?x)))"),
    (ToRounding, "(pow ?x -0.5)", "(div 1 (abs (sqrt (select (equal ?x -inf) inf ?x))))"),
    // SiLU and its kin. The divisor is at least 1, so its reciprocal cannot overflow.
    (ToRounding, "(mul ?x (div 1 (add (exp ?y) 1)))", "(div ?x (add (exp ?y) 1))"),
    // GELU, in either form. The half joins the sum in one multiply-add.
    (ToRounding, "(mul (mul ?x (add (erf ?y) 1)) 0.5)", "(mul ?x (add (mul (erf ?y) 0.5) 0.5))"),
    (ToRounding, "(mul (mul ?x 0.5) (add (erf ?y) 1))", "(mul ?x (add (mul (erf ?y) 0.5) 0.5))"),
    (ToRounding, "(mul ?x (mul (add (erf ?y) 1) 0.5))", "(mul ?x (add (mul (erf ?y) 0.5) 0.5))"),
    (ToRounding, "(mul (mul ?x (add (tanh ?y) 1)) 0.5)", "(mul ?x (add (mul (tanh ?y) 0.5) 0.5))"),
    (ToRounding, "(mul (mul ?x 0.5) (add (tanh ?y) 1))", "(mul ?x (add (mul (tanh ?y) 0.5) 0.5))"),
    (ToRounding, "(mul ?x (mul (add (tanh ?y) 1) 0.5))", "(mul ?x (add (mul (tanh ?y) 0.5) 0.5))"),
];

struct Identity {
    holds: Holds,
    left: Pattern<Term>,
    right: PatternAst<Term>,
}

static IDENTITIES: LazyLock<Vec<Identity>> = LazyLock::new(|| {
    let orders = |&(holds, left, right): &(Holds, &str, &str)| {
        commuted(parse(left))
            .into_iter()
            .map(|left| Identity { holds, left: left.into(), right: parse(right) })
            .collect_vec()
    };
    RULES.iter().flat_map(orders).collect()
});

impl FromOp for Term {
    type Error = FromOpError;

    fn from_op(name: &str, children: Vec<Id>) -> Result<Term, FromOpError> {
        use {Binary::*, Unary::*};
        let unary = [Neg, Abs, Not, Sqrt, Exp, Erf, Tanh].map(ScalarOp::from);
        let binary = [Add, Sub, Mul, Div, Pow, Equal].map(ScalarOp::from);
        match unary.into_iter().chain(binary).chain([ScalarOp::Select]).find(|op| op.to_string() == name) {
            Some(op) => Ok(Term { head: Head::Map(op), children }),
            None => Err(FromOpError::new(name, children)),
        }
    }
}

/// Each number becomes a variable that is named after it.
fn parse(text: &str) -> PatternAst<Term> {
    let spaced = text.replace(')', " )");
    let words =
        spaced.split(' ').map(|word| if word.parse::<f64>().is_ok() { format!("?{word}") } else { word.into() });
    words.collect_vec().join(" ").parse().expect("the rule is well formed")
}

fn literal(variable: Var) -> Option<f64> {
    variable.to_string()[1..].parse().ok()
}

/// The pattern with the operands of its sums and products in every order.
fn commuted(pattern: PatternAst<Term>) -> Vec<PatternAst<Term>> {
    let orders = pattern.into_iter().map(|node| {
        let mut orders = vec![node.clone()];
        if let ENodeOrVar::ENode(Term { head: Head::Map(ScalarOp::Binary(Binary::Add | Binary::Mul)), .. }) = node {
            orders.push(node);
            orders[1].children_mut().reverse();
        }
        orders
    });
    orders.multi_cartesian_product().map(PatternAst::from).collect()
}

/// Pairs of classes that the identities prove equal.
pub(super) fn find(terms: &mut Terms, is_exact: bool) -> Vec<(Id, Id)> {
    let usable = IDENTITIES.iter().filter(|identity| !is_exact || identity.holds != ToRounding);
    let found =
        usable.flat_map(|identity| identity.left.search(&terms.egraph).into_iter().map(move |found| (identity, found)));
    let found =
        found.flat_map(|(identity, found)| found.substs.into_iter().map(move |subst| (identity, found.eclass, subst)));
    let found = found.collect_vec();
    found.into_iter().filter_map(|(identity, class, subst)| Some((class, identity.apply(terms, subst)?))).collect()
}

impl Identity {
    fn apply(&self, terms: &mut Terms, mut subst: Subst) -> Option<Id> {
        let dtype = terms.ty(subst["?x".parse().expect("a variable")]).dtype;
        let has_value = |variable: Var| {
            literal(variable).is_none_or(|value| terms.number(subst[variable]).is_some_and(|x| x.to_f64() == value))
        };
        if !(self.holds == Always || dtype.is_float()) || !self.left.vars().into_iter().all(has_value) {
            return None;
        }
        for node in &self.right {
            if let ENodeOrVar::Var(variable) = *node
                && let Some(value) = literal(variable)
            {
                subst.insert(variable, terms.weight(Scalar::float(dtype, value).into()));
            }
        }
        Some(terms.egraph.add_instantiation(&self.right, &subst))
    }
}
