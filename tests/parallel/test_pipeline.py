"""Pipelines under mpirun, with state, narrow weights and budgets."""

import re

import numpy as np
import onnx
import pytest
import small_models as small
from test_kinds import MODELS, assert_generates_alike, assert_matches, graphs, saved
from tiny_models import fused_decoder, merged_decoder, parse, program, save

# The caches could outgrow this budget, so they lie in files.
SPILLING = ["--memory-budget=72MiB", "--dim=batch=1", "--dim=new=1..16", "--dim=past=0..60000"]


@pytest.mark.parametrize(
    ("name", "shard"), [("decoder", "pipeline=3"), ("network", "pipeline=4"), ("mixture", "pipeline=2")]
)
def test_results_are_those_of_the_whole_model(tmp_path, name, shard):
    assert_matches(saved(name, tmp_path), shard, MODELS[name][1])


@pytest.mark.parametrize(
    "flags",
    [
        ["--weights", "int4"],
        ["--weights", "bf16", "--memory-budget", "64MiB", "--dim=batch=1..5", "--dim=length=1..64"],
    ],
    ids=["narrow", "budget"],
)
def test_micro_batches_combine_with_narrow_weights_and_budgets(tmp_path, flags):
    assert_matches(saved("encoder", tmp_path), "pipeline=2", MODELS["encoder"][1], *flags)


@pytest.mark.parametrize(
    ("decoder", "shard", "flags"),
    [
        (small.decoder, "pipeline=2", ["--weights", "int8"]),
        (small.decoder, "pipeline=4", []),
        (small.decoder, "pipeline=2", SPILLING),
        (small.decoder, "pipeline=3", ["--disable", "state"]),
        (fused_decoder, "pipeline=2", []),
        (merged_decoder, "pipeline=3", []),
    ],
)
def test_generation_gives_the_same_tokens(tmp_path, decoder, shard, flags):
    assert_generates_alike(save(decoder(), tmp_path), shard, flags)


def test_a_rank_has_the_caches_of_its_own_layer_alone(tmp_path):
    found = graphs(saved("decoder", tmp_path), "pipeline=2")
    for entry in ["step", "generate"]:
        for rank, widths in enumerate([["0", "0", "32", "32"], ["32", "32", "0", "0"]]):
            ports = found[f"rank{rank}_{entry}_optimized"][0]
            assert re.findall(r'"past_\w+": float32\[batch, 3, past, (\d+)\]', ports) == widths


def test_the_layers_of_a_recurrent_network_are_stages(tmp_path):
    text = """
        recurrent (float[time, batch, 8] x) => (float[time, 1, batch, 8] y, float[1, batch, 8] early)
        <int64[1] one = {1}> {
            all, early = LSTM<hidden_size = 8>(x, w0, r0)
            middle = Squeeze(all, one)
            y = LSTM<hidden_size = 8>(middle, w1, r1)
        }"""
    onnx.save(
        parse(text, **small.weights(**dict.fromkeys(["w0", "r0", "w1", "r1"], (1, 32, 8)))), tmp_path / "model.onnx"
    )
    feed = {"x": np.random.default_rng(0).normal(size=(7, 3, 8)).astype("f")}
    assert_matches(tmp_path / "model.onnx", "pipeline=2", [feed])
    found = graphs(tmp_path / "model.onnx", "pipeline=2")
    assert ["".join(found[f"rank{rank}_optimized"]).count("= loop") for rank in range(2)] == [1, 1]


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        ("pipeline=9", "the model has 7; use at most that many stages"),
        ("pipeline=2,data=2", "data=2 has nothing to split"),
    ],
)
def test_what_cannot_be_cut_is_refused(tmp_path, shard, cause):
    result = program("onrush", "compile", saved("network", tmp_path), "--shard", shard, "--dim=batch=1")
    assert result.returncode == 1
    assert cause in result.stderr
