//! What a machine cannot do is an error that says why, and nothing runs elsewhere instead.

use gpu_sim::{Settings, Sim};
use onrush_artifact::Block;
use onrush_runtime::{Error, Session};

use super::{ADD, simulator};
use crate::workshop::*;

fn assert_refused(settings: Settings, piece: &Workpiece, device: &str, words: &[&str]) {
    let _sim = Sim::new(settings);
    let error = piece.load_on(device).unwrap_err();
    let message = error.to_string();
    assert!(matches!(error, Error::Unsupported(_)) && message.starts_with(&format!("cannot run on {device}: ")));
    assert!(words.iter().all(|words| message.contains(words)), "{message}");
}

#[test]
fn an_unfit_machine_is_named_with_its_cure() {
    let (piece, usual) = (&plus_two().on_gpu(), Settings::default);
    assert_refused(Settings { driver: 11_080, ..usual() }, piece, "cuda:0", &["has CUDA 11.8", "version 525"]);
    assert_refused(Settings { devices: 0, ..usual() }, piece, "cuda:0", &["no GPU", "CUDA_VISIBLE_DEVICES"]);
    assert_refused(Settings { sm: 75, ..usual() }, piece, "cuda:0", &["it is sm_75", "sm_80 or later"]);
    assert_refused(usual(), piece, "cuda:1", &["no such GPU", "only cuda:0"]);
    assert_refused(Settings { devices: 2, ..usual() }, piece, "cuda:4294967295", &["cuda:0 to cuda:1"]);
}

#[test]
fn code_for_another_processor_is_refused() {
    let (mut piece, rtx) = (plus_two().on_gpu(), || Settings { sm: 86, ..Settings::default() });
    assert_refused(rtx(), &plus_two(), "cuda:0", &["none for CUDA", "--target cuda:sm_80"]);
    assert_refused(rtx(), &piece, "cpu", &["code for cuda:sm_80 and none for the CPU", "--target host"]);
    piece.manifest.target.kernels[0].block = Some(Block { threads: 1, shared_bytes: 200_000 });
    assert_refused(rtx(), &piece, "cuda:0", &["200000 bytes of shared memory", "has 101376"]);
    piece.manifest.target.features = vec!["sm_90".into()];
    assert_refused(rtx(), &piece, "cuda:0", &["a newer GPU", "is sm_86", "--target cuda:sm_80"]);
}

#[test]
fn too_little_memory_fails_the_load_or_the_run_and_harms_nothing() {
    let (_sim, mut piece) = (Sim::new(Settings { memory: 1 << 20, ..Settings::default() }), plus_two().on_gpu());
    let mut session = Session::new(&piece.load());
    for length in [100_000, 2, 100_000, 3] {
        match run(&mut session, &[("x", &floats(&vec![1.0; length]))]) {
            Ok(y) => assert!(length < 10 && y == vec![3.0; length]),
            Err(error) => assert!(length > 10 && matches!(error, Error::OutOfDeviceMemory { .. }), "{error}"),
        }
    }
    piece.manifest.weights[0].size = 2 << 20;
    let message = piece.load_on("cuda").unwrap_err().to_string();
    assert!(message.starts_with("out of memory on cuda:0: cannot allocate 2097408 bytes, with "), "{message}");
}

#[test]
fn code_that_the_driver_rejects_is_reported_with_its_log() {
    let (sim, mut piece) = (simulator(), plus_two().on_gpu());
    piece.ptx = Some(ADD.replace("add.rn", "odd.rn"));
    let message = run(&mut Session::new(&piece.load()), &[("x", &floats(&[1.0]))]).unwrap_err().to_string();
    let words = ["cannot compile the kernel \"add\"", "CUDA_ERROR_INVALID_PTX", "odd"];
    assert!(words.iter().all(|words| message.contains(words)), "{message}");
    sim.take_faults();
}

#[test]
fn the_fault_of_a_kernel_is_an_error() {
    let (sim, mut piece) = (simulator(), plus_two().on_gpu());
    piece.ptx = Some(ADD.replace("%f0, [%rd0]", "%f0, [%rd3]"));
    let mut session = Session::new(&piece.load());
    for _ in 0..2 {
        let message = run(&mut session, &[("x", &floats(&[1.0]))]).unwrap_err().to_string();
        assert!(message.contains("CUDA_ERROR_ILLEGAL_ADDRESS") && message.contains("restart"), "{message}");
    }
    assert!(!sim.take_faults().is_empty());
}
