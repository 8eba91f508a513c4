//! Each stage of the compiler as `--emit` prints it, for a model that is small enough to read.

use std::path::Path;

use onrush::{Options, Stage};

/// The files of a stage, each under its name.
fn emitted(model: &str, stage: Stage) -> String {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::default());
    options.target = "x86-64-v3".parse().unwrap();
    onrush::emit(&Path::new(env!("CARGO_MANIFEST_DIR")).join(model), stage, folder.path(), &options).unwrap();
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
fn compiling_twice_gives_the_same_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first", "second"].map(|name| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_onrush"));
        command.current_dir(env!("CARGO_MANIFEST_DIR")).args(["compile", DIGITS, "-o"]).arg(folder.path().join(name));
        assert!(command.output().unwrap().status.success());
        std::fs::read(folder.path().join(name)).unwrap()
    });
    assert!(first == second);
}
