"""The manual's examples run as they stand, in their order, on small models that have the names they use."""

import os
import re
import sys

import numpy as np
import onnx
import pages
import pytest
import tiny_models
from pages import ROOT, TARGET

# What a page takes for granted.
PRELUDE = "import numpy as np, onrush\nx = np.load('long.npy')\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    tiny_models.save(tiny_models.decoder(), tmp_path / "smollm2")
    onnx.save(tiny_models.recurrent(), tmp_path / "lstm.onnx")
    np.save(tmp_path / "long.npy", np.ones((100, 1, 3), np.float32))

    text = """encoder (int64[batch, sequence] ids, int64[batch, sequence] mask) => (float[batch, sequence, 8] y) {
        kept = Mul(ids, mask)  x = Gather(words, kept)  y = MatMul(x, w)
    }"""
    onnx.save(tiny_models.parse(text, words=np.eye(8, dtype="f"), w=np.eye(8, dtype="f")), tmp_path / "model.onnx")
    ones = np.ones((2, 16), np.int64)
    np.savez(tmp_path / "inputs.npz", ids=ones, mask=ones)
    np.save(tmp_path / "ids.npy", ones)
    onnx.save_tensor(onnx.numpy_helper.from_array(ones), tmp_path / "mask.pb")
    return tmp_path


@pytest.mark.parametrize("page", ["cli", "cluster", "generation", "python"])
def test_the_examples_run(page, folder):
    paths = {"PATH": f"{TARGET}/debug:{os.environ['PATH']}", "PYTHONPATH": str(ROOT / "python")}
    env = paths | {"HOME": str(folder)}
    examples = pages.examples(ROOT / f"docs/{page}.md")
    assert examples
    for example in examples:
        if example.language == "sh":
            pages.shell(example.code, folder, env)
    pages.python(sys.executable, PRELUDE + "".join(it.code for it in examples if it.language == "python"), folder, env)


def test_the_manual_has_every_flag_and_no_other():
    def flags(text):
        return set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", text))

    commands = re.findall(r"(?m)^  ([a-z]+)  ", tiny_models.program("onrush", "--help").stdout)
    calls = [("onrush", "help", name) for name in commands if name != "help"]
    calls += [(f"onrush-{name}", "--help") for name in ("run", "generate", "mpi")]
    real = flags("".join(tiny_models.program(*call).stdout for call in calls))
    assert real - flags("".join(page.read_text() for page in ROOT.glob("docs/*.md"))) <= {"--version"}
    assert flags((ROOT / "docs/cli.md").read_text()) <= real
