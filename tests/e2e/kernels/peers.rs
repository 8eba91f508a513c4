//! Processors with different vectors read one copy of the weights.

use super::*;

/// Checks the schedules for shared panels, and that four real targets store no more weights than one of them reads.
fn check_shared(mut case: Case, kind: &str, outputs: &[Value], largest: [i64; 3]) {
    let shaped = |(vector_bytes, vector_registers)| Cpu { vector_bytes, vector_registers, ..Cpu::host() };
    let peers = [(16, 16), (64, 32)].map(shaped).to_vec();
    case.targets = peers.iter().map(|cpu| Target::Cpu(Cpu { peers: peers.clone(), ..cpu.clone() })).collect();
    case.check(kind, outputs, largest);

    case.options.target = "x86-64-v3".parse().unwrap();
    case.options.other_targets = ["x86-64-v2", "x86-64-v4", "aarch64"].map(|name| name.parse().unwrap()).to_vec();
    let folder = tempfile::tempdir().unwrap();
    let report = pipeline::compile(case.model(outputs), &folder.path().join("model.rush"), &case.options).unwrap();
    assert!(report.parts.iter().all(|part| part.weight_bytes == report.weight_bytes), "{kind}: {report:?}");
}

#[test]
fn floats_narrow_weights_and_bytes() {
    let forms = [
        (DType::F32, onrush::Weights::Exact),
        (DType::F32, onrush::Weights::Int4),
        (DType::I8, onrush::Weights::Exact),
    ];
    for (dtype, form) in forms {
        let mut case = Case::new(1);
        let (x, w) = (case.input(dtype, &[sizes()[0].clone(), 96.into()]), case.weight(dtype, &[96, 150]));
        let y = case.graph.contract(x, w);
        case.options.weights = form;
        check_shared(case, "product", &[y], [19, 1, 1]);
    }
}

#[test]
fn winograd_filters() {
    let mut case = Case::new(2);
    let image = case.input(DType::F32, &[sizes()[0].clone(), 32.into(), 12.into(), 12.into()]);
    let y = convolution::conv(&mut case, image, [40, 32, 3, 3], 1, 1, 1);
    check_shared(case, "winograd", &[y], [2, 1, 1]);
}

#[test]
fn sparse_lists() {
    let mut case = Case::new(3);
    let (x, w) = (case.input(DType::F32, &[sizes()[0].clone(), 400.into()]), case.thinned(&[400, 270], 0.04));
    let w = case.graph.constant(w);
    let y = case.graph.contract(x, w);
    check_shared(case, "sparse", &[y], [37, 1, 1]);
}

#[test]
fn the_targets_of_a_rank_share_its_weights() {
    let mut case = Case::new(4);
    let x = case.input(DType::F32, &[sizes()[0].clone(), 64.into()]);
    let [up, down] = [[64, 512], [512, 64]].map(|shape| case.weight(DType::F32, &shape));
    let hidden = case.graph.contract(x, up);
    let hidden = case.graph.unary(onrush_ir::Unary::Tanh, hidden);
    let y = case.graph.contract(hidden, down);
    (case.options.target, case.options.other_targets) = ("aarch64".parse().unwrap(), vec![Target::host()]);
    case.options.shard = Some("tensor=2".parse().unwrap());

    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let (model, feed) = (case.model(&[y]), case.feed([5, 1, 1]));
    let report = pipeline::compile(model.clone(), &path, &case.options).unwrap();
    assert!(report.parts.iter().all(|part| 2 * part.weight_bytes == report.weight_bytes), "{report:?}");
    let expected = interpreted(&model, &feed).unwrap();
    assert_close(&crate::ranks::Job::start(&path, 2).run(&feed).unwrap()[0], &expected[0], 1e-5, "tensor=2");
}
