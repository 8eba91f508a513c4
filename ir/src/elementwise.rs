//! What each [`ScalarOp`] computes, on single elements and on whole tensors.

use crate::{Binary, DType, Scalar, ScalarOp, Tensor, Unary};

impl ScalarOp {
    /// How many operands the operation takes.
    pub fn arity(self) -> usize {
        match self {
            Self::Unary(_) | Self::Cast(_) | Self::Bitcast(_) => 1,
            Self::Binary(_) => 2,
            Self::Select => 3,
        }
    }

    /// Whether the operation is defined on operands of these types.
    pub fn accepts(self, operands: &[DType]) -> bool {
        let real = |dtype: DType| matches!(dtype, DType::F32 | DType::F64);
        let number = |dtype: DType| real(dtype) || dtype.is_integer();
        match (self, operands) {
            (Self::Unary(Unary::Neg | Unary::Abs), &[x]) => number(x),
            (Self::Unary(Unary::Not), &[x]) => x.is_integer() || x == DType::Bool,
            (Self::Unary(_), &[x]) => real(x),
            (Self::Binary(op), &[a, b]) if a == b => match op {
                Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Rem | Binary::Pow => number(a),
                Binary::Min | Binary::Max | Binary::Equal | Binary::Less | Binary::LessOrEqual => {
                    number(a) || a == DType::Bool
                }
                Binary::And | Binary::Or | Binary::Xor => a.is_integer() || a == DType::Bool,
                Binary::ShiftLeft | Binary::ShiftRight => a.is_integer(),
            },
            (Self::Select, &[condition, a, b]) => condition == DType::Bool && a == b,
            (Self::Cast(to), &[from]) => !from.is_storage_only() && !to.is_storage_only(),
            (Self::Bitcast(to), &[from]) => from.size() == to.size() && from != DType::Bool && to != DType::Bool,
            _ => false,
        }
    }

    /// The result for operands whose types the operation [accepts](Self::accepts). Floats are computed in `f64` and
    /// rounded once, with the same bits on every host.
    #[inline(always)]
    pub fn evaluate(self, operands: &[Scalar]) -> Scalar {
        let x = operands[0];
        match self {
            Self::Unary(op) if x.dtype().is_float() => Scalar::float(x.dtype(), float_unary(op, x.to_f64())),
            Self::Unary(op) => integer_unary(op, x),
            Self::Binary(op) if x.dtype().is_float() => float_binary(op, x.dtype(), x.to_f64(), operands[1].to_f64()),
            Self::Binary(op) => integer_binary(op, x, operands[1]),
            Self::Select => operands[if x.bits() != 0 { 1 } else { 2 }],
            Self::Cast(dtype) => x.cast(dtype),
            Self::Bitcast(dtype) => Scalar::from_bits(dtype, x.bits()),
        }
    }
}

#[inline(always)]
fn float_unary(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => libm::exp(x),
        Unary::Expm1 => libm::expm1(x),
        Unary::Log => libm::log(x),
        Unary::Log1p => libm::log1p(x),
        Unary::Sin => libm::sin(x),
        Unary::Cos => libm::cos(x),
        Unary::Atan => libm::atan(x),
        Unary::Tanh => libm::tanh(x),
        Unary::Erf => libm::erf(x),
        Unary::Not => panic!("{op:?} of a float"),
    }
}

#[inline(always)]
fn float_binary(op: Binary, dtype: DType, a: f64, b: f64) -> Scalar {
    let result = match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Rem => a % b,
        Binary::Pow => libm::pow(a, b),
        Binary::Min | Binary::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::Equal => return Scalar::bool(a == b),
        Binary::Less => return Scalar::bool(a < b),
        Binary::LessOrEqual => return Scalar::bool(a <= b),
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => panic!("{op:?} of floats"),
    };
    Scalar::float(dtype, result)
}

fn integer_unary(op: Unary, x: Scalar) -> Scalar {
    match op {
        Unary::Not if x.dtype() == DType::Bool => Scalar::bool(x.bits() == 0),
        Unary::Not => Scalar::from_bits(x.dtype(), !x.bits()),
        Unary::Neg => Scalar::int(x.dtype(), -x.to_i128()),
        Unary::Abs => Scalar::int(x.dtype(), x.to_i128().abs()),
        _ => panic!("{op:?} of {}", x.dtype()),
    }
}

#[inline(always)]
fn integer_binary(op: Binary, a: Scalar, b: Scalar) -> Scalar {
    let (dtype, count) = (a.dtype(), b.bits().min(64));
    let (a, b) = (a.to_i128(), b.to_i128());
    let result = match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => a.checked_div(b).unwrap_or(0),
        Binary::Rem => a.checked_rem(b).unwrap_or(0),
        Binary::Pow => integer_power(a, b),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => a << count,
        Binary::ShiftRight => a >> count,
        Binary::Equal => return Scalar::bool(a == b),
        Binary::Less => return Scalar::bool(a < b),
        Binary::LessOrEqual => return Scalar::bool(a <= b),
    };
    Scalar::from_bits(dtype, result as u64)
}

fn integer_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let exponent = exponent.unsigned_abs();
    (0..u128::BITS - exponent.leading_zeros()).rev().fold(1, |power: i128, bit| {
        power.wrapping_mul(power).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
    })
}

impl Tensor {
    /// See [`ScalarOp::Cast`].
    pub fn cast(&self, dtype: DType) -> Tensor {
        if self.dtype() == dtype {
            self.clone()
        } else {
            Tensor::map(ScalarOp::Cast(dtype), std::slice::from_ref(self))
        }
    }

    /// Applies an operation to each element. The operands have one shape.
    pub fn map(op: ScalarOp, operands: &[Tensor]) -> Tensor {
        let last = &operands[operands.len() - 1];
        // Whole weights go through these operations. Naming one as a constant gives it a loop with no branch.
        macro_rules! specialised {
            ($($kind:ident($($argument:expr),*) of $dtypes:tt;)*) => {
                $($(specialised!(ScalarOp::$kind($argument), $dtypes);)*)*
            };
            ($op:expr, [$($dtype:ident),*]) => {$(
                if op == $op && last.dtype() == DType::$dtype {
                    return map_uniform($op, DType::$dtype, operands);
                }
            )*};
        }
        specialised! {
            Binary(Binary::Add, Binary::Sub, Binary::Mul) of [F32, I32];
            Binary(Binary::Div, Binary::Min, Binary::Max, Binary::Less, Binary::LessOrEqual) of [F32];
            Unary(Unary::Round, Unary::Abs) of [F32];
            Binary(Binary::And, Binary::Or) of [Bool];
            Binary(Binary::And, Binary::Or, Binary::Mul, Binary::Sub) of [I8];
            Binary(Binary::And, Binary::Xor, Binary::ShiftRight, Binary::Sub) of [U8];
            Cast(DType::F32) of [F16, BF16, F64, I8, U8, I32];
            Cast(DType::I32, DType::F64) of [I8, U8];
            Cast(DType::I8) of [F32, U8];
            Cast(DType::F16, DType::BF16, DType::F64) of [F32];
        }
        match op {
            ScalarOp::Bitcast(dtype) => Tensor::new(dtype, last.shape(), last.bytes().clone()),
            ScalarOp::Select => match last.dtype().size() {
                1 => select::<1>(operands),
                2 => select::<2>(operands),
                4 => select::<4>(operands),
                _ => select::<8>(operands),
            },
            _ => map_uniform(op, last.dtype(), operands),
        }
    }
}

/// Selects between elements of `N` bytes.
fn select<const N: usize>(operands: &[Tensor]) -> Tensor {
    let [then, otherwise] = [1, 2].map(|which| operands[which].bytes().as_chunks::<N>().0);
    let elements = itertools::izip!(operands[0].bytes(), then, otherwise)
        .map(|(&condition, &then, &otherwise)| std::hint::select_unpredictable(condition != 0, then, otherwise));
    Tensor::new(operands[2].dtype(), operands[2].shape(), elements.collect::<Vec<_>>().into_flattened())
}

/// Maps one operand of `dtype`, or two.
#[inline(always)]
fn map_uniform(op: ScalarOp, dtype: DType, operands: &[Tensor]) -> Tensor {
    let (first, last) = (&operands[0], &operands[operands.len() - 1]);
    let (size, result) = (dtype.size(), op.result(dtype));
    let mut bytes = vec![0; first.len() * result.size()];
    let pairs = first.bytes().chunks_exact(size).zip(last.bytes().chunks_exact(size));
    for (out, (a, b)) in bytes.chunks_exact_mut(result.size()).zip(pairs) {
        let (mut a_bits, mut b_bits) = ([0; 8], [0; 8]);
        a_bits[..size].copy_from_slice(a);
        b_bits[..size].copy_from_slice(b);
        let a = Scalar::from_bits(dtype, u64::from_le_bytes(a_bits));
        let b = Scalar::from_bits(dtype, u64::from_le_bytes(b_bits));
        out.copy_from_slice(&op.evaluate(&[a, b]).bits().to_le_bytes()[..result.size()]);
    }
    Tensor::new(result, first.shape(), bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use DType::*;

    #[test]
    fn integers_wrap_and_never_trap() {
        let cases = [
            (Binary::Add, I8, 127, 1, -128),
            (Binary::Mul, U64, u64::MAX.into(), u64::MAX.into(), 1),
            (Binary::Div, I32, -7, 2, -3),
            (Binary::Div, I32, 7, 0, 0),
            (Binary::Div, I64, i64::MIN.into(), -1, i64::MIN.into()),
            (Binary::Rem, I32, -7, 2, -1),
            (Binary::Rem, U8, 7, 0, 0),
            (Binary::Pow, I32, 3, 5, 243),
            (Binary::Pow, I8, 3, 5, -13),
            (Binary::Pow, I32, 0, 0, 1),
            (Binary::Pow, I32, 2, -1, 0),
            (Binary::Pow, I32, -1, -3, -1),
            (Binary::ShiftLeft, U8, 3, 7, 128),
            (Binary::ShiftLeft, I64, 1, 64, 0),
            (Binary::ShiftRight, I16, -8, 1, -4),
            (Binary::ShiftRight, I16, -8, -1, -1),
            (Binary::ShiftRight, U64, u64::MAX.into(), 64, 0),
            (Binary::Less, U32, 1, u32::MAX.into(), 1),
            (Binary::Max, Bool, 0, 1, 1i128),
        ];
        for (op, dtype, a, b, expected) in cases {
            let result = ScalarOp::from(op).evaluate(&[a, b].map(|x: i128| Scalar::int(dtype, x)));
            assert_eq!(result.to_i128(), expected, "{op:?} of {dtype} {a}, {b}");
        }
    }

    #[test]
    fn nan_spreads_through_extremes_and_fails_comparisons() {
        let (nan, one) = (Scalar::float(F32, f64::NAN), Scalar::float(F32, 1.0));
        for pair in [[nan, one], [one, nan]] {
            for op in [Binary::Min, Binary::Max] {
                assert!(ScalarOp::from(op).evaluate(&pair).to_f64().is_nan());
            }
            for op in [Binary::Equal, Binary::Less, Binary::LessOrEqual] {
                assert_eq!(ScalarOp::from(op).evaluate(&pair), Scalar::bool(false));
            }
        }
    }
}
