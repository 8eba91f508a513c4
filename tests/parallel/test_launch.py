"""What `onrush-mpi` does besides a plain run, and what its transport does with data of every size."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from launch import ONRUSH_MPI, mpirun, outputs, sharded
from tiny_models import decoder, decoder_feed, parse, program, save

WIDTH = 256
TEXT = (
    f"g (float[rows, {WIDTH}] x) => (float[rows, {WIDTH}] y) {{ a = MatMul(x, up)  b = Relu(a)  y = MatMul(b, down) }}"
)
RNG = np.random.default_rng(0)
UP, DOWN = (RNG.normal(0, 0.05, shape).astype("f") for shape in [(WIDTH, 1024), (1024, WIDTH)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    onnx.save(parse(TEXT, up=UP, down=DOWN), path)
    return path


@pytest.fixture(scope="module")
def triple(model):
    return sharded(model, "tensor=3")


def check(ranks, artifact, rows, *arguments, **options):
    x = np.random.default_rng(rows).normal(size=(rows, WIDTH)).astype("f")
    y = outputs(ranks, artifact, {"x": x}, *arguments, **options)["y"]
    np.testing.assert_allclose(y, np.maximum(x @ UP, 0) @ DOWN, rtol=1e-3, atol=1e-4)


# Nothing, a small sum, one in parts, and two pieces in parts with a small rest.
@pytest.mark.parametrize("rows", [0, 1, 101, 2049])
def test_sums_of_every_size(triple, rows):
    check(3, triple, rows)


def test_an_artifact_that_is_not_sharded_runs_on_one_rank(model):
    assert program("onrush", "compile", model, "-o", model.with_name("whole.rush")).returncode == 0
    check(1, model.with_name("whole.rush"), 5)


def test_a_benchmark_reports_its_times_and_shares_the_cores(triple, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.ones((4, WIDTH), "f"))
    arguments = ["--inputs", tmp_path / "x.npz", "--bench", "--runs", 7]
    report = json.loads(mpirun(3, triple, *arguments, "--json").stdout)
    assert (report["ranks"], report["runs"], report["device"]) == (3, 7, "cpu")
    assert 1 <= report["threads"] <= max(1, len(os.sched_getaffinity(0)) // 3)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["max_ms"]
    text = mpirun(3, triple, *arguments, "--threads", 2).stdout
    assert re.fullmatch(r"median .* over 7 runs, 3 ranks of 2 threads, \S+\n", text)


def test_the_help_needs_no_launcher_and_has_the_flags_of_both_programs():
    def flags(name):
        return set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", program(name, "--help").stdout, re.MULTILINE))

    assert flags("onrush-mpi") == flags("onrush-run") | flags("onrush-generate") | {"--bench", "--runs"}
    assert program("onrush-mpi", "model.rush", "--prompt", "a", "-o", "y.npz").returncode == 2


def test_no_other_program_links_mpi():
    def links_mpi(path):
        return "libmpi" in subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout

    assert links_mpi(ONRUSH_MPI)
    assert not any(links_mpi(ONRUSH_MPI.with_name(name)) for name in ["onrush", "onrush-run", "onrush-generate"])


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    return save(decoder(), tmp_path_factory.mktemp("decoder"))


def test_generation_samples_as_it_does_unsharded(language_model):
    arguments = ["--chat", "--prompt", "Hello", "--max-tokens", 12, "--top-k", 5, "--seed", 3, "--json"]
    whole = language_model.with_name("whole.rush")
    assert program("onrush", "compile", language_model, "-o", whole).returncode == 0
    expected = json.loads(program("onrush-generate", whole, *arguments).stdout)
    found = json.loads(mpirun(2, sharded(language_model, "tensor=2"), *arguments).stdout)
    assert (found["ids"], found["text"]) == (expected["ids"], expected["text"])


def test_chunks_are_refused_at_once_if_they_would_end_in_a_split_cache(language_model, tmp_path):
    np.savez(tmp_path / "x.npz", **decoder_feed(np.ones((1, 6), np.int64)))
    result = mpirun(2, sharded(language_model, "tensor=2"), "--inputs", tmp_path / "x.npz", "--chunk", "new=2")
    assert result.returncode == 1
    assert "error: --chunk" in result.stderr


# Runs a command, and says how many KiB it had resident at most. It forks from a small process, whose peak it inherits.
PEAK = """import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(f"peak {usage.ru_maxrss}", file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))"""


@pytest.mark.parametrize("ranks", [2, 4])
def test_each_rank_keeps_to_the_least_budget_with_mpi_counted(model, tmp_path, ranks):
    flags = ["--shard", f"tensor={ranks}", "--dim", "rows=1..1100"]
    refusal = program("onrush", "compile", model, *flags, "--memory-budget", 1).stderr
    least = re.search(r"works is ([\d.]+)MiB", refusal)[1]
    artifact = sharded(model, *flags[1:], "--memory-budget", f"{least}MiB", name="budget")
    check(ranks, artifact, 1100)

    arguments = ["--inputs", artifact.with_suffix(".in.npz"), "-o", tmp_path / "y.npz"]
    stderr = mpirun(ranks, artifact, *arguments, before=[sys.executable, "-S", "-c", PEAK]).stderr
    peaks = [int(peak) / 1024 for peak in re.findall(r"peak (\d+)", stderr)]
    assert len(peaks) == ranks
    assert max(peaks) <= float(least)
