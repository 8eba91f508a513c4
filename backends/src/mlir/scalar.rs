//! The IR's scalar operations, lane by lane, with their exact semantics: nothing traps and nothing is undefined.

use onrush_ir::{Binary, DType, Scalar, ScalarOp, Unary};

use super::{Attributes, Builder, Form, Type, Value};
use crate::math::{self, Arithmetic};

/// The predicates of `arith.cmpf` and `arith.cmpi` for equal, less, and less or equal.
const FLOAT_PREDICATES: [u8; 3] = [1, 4, 5];
const SIGNED_PREDICATES: [u8; 3] = [0, 2, 3];
const UNSIGNED_PREDICATES: [u8; 3] = [0, 6, 7];

fn widest(values: &[Value]) -> usize {
    values.iter().map(|value| value.lanes()).max().unwrap_or(1)
}

impl Builder {
    pub fn apply<'b>(&'b self, op: ScalarOp, operands: &[Value<'b>]) -> Value<'b> {
        let lanes = widest(operands);
        if let Some(simple) = self.simplified(op, operands) {
            return simple.splat(lanes);
        }
        if let Some(converted) = self.convert_half(op, operands[0]) {
            return converted;
        }
        if let Some(expanded) = math::expand(&mut Lanes(self, lanes), op, operands) {
            return expanded.splat(lanes);
        }
        match (op, operands) {
            (ScalarOp::Unary(op), &[x]) => self.unary(op, x),
            (ScalarOp::Binary(op), &[a, b]) => self.binary(op, a, b),
            (ScalarOp::Cast(to), &[x]) => self.convert(x, to),
            (ScalarOp::Bitcast(to), &[x]) => x.bitcast(to),
            (ScalarOp::Select, &[test, then, otherwise]) => {
                let operands = [
                    if test.lanes() == 1 { test } else { test.splat(lanes) },
                    then.splat(lanes),
                    otherwise.splat(lanes),
                ];
                self.pure("arith.select", vec![], &operands, operands[1].ty())
            }
            _ => unreachable!("{op} has the wrong number of operands"),
        }
    }

    /// Folds constants, and the identities that index arithmetic is full of.
    fn simplified<'b>(&'b self, op: ScalarOp, operands: &[Value<'b>]) -> Option<Value<'b>> {
        if let Some(constants) = operands.iter().map(|operand| operand.constant()).collect::<Option<Vec<_>>>() {
            return Some(self.constant(op.evaluate(&constants)));
        }
        let (a, b) = (operands[0], operands[operands.len() - 1]);
        let is_bool = a.dtype() == DType::Bool;
        match (op, a.known(), b.known()) {
            (ScalarOp::Cast(to), ..) if to == a.dtype() => Some(a),
            (ScalarOp::Select, Some(test), _) => Some(operands[if test != 0 { 1 } else { 2 }]),
            (ScalarOp::Binary(Binary::Add | Binary::Or), Some(0), _) => Some(b),
            (ScalarOp::Binary(Binary::Add | Binary::Sub | Binary::Or | Binary::ShiftLeft), _, Some(0)) => Some(a),
            (ScalarOp::Binary(Binary::Mul), Some(1), _) | (ScalarOp::Binary(Binary::Mul | Binary::And), _, Some(0)) => {
                Some(b)
            }
            (ScalarOp::Binary(Binary::Mul), _, Some(1)) | (ScalarOp::Binary(Binary::Mul | Binary::And), Some(0), _) => {
                Some(a)
            }
            (ScalarOp::Binary(Binary::And), Some(1), _) | (ScalarOp::Binary(Binary::Or), _, Some(1)) if is_bool => {
                Some(b)
            }
            (ScalarOp::Binary(Binary::And), _, Some(1)) | (ScalarOp::Binary(Binary::Or), Some(1), _) if is_bool => {
                Some(a)
            }
            (ScalarOp::Binary(Binary::Sub), ..) if a.id == b.id && a.dtype().is_integer() => {
                Some(self.zero(a.dtype(), 1))
            }
            _ => None,
        }
    }

    /// An operation of MLIR's on operands with the same number of lanes.
    pub(super) fn lanewise(&self, name: &'static str, operands: &[Value], result: DType) -> Value<'_> {
        self.lanewise_with(name, vec![], operands, result)
    }

    fn lanewise_with(
        &self,
        name: &'static str,
        attributes: Attributes,
        operands: &[Value],
        result: DType,
    ) -> Value<'_> {
        let lanes = widest(operands);
        let operands: Vec<Value> = operands.iter().map(|operand| operand.splat(lanes)).collect();
        // For a GPU, MLIR would turn these into calls to libdevice, though each is one instruction.
        if let Some(function) = name.strip_prefix("math.").filter(|_| self.is_gpu) {
            let intrinsic = format!("llvm.{}", function.replace("absf", "fabs"));
            return self.intrinsic(&intrinsic, &operands, Type::of(result, lanes));
        }
        self.pure(name, attributes, &operands, Type::of(result, lanes))
    }

    fn unary<'b>(&'b self, op: Unary, x: Value<'b>) -> Value<'b> {
        let dtype = x.dtype();
        let name = match op {
            Unary::Not if dtype == DType::Bool => return x ^ 1,
            Unary::Not => return x ^ -1,
            Unary::Neg if dtype.is_integer() => return self.zero(dtype, 1) - x,
            Unary::Abs if dtype.is_integer() => return x.below(0).select(self.zero(dtype, 1) - x, x),
            Unary::Neg => "arith.negf",
            Unary::Abs => "math.absf",
            Unary::Floor => "math.floor",
            Unary::Ceil => "math.ceil",
            Unary::Round => "math.roundeven",
            Unary::Sqrt => "math.sqrt",
            _ => unreachable!("{op:?} is expanded"),
        };
        self.lanewise(name, &[x], dtype)
    }

    fn binary<'b>(&'b self, op: Binary, a: Value<'b>, b: Value<'b>) -> Value<'b> {
        let dtype = a.dtype();
        let pick = |[float, signed, unsigned]: [&'static str; 3]| match dtype {
            _ if dtype.is_float() => float,
            _ if dtype.is_signed() => signed,
            _ => unsigned,
        };
        let name = match op {
            Binary::Equal => return self.compare(0, a, b),
            Binary::Less => return self.compare(1, a, b),
            Binary::LessOrEqual => return self.compare(2, a, b),
            Binary::Min | Binary::Max if dtype.is_float() => return float_extreme(op, a, b),
            Binary::Div | Binary::Rem if dtype.is_integer() => return self.divide(op, a, b),
            Binary::ShiftLeft | Binary::ShiftRight => return self.shift(op, a, b),
            Binary::Add => pick(["arith.addf", "arith.addi", "arith.addi"]),
            Binary::Sub => pick(["arith.subf", "arith.subi", "arith.subi"]),
            Binary::Mul => pick(["arith.mulf", "arith.muli", "arith.muli"]),
            Binary::Min => pick(["", "arith.minsi", "arith.minui"]),
            Binary::Max => pick(["", "arith.maxsi", "arith.maxui"]),
            Binary::Div => "arith.divf",
            Binary::And => "arith.andi",
            Binary::Or => "arith.ori",
            Binary::Xor => "arith.xori",
            Binary::Rem | Binary::Pow => unreachable!("{op:?} is expanded"),
        };
        let result = self.lanewise(name, &[a, b], dtype);
        if matches!(op, Binary::Min | Binary::Max) { result.opaque() } else { result }
    }

    fn compare<'b>(&'b self, relation: usize, a: Value<'b>, b: Value<'b>) -> Value<'b> {
        let (name, predicates) = match a.dtype() {
            dtype if dtype.is_float() => ("arith.cmpf", FLOAT_PREDICATES),
            dtype if dtype.is_signed() => ("arith.cmpi", SIGNED_PREDICATES),
            _ => ("arith.cmpi", UNSIGNED_PREDICATES),
        };
        self.lanewise_with(name, vec![("predicate", format!("{} : i64", predicates[relation]))], &[a, b], DType::Bool)
    }

    /// The divisors that would trap, 0 and -1, are replaced by 1 and their results put right afterwards.
    fn divide<'b>(&'b self, op: Binary, a: Value<'b>, b: Value<'b>) -> Value<'b> {
        let dtype = a.dtype();
        let negates = if dtype.is_signed() { b.equals(-1) } else { self.bool(false) };
        let safe = (!(b.equals(0) | negates)).select(b, 1);
        let name = match (op, dtype.is_signed()) {
            (Binary::Div, true) => "arith.divsi",
            (Binary::Div, false) => "arith.divui",
            (_, true) => "arith.remsi",
            (_, false) => "arith.remui",
        };
        let (result, zero) = (self.lanewise(name, &[a, safe], dtype), self.zero(dtype, 1));
        if op == Binary::Rem { result } else { b.equals(0).select(zero, negates.select(zero - a, result)) }
    }

    fn shift<'b>(&'b self, op: Binary, a: Value<'b>, count: Value<'b>) -> Value<'b> {
        let (dtype, bits) = (a.dtype(), 8 * a.dtype().size());
        let fits = count.at_least(0) & count.below(bits);
        let count = fits.select(count, bits - 1);
        match op {
            Binary::ShiftRight if dtype.is_signed() => self.lanewise("arith.shrsi", &[a, count], dtype),
            Binary::ShiftRight => fits.select(self.lanewise("arith.shrui", &[a, count], dtype), 0),
            _ => fits.select(self.lanewise("arith.shli", &[a, count], dtype), 0),
        }
    }

    fn convert_half<'b>(&'b self, op: ScalarOp, x: Value<'b>) -> Option<Value<'b>> {
        let [bits, wide] = [DType::F16, DType::F32].map(|dtype| Type::of(dtype, x.lanes()));
        let steps = match (x.dtype(), op) {
            (DType::F16, ScalarOp::Cast(DType::F32)) => {
                [("llvm.bitcast", Type { form: Form::Half, ..bits }), ("arith.extf", wide)]
            }
            (DType::F32, ScalarOp::Cast(to)) if to == DType::F16 || (to == DType::BF16 && self.is_gpu) => {
                let bits = Type { dtype: to, ..bits };
                [("arith.truncf", Type { form: Form::Half, ..bits }), ("llvm.bitcast", bits)]
            }
            _ => return None,
        };
        self.has_half.then(|| steps.into_iter().fold(x, |x, (name, ty)| self.pure(name, vec![], &[x], ty)))
    }

    fn convert<'b>(&'b self, x: Value<'b>, to: DType) -> Value<'b> {
        let from = x.dtype();
        let name = match (from.is_float(), to.is_float()) {
            _ if to == DType::Bool => return !x.equals(0),
            (true, false) => return self.float_to_integer(x, to),
            (true, true) if to == DType::F64 => "arith.extf",
            (true, true) => "arith.truncf",
            (false, true) if from.is_signed() => "arith.sitofp",
            (false, true) => "arith.uitofp",
            _ if from != DType::Bool && from.size() == to.size() => return x.bitcast(to),
            _ if from.size() > to.size() => "arith.trunci",
            _ if from.is_signed() => "arith.extsi",
            _ => "arith.extui",
        };
        self.lanewise(name, &[x], to)
    }

    /// Vector units convert to 32 bits, which nearly always suffices. Saturating to 64 bits goes lane by lane.
    fn float_to_integer<'b>(&'b self, x: Value<'b>, to: DType) -> Value<'b> {
        let is_small = self.unary(Unary::Abs, x).below(2f64.powi(31));
        let narrow = || vec![self.lanewise("arith.fptosi", &[x.pinned()], DType::I32).cast(to)];
        let wide = || {
            let x = x.pinned();
            let saturated = |name: &str, dtype: DType| self.intrinsic(name, &[x], Type::of(dtype, x.lanes()));
            let signed = saturated("llvm.fptosi.sat", DType::I64).cast(to);
            vec![if to == DType::U64 { x.below(0).select(signed, saturated("llvm.fptoui.sat", to)) } else { signed }]
        };
        if self.is_gpu {
            return self.hoisted(&[x], wide)[0];
        }
        self.hoisted(&[x], || self.choose((!is_small).any(), wide, narrow)[0])
    }
}

/// A comparison and a selection are one instruction, which gives its second operand if either is NaN.
fn float_extreme<'b>(op: Binary, a: Value<'b>, b: Value<'b>) -> Value<'b> {
    let is_number = |value: Value| value.constant().is_some_and(|constant| !constant.to_f64().is_nan());
    let (a, b) = if is_number(b) { (b, a) } else { (a, b) };
    let extreme = if op == Binary::Min { a.below(b) } else { b.below(a) }.select(a, b);
    a.equals(a).select(extreme, a)
}

impl<'b> Value<'b> {
    /// `self * factor + addend`, in one instruction if there is one.
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        if self.dtype().is_float() && self.builder.has_fma {
            self.builder.lanewise("math.fma", &[self, factor, addend], self.dtype())
        } else {
            self * factor + addend
        }
    }

    /// The number of bits that are set.
    pub fn count_ones(self) -> Self {
        self.builder.lanewise("llvm.intr.ctpop", &[self], self.dtype())
    }

    /// See [`math::exp_nonpositive`].
    pub fn exp_nonpositive(self) -> Self {
        if self.builder.is_gpu {
            let (b, scaled) = (self.builder, self * std::f64::consts::LOG2_E);
            let power = |lane| b.intrinsic("llvm.nvvm.ex2.approx.ftz", &[scaled.lane(lane)], Type::of(DType::F32, 1));
            return b.vector(&(0..self.lanes()).map(power).collect::<Vec<_>>());
        }
        math::exp_nonpositive(&mut Lanes(self.builder, self.lanes()), self)
    }
}

/// The builder, as the elementary functions want it, with the number of lanes that they work on.
struct Lanes<'b>(&'b Builder, usize);

impl<'b> Arithmetic for Lanes<'b> {
    type Value = Value<'b>;

    fn dtype(&self, value: Value<'b>) -> DType {
        value.dtype()
    }

    fn constant(&mut self, element: Scalar) -> Value<'b> {
        self.0.constant(element)
    }

    fn apply(&mut self, op: ScalarOp, operands: &[Value<'b>]) -> Value<'b> {
        self.0.apply(op, operands)
    }

    fn mul_add(&mut self, a: Value<'b>, b: Value<'b>, c: Value<'b>) -> Value<'b> {
        a.mul_add(b, c)
    }

    fn repeat_while(
        &mut self,
        state: &[Value<'b>],
        condition: &mut dyn FnMut(&mut Self, &[Value<'b>]) -> Value<'b>,
        body: &mut dyn FnMut(&mut Self, &[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let Lanes(builder, lanes) = *self;
        let state: Vec<Value> = state.iter().map(|value| value.splat(lanes)).collect();
        let holds = std::cell::RefCell::new(|state: &[Value<'b>]| condition(&mut Lanes(builder, lanes), state));
        let round = |state: &[Value<'b>]| {
            let (is_running, next) = (holds.borrow_mut()(state), body(&mut Lanes(builder, lanes), state));
            next.into_iter().zip(state).map(|(next, &now)| is_running.select(next, now)).collect()
        };
        builder.repeat_while(&state, |state| holds.borrow_mut()(state).any(), round)
    }
}
