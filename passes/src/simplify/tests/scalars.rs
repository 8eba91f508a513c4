use onrush_ir::DType::*;
use onrush_ir::Unary::*;
use onrush_ir::{Binary, Reducer};

use super::{EXACT, ROUNDED, check};
use crate::sketch::{Handle, sketch};

type Formula = fn(Handle) -> Handle;

#[test]
fn neutral_operands_vanish() {
    for dtype in [F32, F64, I32, U8] {
        let graph = sketch(|s| {
            let x = s.typed_input(dtype, &[40]);
            [-(-((x.number(1.0) * x / 1.0 - 0.0).pow(1.0) + -0.0))]
        });
        check(graph, "", EXACT);
    }
    let graph = sketch(|s| {
        let (c, x) = (s.typed_input(Bool, &[40]), s.input(&[40]));
        let c = c.map(Binary::And, [c.number(1.0)]).map(Binary::Or, [c.number(0.0)]).unary(Not).unary(Not);
        let clipped = x.map(Binary::Max, [x.number(f64::NEG_INFINITY)]).map(Binary::Min, [x.number(f64::INFINITY)]);
        [c.unary(Not).select(c.select(x, x), c.number(0.0).select(x, clipped + -s.input(&[40])))]
    });
    check(graph, "sub select", EXACT);
}

#[test]
fn identities_of_the_reals_that_fail_for_floats_stay() {
    #[allow(clippy::eq_op)]
    let formulas: [(Formula, &str); 7] = [
        (|x| x * 0.0, "mul"),
        (|x| x + 0.0, "add"),
        (|x| x - x, "sub"),
        (|x| x / x, "div"),
        (|x| x.unary(Sqrt).pow(2.0), "sqrt mul"),
        (|x| x + 12582912.0 - 12582912.0, "add sub"),
        (|x| x / 1e-40, "div"),
    ];
    for (formula, expected) in formulas {
        check(sketch(|s| [formula(s.input(&[40]))]), expected, EXACT);
    }
}

#[test]
fn a_rule_never_drops_the_operand_that_has_the_shape() {
    let graph = sketch(|s| [s.input(&[]).map(Binary::Mul, [s.input(&[]).number(1.0).broadcast(&[5])])]);
    check(graph, "reshape", EXACT);
}

#[test]
fn small_powers_are_multiplied_out() {
    let root = "equal select sqrt abs";
    let cases = [(2.0, "mul"), (3.0, "mul mul"), (4.0, "mul mul"), (-1.0, "div"), (0.5, root), (1.5, "pow")];
    for (exponent, expected) in cases.into_iter().chain([(-0.5, &*format!("{root} div"))]) {
        check(sketch(|s| [s.input(&[40]).pow(exponent)]), expected, ROUNDED);
    }
    for (exponent, expected) in [(2.0, "mul"), (-1.0, "pow"), (0.5, "pow")] {
        check(sketch(|s| [s.typed_input(I32, &[40]).pow(exponent)]), expected, EXACT);
    }
}

#[test]
fn division_becomes_multiplication_unless_the_last_bit_matters() {
    check(sketch(|s| [s.input(&[40]) / 7.0]), "mul", ROUNDED);
    check(sketch(|s| [(s.input(&[40]) / 7.0).reshape(&[5, 8]).unary(Floor)]), "div floor reshape", EXACT);
    check(sketch(|s| [(s.input(&[40]) / 8.0).unary(Round)]), "mul round", EXACT);
    let centred: Formula = |x| x - x.reduce(Reducer::Sum, 1) / 7.0;
    check(sketch(|s| [centred(s.input(&[5, 7]))]), "reduce div sub", EXACT);
    check(sketch(|s| [s.typed_input(I32, &[40]) / 4.0]), "div", EXACT);
    check(sketch(|s| [s.input(&[5, 8]) / s.input(&[5, 1])]), "div", EXACT);
}

#[test]
fn casts_merge_only_through_a_type_that_loses_nothing() {
    let types = [Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64];
    for (from, middle, to) in itertools::iproduct!(types, types, [Bool, I8, U64, F16, F32, F64]) {
        let graph = sketch(|s| [s.typed_input(from, &[6]).cast(middle).cast(to)]);
        crate::sketch::assert_equivalent(&graph, &super::simplify(&graph), EXACT);
    }
    check(sketch(|s| [s.typed_input(F16, &[8]).cast(F32).cast(F16)]), "", EXACT);
    check(sketch(|s| [s.typed_input(U8, &[8]).cast(I32).cast(F32)]), "cast<float32>", EXACT);
}

#[test]
fn each_spelling_of_a_norm_divides_once_for_each_row() {
    let spellings: [for<'a> fn(Handle<'a>, Handle<'a>) -> Handle<'a>; 2] =
        [|x, root| x / root, |x, root| x * (x.number(1.0) / root)];
    for divide in spellings {
        let graph = sketch(|s| {
            let x = s.input(&[3, 5]);
            [divide(x, (x.pow(2.0).reduce(Reducer::Sum, 1) / 5.0 + 1e-5).unary(Sqrt))]
        });
        check(graph, "mul reduce mul add sqrt div mul", ROUNDED);
    }
}

#[test]
fn each_spelling_of_an_activation_ends_the_same() {
    let halvings: [for<'a> fn(Handle<'a>, Handle<'a>) -> Handle<'a>; 4] =
        [|x, y| x * y * 0.5, |x, y| x.number(0.5) * x * y, |x, y| y * 0.5 * x, |x, y| y * x / 2.0];
    for (halve, (op, name)) in itertools::iproduct!(halvings, [(Erf, "erf"), (Tanh, "tanh")]) {
        let graph = sketch(|s| {
            let x = s.input(&[40]);
            [halve(x, x.number(1.0) + (x / std::f64::consts::SQRT_2).unary(op))]
        });
        check(graph, &format!("mul {name} mul add mul"), ROUNDED);
    }
    let silu: Formula = |x| x * (x.number(1.0) / ((-x).unary(Exp) + 1.0));
    check(sketch(|s| [silu(s.input(&[40]))]), "neg exp add div", ROUNDED);
}
