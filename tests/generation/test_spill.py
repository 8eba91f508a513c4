"""A cache that outgrows the memory budget, as whole processes see it."""

import json
import os
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import onrush
import pytest
from tiny_models import END, PROGRAMS, VOCABULARY, WIDTH, parse, program, save

LAYERS, HEADS, DEPTH, LENGTH = 8, 80, 64, 320
BUDGET = 24 << 20
BYTES_PER_TOKEN = LAYERS * 2 * HEADS * DEPTH * 4
PROMPT = ("Every stone of the old bridge was carried up from the river bed. " * 5)[:300]


def wide_decoder():
    """Little but cache."""
    rng = np.random.default_rng(0)
    shapes = {"words": (VOCABULARY, WIDTH), "head": (WIDTH, END - 1)}
    cache, inputs, outputs, layers = f"float[batch, {HEADS}, {{}}, {DEPTH}]", "", "", ""
    heads = "Transpose<perm = [0, 2, 1, 3]>"
    for n in range(LAYERS):
        shapes |= {f"w{part}{n}": (WIDTH, HEADS * DEPTH) for part in "qkv"} | {f"wo{n}": (HEADS * DEPTH, WIDTH)}
        inputs += "".join(f", {cache.format('past')} past_{part}{n}" for part in "kv")
        outputs += "".join(f", {cache.format('total')} all_{part}{n}" for part in "kv")
        for part in "qkv":
            layers += f"""
                flat_{part}{n} = MatMul(x{n}, w{part}{n})   split_{part}{n} = Reshape(flat_{part}{n}, split)
                {part}{n} = {heads}(split_{part}{n})"""
        layers += f"""
            all_k{n} = Concat<axis = 2>(past_k{n}, k{n})   all_v{n} = Concat<axis = 2>(past_v{n}, v{n})
            turned{n} = Transpose<perm = [0, 1, 3, 2]>(all_k{n})   scores{n} = MatMul(q{n}, turned{n})
            masked{n} = Where(earlier, scores{n}, never)   shares{n} = Softmax(masked{n})
            y{n} = MatMul(shares{n}, all_v{n})   rows{n} = {heads}(y{n})   joined{n} = Reshape(rows{n}, merged)
            z{n} = MatMul(joined{n}, wo{n})   x{n + 1} = Sin(z{n})"""
    text = f"""
        decoder (int64[batch, new] input_ids {inputs}) => (float[batch, new, {END - 1}] logits {outputs})
        <int64[4] split = {{0, 0, {HEADS}, {DEPTH}}}, int64[3] merged = {{0, 0, -1}}, int64[1] column = {{1}},
         int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, float never = {{-1e30}}> {{
            before = Shape(past_k0)   start = Gather(before, two)
            given = Shape(input_ids)   count = Gather(given, one)   stop = Add(start, count)
            keys = Range(zero, stop, one)   row = Range(start, stop, one)   queries = Unsqueeze(row, column)
            earlier = LessOrEqual(keys, queries)
            x0 = Gather(words, input_ids)
            {layers}
            logits = MatMul(x{LAYERS}, head)
        }}"""
    return parse(text, **{name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(wide_decoder(), tmp_path_factory.mktemp("wide"))


@pytest.fixture(scope="module")
def spilling(model):
    dim = {"batch": 1, "new": (1, LENGTH), "past": (0, LENGTH)}
    return onrush.compile(model, model.with_name("spilling.rush"), dim=dim, memory_budget=BUDGET)


def start(artifact, folder, **options):
    command = [PROGRAMS / "onrush-generate", artifact, "--prompt", PROMPT, "--spill-dir", folder]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8", **options)


def test_a_cache_of_four_budgets_gives_the_same_tokens(model, spilling, tmp_path):
    plain = onrush.compile(model, tmp_path / "plain.rush")
    runs = [
        program("onrush-generate", artifact, "--prompt", PROMPT, "--max-tokens", 12, "--json", "--spill-dir", tmp_path)
        for artifact in (spilling, plain)
    ]
    found, expected = (json.loads(run.stdout) for run in runs)
    assert (len(found["prompt_ids"]) + len(found["ids"]) - 1) * BYTES_PER_TOKEN >= 4 * BUDGET
    assert found["ids"] == expected["ids"]
    assert len(set(found["ids"])) > 6
    assert found["peak_memory_bytes"] <= BUDGET


def test_a_file_that_cannot_grow_is_an_error(spilling, tmp_path):
    process = start(spilling, tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2))
    _, error = process.communicate(timeout=300)
    assert process.returncode == 1
    assert f"cannot spill the model's state to a file in {tmp_path}: File too large" in error


def test_a_killed_process_leaves_no_file(spilling, tmp_path):
    def has_spilled():
        links = Path(f"/proc/{process.pid}/fd").iterdir()
        try:
            return any(os.readlink(link).startswith(str(tmp_path)) and link.stat().st_size for link in links)
        except FileNotFoundError:
            return False

    with start(spilling, tmp_path) as process:
        while not has_spilled():
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert list(tmp_path.iterdir()) == []


def test_python_chooses_the_folder(spilling, tmp_path):
    session = onrush.InferenceSession(spilling, spill_dir=tmp_path / "later")
    with pytest.raises(FileNotFoundError, match="later"):
        list(session.generate("a", max_tokens=1))
    (tmp_path / "later").mkdir()
    assert len(list(session.generate("a", max_tokens=2))) == 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_child_of_a_fork_leaves_the_parents_file_alone(spilling):
    session = onrush.InferenceSession(spilling)
    expected = [token.id for token in session.generate("mill", max_tokens=4)]
    tokens = iter(session.generate("mill", max_tokens=4))
    first = next(tokens).id
    if (child := os.fork()) == 0:
        status = 1
        try:
            with pytest.raises(OSError, match="forked"):
                next(tokens)
            status = len(list(session.generate("river", max_tokens=3))) != 3
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert [first, *(token.id for token in tokens)] == expected
