use fastrand::Rng;

use super::*;
use DType::{BF16, F16, F32, F64};

/// Arithmetic on a single lane.
struct Lane {
    fused: bool,
}

const LANES: [Lane; 2] = [Lane { fused: true }, Lane { fused: false }];

impl Arithmetic for Lane {
    type Value = Scalar;

    fn dtype(&self, value: Scalar) -> DType {
        value.dtype()
    }

    fn constant(&mut self, element: Scalar) -> Scalar {
        element
    }

    fn apply(&mut self, op: ScalarOp, operands: &[Scalar]) -> Scalar {
        let dtypes = [0, 1, 2].map(|index| operands[index % operands.len()].dtype());
        assert!(op.accepts(&dtypes[..operands.len()]), "{op} of {operands:?}");
        op.evaluate(operands)
    }

    fn mul_add(&mut self, a: Scalar, b: Scalar, c: Scalar) -> Scalar {
        if self.fused {
            return Scalar::float(a.dtype(), a.to_f64().mul_add(b.to_f64(), c.to_f64()));
        }
        let product = self.apply(Binary::Mul.into(), &[a, b]);
        self.apply(Binary::Add.into(), &[product, c])
    }

    fn repeat_while(
        &mut self,
        state: &[Scalar],
        condition: &mut dyn FnMut(&mut Self, &[Scalar]) -> Scalar,
        body: &mut dyn FnMut(&mut Self, &[Scalar]) -> Vec<Scalar>,
    ) -> Vec<Scalar> {
        let mut state = state.to_vec();
        while condition(self, &state) == Scalar::bool(true) {
            state = body(self, &state);
        }
        state
    }
}

/// How many floats apart two are. NaN is near to NaN alone, and the sign always counts.
fn ulps(a: Scalar, b: Scalar) -> u64 {
    match (a.to_f64().is_nan(), b.to_f64().is_nan()) {
        (false, false) => a.bits().abs_diff(b.bits()),
        (true, true) => 0,
        _ => u64::MAX,
    }
}

fn check(op: impl Into<ScalarOp>, operands: &[Scalar], allowed: u64) {
    let op = op.into();
    let expected = op.evaluate(operands);
    for mut lane in LANES {
        let found = expand(&mut lane, op, operands).unwrap();
        assert_eq!(found.dtype(), expected.dtype());
        assert!(ulps(found, expected) <= allowed, "{op} of {operands:?} is {expected}, not {found}");
    }
}

fn special(dtype: DType) -> Vec<Scalar> {
    let infinity = Scalar::highest(dtype).bits();
    let least_normal = 1 << infinity.trailing_zeros();
    let patterns =
        [0, 1, 3, least_normal - 1, least_normal, infinity - 1, infinity, infinity + 1, infinity | infinity >> 1];
    let values = [0.5, 1.0, 2.0, 3.0, 2.5, 45.553093477052, 87.4, 88.72, 88.73, 103.9, 709.78, 745.1, 1e10, 16777215.0];
    let positive =
        patterns.map(|bits| Scalar::from_bits(dtype, bits)).into_iter().chain(values.map(|x| Scalar::float(dtype, x)));
    positive.flat_map(|x| [x, Scalar::from_bits(dtype, x.bits() | Scalar::float(dtype, -0.0).bits())]).collect()
}

/// Any pattern of bits, or an everyday number, or one that is near to 1 or to a multiple of `pi / 2`.
fn random(rng: &mut Rng, dtype: DType) -> Scalar {
    let centred = 2.0 * rng.f64() - 1.0;
    match rng.u8(..6) {
        0 => Scalar::from_bits(dtype, rng.u64(..)),
        1 => Scalar::float(dtype, 1.0 + centred * 2f64.powi(rng.i32(-40..1))),
        2 => Scalar::float(dtype, f64::from(rng.i32(..) >> rng.u32(..31)) * std::f64::consts::FRAC_PI_2),
        _ => Scalar::float(dtype, centred * 2f64.powi(rng.i32(-3..11))),
    }
}

fn samples(dtype: DType) -> impl Iterator<Item = Scalar> {
    let mut rng = Rng::with_seed(1);
    special(dtype).into_iter().chain((0..20_000).map(move |_| random(&mut rng, dtype)))
}

#[test]
fn functions_are_within_a_few_ulp() {
    use Unary::*;
    let bounds = [(Exp, 2, 1), (Expm1, 2, 2), (Log, 1, 1), (Log1p, 2, 2), (Sin, 2, 2), (Cos, 2, 2), (Atan, 3, 3)];
    for (op, single, double) in bounds.into_iter().chain([(Tanh, 6, 3), (Erf, 6, 3)]) {
        samples(F32).for_each(|x| check(op, &[x], single));
        samples(F64).for_each(|x| check(op, &[x], double));
    }
}

#[test]
fn the_double_nearest_to_a_multiple_of_half_pi_keeps_its_precision() {
    check(Unary::Cos, &[Scalar::float(F64, 6381956970095103.0 * 2f64.powi(797))], 2);
}

#[test]
fn limits_are_exact() {
    for (op, x) in [(Unary::Exp, 0.0), (Unary::Exp, -1e4), (Unary::Cos, 0.0), (Unary::Erf, -4.0), (Unary::Tanh, 9.5)] {
        check(op, &[Scalar::float(F32, x)], 0);
    }
}

#[test]
fn the_short_exponential_flushes_only_denormals() {
    for x in samples(F32).filter(|x| x.to_f64() <= 0.0 || x.to_f64().is_nan()) {
        let expected = ScalarOp::from(Unary::Exp).evaluate(&[x]);
        for mut lane in LANES {
            let found = exp_nonpositive(&mut lane, x);
            let flushed = found.bits() == 0 && expected.to_f64() < f32::MIN_POSITIVE.into();
            assert!(ulps(found, expected) <= 2 || flushed, "exp of {x} is {expected}, not {found}");
        }
    }
}

#[test]
fn float_powers_and_remainders_follow_c() {
    let mut rng = Rng::with_seed(2);
    for dtype in [F32, F64] {
        let random: Vec<_> = (0..5000).map(|_| (random(&mut rng, dtype), random(&mut rng, dtype))).collect();
        for (x, y) in itertools::iproduct!(special(dtype), special(dtype)).chain(random) {
            check(Binary::Pow, &[x, y], 1);
            check(Binary::Rem, &[x, y], 0);
        }
        for (base, exponent) in itertools::iproduct!(-40..=40, 0..=9).filter(|&(_, n)| dtype == F64 || n < 5) {
            check(Binary::Pow, &[Scalar::int(dtype, base), Scalar::int(dtype, exponent)], 0);
        }
    }
}

#[test]
fn integer_powers_wrap() {
    for dtype in [DType::I8, DType::U8, DType::I32, DType::I64, DType::U64] {
        for (base, exponent) in itertools::iproduct!(-4..=4, [-128, -3, -2, -1, 0, 1, 2, 7, 64, 127]) {
            check(Binary::Pow, &[Scalar::int(dtype, base), Scalar::int(dtype, exponent)], 0);
        }
    }
}

#[test]
fn half_floats_convert_exactly() {
    for (half, bits) in itertools::iproduct!([F16, BF16], 0..=0xffff) {
        let (x, next) = (Scalar::from_bits(half, bits), Scalar::from_bits(half, bits + 1));
        check(ScalarOp::Cast(F32), &[x], 0);
        let tie = Scalar::float(F32, (x.to_f64() + next.to_f64()) / 2.0).bits();
        for bits in [tie.wrapping_sub(1), tie, tie + 1] {
            check(ScalarOp::Cast(half), &[Scalar::from_bits(F32, bits)], 0);
        }
    }
    for (from, to) in [(F64, F16), (F32, BF16), (F16, BF16), (BF16, DType::I64), (F16, DType::Bool), (DType::I32, F16)]
    {
        samples(F32).take(2000).for_each(|x| check(ScalarOp::Cast(to), &[x.cast(from)], 0));
    }
}

#[test]
fn primitives_are_left_to_the_back_end() {
    let (float, integer) = (Scalar::zero(F32), Scalar::zero(DType::I32));
    assert_eq!(expand(&mut Lane { fused: true }, Unary::Sqrt.into(), &[float]), None);
    assert_eq!(expand(&mut Lane { fused: true }, Binary::Rem.into(), &[integer, integer]), None);
}
