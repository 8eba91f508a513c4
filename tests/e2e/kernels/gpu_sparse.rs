//! Sparse products on the simulated GPU.

use onrush::Weights;
use onrush_ir::graph::WindowAxis;
use onrush_ir::kernel::{Family, Rhs};

use super::gpu_product::{ROWS, WHOLE_TILES, with_rows};
use super::traffic::assert_coalesced;
use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Zeros {
    Unstructured,
    Blocks,
    /// Up to two of every four along the depth are kept.
    TwoOfFour,
}

fn pruned(case: &mut Case, dtype: DType, shape @ [depth, columns]: [usize; 2], zeros: Zeros) -> Weight {
    let (dense, seed) = (random(&mut case.rng, dtype, &shape), case.rng.u64(..));
    let draw = |row: usize, column: usize| Rng::with_seed(seed ^ (row * columns + column) as u64);
    let is_kept = |row: usize, column: usize| match zeros {
        Zeros::Unstructured => draw(row, column).u8(..5) == 0,
        Zeros::Blocks => draw(row / 4, column / 16).u8(..5) == 0,
        Zeros::TwoOfFour => {
            let mut rng = draw(row / 4, column);
            [rng.usize(..5), rng.usize(..4)].contains(&(row % 4))
        }
    };
    let element = |at: usize| if is_kept(at / columns, at % columns) { dense.get(at) } else { Scalar::zero(dtype) };
    Weight::new("w", Tensor::collect(dtype, &shape, (0..depth * columns).map(element)))
}

/// The form of the only product's weights, and their bytes.
fn stored(case: &Case, y: Value) -> (Rhs, usize) {
    let lowered = case.lowered(&[y]);
    let rhs =
        |kernel: &onrush_ir::kernel::Kernel| if let Family::Product(it) = &kernel.family { Some(it.rhs) } else { None };
    (lowered.kernels.iter().find_map(rhs).unwrap(), weight_sizes(&lowered).iter().sum())
}

fn layer(seed: u64, [lhs, rhs]: [DType; 2], shape: [usize; 2], zeros: Zeros) -> (Case, Value) {
    let mut case = Case::on_gpu(seed);
    let matrix = pruned(&mut case, rhs, shape, zeros);
    let y = case.biased_product(lhs, matrix);
    (case, y)
}

const TYPES: [[DType; 2]; 4] = [[DType::F16; 2], [DType::BF16; 2], [DType::F32; 2], [DType::F32, DType::F16]];

/// Only half floats on both sides go to tensor cores.
fn check(case: &mut Case, y: Value, lhs: DType) {
    for (rows, kernels) in ROWS.iter().zip(case.on_small_gpu(&[y], &with_rows(&ROWS))).filter(|(rows, _)| **rows > 8) {
        assert_eq!(kernels[0].mma > 0, lhs != DType::F32, "{lhs} with {rows} rows");
    }
}

#[test]
fn masked_weights_load_sparse_and_multiply_dense() {
    let shapes = [[168, 125], [131, 60], [72, 133], [200, 23]];
    for (seed, (dtypes, shape)) in (0..).zip(TYPES.into_iter().zip(shapes)) {
        let (mut case, y) = layer(seed, dtypes, shape, [Zeros::Unstructured, Zeros::Blocks][seed as usize % 2]);
        let (rhs, bytes) = stored(&case, y);
        assert!(
            matches!(rhs, Rhs::Masked { .. }) && 2 * bytes < shape[0] * shape[1] * dtypes[1].size(),
            "{rhs:?}, {bytes}"
        );
        check(&mut case, y, dtypes[0]);
    }
}

#[test]
fn two_of_four_weights_are_stored_in_pairs() {
    let shapes = [[176, 125], [140, 60], [72, 133], [208, 23], [304, 27]];
    for (seed, (dtypes, shape)) in (0..).zip(TYPES.into_iter().cycle().zip(shapes)) {
        let (mut case, y) = layer(seed, dtypes, shape, Zeros::TwoOfFour);
        assert!(matches!(stored(&case, y).0, Rhs::Paired { .. }));
        check(&mut case, y, dtypes[0]);
    }
}

#[test]
fn sparse_tensor_cores_take_half_the_instructions() {
    let (mut case, y) = layer(5, [DType::F16; 2], [256, 256], Zeros::TwoOfFour);
    assert_eq!(stored(&case, y).1, 256 * 256 * 9 / 8);
    for (rows, kernels) in WHOLE_TILES.iter().zip(case.on_small_gpu(&[y], &with_rows(&WHOLE_TILES))) {
        assert_eq!(kernels[0].mma as i64, rows * 256 * 256 / (16 * 8 * 32));
        assert_coalesced(&kernels[0]);
    }
}

#[test]
fn masked_weights_go_to_shared_memory_without_conflicts() {
    for (dtype, tf32) in [(DType::F16, false), (DType::F32, false), (DType::F32, true)] {
        let (mut case, y) = layer(6, [dtype; 2], [128, 128], Zeros::Unstructured);
        (case.options.tf32, case.tolerance) = (tf32, if tf32 { 2f64.powi(-10) } else { case.tolerance });
        for kernel in case.on_small_gpu(&[y], &with_rows(&WHOLE_TILES)).concat() {
            assert!(kernel.name.starts_with("sparse") && kernel.bank_conflicts == 0, "{kernel:#?}");
            assert_eq!(kernel.mma > 0, tf32 || dtype == DType::F16);
        }
    }
}

#[test]
fn pointwise_convolutions() {
    for (dtype, zeros) in [(DType::F32, Zeros::Unstructured), (DType::F16, Zeros::TwoOfFour)] {
        let (mut case, [a, b, c]) = (Case::on_gpu(7), sizes());
        let filters = pruned(&mut case, dtype, [72, 60], zeros).transposed().reshape(&[60, 72, 1, 1]);
        let x = case.input(dtype, &[a.clone(), 72.into(), b.clone(), c.clone()]);
        let (x, filters) = (case.graph.cast(x, DType::F32), case.graph.constant(filters.cast(DType::F32)));
        let axes = vec![WindowAxis { size: Dim::ONE, stride: 1, dilation: 1, before: Dim::ZERO }; 2];
        let y = case.graph.conv(x, filters, 1, axes, &[a, 60.into(), b, c]);
        assert!(case.dispatches(&[y]).contains(&"sparse"));
        case.on_small_gpu(&[y], &[[1, 1, 3], [1, 5, 7], [2, 9, 8]]);
    }
}

#[test]
fn what_would_not_pay_stays_dense() {
    let (mut case, y) = layer(8, [DType::F32; 2], [128, 64], Zeros::Unstructured);
    case.options.weights = Weights::Int8;
    assert!(matches!(stored(&case, y).0, Rhs::Quantized { .. }));
    (case.options.weights, case.options.strict) = (Weights::Exact, true);
    assert!(matches!(stored(&case, y).0, Rhs::Packed(_)));

    let mut case = Case::on_gpu(8);
    let matrix = pruned(&mut case, DType::F32, [128, 64], Zeros::Unstructured);
    let (x, w) = (case.input(DType::F32, &[512.into(), 128.into()]), case.graph.constant(matrix));
    let y = case.graph.contract(x, w);
    assert!(matches!(stored(&case, y).0, Rhs::Packed(_)));
}

#[test]
fn a_matrix_that_is_two_of_four_by_chance_is_masked() {
    let mut case = Case::on_gpu(9);
    // Whole runs of it have no nonzeros at all.
    let matrix = case.masked(&[512, 264], |_, at| at % 264 > 200 && at % 997 == 0);
    let y = case.biased_product(DType::F32, matrix);
    assert_eq!(case.notes(&[y])[0].pattern, "unstructured");
    assert!(matches!(stored(&case, y).0, Rhs::Masked { .. }));
    case.on_small_gpu(&[y], &with_rows(&[1, 9]));
}
