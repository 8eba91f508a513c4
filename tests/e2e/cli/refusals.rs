//! What a user reads after a mistake.

use onrush::runtime::{DType, Tensor};

use super::Folder;

/// Each command, followed by its message.
fn transcript(folder: &Folder, status: i32, commands: &[&str]) -> String {
    commands.iter().map(|command| format!("$ onrush {command}\n{}\n", folder.fail(command, status))).collect()
}

#[test]
fn bad_artifacts() {
    let folder = Folder::new();
    let artifact = folder.read("digits.rush");
    let changed = |name: &str, position: usize| {
        let mut bytes = artifact.clone();
        bytes[position] ^= 2;
        folder.write(name, &bytes);
    };
    changed("newer.rush", 8);
    changed("header.rush", 40);
    changed("manifest.rush", 1000);
    changed("weights.rush", artifact.len() - 5000);
    folder.write("cut.rush", &artifact[..1000]);
    folder.write("empty.rush", b"");
    folder.write("renamed.rush", &folder.read("digits.onnx"));

    let names = ["newer", "header", "manifest", "weights", "cut", "empty", "renamed", "absent"];
    let commands = names.map(|name| format!("run {name}.rush --input image=seven.npy"));
    let text = transcript(&folder, 1, &commands.each_ref().map(String::as_str));
    insta::assert_snapshot!(text.replace(&artifact.len().to_string(), "SIZE"));
}

#[test]
fn an_artifact_for_another_processor() {
    let folder = Folder::without_artifact();
    let (target, architecture) =
        if cfg!(target_arch = "x86_64") { ("aarch64", "aarch64") } else { ("x86-64-v2", "x86_64") };
    folder.succeed(&format!("compile digits.onnx --target {target}"));
    let message = folder.fail("run digits.rush --input image=seven.npy", 1);
    assert!(message.contains(&format!("needs the {architecture} architecture")), "{message}");
    assert_eq!(folder.json("inspect digits.rush")["targets"][0]["name"], target);
}

#[test]
fn bad_inputs() {
    let folder = Folder::new();
    folder.write_array("doubles.npy", &Tensor::zeros(DType::F64, &[1, 1, 8, 8]).unwrap());
    folder.write_array("flat.npy", &Tensor::zeros(DType::F32, &[64]).unwrap());
    folder.write_array("large.npy", &Tensor::zeros(DType::F32, &[1, 1, 28, 28]).unwrap());
    folder.write("cut.npy", &folder.read("seven.npy")[..200]);
    folder.write("out.npz", b"earlier");
    let commands = [
        "run digits.rush",
        "run digits.rush --input picture=seven.npy",
        "run digits.rush --input image=doubles.npy -o out.npz",
        "run digits.rush --input image=flat.npy",
        "run digits.rush --input image=large.npy",
        "run digits.rush --input image=cut.npy",
        "run digits.rush --input image=absent.npy",
        "run digits.rush --inputs seven.npy",
        "run digits.rush --input image=seven.npy -o absent/out.npz",
        "bench digits.rush --dim btach=2",
    ];
    insta::assert_snapshot!(transcript(&folder, 1, &commands));
    assert_eq!(folder.read("out.npz"), b"earlier");
    assert!(folder.fail("run digits.rush --input image=seven.npy --device cuda:1", 1).contains("none for CUDA"));
}

#[test]
fn failed_compiles() {
    let folder = Folder::new();
    let (model, artifact) = (folder.read("digits.onnx"), folder.read("digits.rush"));
    folder.write("page.onnx", b"<!DOCTYPE html>\n<html></html>");
    let before = folder.list(".");
    let commands = [
        "compile page.onnx -o digits.rush",
        "compile digits.onnx --dim btach=1",
        "compile digits.onnx -o digits.onnx",
        "compile digits.rush -o other.rush",
        "compile digits.onnx -o .",
        "compile digits.onnx -o absent/digits.rush",
        "compile absent.onnx",
    ];
    insta::assert_snapshot!(transcript(&folder, 1, &commands));
    assert!(folder.read("digits.onnx") == model && folder.read("digits.rush") == artifact);
    assert_eq!(folder.list("."), before);
}

#[test]
fn wrong_usage() {
    let commands = [
        "compile digits.onnx --dim batch",
        "compile digits.onnx --dim batch=8..1",
        "compile digits.onnx --dim batch=1 --dim batch=2",
        "compile digits.onnx --target pentium",
        "run digits.rush --input seven.npy",
        "run digits.rush --threads 0",
        "run digits.rush --dim batch=1",
    ];
    let text = transcript(&Folder::new(), 2, &commands);
    insta::assert_snapshot!(text.replace("\nFor more information, try '--help'.\n", ""));
}
