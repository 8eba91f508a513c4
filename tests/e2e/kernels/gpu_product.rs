//! Products on the simulated GPU: every shape of tile, every way of multiplying, and how they use memory.

use gpu_sim::KernelCounters;
use onrush::Weights;
use onrush_ir::{Binary, Gpu};

use super::convolution::conv;
use super::traffic::assert_coalesced;
use super::*;

/// For few rows, and for each side of the limits between the tiles of 16, 32, 64 and 128 rows.
pub const ROWS: [i64; 9] = [0, 1, 3, 8, 9, 17, 33, 65, 131];

/// Rows that fill each tile.
pub const WHOLE_TILES: [i64; 4] = [16, 32, 64, 128];

pub fn with_rows(rows: &[i64]) -> Vec<[i64; 3]> {
    rows.iter().map(|&rows| [rows, 1, 1]).collect()
}

impl Case {
    /// Compares with the interpreter on a GPU so small that two blocks fill it, and so small products take large tiles.
    /// Gives the counters of the products of each run.
    pub fn on_small_gpu(&mut self, outputs: &[Value], runs: &[[i64; 3]]) -> Vec<Vec<KernelCounters>> {
        self.options.target = Target::Gpu(Gpu { multiprocessors: 2, ..Gpu::SM_80 });
        let (sim, model) = (crate::gpu::machine(&self.options.target).unwrap(), self.model(outputs));
        let (compiled, reference) = (compile(model.clone(), &self.options), self.reference(outputs));
        let counters = |&sizes: &[i64; 3]| {
            let feed = self.feed(sizes);
            let (found, expected) = (run(&compiled, &feed, 1).unwrap(), interpreted(&reference, &feed).unwrap());
            assert_all_close(&found, &expected, self.tolerance, &format!("sizes {sizes:?}\n{model}"));
            let is_product =
                |kernel: &KernelCounters| ["product", "sparse", "grouped"].iter().any(|it| kernel.name.starts_with(it));
            sim.take_counters().kernels.into_iter().filter(is_product).collect()
        };
        runs.iter().map(counters).collect()
    }

    /// Rows of `dtype` times a matrix, plus a bias. Half floats are widened, as the importer has them.
    pub fn biased_product(&mut self, dtype: DType, matrix: Weight) -> Value {
        let [depth, columns] = [0, 1].map(|axis| Dim::new(matrix.shape()[axis] as i64));
        let (x, w) = (self.input(dtype, &[sizes()[0].clone(), depth]), self.graph.constant(matrix));
        let (x, w) = (self.widened(x), self.widened(w));
        let product = self.graph.contract(x, w);
        let bias = self.input(self.graph.dtype(product), &[columns]);
        let bias = self.graph.broadcast(bias, self.graph.shape(product).to_vec().as_slice());
        self.graph.binary(Binary::Add, product, bias)
    }

    fn widened(&mut self, x: Value) -> Value {
        if matches!(self.graph.dtype(x), DType::F16 | DType::BF16) { self.graph.cast(x, DType::F32) } else { x }
    }
}

/// The types of the activations and of the weights, the form that those are rounded to, and whether TF32 is allowed.
type Form = (DType, DType, Weights, bool);

const ON_TENSOR_CORES: [Form; 6] = [
    (DType::F16, DType::F16, Weights::Exact, false),
    (DType::BF16, DType::BF16, Weights::Exact, false),
    (DType::U8, DType::I8, Weights::Exact, false),
    (DType::F32, DType::F32, Weights::Exact, true),
    (DType::F32, DType::F32, Weights::Int4, true),
    (DType::F16, DType::F32, Weights::F16, false),
];

const BY_MULTIPLY_ADDS: [Form; 6] = [
    (DType::F32, DType::F32, Weights::Exact, false),
    (DType::F32, DType::F32, Weights::F16, false),
    (DType::F32, DType::BF16, Weights::Exact, false),
    (DType::F32, DType::F32, Weights::Int8, false),
    (DType::F32, DType::F32, Weights::Int4, false),
    (DType::F16, DType::F32, Weights::Exact, false),
];

fn layer(seed: u64, (lhs, rhs, weights, tf32): Form, shape: [usize; 2]) -> (Case, Value) {
    let mut case = Case::new(seed);
    (case.options.weights, case.options.tf32) = (weights, tf32);
    // TF32 keeps 11 bits of each factor.
    case.tolerance = if tf32 { 2f64.powi(-10) } else { case.tolerance };
    let matrix = case.data(rhs, &shape);
    let y = case.biased_product(lhs, matrix);
    (case, y)
}

/// Sums that end within a stage, for which the depth still suits the sum for few rows, and ragged columns.
fn awkward_shape(seed: u64) -> [usize; 2] {
    let mut rng = Rng::with_seed(seed);
    [32 * [3, 5, 9][rng.usize(..3)], rng.usize([44..64, 110..128, 130..140, 257..264][seed as usize % 4].clone())]
}

#[test]
fn tensor_cores_take_half_floats_bytes_and_tf32() {
    for (seed, form) in (1..).zip(ON_TENSOR_CORES) {
        let (mut case, y) = layer(seed, form, awkward_shape(seed));
        for (rows, kernels) in ROWS.iter().zip(case.on_small_gpu(&[y], &with_rows(&ROWS))) {
            assert_eq!(kernels.iter().any(|kernel| kernel.mma > 0), *rows > 8, "{form:?} with {rows} rows");
        }
    }
}

#[test]
fn activations_are_never_rounded_unasked() {
    let others = [DType::F64, DType::I64, DType::I32, DType::U16].map(|dtype| (dtype, dtype, Weights::Exact, false));
    for (seed, form) in (0..).zip(BY_MULTIPLY_ADDS.into_iter().chain(others)) {
        let (mut case, y) = layer(seed, form, awkward_shape(seed));
        assert!(case.on_small_gpu(&[y], &with_rows(&ROWS)).concat().iter().all(|kernel| kernel.mma == 0), "{form:?}");
    }
}

#[test]
fn sums_and_columns_of_any_length() {
    for (seed, form) in (0..).zip([ON_TENSOR_CORES[0], ON_TENSOR_CORES[2], BY_MULTIPLY_ADDS[0], BY_MULTIPLY_ADDS[1]]) {
        let mut sizes = Case::new(seed);
        let (mut case, y) = layer(seed, form, [(2 * sizes.awkward() + 129) as usize, [5, 23, 97, 33][seed as usize]]);
        case.on_small_gpu(&[y], &with_rows(&[1, 33, 260]));
    }
}

#[test]
fn codes_with_zero_points_in_short_blocks() {
    for (mask, depth) in [(15, 96), (15, 80), (255, 48)] {
        let (mut case, shape) = (Case::new(20), [depth, 100]);
        let mut spread = || case.data(DType::F32, &[depth / 16, 100]).view(&[depth / 16, 16, 100], 0, &[100, 0, 1]);
        let (zeros, scales) = (spread().reshape(&shape), spread().reshape(&shape));
        let mask = Weight::from(Scalar::int(DType::U8, mask)).broadcast(&shape);
        let codes = Weight::map(Binary::And.into(), &[case.data(DType::U8, &shape), mask]).cast(DType::F32);
        let centred = Weight::map(Binary::Sub.into(), &[codes, zeros]);
        let y = case.biased_product(DType::F32, Weight::map(Binary::Mul.into(), &[centred, scales]));
        assert!(case.lowered(&[y]).kernels[0].to_string().contains("in blocks of 16"));
        case.on_small_gpu(&[y], &with_rows(&[1, 5, 9, 65]));
    }
}

/// Two batches of `[a, b]` times `[b, c]`, where the right operand may lie transposed.
fn computed(dtypes: [DType; 2], is_transposed: bool) -> (Case, Value) {
    let (mut case, [a, b, c]) = (Case::new(21), sizes());
    let x = case.input(dtypes[0], &[2.into(), a, b.clone()]);
    let w = case.input(dtypes[1], &if is_transposed { [2.into(), c, b] } else { [2.into(), b, c] });
    let (x, w) = (case.widened(x), case.widened(w));
    let w = case.graph.transpose(w, &if is_transposed { [0, 2, 1] } else { [0, 1, 2] });
    let y = case.graph.contract(x, w);
    (case, y)
}

#[test]
fn computed_operands_aligned_or_not() {
    let runs = [
        [3, 0, 2],
        [7, 48, 40],
        [9, 131, 33],
        [23, 136, 64],
        [33, 80, 72],
        [47, 65, 63],
        [130, 48, 136],
        [65, 33, 130],
    ];
    for dtypes in [[DType::F16; 2], [DType::F32; 2], [DType::I8, DType::U8]] {
        for is_transposed in [false, true] {
            let (mut case, y) = computed(dtypes, is_transposed);
            let kernels = case.on_small_gpu(&[y], &runs);
            assert!(kernels[1..].concat().iter().all(|kernel| (kernel.mma > 0) == (dtypes[0] != DType::F32)));
        }
    }
}

#[test]
fn a_fused_right_operand() {
    let (mut case, [a, b, c]) = (Case::new(22), sizes());
    let (x, w) = (case.input(DType::F32, &[a, b.clone()]), case.input(DType::F32, &[b, c]));
    let squared = case.graph.binary(Binary::Mul, w, w);
    let y = case.graph.contract(x, squared);
    assert_eq!(case.dispatches(&[y]), ["product"]);
    case.on_small_gpu(&[y], &[[3, 0, 2], [9, 70, 33], [40, 33, 65], [130, 20, 70]]);
}

fn convolution(dtype: DType, filters: [usize; 4], groups: usize, stride: i64) -> (Case, Value) {
    let (mut case, [a, b, c]) = (Case::new(23), sizes());
    let x = case.input(dtype, &[a, Dim::new((filters[1] * groups) as i64), b, c]);
    let y = conv(&mut case, x, filters, groups, stride, filters[2] as i64 / 2);
    // The result of half floats is rounded, and a sum in another order may fall on the other side.
    case.tolerance = if dtype == DType::F16 { 2f64.powi(-10) } else { case.tolerance };
    (case, y)
}

#[test]
fn convolutions_in_every_tile() {
    for dtype in [DType::F32, DType::F16, DType::U8] {
        for (filters, groups, stride) in [([64, 3, 5, 5], 1, 2), ([120, 16, 3, 3], 1, 1), ([36, 20, 2, 3], 2, 1)] {
            let (mut case, y) = convolution(dtype, filters, groups, stride);
            let kernels = case.on_small_gpu(&[y], &[[1, 3, 4], [1, 4, 7], [1, 7, 7], [2, 15, 9]]).concat();
            assert!(kernels.len() == 4 && kernels.iter().all(|kernel| (kernel.mma > 0) == (dtype != DType::F32)));
        }
    }
}

fn is_all_in_chunks(kernel: &KernelCounters) -> bool {
    [&kernel.loads, &kernel.stores].iter().all(|traffic| traffic.bytes_by_width[..4] == [0; 4])
}

#[test]
fn dense_products_move_whole_chunks_without_conflicts() {
    for form in [&ON_TENSOR_CORES[..4], &BY_MULTIPLY_ADDS[..2]].concat() {
        let (mut case, y) = layer(24, form, [256, 256]);
        let kernels = case.on_small_gpu(&[y], &with_rows(&WHOLE_TILES)).concat();
        assert_eq!(kernels.len(), 4);
        kernels.iter().for_each(assert_coalesced);
        assert!(kernels.iter().all(is_all_in_chunks), "{form:?}");
    }
    for (dtype, is_transposed) in [(DType::F16, false), (DType::F16, true), (DType::F32, false), (DType::F32, true)] {
        let (mut case, y) = computed([dtype; 2], is_transposed);
        let kernels = case.on_small_gpu(&[y], &[[16, 128, 32], [32, 128, 32], [64, 64, 64], [128, 64, 128]]).concat();
        assert_eq!(kernels.len(), 4);
        kernels.iter().for_each(assert_coalesced);
        assert!(dtype == DType::F32 || kernels.iter().all(is_all_in_chunks));
    }
}

#[test]
fn convolutions_move_whole_chunks_without_conflicts() {
    for dtype in [DType::F32, DType::F16] {
        let (mut case, y) = convolution(dtype, [128, 64, 3, 3], 1, 1);
        let kernels = case.on_small_gpu(&[y], &[[1, 4, 4], [1, 4, 8], [1, 8, 8], [1, 8, 16]]).concat();
        assert_eq!(kernels.len(), 4);
        kernels.iter().for_each(assert_coalesced);
        assert!(kernels.iter().all(|kernel| kernel.loads.bytes_by_width[..4] == [0; 4]));
    }
}

#[test]
fn one_row_reads_each_weight_once_as_it_is_stored() {
    for (weights, bits) in BITS_OF_FORMS {
        let (mut case, y) = layer(25, (DType::F32, DType::F32, weights, false), [1024, 64]);
        let KernelCounters { loads, stores, bank_conflicts, waste, .. } =
            &case.on_small_gpu(&[y], &with_rows(&[1]))[0][0];
        // Each of the 8 blocks also reads the row and its part of the bias. A thread that needs more than a chunk of the
        // row takes a sector of it in two halves, the second from the cache.
        let (stored, row, bias) = ((1024.0 * 64.0 * bits / 8.0) as u64, 8 * 1024 * 4, 64 * 4);
        let halves = if weights == Weights::Exact { 1 } else { 2 };
        let found = [loads.bytes, 32 * loads.sectors, 32 * stores.sectors, *bank_conflicts];
        assert_eq!(found, [stored + row + bias, stored + halves * row + bias, 64 * 4, 0], "{weights}: {waste:#?}");
    }
}

#[test]
fn products_at_batch_one_have_blocks_for_a_large_gpu() {
    for (rows, columns, least) in
        [(1, 768, 96), (128, 768, 96), (128, 3072, 96), (3136, 64, 108), (196, 256, 96), (49, 512, 64)]
    {
        let (mut case, shape) = (Case::new(26), [64, columns]);
        case.options.target = Target::Gpu(Gpu::SM_80);
        let x = case.input(DType::F32, &[rows.into(), 64.into()]);
        let w = case.graph.constant(Weight::from(Scalar::int(DType::F32, 3)).broadcast(&shape));
        let y = case.graph.contract(x, w);
        let launch = onrush_backends::launch(&case.lowered(&[y]).kernels[0], &case.options.target);
        assert!(Dim::new(least).at_most(&launch.tiles), "{rows} by {columns} has {} blocks", launch.tiles);
    }
}

#[test]
fn experts_in_every_tile() {
    for (weights, tf32) in [(Weights::Exact, false), (Weights::Int4, false), (Weights::Exact, true)] {
        let mut case = Case::new(27);
        (case.options.weights, case.options.tf32) = (weights, tf32);
        case.tolerance = if tf32 { 2f64.powi(-10) } else { case.tolerance };
        // One expert gets no rows, and some rows no expert.
        case.adjust = |inputs, rng| {
            let choices = inputs[2].iter().map(|_| Scalar::int(DType::I64, [0, 0, 0, 2, 7][rng.usize(..5)]));
            inputs[2] = Tensor::collect(DType::I64, inputs[2].shape(), choices.collect::<Vec<_>>());
        };
        let y = super::grouped::mixture(&mut case, 3, [64, 96]);
        for kernels in
            case.on_small_gpu(&[y], &[[1, 1, 1], [1, 27, 1], [1, 50, 1], [1, 90, 1], [2, 80, 1], [3, 100, 1]])
        {
            assert!(!kernels.is_empty() && kernels.iter().all(|kernel| kernel.name.starts_with("grouped")));
        }
    }
}
