"""Artifacts that the first release wrote load and run, as docs/artifact.md promises."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from launch import outputs
from simulator import succeed
from tiny_models import program

FOLDER = Path(__file__).parent / "v1"


def assert_expected(name, found):
    expected = np.load(FOLDER / f"{name}.out.npz")
    assert sorted(found) == sorted(expected)
    for output, values in expected.items():
        np.testing.assert_allclose(found[output], values, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("plain", []),
        ("stateful", []),
        ("stateful", ["--chunk", "time=3"]),
        ("budgeted", []),
        ("budgeted", ["--memory-budget", "64MiB"]),
        ("targets", ["--device", "cpu"]),
    ],
)
def test_it_runs(name, flags, tmp_path):
    files = ["--inputs", FOLDER / f"{name}.in.npz", "-o", tmp_path / "out.npz"]
    done = program("onrush-run", FOLDER / f"{name}.rush", *files, *flags)
    assert done.returncode == 0, done.stderr
    assert_expected(name, np.load(tmp_path / "out.npz"))


def test_it_runs_on_a_gpu_if_there_is_one(tmp_path):
    files = ["--inputs", FOLDER / "targets.in.npz", "-o", tmp_path / "out.npz"]
    assert succeed("onrush-run", FOLDER / "targets.rush", *files).counters["kernels"]
    assert_expected("targets", np.load(tmp_path / "out.npz"))


@pytest.mark.parametrize("name", ["decoder", "spilling"])
def test_it_generates(name):
    case = json.loads((FOLDER / f"{name}.json").read_text())
    flags = ["--prompt", case["prompt"], "--max-tokens", len(case["ids"]), "--json"]
    done = program("onrush-generate", FOLDER / f"{name}.rush", *flags)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["ids"] == case["ids"]


def test_its_ranks_run(tmp_path):
    artifact = Path(shutil.copy(FOLDER / "sharded.rush", tmp_path))
    assert_expected("sharded", outputs(4, artifact, dict(np.load(FOLDER / "sharded.in.npz"))))


@pytest.mark.parametrize("artifact", sorted(FOLDER.glob("*.rush")), ids=lambda path: path.stem)
def test_it_is_of_version_1_and_can_be_inspected(artifact):
    assert artifact.read_bytes()[8:12] == (1).to_bytes(4, "little")
    done = program("onrush", "inspect", artifact, "--check-weights", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["targets"][0]["name"] == "x86-64-v2"
