//! The shapes and types at which a GPU's loops, sorts and attention change their schedule.

use onrush_ir::dim::dims;
use onrush_ir::{Binary, Reducer};

use super::attention::{attend, op, operands, sliding_window, widened_operands};
use super::loops::softmax;
use super::*;

#[test]
fn vectors_of_every_width_where_dynamic_sizes_allow_them() {
    for (seed, dtype) in (40..).zip([DType::U8, DType::I16, DType::F32, DType::I64]) {
        let mut case = Case::on_gpu(seed);
        let [a, b, c] = sizes();
        let (x, row) = (case.input(dtype, &[a.clone(), &b * 8]), case.input(dtype, &[&b * 8]));
        let (ragged, graph) = (case.input(dtype, &[a.clone(), &c + 4]), &mut case.graph);
        let row = graph.broadcast(row, &[a, b * 8]);
        let [shifted, aligned] = [1, 4].map(|start| graph.narrow(ragged, 1, start, &c));
        let outputs = [graph.binary(Binary::Add, x, row), graph.binary(Binary::Max, ragged, ragged), shifted, aligned];
        case.check("map", &outputs, [9, 66, 60]);
    }
}

#[test]
fn indices_are_divided_in_32_bits_only_where_their_bounds_allow() {
    for (rows, is_wide) in [(Dim::new(1000), false), (Dim::new(1 << 30), true), (sizes()[0].clone(), true)] {
        let mut case = Case::on_gpu(62);
        let shape = [rows, 77.into()];
        let (x, row) = (case.input(DType::F32, &shape), case.input(DType::F32, &shape[1..]));
        let row = case.graph.broadcast(row, &shape);
        let y = case.graph.binary(Binary::Add, x, row);
        let ptx =
            onrush_backends::print(&case.lowered(&[y]).kernels, &case.options.target, onrush_backends::Form::Assembly);
        assert_eq!(ptx.unwrap()[0].contains("mul.hi.u64"), is_wide, "{shape:?}");
    }
}

#[test]
fn rows_for_teams_of_every_size() {
    for (seed, length) in (44..).zip([5, 24, 100, 768, 1500, 4100]) {
        let mut case = Case::on_gpu(seed);
        let x = case.input(DType::F32, &[sizes()[0].clone(), length.into()]);
        let outputs = [softmax(&mut case.graph, x), case.graph.reduce(Reducer::Min, x, &[1])];
        case.check("reduce", &outputs, [9, 1, 1]);
    }
    let mut case = Case::on_gpu(50);
    let [a, b, c] = sizes();
    let x = case.input(DType::F32, &[a, b * c]);
    let y = softmax(&mut case.graph, x);
    case.check("reduce", &[y], [3, 47, 63]);
}

#[test]
fn shuffles_carry_every_type() {
    let mut case = Case::on_gpu(51);
    let [a, b, c] = sizes();
    let outputs = [DType::Bool, DType::I8, DType::U16, DType::U64, DType::F64].map(|dtype| {
        let x = case.input(dtype, &[a.clone(), &b * &c]);
        [
            case.graph.reduce(Reducer::Max, x, &[1]),
            case.graph.scan(Reducer::Min, x, 1),
            case.graph.transpose(x, &[1, 0]),
        ]
    });
    case.check("reduce", outputs.as_flattened(), [2, 47, 47]);
}

#[test]
fn many_results_that_share_a_short_reduction_are_spread_over_blocks() {
    let mut case = Case::on_gpu(52);
    let [a, b, c] = sizes();
    let shape = [a * b * 8];
    let (x, terms) = (case.input(DType::F32, &shape), case.input(DType::F32, &[c.min(100)]));
    let total = case.graph.reduce(Reducer::Sum, terms, &[0]);
    let total = case.graph.broadcast(total, &shape);
    let y = case.graph.binary(Binary::Add, x, total);
    assert_eq!(case.dispatches(&[y]), ["reduce"]);
    case.check("reduce", &[y], [47, 47, 97]);
}

#[test]
fn a_long_vector_is_reduced_in_chunks() {
    let mut case = Case::on_gpu(53);
    let x = case.input(DType::I32, &[sizes().iter().product()]);
    let y = case.graph.reduce(Reducer::Sum, x, &[0]);
    assert_eq!(case.dispatches(&[y]), ["reduce", "reduce"]);
    case.check("reduce", &[y], [17, 25, 33]);
}

#[test]
fn sorts_in_shared_memory_and_of_more_rows_than_blocks() {
    let mut case = Case::on_gpu(54);
    let [a, b, c] = sizes();
    let (short, long) = (case.input(DType::F32, &[a.clone(), 37.into()]), case.input(DType::I32, &[a.min(2), b * &c]));
    let many = case.input(DType::U8, &[a * 33, c.min(3) + c.floor_div(40)]);
    let [short, long, many] = [short, long, many].map(|x| case.graph.sort(x, true));
    let best = case.graph.narrow(short, 1, 0, 3);
    case.check("sort", &[best, long, many], [7, 23, 33]);
}

#[test]
fn attention_on_tensor_cores() {
    let forms = [
        (DType::F16, DType::F16, [64, 64], 1e-3),
        (DType::F16, DType::F32, [20, 136], 1e-5),
        (DType::BF16, DType::BF16, [128, 128], 8e-3),
        (DType::BF16, DType::F32, [40, 24], 1e-5),
        (DType::F32, DType::F32, [36, 50], 2e-3),
    ];
    for (seed, (dtype, written, [depth, width], tolerance)) in (55..).zip(forms) {
        let mut case = Case { tolerance, ..Case::on_gpu(seed) };
        case.options.tf32 = dtype == DType::F32;
        let ([q, k, v], shape) = widened_operands(&mut case, dtype, depth.into(), width.into());
        let keep = sliding_window(&mut case, &shape, 70);
        let y = attend(&mut case, op(Some(f64::NEG_INFINITY), false, true), &[q, k, v, keep]);
        let y = case.graph.cast(y, written);
        assert!(case.counters(&[y], [1, 5, 5]).iter().any(|kernel| kernel.mma > 0), "{dtype}");
        case.check("attention", &[y], [1, 67, 97]);
    }
}

#[test]
fn attention_over_heads_of_huge_or_dynamic_size_and_transposed_keys() {
    let mut case = Case::on_gpu(60);
    let (huge, _) = operands(&mut case, 520, 8);
    let (dynamic, _) = widened_operands(&mut case, DType::F32, &sizes()[1] + 30, &sizes()[2] + 1);
    let ([q, _, v], [batch, heads, _, keys]) = operands(&mut case, 24, 16);
    let k = case.input(DType::F32, &[vec![batch, heads], dims(&[24]), vec![keys]].concat());
    let k = case.graph.transpose(k, &[0, 1, 3, 2]);
    let outputs = [huge, dynamic, [q, k, v]].map(|qkv| attend(&mut case, op(None, false, false), &qkv));
    case.tolerance = 2e-5;
    case.check("attention", &outputs, [1, 6, 47]);
}

#[test]
fn a_size_that_comes_from_data_is_reported_as_a_host_step() {
    let mut case = Case::on_gpu(61);
    let (x, graph) = (case.input(DType::I64, &[8.into()]), &mut case.graph);
    graph.origin = "count".into();
    let greatest = graph.reduce(Reducer::Max, x, &[0]);
    let greatest = graph.reshape(greatest, &[]);
    let count = graph.measure(Symbol::variable(0), greatest);
    graph.origin = "cut".into();
    let y = graph.narrow(x, 0, 0, count.max(0).min(8));
    case.check("reduce", &[y], [1, 1, 1]);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.rush");
    assert_eq!(pipeline::compile(case.model(&[y]), &path, &case.options).unwrap().host_steps, ["count"]);
    let inspected = std::process::Command::new(env!("CARGO_BIN_EXE_onrush")).arg("inspect").arg(path).output().unwrap();
    assert!(
        String::from_utf8(inspected.stdout)
            .unwrap()
            .contains("1 host step: the host waits for the GPU to compute count")
    );
    assert!(
        pipeline::compile(case.model(&[y]), &folder.path().join("cpu.rush"), &Options::default())
            .unwrap()
            .host_steps
            .is_empty()
    );
}
