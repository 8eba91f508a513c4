"""No command destroys a file that it was not meant to write."""

import json
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
from tiny_models import PROGRAMS, program

DIGITS = Path(__file__).parents[2] / "examples/digits"
IMAGE = "--input=image=seven.npy"


@pytest.fixture(autouse=True)
def files(folder):
    shutil.copy(DIGITS / "seven.npy", folder)
    shutil.copy(DIGITS / "digits.onnx", "other.onnx")
    onnx.save(onnx.load("other.onnx"), "model.onnx", save_as_external_data=True, location="model.data")
    assert program("onrush", "compile", "model.onnx").returncode == 0
    shutil.copy("model.rush", "other.rush")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["inspect", "--no-run", "--html", "other.onnx", "model.onnx"], "replace a .onnx file"),
        (["bench", "--trace", "other.rush", "model.rush"], "replace a .rush file"),
        (["run", "model.rush", IMAGE, "--trace", "seven.npy"], "replace a .npy file"),
        (["run", "model.rush", IMAGE, "-o", "other.onnx"], "replace a .onnx file"),
        (["run", "model.rush", IMAGE, "--trace", "out", "-o", "./out"], "the same file"),
        (["compile", "model.onnx", "-o", "model.data"], "the model's weights"),
        (["compile", "model.onnx", "-o", "/dev/stdout"], "a pipe"),
        (["inspect", "model.rush", IMAGE], "--html"),
    ],
)
def test_a_mistaken_name_is_refused_and_nothing_changes(folder, words, cause):
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    result = program("onrush", *words)
    assert result.returncode in (1, 2) and cause in result.stderr, result.stderr
    assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before


def test_standard_output_is_added_to_and_its_reader_may_leave(folder):
    run = f"{PROGRAMS}/onrush-run model.rush {IMAGE} --trace /dev/stdout -o out.npz"
    subprocess.run(["bash", "-c", f"echo earlier > log && {run} >> log"], check=True)
    first, rest = Path("log").read_text().split("\n", 1)
    assert first == "earlier" and json.loads(rest)["traceEvents"]
    page = f"{PROGRAMS}/onrush inspect model.rush --no-run --html /dev/stdout"
    subprocess.run(["bash", "-c", f"set -o pipefail; {page} | head -c 1 > start"], check=True)
    assert Path("start").read_text() == "<"
