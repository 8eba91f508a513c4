"""The programs on the simulated GPU."""

import ctypes.util
import json
import sys
from pathlib import Path

import numpy as np
import onrush
import pytest
from simulator import simulate, succeed
from test_generate import greedy
from tiny_models import BEGIN, VOCABULARY, decoder, program, save

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
MODEL, SEVEN = DIGITS / "digits.onnx", ["--input", f"image={DIGITS / 'seven.npy'}"]


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    return onrush.compile(MODEL, tmp_path_factory.mktemp("digits") / "digits.rush", target="cuda:sm_80")


def test_an_artifact_runs_on_the_first_gpu_and_a_model_on_the_one_that_is_named(artifact, tmp_path):
    expected = onrush.InferenceSession(MODEL).run(None, {"image": np.load(DIGITS / "seven.npy")})
    for command in ["onrush-run", artifact], ["onrush", "run", MODEL, "--device", "cuda:1"]:
        done = succeed(*command, *SEVEN, "-o", tmp_path / "out.npz", machine="devices=2")
        for found, wanted in zip(np.load(tmp_path / "out.npz").values(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)
        assert done.counters["launches"] > 0 == done.counters["live_handles"]


@pytest.mark.parametrize(("sm", "target"), [(89, "cuda:sm_80"), (90, "cuda:sm_90")])
def test_bench_compiles_for_the_gpu_that_it_finds_and_replays_a_graph(sm, target):
    done = succeed("onrush", "bench", MODEL, "--device", "cuda", "--runs", 3, "--profile", "--json", machine=f"sm={sm}")
    report = json.loads(done.stdout)
    assert (report["target"], report["device"], done.counters["graph_launches"]) == (target, "cuda:0", 4)
    assert report["kernels"]


def test_verify_runs_the_compiled_model_on_the_gpu():
    assert succeed("onrush", "verify", MODEL, "--device", "cuda", *SEVEN).counters["launches"] > 0


def test_generation_leaves_the_cache_on_the_device_and_waits_once_a_token(tmp_path):
    artifact = onrush.compile(save(decoder(), tmp_path), target="cuda:sm_80")
    runs = [succeed("onrush-generate", artifact, "--prompt", "mill", "--max-tokens", n, "--json") for n in (2, 5)]
    assert json.loads(runs[1].stdout)["ids"] == greedy([BEGIN, *b"mill"], 5)
    counted = "bytes_to_device", "bytes_to_host", "syncs"
    up, down, waits = ((runs[1].counters[it] - runs[0].counters[it]) / 3 for it in counted)
    # A token and its position go up. The logits come down, with a word for each check of an index.
    assert (up, waits) == (16, 1)
    assert 4 * VOCABULARY <= down <= 4 * VOCABULARY + 32


@pytest.mark.parametrize(
    ("machine", "flags", "message"),
    [
        ("driver=11080", [], "update the NVIDIA driver"),
        ("devices=0", [], "finds no GPU"),
        ("sm=75", [], "needs sm_80 or later"),
        ("memory=1000", [], "out of memory on cuda:0"),
        ("", ["--device", "cuda:1"], "there is no such GPU"),
        ("", ["--device", "cpu"], "none for the CPU"),
    ],
)
def test_an_unfit_machine_is_refused(artifact, machine, flags, message):
    done = simulate("onrush-run", artifact, *SEVEN, *flags, machine=machine)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


@pytest.mark.skipif(ctypes.util.find_library("cuda") is not None, reason="this machine has a driver")
def test_without_a_driver_nothing_runs_on_the_cpu_instead(artifact):
    for command in ["onrush-run", artifact], *(["onrush", it, MODEL, "--device", "cuda"] for it in ("run", "verify")):
        done = program(*command, *SEVEN)
        assert (done.returncode, done.stdout) == (1, "")
        assert "cannot run on cuda:0: no NVIDIA driver was found" in done.stderr
    assert onrush.get_available_providers() == ["CPUExecutionProvider"]
    with pytest.raises(onrush.UnsupportedModel, match="no NVIDIA driver"):
        onrush.InferenceSession(artifact)


def test_the_python_package():
    """Its tests need a process that has the simulator from the start."""
    succeed(sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("in_process.py"), machine="devices=2")
