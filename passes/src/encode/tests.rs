use onrush_ir::{Binary, Encoding, Scalar, Tensor};

use super::*;

fn matrix(dtype: DType, shape: [usize; 2], mut element: impl FnMut(usize) -> f64) -> Weight {
    let elements = (0..shape[0] * shape[1]).map(|at| Scalar::float(DType::F64, element(at)));
    Weight::new("w", Tensor::collect(dtype, &shape, elements))
}

fn noise(seed: u64) -> impl FnMut(usize) -> f64 {
    let mut random = fastrand::Rng::with_seed(seed);
    move |_| random.f64() - 0.5
}

#[test]
fn half_floats_are_chosen_only_if_every_element_fits() {
    let half = |weight: &Weight| match exact::encoding(weight) {
        Some(Encoding::Half(half)) => Some(half),
        _ => None,
    };
    let full = matrix(DType::F32, [64, 80], noise(1));
    assert_eq!(half(&full), None);
    assert_eq!(half(&full.cast(DType::BF16).cast(DType::F32)), Some(DType::BF16));
    assert_eq!(half(&full.cast(DType::F16).cast(DType::F32)), Some(DType::F16));
    assert_eq!(half(&matrix(DType::F32, [64, 80], |at| if at == 5119 { 0.1 } else { 0.5 })), None);
}

#[test]
fn a_dequantised_matrix_is_stored_as_its_codes() {
    let spread = |per_block: Weight| per_block.view(&[2, 32, 80], 0, &[80, 0, 1]).reshape(&[64, 80]);
    let codes = matrix(DType::U8, [64, 80], |at| (at % 16) as f64).cast(DType::F32);
    let scales = spread(matrix(DType::F32, [2, 80], noise(2)));
    for (zero, is_symmetric) in [(8.0, true), (5.0, false)] {
        let centred = Weight::map(Binary::Sub.into(), &[codes.clone(), spread(matrix(DType::F32, [2, 80], |_| zero))]);
        let weight = Weight::map(Binary::Mul.into(), &[centred, scales.clone()]);
        let Some(Encoding::Quantized(found)) = exact::encoding(&weight) else { panic!("it was not recognised") };
        assert_eq!((found.bits, found.block, found.zeros.is_none()), (4, 32, is_symmetric));
        assert_eq!([0, 15].map(|at| found.codes.get(at).to_i128()), [-8, 7]);
    }
    let unblocked = Weight::map(Binary::Mul.into(), &[codes, matrix(DType::F32, [64, 80], noise(3))]);
    assert!(exact::encoding(&unblocked).is_none());
}

#[test]
fn rounding_reports_the_error_of_its_step_size() {
    let weight = matrix(DType::F32, [64, 80], noise(4));
    // Uniform elements that span `levels` steps have a relative error of about one in `levels`.
    for (bits, levels) in [(4, 16.0), (8, 256.0)] {
        let mut loss = Loss::default();
        round::round(&weight, Rounding::Integer { bits }, &mut loss).unwrap();
        assert!((0.85..1.15).contains(&(loss.error() * levels)), "{bits} bits lose {}", loss.error());
    }
}

#[test]
fn a_weight_that_the_form_cannot_hold_is_left_alone() {
    let huge = matrix(DType::F32, [64, 80], |at| if at == 7 { 1e9 } else { 0.1 });
    let infinite = matrix(DType::F32, [64, 80], |at| if at == 7 { f64::INFINITY } else { 0.1 });
    let mut loss = Loss::default();
    for rounding in [Rounding::Half(DType::F16), Rounding::Integer { bits: 8 }] {
        assert!(round::round(&huge, rounding, &mut loss).is_none());
        assert!(round::round(&infinite, rounding, &mut loss).is_none());
    }
    assert_eq!(loss.weights, 0);
}
