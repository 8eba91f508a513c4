"""State and generation on the simulated GPU."""

import json

import numpy as np
import onrush
import pytest
from test_generate import greedy
from test_state import IDS, assert_close, run_in_chunks
from tiny_models import BEGIN, decoder, decoder_feed, empty_caches, fused_decoder, program, recurrent, reference, save


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    return onrush.compile(save(decoder(), tmp_path_factory.mktemp("gpu")), target="cuda:sm_80")


def generate(artifact, prompt, count, before=()):
    arguments = ["--prompt", prompt, "--max-tokens", count, "--temperature", 0, "--json"]
    done = program("onrush-generate", artifact, *arguments, before=before)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["ids"]


@pytest.mark.parametrize("prompt", ["mill", "long " * 58], ids=["short", "two chunks"])
def test_greedy_tokens_are_those_of_the_graph(artifact, prompt, simulator):
    assert generate(artifact, prompt, 20, simulator) == greedy([BEGIN, *prompt.encode()], 20)


def test_a_step_costs_the_bus_its_logits_and_not_its_cache(artifact, simulator, tmp_path):
    report = tmp_path / "report.json"

    def bytes_to_host(prompt, count):
        generate(artifact, prompt, count, ["env", f"GPU_SIM_REPORT={report}", *simulator])
        return json.loads(report.read_text())["bytes_to_host"]

    early, late = (bytes_to_host(prompt, 12) - bytes_to_host(prompt, 2) for prompt in ("a", "a" * 200))
    assert 0 < early == late


def test_a_cache_inside_an_operator_gives_the_tokens_of_the_cpu(simulator, tmp_path):
    model = save(fused_decoder(), tmp_path)
    on_gpu = onrush.compile(model, tmp_path / "gpu.rush", target="cuda:sm_80")
    assert generate(on_gpu, "mill", 12, simulator) == generate(onrush.compile(model), "mill", 12)


def test_a_batch_in_chunks_equals_it_whole(artifact, simulator, tmp_path):
    assert run_in_chunks(artifact, decoder_feed(IDS), "new=7", tmp_path, simulator).stderr == ""
    for name, expected in reference(decoder())(decoder_feed(IDS) | empty_caches(3)).items():
        assert_close(np.load(tmp_path / "out.npz")[name], expected)


def test_a_recurrent_model_carries_its_state(simulator, tmp_path):
    path = onrush.compile(save(recurrent(), tmp_path), state=["h=h_next", "c=c_next"], target="cuda:sm_80")
    rng = np.random.default_rng(3)
    feed = {
        name: rng.standard_normal(shape, "f") for name, shape in zip("xhc", [(9, 2, 3), *[(1, 2, 5)] * 2], strict=True)
    }
    assert run_in_chunks(path, feed, "time=2", tmp_path, simulator).stderr == ""
    for name, expected in reference(recurrent())(feed).items():
        assert_close(np.load(tmp_path / "out.npz")[name], expected)
