"""A small transformer and a small CNN match on the simulated GPU. They come from the bundle, so this tests it too."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from simulator import prefix
from tiny_models import PROGRAMS

ROOT = Path(__file__).parents[2]
MODELS = ["transformer-f16", "transformer-f32", "cnn-f32"]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu") / "bundle"
    make = [sys.executable, "benches/gpu_bundle/make.py", PROGRAMS, folder, "--only", "|".join(MODELS), "--sm", "80"]
    subprocess.run(make, cwd=ROOT, env=os.environ | {"PYTHONPATH": "tests/importer:tests/generation"}, check=True)
    return folder


def check(bundle, *arguments):
    """With `-S`, as on a machine that has no Python packages."""
    command = [*prefix(), sys.executable, "-S", bundle / "check.py", "--out", bundle, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    return done, json.loads((bundle / "report.json").read_text())


def test_the_models_match(bundle):
    done, report = check(bundle, "--only", "checks")
    assert {row["name"]: row["failure"] for row in report["checks"]} == dict.fromkeys(MODELS, "")
    assert done.returncode == 0, done.stderr


def test_a_wrong_output_fails_the_script_but_does_not_stop_it(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    path = copy / "cases" / "transformer-f32" / "0.out.npz"
    y = np.load(path)["y"]
    y.flat[5] += 1e-3 * np.abs(y).max()
    np.savez(path, y=y)
    done, report = check(copy, "transformer-f32", "--small")
    assert done.returncode == 1
    assert f"1 of {y.size} elements of y are off; element 5" in report["checks"][0]["failure"]
    assert [(row["failure"], bool(row["kernels_ms"])) for row in report["timings"]] == [("", True)]
