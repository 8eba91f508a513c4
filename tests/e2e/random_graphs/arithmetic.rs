//! Steps that map elements, and the error bounds of arithmetic.

use onrush_ir::{Binary, DType, Reducer, ScalarOp, Unary, Value};

use super::generator::{Generator, Step, Tracked};
use super::operands::magnitude;

pub const STEPS: &[Step] = &[
    ring, ring, ring, ring, ring, exact_map, exact_map, exact_map, smooth, smooth, quotient, cast, cast, bitcast,
    select, softmax, norm,
];

/// Whole numbers up to this are exact in `F32`.
const EXACT: f64 = (1 << 24) as f64;

/// The relative error of one rounded step, with room for the few ulp of an elementary function.
pub const ROUNDING: f64 = 8.0 / EXACT;

impl Generator {
    /// The result of adding and multiplying: exact if the operands were, and if it cannot be too large for that.
    pub fn rounded(&self, value: Value, bound: f64, error: f64, steps: f64) -> Tracked {
        match self.graph.dtype(value) {
            dtype if !dtype.is_float() => Tracked::exact(value, magnitude(dtype)),
            _ if error == 0.0 && bound < EXACT => Tracked::exact(value, bound),
            _ => Tracked { value, magnitude: bound, error: error + bound * ROUNDING * steps },
        }
    }

    /// Sums of `terms` products of elements of `a` and `b`.
    pub fn products(&self, value: Value, a: Tracked, b: Tracked, terms: f64) -> Tracked {
        let error = a.magnitude * b.error + b.magnitude * a.error + a.error * b.error;
        self.rounded(value, terms * a.magnitude * b.magnitude, terms * error, terms.sqrt())
    }

    /// Keeps magnitudes so small that no step can overflow.
    pub fn moderate(&mut self, x: Tracked) -> Tracked {
        if x.magnitude <= 1e4 || !self.dtype_of(x).is_float() {
            return x;
        } else if x.error == 0.0 {
            return Tracked::exact(self.with_number(Binary::Rem, x.value, 11.0), 10.0);
        }
        let scale = 2f64.powf(4.0 - x.magnitude.log2().ceil());
        Tracked { value: self.with_number(Binary::Mul, x.value, scale), magnitude: 16.0, error: x.error * scale }
    }

    /// Removes infinities, whose product with an inexact zero could be anything.
    pub fn finite(&mut self, x: Tracked) -> Tracked {
        let value = self.with_number(Binary::Min, x.value, x.magnitude.ceil());
        Tracked { value: self.with_number(Binary::Max, value, -x.magnitude.ceil()), ..x }
    }

    pub fn factors(&mut self, factors: [Tracked; 2]) -> [Tracked; 2] {
        if factors.iter().all(|x| x.error == 0.0) { factors } else { factors.map(|x| self.finite(x)) }
    }

    pub fn convert(&mut self, x: Tracked, to: DType) -> Option<Tracked> {
        let from = self.dtype_of(x);
        if from == to {
            return Some(x);
        }
        let keeps_order = matches!(to, DType::F32 | DType::F64);
        (ScalarOp::Cast(to).accepts(&[from]) && (x.error == 0.0 || keeps_order)).then_some(())?;
        let value = self.graph.cast(x.value, to);
        Some(match () {
            _ if !to.is_float() => Tracked::exact(value, magnitude(to)),
            _ if x.error > 0.0 => self.rounded(value, x.magnitude, x.error, 1.0),
            _ => {
                self.moderate(Tracked::exact(value, if x.magnitude < 256.0 { x.magnitude } else { x.magnitude * 1.01 }))
            }
        })
    }

    /// As a type that has arithmetic.
    pub fn numeric(&mut self, x: Tracked) -> Option<Tracked> {
        if ScalarOp::from(Binary::Add).accepts(&[self.dtype_of(x); 2]) { Some(x) } else { self.convert(x, DType::F32) }
    }

    fn real(&mut self, x: Tracked) -> Option<Tracked> {
        if self.dtype_of(x) == DType::F64 { Some(x) } else { self.convert(x, DType::F32) }
    }

    /// A second operand for a map of `x`.
    fn partner(&mut self, x: Tracked) -> Tracked {
        let shape = if self.rng.u8(..4) == 0 { vec![] } else { self.shape_of(x) };
        self.operand(self.dtype_of(x), &shape)
    }
}

fn ring(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let x = g.numeric(x)?;
    let mut pair = [x, g.partner(x)];
    g.rng.shuffle(&mut pair);
    let op = g.pick(&[Binary::Add, Binary::Add, Binary::Sub, Binary::Mul, Binary::Mul, Binary::Min, Binary::Max]);
    let [a, b] = if op == Binary::Mul { g.factors(pair) } else { pair };
    let value = g.graph.binary(op, a.value, b.value);
    Some(match op {
        Binary::Mul => g.products(value, a, b, 1.0),
        Binary::Min | Binary::Max => Tracked::among(value, &pair),
        _ => g.rounded(value, a.magnitude + b.magnitude, a.error + b.error, 1.0),
    })
}

/// The ops that give the same bits everywhere, but would magnify any error.
fn exact_map(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    use {Binary::*, Unary::*};
    let dtype = g.dtype_of(x);
    let mut ops =
        [Rem, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight, Equal, Less, LessOrEqual].map(ScalarOp::from).to_vec();
    ops.extend([Neg, Abs, Not, Floor, Ceil, Round].map(ScalarOp::from));
    ops.extend([Div, Pow].map(ScalarOp::from).into_iter().filter(|_| dtype.is_integer()));
    ops.retain(|op| op.accepts(&vec![dtype; op.arity()]));
    let op = g.rng.choice(ops).filter(|_| x.error == 0.0)?;
    let operands = match op {
        ScalarOp::Unary(Floor | Ceil | Round) => vec![Tracked { value: g.with_number(Mul, x.value, 0.25), ..x }],
        ScalarOp::Unary(_) => vec![x],
        _ => vec![x, Some(g.partner(x)).filter(|y| y.error == 0.0)?],
    };
    let value = g.graph.map(op, &operands.iter().map(|x| x.value).collect::<Vec<_>>());
    let dtype = g.graph.dtype(value);
    Some(if dtype.is_float() { Tracked::among(value, &operands) } else { Tracked::exact(value, magnitude(dtype)) })
}

/// Elementary functions, on a range where their slope is bounded.
fn smooth(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    use Unary::*;
    let x = g.real(x)?;
    let op = g.pick(&[Sqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Atan, Tanh, Erf, Abs]);
    let (argument, slope, bound) = match op {
        Exp | Expm1 => (g.with_number(Binary::Min, x.value, 2.0), 8.0, 8.0),
        Sqrt | Log | Log1p | Abs => (above_one(g, x), 1.0, x.magnitude + 1.0),
        _ => (x.value, 1.2, 1.6),
    };
    let error = slope * (x.error + if x.error > 0.0 { x.magnitude * ROUNDING } else { 0.0 }) + bound * ROUNDING;
    if op != Abs {
        return Some(Tracked { value: g.graph.unary(op, argument), magnitude: bound, error });
    }
    let exponent = g.pick(&[-1.0, -0.5, 0.5, 0.75, 2.0, 3.0f64]);
    let growth = bound.powf((exponent - 1.0).max(0.0));
    Some(Tracked {
        value: g.with_number(Binary::Pow, argument, exponent),
        magnitude: bound * growth,
        error: error * 3.0 * growth,
    })
}

fn above_one(g: &mut Generator, x: Tracked) -> Value {
    let size = g.graph.unary(Unary::Abs, x.value);
    g.with_number(Binary::Add, size, 1.0)
}

fn quotient(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let x = g.real(x)?;
    let y = g.partner(x);
    let divisor = above_one(g, y);
    let error = x.error + x.magnitude * (y.error + 2.0 * ROUNDING);
    Some(Tracked { value: g.graph.binary(Binary::Div, x.value, divisor), magnitude: x.magnitude, error })
}

fn cast(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let dtype = g.dtype();
    g.convert(x, dtype)
}

/// The bits of a computed float are not defined, for a zero or a NaN.
fn bitcast(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let from = g.dtype_of(x);
    let is_target = |to: &&DType| ScalarOp::Bitcast(**to).accepts(&[from]) && !to.is_float() && to.bits() >= 8;
    let targets: Vec<_> = DType::ALL.iter().filter(is_target).collect();
    let &to = g.rng.choice(targets).filter(|_| !from.is_float() || g.is_given(x))?;
    Some(Tracked::exact(g.graph.map(ScalarOp::Bitcast(to), &[x.value]), magnitude(to)))
}

fn select(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let (condition, y) = (g.operand(DType::Bool, &g.shape_of(x)), g.partner(x));
    Some(Tracked::among(g.graph.select(condition.value, x.value, y.value), &[x, y]))
}

/// The reduction of each row, repeated along it.
fn row_total(g: &mut Generator, reducer: Reducer, x: Value, axis: usize) -> Value {
    let total = g.graph.reduce(reducer, x, &[axis]);
    let shape = g.graph.shape(x).to_vec();
    g.graph.broadcast(total, &shape)
}

pub fn softmax_along(g: &mut Generator, x: Tracked, axis: usize) -> Tracked {
    let greatest = row_total(g, Reducer::Max, x.value, axis);
    let shifted = g.graph.binary(Binary::Sub, x.value, greatest);
    let powers = g.graph.unary(Unary::Exp, shifted);
    let total = row_total(g, Reducer::Sum, powers, axis);
    let error = 4.0 * x.error + (x.magnitude + 16.0) * ROUNDING;
    Tracked { value: g.graph.binary(Binary::Div, powers, total), magnitude: 1.0, error }
}

fn softmax(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let (x, axis) = (g.real(x).filter(|x| x.error < 0.01)?, g.axis(x)?);
    Some(softmax_along(g, x, axis))
}

/// Divides each row by the root of 1 plus its sum of squares.
fn norm(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let (x, axis) = (g.real(x)?, g.axis(x)?);
    let squares = g.with_number(Binary::Pow, x.value, 2.0);
    let total = row_total(g, Reducer::Sum, squares, axis);
    let total = g.with_number(Binary::Add, total, 1.0);
    let root = g.graph.unary(Unary::Sqrt, total);
    let error = (x.error + ROUNDING) * (2.0 + g.most(&g.shape_of(x)[axis]).sqrt());
    Some(Tracked { value: g.graph.binary(Binary::Div, x.value, root), magnitude: 1.0, error })
}
