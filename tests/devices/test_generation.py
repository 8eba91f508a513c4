"""State and generation on the simulated GPU."""

import json

import numpy as np
import onrush
import pytest
from simulator import prefix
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


def test_a_prompt_of_two_chunks_gives_the_tokens_of_the_graph(artifact):
    prompt = "long " * 58
    assert generate(artifact, prompt, 20, prefix()) == greedy([BEGIN, *prompt.encode()], 20)


def test_a_cache_inside_an_operator_gives_the_tokens_of_the_cpu(tmp_path):
    model = save(fused_decoder(), tmp_path)
    on_gpu = onrush.compile(model, tmp_path / "gpu.rush", target="cuda:sm_80")
    assert generate(on_gpu, "mill", 12, prefix()) == generate(onrush.compile(model), "mill", 12)


def test_a_batch_in_chunks_equals_it_whole(artifact, tmp_path):
    assert run_in_chunks(artifact, decoder_feed(IDS), "new=7", tmp_path, prefix()).stderr == ""
    for name, expected in reference(decoder())(decoder_feed(IDS) | empty_caches(3)).items():
        assert_close(np.load(tmp_path / "out.npz")[name], expected)


def test_a_recurrent_model_carries_its_state(tmp_path):
    path = onrush.compile(save(recurrent(), tmp_path), state=["h=h_next", "c=c_next"], target="cuda:sm_80")
    rng = np.random.default_rng(3)
    feed = {
        name: rng.standard_normal(shape, "f") for name, shape in zip("xhc", [(9, 2, 3), *[(1, 2, 5)] * 2], strict=True)
    }
    assert run_in_chunks(path, feed, "time=2", tmp_path, prefix()).stderr == ""
    for name, expected in reference(recurrent())(feed).items():
        assert_close(np.load(tmp_path / "out.npz")[name], expected)
