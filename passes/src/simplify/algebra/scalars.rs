//! Rules on maps that depend on the values of constants, or on types.

use egg::Id;
use onrush_ir::{Binary, DType, Op, Reducer, Scalar, ScalarOp, Unary, Weight};

use super::Form;
use super::terms::Terms;

/// Rules read no more of a constant than this.
const MOST_INSPECTED: usize = 1 << 16;

impl Form {
    pub(super) fn binary(&self) -> Option<(Binary, Id, Id)> {
        match (&self.op, &self.operands[..]) {
            (Op::Map(ScalarOp::Binary(op)), &[a, b]) => Some((*op, a, b)),
            _ => None,
        }
    }

    /// The operands of `x op constant`.
    pub(super) fn with_constant(&self, terms: &Terms, wanted: Binary) -> Option<(Id, Weight)> {
        let (_, x, constant) =
            self.binary().filter(|&(op, x, _)| op == wanted && terms.ty(x) == terms.ty(self.class))?;
        Some((x, terms.constant(constant).filter(|constant| constant.len() <= MOST_INSPECTED)?))
    }
}

pub(super) fn all_elements(weight: &Weight, test: impl Fn(f64) -> bool) -> bool {
    weight.dtype().is_float()
        && weight.len() <= MOST_INSPECTED
        && weight.to_tensor().iter().map(Scalar::to_f64).all(test)
}

/// Puts the constant of a commutative operation on the right, where other rules look for it.
pub(super) fn constant_last(terms: &mut Terms, form: &Form) -> Option<Id> {
    use Binary::*;
    let (op @ (Add | Mul | Min | Max | And | Or), a, b) = form.binary()? else { return None };
    (terms.constant(a).is_some() && terms.constant(b).is_none()).then(|| terms.map(op, &[b, a]))
}

/// Drops an operation that changes no value. For floats that is `x + -0`, and never `x + 0`, which turns -0 into 0.
pub(super) fn neutral_operand(terms: &mut Terms, form: &Form) -> Option<Id> {
    if form.op == Op::Map(ScalarOp::Select) {
        return Some(form.operands[if terms.number(form.operands[0])?.bits() != 0 { 1 } else { 2 }]);
    }
    let (op, x, constant) = form.binary()?;
    let dtype = terms.ty(x).dtype;
    let neutral = match op {
        Binary::Add => Scalar::float(dtype, -0.0),
        Binary::Sub | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => Scalar::zero(dtype),
        Binary::Mul | Binary::Div => Scalar::int(dtype, 1),
        Binary::And => Scalar::int(dtype, -1),
        Binary::Min => Reducer::Min.identity(dtype),
        Binary::Max => Reducer::Max.identity(dtype),
        _ => return None,
    };
    (terms.number(constant)? == neutral).then_some(x)
}

/// `x - c` is `x + -c`, so that only sums need rules.
pub(super) fn subtract_constant(terms: &mut Terms, form: &Form) -> Option<Id> {
    let (x, constant) = form.with_constant(terms, Binary::Sub)?;
    Some(terms.map_with(Binary::Add, x, Weight::map(Unary::Neg.into(), &[constant])))
}

/// `x / c` is `x * (1 / c)` to the bit when `c` is a power of 2.
pub(super) fn divide_by_power_of_two(terms: &mut Terms, form: &Form) -> Option<Id> {
    let (_, divisor) = form.with_constant(terms, Binary::Div)?;
    all_elements(&divisor, |c| c.to_bits() << 12 == 0).then(|| divide_by_constant(terms, form))?
}

/// `x / c` is `x * (1 / c)` for floats, when neither `c` nor its reciprocal is near the end of the range.
pub(super) fn divide_by_constant(terms: &mut Terms, form: &Form) -> Option<Id> {
    let (x, divisor) = form.with_constant(terms, Binary::Div)?;
    all_elements(&divisor, |c| (1e-30..1e30).contains(&c.abs())).then_some(())?;
    let one = Weight::from(Scalar::int(divisor.dtype(), 1)).broadcast(divisor.shape());
    Some(terms.map_with(Binary::Mul, x, Weight::map(Binary::Div.into(), &[one, divisor])))
}

/// A norm divides a row by a square root, and one division for the row will do. A root is never so near the end of the
/// range that its reciprocal would overflow or lose bits.
pub(super) fn divide_by_root(terms: &mut Terms, form: &Form) -> Option<Id> {
    let (Binary::Div, x, divisor) = form.binary()? else { return None };
    let is_root =
        |(op, [root]): &(Op, [Id; 1])| *op == Op::Broadcast && !terms.operands::<1>(Unary::Sqrt, *root).is_empty();
    let (_, [root]) = terms.forms(divisor).into_iter().find(is_root)?;
    let (ty, one) = (terms.ty(divisor).clone(), terms.weight(Scalar::int(terms.ty(root).dtype, 1).into()));
    let reciprocal = terms.map(Binary::Div, &[one, root]);
    let factor = terms.view(&Op::Broadcast, reciprocal, &ty.shape);
    Some(terms.map(Binary::Mul, &[x, factor]))
}

/// Two casts are one, or none, when the first keeps every value.
pub(super) fn cast_once(terms: &mut Terms, form: &Form) -> Option<Id> {
    let Op::Map(ScalarOp::Cast(to)) = form.op else { return None };
    let middle = terms.ty(form.operands[0]).dtype;
    let sources = terms.operands(ScalarOp::Cast(middle), form.operands[0]);
    let [x] = sources.into_iter().find(|&[x]| holds_every_value(middle, terms.ty(x).dtype))?;
    Some(if terms.ty(x).dtype == to { x } else { terms.map(ScalarOp::Cast(to), &[x]) })
}

fn holds_every_value(wide: DType, narrow: DType) -> bool {
    let is_wider = wide.size() > narrow.size();
    narrow == DType::Bool
        || (is_wider && (wide.is_float() || narrow.is_unsigned() || (narrow.is_signed() && wide.is_signed())))
}

impl Terms {
    /// `x op constant`.
    pub(super) fn map_with(&mut self, op: Binary, x: Id, constant: Weight) -> Id {
        let shape = self.shape(x).to_vec();
        let constant = self.operand(constant, &shape);
        self.map(op, &[x, constant])
    }
}
