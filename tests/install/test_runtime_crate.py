"""A new Rust project that depends on the runtime crate alone."""

import os
import re
import shutil

from pages import ROOT, TARGET

PROGRAMS = TARGET / ("debug" if os.environ.get("PROFILE") == "dev" else "release")

MAIN = """
use onrush_runtime::{Model, Session, TensorView};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pixels = std::fs::read_to_string("../examples/digits/samples.txt")?;
    let pixels = pixels.split_whitespace().map(str::parse).collect::<Result<Vec<f32>, _>>()?;
    let mut session = Session::new(&Model::load("../digits.rush")?);
    let outputs = session.run(&[("image", TensorView::new(&[10, 1, 8, 8], &pixels)?)])?;
    for scores in outputs[0].as_slice::<f32>()?.chunks(10) {
        print!("{}", (0..10).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap());
    }
    Ok(())
}
"""


def test_it_builds_and_runs_a_model_with_llvm_out_of_reach(user, repository):
    user.copy_digits()
    user.shell(f"'{PROGRAMS}/onrush' compile examples/digits/digits.onnx -o digits.rush; cargo new -q --vcs none app")
    (toml,) = re.findall(r"\[dependencies\]\nonrush-runtime = .*", (ROOT / "docs/install.md").read_text())
    manifest = user.folder / "app/Cargo.toml"
    manifest.write_text(manifest.read_text().replace("[dependencies]", re.sub(r'file:[^"]*', repository, toml)))
    (user.folder / "app/src/main.rs").write_text(MAIN)

    # Build scripts find LLVM through variables, which a user lacks, or through an llvm-config on the PATH.
    (tools := user.folder / "tools").mkdir()
    for tool in ("bash", "cargo", "cc", "ld", "rustc"):
        (tools / tool).symlink_to(shutil.which(tool))
    user.env = {name: value for name, value in user.env.items() if "LLVM" not in name}
    user.env |= {"PATH": str(tools), "CARGO_TARGET_DIR": str(TARGET / "tmp/runtime-crate")}
    assert user.shell("cd app; cargo run -q") == "0123456789"

    crates = re.findall(r'^name = "(.*)"', (user.folder / "app/Cargo.lock").read_text(), re.MULTILINE)
    assert [name for name in crates if re.search("onrush|llvm|mlir|melior|clang|^egg$|prost", name)] == [
        "onrush-artifact",
        "onrush-runtime",
    ]
