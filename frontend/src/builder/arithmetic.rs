//! Elementwise operations, with numpy's broadcasting.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use onrush_ir::{Binary, DType, Dim, Op, Reducer, Scalar, ScalarOp, Unary};

use super::{Builder, Tensor};

/// A tensor, or a number or dim that takes the type of the tensor it meets.
pub trait Operand<'a> {
    fn into_tensor(self, builder: &'a Builder, dtype: DType) -> Tensor<'a>;

    /// The type, if this has one of its own.
    fn own_dtype(&self) -> Option<DType> {
        None
    }
}

impl<'a> Operand<'a> for Tensor<'a> {
    fn into_tensor(self, _: &'a Builder, _: DType) -> Tensor<'a> {
        self
    }

    fn own_dtype(&self) -> Option<DType> {
        Some(self.dtype())
    }
}

impl<'a> Operand<'a> for Scalar {
    fn into_tensor(self, builder: &'a Builder, _: DType) -> Tensor<'a> {
        builder.constant(self)
    }

    fn own_dtype(&self) -> Option<DType> {
        Some(self.dtype())
    }
}

impl<'a> Operand<'a> for f64 {
    fn into_tensor(self, builder: &'a Builder, dtype: DType) -> Tensor<'a> {
        builder.constant(Scalar::float(dtype, self))
    }
}

impl<'a> Operand<'a> for i64 {
    fn into_tensor(self, builder: &'a Builder, dtype: DType) -> Tensor<'a> {
        builder.constant(Scalar::int(dtype, self))
    }
}

impl<'a> Operand<'a> for &Dim {
    fn into_tensor(self, builder: &'a Builder, dtype: DType) -> Tensor<'a> {
        builder.dim(self).cast(dtype).settled()
    }
}

impl<'a> Operand<'a> for Dim {
    fn into_tensor(self, builder: &'a Builder, dtype: DType) -> Tensor<'a> {
        (&self).into_tensor(builder, dtype)
    }
}

/// Whether an operation exists for operands of a type.
fn accepts(op: ScalarOp, dtype: DType) -> bool {
    let (is_number, has_bits) = (dtype.is_float() || dtype.is_integer(), dtype.is_integer() || dtype == DType::Bool);
    match op {
        ScalarOp::Select => true,
        ScalarOp::Cast(to) => to == dtype || !(to.is_storage_only() || dtype.is_storage_only()),
        ScalarOp::Bitcast(to) => to == dtype || to.size() == dtype.size() && to != DType::Bool && dtype != DType::Bool,
        ScalarOp::Unary(Unary::Neg | Unary::Abs) => is_number,
        ScalarOp::Unary(Unary::Not) | ScalarOp::Binary(Binary::And | Binary::Or | Binary::Xor) => has_bits,
        ScalarOp::Unary(_) => dtype.is_float(),
        ScalarOp::Binary(Binary::ShiftLeft | Binary::ShiftRight) => dtype.is_integer(),
        ScalarOp::Binary(Binary::Min | Binary::Max | Binary::Equal | Binary::Less | Binary::LessOrEqual) => {
            is_number || has_bits
        }
        ScalarOp::Binary(_) => is_number,
    }
}

impl Builder {
    fn map<'a>(&'a self, op: ScalarOp, operands: &[Tensor<'a>]) -> Tensor<'a> {
        let shapes: Vec<Vec<Dim>> = operands.iter().map(|operand| operand.shape()).collect();
        let shape = self.broadcast_shapes(&shapes);
        let dtype = operands[operands.len() - 1].dtype();
        let (conditions, values) = operands.split_at(usize::from(op == ScalarOp::Select));
        let problem = if let Some(other) = values.iter().find(|value| value.dtype() != dtype) {
            Some(format!("its inputs must have one type, but are {} and {dtype}", other.dtype()))
        } else if let Some(other) = conditions.iter().find(|condition| condition.dtype() != DType::Bool) {
            Some(format!("its condition is {}, but must be bool", other.dtype()))
        } else {
            (!accepts(op, dtype)).then(|| format!("it is not defined for {dtype} (at {op})"))
        };
        if let Some(problem) = problem {
            return self.refuse(op.result(dtype), &shape, problem);
        }
        let is_single = |shape: &[Dim]| shape.iter().all(|size| *size == 1);
        let aligned = operands.iter().zip(&shapes).map(|(operand, own)| match () {
            _ if own.is_empty() || *own == shape => *operand,
            _ if is_single(own) && !is_single(&shape) => operand.only().settled(),
            _ => operand.broadcast_to(&shape),
        });
        self.add(&aligned.collect::<Vec<_>>(), |graph, operands| graph.map(op, operands))
    }
}

macro_rules! unary_methods {
    ($($method:ident: $op:ident),*) => {$(
        pub fn $method(self) -> Tensor<'a> {
            self.unary(Unary::$op)
        }
    )*};
}

impl<'a> Tensor<'a> {
    pub fn unary(self, op: Unary) -> Tensor<'a> {
        self.builder.map(op.into(), &[self])
    }

    pub fn binary(self, op: Binary, other: impl Operand<'a>) -> Tensor<'a> {
        self.builder.map(op.into(), &[self, self.like(other)])
    }

    /// A number as a tensor of rank 0 and this one's type.
    pub fn like(self, number: impl Operand<'a>) -> Tensor<'a> {
        number.into_tensor(self.builder, self.dtype())
    }

    unary_methods!(abs: Abs, floor: Floor, ceil: Ceil, round: Round, sqrt: Sqrt, exp: Exp, expm1: Expm1);
    unary_methods!(log1p: Log1p, sin: Sin, cos: Cos, atan: Atan, tanh: Tanh, erf: Erf);

    /// The logarithm of a sum of exponentials keeps what is small beside a term of exactly 1, as the greatest term of a
    /// softmax is. Otherwise a probability near 1 would have a logarithm of 0.
    pub fn log(self) -> Tensor<'a> {
        let Some((exponents, axes)) = self.as_sum_of_exponentials() else { return self.unary(Unary::Log) };
        let ones = exponents.eq(0).cast(exponents.dtype()).sum(&axes);
        let rest = exponents.eq(0).select(0, exponents.exp()).sum(&axes);
        ones.gt(0).select((rest + (ones - 1)).log1p(), rest.unary(Unary::Log)).reshape(&self.shape()).cast(self.dtype())
    }

    fn as_sum_of_exponentials(self) -> Option<(Tensor<'a>, Vec<usize>)> {
        let rounds = |op: &Op| matches!(op, Op::Map(ScalarOp::Cast(to)) if to.is_float());
        let (Op::Reduce { reducer: Reducer::Sum, axes }, terms) =
            self.producer(|op| rounds(op) || *op == Op::Reshape)?
        else {
            return None;
        };
        let (op, exponents) = terms.producer(rounds)?;
        (op == Op::Map(Unary::Exp.into())).then_some((exponents, axes))
    }

    /// The op that computes this and its first operand, looking through a few of the ops that `skips` accepts.
    fn producer(self, skips: impl Fn(&Op) -> bool) -> Option<(Op, Tensor<'a>)> {
        let step = |x: Tensor<'a>| {
            x.inspect(|node, _| Some((node.op.clone(), Tensor { value: *node.operands.first()?, ..x })))
        };
        std::iter::successors(step(self), |(_, operand)| step(*operand)).take(4).find(|(op, _)| !skips(op))
    }

    pub fn sigmoid(self) -> Tensor<'a> {
        1.0 / ((-self).exp() + 1.0)
    }

    pub fn pow(self, exponent: impl Operand<'a>) -> Tensor<'a> {
        self.binary(Binary::Pow, exponent)
    }

    pub fn min(self, other: impl Operand<'a>) -> Tensor<'a> {
        self.binary(Binary::Min, other)
    }

    pub fn max(self, other: impl Operand<'a>) -> Tensor<'a> {
        self.binary(Binary::Max, other)
    }

    pub fn clamp(self, low: impl Operand<'a>, high: impl Operand<'a>) -> Tensor<'a> {
        self.max(low).min(high)
    }

    pub fn eq(self, other: impl Operand<'a>) -> Tensor<'a> {
        self.binary(Binary::Equal, other)
    }

    pub fn ne(self, other: impl Operand<'a>) -> Tensor<'a> {
        !self.eq(other)
    }

    pub fn lt(self, other: impl Operand<'a>) -> Tensor<'a> {
        self.binary(Binary::Less, other)
    }

    pub fn le(self, other: impl Operand<'a>) -> Tensor<'a> {
        self.binary(Binary::LessOrEqual, other)
    }

    pub fn gt(self, other: impl Operand<'a>) -> Tensor<'a> {
        self.like(other).lt(self)
    }

    pub fn ge(self, other: impl Operand<'a>) -> Tensor<'a> {
        self.like(other).le(self)
    }

    pub fn is_nan(self) -> Tensor<'a> {
        self.ne(self)
    }

    /// `then` where this is true, and `otherwise` elsewhere. Two plain numbers give `F32`.
    pub fn select(self, then: impl Operand<'a>, otherwise: impl Operand<'a>) -> Tensor<'a> {
        let dtype = then.own_dtype().or(otherwise.own_dtype()).unwrap_or(DType::F32);
        let (then, otherwise) = (then.into_tensor(self.builder, dtype), otherwise.into_tensor(self.builder, dtype));
        self.builder.map(ScalarOp::Select, &[self, then, otherwise])
    }

    /// Converts between types that have arithmetic, or `Bool`. For the others, see `ops::cast::convert`.
    pub fn cast(self, dtype: DType) -> Tensor<'a> {
        let as_sizes = matches!(dtype, DType::I64 | DType::I32).then(|| self.truncated_sizes()).flatten();
        as_sizes.map_or_else(|| self.builder.map(ScalarOp::Cast(dtype), &[self]), |sizes| sizes.cast(dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Tensor<'a> {
        self.builder.map(ScalarOp::Bitcast(dtype), &[self])
    }

    /// As `F32` if this is a half float. A formula of several steps starts with this, so that it rounds only once.
    pub fn widened(self) -> Tensor<'a> {
        if matches!(self.dtype(), DType::F16 | DType::BF16) { self.cast(DType::F32) } else { self }
    }
}

macro_rules! binary_operators {
    ($($trait:ident $method:ident: $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> $trait<T> for Tensor<'a> {
            type Output = Tensor<'a>;

            fn $method(self, other: T) -> Tensor<'a> {
                self.binary(Binary::$op, other)
            }
        }

        binary_operators!(@number f64, $trait $method: $op);
        binary_operators!(@number i64, $trait $method: $op);
    )*};
    (@number $number:ty, $trait:ident $method:ident: $op:ident) => {
        impl<'a> $trait<Tensor<'a>> for $number {
            type Output = Tensor<'a>;

            fn $method(self, other: Tensor<'a>) -> Tensor<'a> {
                other.like(self).binary(Binary::$op, other)
            }
        }
    };
}

binary_operators!(Add add: Add, Sub sub: Sub, Mul mul: Mul, Div div: Div, Rem rem: Rem);
binary_operators!(BitAnd bitand: And, BitOr bitor: Or, BitXor bitxor: Xor, Shl shl: ShiftLeft, Shr shr: ShiftRight);

impl<'a> Neg for Tensor<'a> {
    type Output = Tensor<'a>;

    fn neg(self) -> Tensor<'a> {
        self.unary(Unary::Neg)
    }
}

impl<'a> Not for Tensor<'a> {
    type Output = Tensor<'a>;

    fn not(self) -> Tensor<'a> {
        self.unary(Unary::Not)
    }
}
