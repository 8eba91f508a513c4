//! Each stage of the compiler as `--emit` prints it, for a model that is small enough to read.

use std::path::Path;

use onrush::{Options, Stage};

/// The files of a stage, each under its name.
fn emitted(model: &str, stage: Stage) -> String {
    emitted_for("x86-64-v3", model, stage)
}

fn emitted_for(target: &str, model: &str, stage: Stage) -> String {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::default());
    options.target = target.parse().unwrap();
    onrush::emit(Path::new(env!("CARGO_MANIFEST_DIR")).join(model), stage, folder.path(), &options).unwrap();
    let mut names: Vec<String> =
        folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    let file = |name: &String| format!("--- {name}\n{}", std::fs::read_to_string(folder.path().join(name)).unwrap());
    names.iter().map(file).collect()
}

const DIGITS: &str = "examples/digits/digits.onnx";

/// `y = Relu(x)`, for `x` of shape `[n, 16]`.
const RELU: &str = "tests/e2e/relu.onnx";

#[test]
fn graphs() {
    insta::assert_snapshot!(emitted(DIGITS, Stage::Graph));
}

#[test]
fn kernels() {
    insta::assert_snapshot!(emitted(DIGITS, Stage::Kernels));
}

#[test]
fn plan() {
    insta::assert_snapshot!(emitted(DIGITS, Stage::Plan));
}

#[test]
fn mlir() {
    insta::assert_snapshot!(emitted(RELU, Stage::Mlir));
}

/// The text of LLVM's stages changes with its patch releases, so these keep to the instructions that do the work.
#[test]
fn llvm() {
    let text = emitted(RELU, Stage::Llvm);
    insta::assert_snapshot!(text.lines().filter(|line| line.contains("x float>")).collect::<Vec<_>>().join("\n"));
}

#[test]
fn assembly() {
    let text = emitted(RELU, Stage::Asm);
    let mnemonics = text.lines().filter(|line| line.contains("ymm")).filter_map(|line| line.split_whitespace().next());
    insta::assert_snapshot!(mnemonics.collect::<Vec<_>>().join("\n"));
}

#[test]
fn a_gpu_kernel_goes_through_the_gpu_dialect_to_ptx() {
    let has = |stage, parts: &[&str]| {
        let text = emitted_for("cuda:sm_80", RELU, stage);
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    };
    has(Stage::Mlir, &["gpu.module", "gpu.func @map_0", "gpu.thread_id"]);
    has(Stage::Llvm, &["ptx_kernel", "llvm.nvvm.read.ptx.sreg.tid.x"]);
    has(Stage::Ptx, &["--- map_0.ptx", ".target sm_80", ".maxntid 256", "ld.global.nc.v4", "st.global.v4"]);
}

#[test]
fn compiling_twice_gives_the_same_bytes() {
    let folder = tempfile::tempdir().unwrap();
    for target in ["host", "cuda:sm_80"] {
        let [first, second] = ["first", "second"].map(|name| {
            let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_onrush"));
            command.current_dir(env!("CARGO_MANIFEST_DIR")).args(["compile", DIGITS, "--target", target, "-o"]);
            assert!(command.arg(folder.path().join(name)).output().unwrap().status.success());
            std::fs::read(folder.path().join(name)).unwrap()
        });
        assert!(first == second, "{target}");
    }
}
