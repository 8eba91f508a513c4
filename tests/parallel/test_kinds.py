"""Each kind of sharding, under mpirun, against the unsharded result."""

import json
import math
import re

import numpy as np
import onnx
import pytest
import small_models as small
from launch import mpirun, outputs, sharded
from tiny_models import fused_decoder, merged_decoder, parse, program, save

# The last inputs of each model leave some ranks nothing to do.
MODELS = {
    "encoder": (small.encoder, [small.encoder_feed(5, 37), small.encoder_feed(1, 1)]),
    "decoder": (small.decoder, [small.decoder_feed(3, 11, 6), small.decoder_feed(1, 1, 0)]),
    "network": (small.network, [small.network_feed(5, 14), small.network_feed(1, 2)]),
    "mixture": (small.mixture, [small.mixture_feed(3, 23), small.mixture_feed(1, 1)]),
    "shared_mixture": (small.shared_mixture, [small.mixture_feed(3, 23)]),
}
COUNTS = [2, 3, 4]
CASES = [("encoder", f"{kind}={n}") for kind in ["tensor", "pipeline", "data", "sequence"] for n in COUNTS]
CASES += [("mixture", f"expert={n}") for n in COUNTS]
CASES += [("encoder", it) for it in ["tensor=2,pipeline=2", "tensor=2,sequence=2", "data=2,sequence=2"]]
CASES += [("decoder", it) for it in ["tensor=2", "sequence=3", "data=2"]]
CASES += [("network", it) for it in ["tensor=3", "data=2,tensor=2", "data=2,pipeline=2"]]
CASES += [("mixture", it) for it in ["tensor=2", "expert=2,tensor=2", "expert=2,data=2"]]
CASES += [("shared_mixture", "expert=3")]


def ranks_of(shard):
    return math.prod(int(count) for count in re.findall(r"\d+", shard))


def saved(name, folder):
    onnx.save(MODELS[name][0](), folder / "model.onnx")
    return folder / "model.onnx"


def assert_matches(model, shard, feeds, *flags):
    whole, parts = sharded(model, "data=1", *flags), sharded(model, shard, *flags)
    for feed in feeds:
        np.savez(model.with_name("in.npz"), **feed)
        result = program("onrush-run", whole, "--inputs", model.with_name("in.npz"), "-o", model.with_name("out.npz"))
        assert result.returncode == 0, result.stderr
        found, expected = outputs(ranks_of(shard), parts, feed), np.load(model.with_name("out.npz"))
        assert list(found) == list(expected)
        for name, array in expected.items():
            assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape)
            np.testing.assert_allclose(found[name], array, rtol=0, atol=2e-5 * np.abs(array).max(), err_msg=name)
    return whole, parts


def assert_generates_alike(model, shard, flags):
    asked = ["--prompt", "The old mill", "--max-tokens", 24, "--json", "--seed", 1]
    asked += ["--temperature", 3]
    expected = program("onrush-generate", sharded(model, "data=1", *flags), *asked)
    found = mpirun(ranks_of(shard), sharded(model, shard, *flags), *asked)
    assert (expected.returncode, found.returncode) == (0, 0), expected.stderr + found.stderr
    assert json.loads(found.stdout)["ids"] == json.loads(expected.stdout)["ids"]
    assert len(set(json.loads(found.stdout)["ids"])) > 3


def graphs(model, shard, *flags):
    """The first variant of each rank's graphs, by the name of its file."""
    result = program(
        "onrush", "compile", model, "--shard", shard, "--emit", "graph", "-o", model.parent / "text", *flags
    )
    assert result.returncode == 0, result.stderr
    return {
        path.stem: re.split(r"^(?:when|otherwise)", path.read_text(), flags=re.M)[:2]
        for path in (model.parent / "text").iterdir()
    }


def collectives(parts):
    return re.findall(r"= (all_reduce|all_gather|send|receive|shift)\b", "".join(parts))


@pytest.mark.parametrize(("name", "shard"), CASES)
def test_results_are_those_of_the_whole_model(tmp_path, name, shard):
    assert_matches(saved(name, tmp_path), shard, MODELS[name][1])


@pytest.mark.parametrize("weights", ["bf16", "int8", "int4"])
def test_narrow_weights_are_rounded_as_in_the_whole_model_and_stay_narrow(tmp_path, weights):
    whole, parts = assert_matches(
        saved("encoder", tmp_path), "tensor=3", MODELS["encoder"][1][:1], "--weights", weights
    )
    assert parts.stat().st_size < 1.1 * whole.stat().st_size + 400_000


@pytest.mark.parametrize("shard", ["tensor=2", "sequence=2", "data=2"])
def test_a_memory_budget_holds_for_each_rank(tmp_path, shard):
    flags = ["--memory-budget", "64MiB", "--dim", "batch=1..5", "--dim", "length=1..64"]
    assert_matches(saved("encoder", tmp_path), shard, MODELS["encoder"][1], *flags)


def test_a_layer_has_two_all_reduces_however_its_heads_are_packed(tmp_path):
    found = graphs(saved("encoder", tmp_path), "tensor=2")
    # One more is for the embedding, and rank 0 is sent the other's share of the logits.
    assert collectives(found["rank0_optimized"]) == ["all_reduce"] * 7 + ["receive"]
    assert collectives(found["rank1_optimized"]) == ["all_reduce"] * 7 + ["send"]


def test_only_keys_and_values_travel_between_positions(tmp_path):
    found = graphs(saved("encoder", tmp_path), "sequence=3")
    # The maximum over positions is the one thing that is gathered.
    assert set(collectives(found["rank1_optimized"])[:-2]) == {"shift"}


def test_rows_of_a_batch_need_no_talk_until_the_end(tmp_path):
    assert collectives(graphs(saved("network", tmp_path), "data=3")["rank2_optimized"]) == ["send", "send"]


def test_codes_stay_codes_where_a_share_is_half_a_block(tmp_path):
    text = "wide (float[rows, 512] x) => (float[rows, 512] y) { a = MatMul(x, up)  b = Relu(a)  y = MatMul(b, down) }"
    onnx.save(parse(text, **small.weights(up=(512, 64), down=(64, 512))), model := tmp_path / "model.onnx")
    feed = {"x": np.random.default_rng(0).normal(size=(9, 512)).astype("f")}
    _, parts = assert_matches(model, "tensor=4", [feed], "--weights", "int4")
    rows = json.loads(program("onrush", "inspect", parts, "--json").stdout)["prediction"]["rows"]
    # As floats, a rank's share of the second matrix alone would take this much.
    assert all(row["weight_bytes"] < 16 * 512 * 4 for row in rows)


def test_a_lone_number_is_no_batch_and_a_loop_does_not_talk_in_every_round(tmp_path):
    text = """
        noisy (float[1] level, float[batch, time, 3] x) => (float[time, 1, batch, 5] y) {
            scaled = Mul(x, level)   mixed = MatMul(scaled, m)   steps = Transpose<perm = [1, 0, 2]>(mixed)
            y = LSTM<hidden_size = 5>(steps, w, r)
        }"""
    onnx.save(parse(text, **small.weights(m=(3, 3), w=(1, 20, 3), r=(1, 20, 5))), model := tmp_path / "model.onnx")
    feed = {"level": np.ones(1, "f"), "x": np.random.default_rng(0).normal(size=(3, 7, 3)).astype("f")}
    assert_matches(model, "data=2", [feed])
    assert collectives(graphs(model, "data=2")["rank1_optimized"]) == ["all_gather"]


def test_a_mixture_needs_one_all_reduce_and_each_rank_only_its_experts(tmp_path):
    found = graphs(saved("mixture", tmp_path), "expert=3")
    for rank, experts in enumerate([3, 4, 3]):
        text = "".join(found[f"rank{rank}_optimized"])
        assert collectives(text) == ["all_reduce"]
        assert len(re.findall(r"float32\[24, 16\] = constant", text)) == experts


def test_a_rank_caches_only_its_heads(tmp_path):
    found = graphs(saved("decoder", tmp_path), "tensor=2")
    for rank, heads in enumerate([2, 1]):
        assert f'"past_k1": float32[batch, {heads}, past, 32]' in found[f"rank{rank}_generate_optimized"][0]


@pytest.mark.parametrize(
    ("decoder", "shard", "flags"),
    [
        (small.decoder, "tensor=2", []),
        (small.decoder, "tensor=3", ["--weights", "int8"]),
        (small.decoder, "tensor=4", []),
        (small.decoder, "tensor=2,pipeline=2", []),
        (small.decoder, "sequence=2", []),
        (
            small.decoder,
            "tensor=2",
            ["--memory-budget", "64MiB", "--dim=batch=1", "--dim=new=1..64", "--dim=past=0..256"],
        ),
        (fused_decoder, "tensor=2", []),
        (merged_decoder, "tensor=2", []),
    ],
)
def test_generation_gives_the_same_tokens(tmp_path, decoder, shard, flags):
    assert_generates_alike(save(decoder(), tmp_path), shard, flags)


@pytest.mark.parametrize(
    ("name", "shard", "flags", "cause"),
    [
        ("network", "sequence=2", [], "no attention"),
        ("encoder", "expert=2", [], "no mixture of experts"),
        ("network", "data=2", ["--dim", "batch=1"], "the first axis of its first input"),
    ],
)
def test_a_kind_with_nothing_to_split_is_refused(tmp_path, name, shard, flags, cause):
    result = program("onrush", "compile", saved(name, tmp_path), "--shard", shard, *flags)
    assert result.returncode == 1
    assert f"{shard} has nothing to split" in result.stderr and cause in result.stderr
    assert not (tmp_path / "model.rush").exists()
