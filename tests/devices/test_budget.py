"""Under `--device-memory-budget`, a model runs on a GPU that has no more memory than that."""

import json
import re

import numpy as np
import onnx
import onrush
import pytest
import test_experts
from simulator import IDS, LAYERS, WIDTH, simulate, succeed, tower
from test_generate import greedy
from tiny_models import BEGIN, decoder, program, reference, save

MIB = 1 << 20
TOWER = ["--target", "cuda:sm_80", "--dim", "n=1..4"]


def least_budget(model, *flags):
    """In bytes, as the compiler names it when a budget is too small."""
    done = program("onrush", "compile", model, *flags, "--device-memory-budget", 1)
    number, unit = re.search(r"the smallest budget that works is ([\d.]+)(.)iB", done.stderr).groups()
    return round(float(number) * {"K": 1024, "M": MIB}[unit])


def compiled(model, budget, *flags):
    path = model.with_name(f"{budget}.rush")
    done = program("onrush", "compile", model, "-o", path, *flags, *["--device-memory-budget", budget] * bool(budget))
    assert done.returncode == 0, done.stderr
    return path


def run(path, feed, memory):
    inputs, outputs = path.with_name("in.npz"), path.with_name("out.npz")
    np.savez(inputs, **feed)
    done = succeed("onrush-run", path, "--inputs", inputs, "-o", outputs, machine=f"memory={memory}")
    return next(iter(np.load(outputs).values())), done.counters


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("tower") / "tower.onnx"
    onnx.save(tower(), path)
    return path


def test_a_gpu_that_is_too_small_for_the_model_gives_the_same_bits(model):
    whole = compiled(model, None, *TOWER)
    expected, _ = run(whole, {"ids": IDS}, 64 * MIB)
    np.testing.assert_allclose(expected, *reference(tower())({"ids": IDS}).values(), rtol=1e-3, atol=1e-4)
    refusal = simulate("onrush-run", whole, "--inputs", model.with_name("in.npz"), machine=f"memory={3 * MIB}")
    assert refusal.returncode == 1
    assert "--device-memory-budget" in refusal.stderr

    least = least_budget(model, *TOWER)
    assert least < MIB
    for budget in least, 3 * MIB:
        path = compiled(model, budget, *TOWER)
        found, counters = run(path, {"ids": IDS}, budget)
        np.testing.assert_array_equal(found, expected)
        (entry,) = json.loads(program("onrush", "inspect", path, "--json").stdout)["budget"]["entries"]
        assert counters["peak_bytes"] <= entry["peak"] <= budget
    # With room for all the activations, each layer goes up once, and of the table three rows.
    assert 0 < counters["bytes_to_device"] - 4 * WIDTH * (LAYERS * WIDTH + len(IDS)) < 1024


def test_a_larger_budget_at_load_time_keeps_more_on_the_device(model):
    path, uploads = compiled(model, "2MiB", *TOWER), []
    for budget in 2 * MIB, 4 * MIB, 10 * MIB:
        done = succeed(
            "onrush", "bench", path, "--runs", 1, "--device-memory-budget", budget, machine=f"memory={budget}"
        )
        uploads.append(done.counters["bytes_to_device"])
    assert uploads[0] > uploads[1] > 4 * WIDTH * WIDTH * LAYERS
    assert uploads[2] <= done.counters["peak_bytes"]

    for flags, message in [
        (["--device-memory-budget", "1MiB"], "compiled for a device memory budget of 2MiB"),
        (["--memory-budget", "1GiB"], "has no memory budget"),
    ]:
        assert message in simulate("onrush", "bench", path, *flags).stderr
    assert (
        "give a target such as cuda:sm_80" in program("onrush", "compile", model, "--device-memory-budget", MIB).stderr
    )


@pytest.mark.parametrize("caches", [[], ["--disable", "state"]], ids=["in place", "replaced whole"])
def test_a_decoder_generates_in_its_least_budget(tmp_path, caches):
    model, flags = save(decoder(), tmp_path), ["--target", "cuda:sm_80", "--dim", "past=0..40", "--dim", "new=1..20"]
    budget = least_budget(model, *flags, *caches)
    # The prompt takes several steps, and the cache comes near its bound.
    arguments = compiled(model, budget, *flags, *caches), "--prompt", "mill" * 9, "--max-tokens", 3, "--json"
    done = succeed("onrush-generate", *arguments, machine=f"memory={budget}")
    assert json.loads(done.stdout)["ids"] == greedy([BEGIN, *b"mill" * 9], 3)


def test_only_the_experts_that_are_chosen_go_to_the_device(tmp_path):
    block, hidden = test_experts.Block(), 2048
    gates = block.gates()
    parts = [block("Mul", block.expert(at, block.x, hidden), block.column(gates, at)) for at in range(10)]
    (model := tmp_path / "mixture.onnx").write_bytes(block.model(block("Sum", *parts)))
    feed, flags = {"x": test_experts.floats(1, 1, 16)}, ["--target", "cuda:sm_80", "--dim", "b=1", "--dim", "s=1..2"]
    budget = 2 * MIB
    found, counters = run(compiled(model, budget, *flags), feed, budget)
    (expected,) = onrush.InferenceSession(model).run(None, feed)
    np.testing.assert_allclose(found, expected, atol=2e-4 * np.abs(expected).max())
    expert = 3 * 4 * 16 * hidden
    inspected = json.loads(program("onrush", "inspect", model.with_name(f"{budget}.rush"), "--json").stdout)
    resident = inspected["budget"]["entries"][0]["weights"]
    assert resident < 5 * expert
    assert counters["bytes_to_device"] <= resident + test_experts.CHOSEN * expert
