"""What a budget needs, what it leaves in the file, and what the programs then take."""

import json
import re

import numpy as np
import onrush
import pytest
from budgeted import BOUNDS, MIB, WIDTH, both, bytes_read, layers, least_budget, matrix, same_bits, saved
from tiny_models import decoder, decoder_feed, empty_caches, parse, program, save, tokenizer

FEED = {"x0": matrix(99, 8)}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(layers(24), tmp_path_factory.mktemp("layers") / "model.onnx")


def report(name, *arguments):
    result = program(name, *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_dims_to_bound_are_named(model):
    result = program("onrush", "compile", model, "--memory-budget", "64MiB")
    assert result.returncode == 1
    assert "'rows' has no upper bound; give --dim rows=LO..HI" in result.stderr
    assert program("onrush", "compile", model, "--memory-budget", "lots").returncode == 2


def test_a_size_from_data_is_named(tmp_path):
    text = "g (int64 n) => (int64[m] y) <int64 zero = {0}, int64 one = {1}> { [count] y = Range(zero, n, one) }"
    with pytest.raises(onrush.InvalidArgument, match=r"needs bounded sizes.*'count'"):
        onrush.compile(saved(parse(text), tmp_path / "model.onnx"), memory_budget="1GB")


SIZES_FROM_DATA = {
    "top k": "g (float[rows, 8] x, int64[1] k) => (float[a, b] y, int64[a, b] i) { y, i = TopK<axis = 0>(x, k) }",
    "reshape": "g (float[rows, 8] x, int64[2] to) => (float[a, b] y) { r = Reshape(x, to)   y = Softmax(r) }",
    "non-zero": "g (float[rows, 8] x) => (int64[2, n] y, float[m] z) { y = NonZero(x)   z = Unique(x) }",
    "branch": """g (float[rows, 8] x, bool c) => (float[a, b] y) {
        y = If(c) <then_branch = t () => (float[rows, 8] u) { u = Neg(x) },
                   else_branch = e () => (float[8, rows] v) { v = Transpose(x) }> }""",
    "growing loop": """g (float[rows, 8] x) => (float[m, 8] z) <bool always = {1}, int64 n = {20}> {
        z = Loop(n, always, x) <body = b (int64 i, bool go, float[p, 8] a) => (bool more, float[q, 8] c) {
            more = Identity(go)   c = Concat<axis = 0>(a, x) }> }""",
    "loop that ends early": """g (float[rows, 8] x) => (float[rows, 8] z, float[n, rows, 8] y)
        <bool always = {1}, int64 n = {20}, float least = {0.35}> {
        z, y = Loop(n, always, x) <body = b (int64 i, bool go, float[rows, 8] a)
                => (bool more, float[rows, 8] c, float[rows, 8] d) {
            c = Tanh(a)   d = Neg(c)   most = ReduceMax<keepdims = 0>(c)   more = Greater(most, least) }> }""",
}


@pytest.mark.parametrize("text", SIZES_FROM_DATA.values(), ids=SIZES_FROM_DATA)
def test_a_size_from_data_is_bounded_by_what_the_model_does_with_it(tmp_path, text):
    sessions = both(saved(parse(text), tmp_path / "model.onnx"), 0, dim=BOUNDS)
    for rows, c in [(8, False), (3, True)]:
        given = {"x": matrix(0, rows, 8), "k": np.array([rows]), "to": np.array([-1, 4]), "c": np.array(c)}
        assert same_bits(sessions, {port.name: given[port.name] for port in sessions[0].get_inputs()})


def test_the_smallest_budget_works_and_less_does_not(model, tmp_path):
    flags, inputs = ["--dim", "rows=1..8", "-o", tmp_path / "a.rush", "--memory-budget"], tmp_path / "in.npz"
    refusal = program("onrush", "compile", model, *flags, "1MiB").stderr
    least = re.search(r"the smallest budget that works is ([\d.]+)MiB\. The room goes to: program", refusal)[1]
    assert program("onrush", "compile", model, *flags, f"{float(least) - 0.2}MiB").stderr == refusal
    budget = report("onrush", "compile", model, *flags, f"{least}MiB")["offload"]["budget_bytes"]
    np.savez(inputs, **FEED)
    assert report("onrush-run", tmp_path / "a.rush", "--inputs", inputs)["peak_memory_bytes"] <= budget < 10 * MIB


def test_a_larger_budget_keeps_more_resident_and_a_smaller_is_refused(model, tmp_path):
    artifact = onrush.compile(model, tmp_path / "a.rush", dim=BOUNDS, memory_budget="14MiB")
    plain = onrush.InferenceSession(onrush.compile(model, tmp_path / "plain.rush", dim=BOUNDS))
    np.savez(tmp_path / "in.npz", **FEED)
    read = {}
    for budget in (14, 24, 40):
        session = onrush.InferenceSession(artifact, memory_budget=budget * MIB)
        assert same_bits([plain, session], FEED)
        read[budget] = bytes_read(session, FEED) / MIB
        run = report("onrush-run", artifact, "--inputs", tmp_path / "in.npz", "--memory-budget", f"{budget}MiB")
        assert run["peak_memory_bytes"] <= budget * MIB
    assert read[14] > 17 and read[14] - read[24] > 4 and read[40] < 0.01

    with pytest.raises(onrush.Error, match="compiled for a memory budget of 14MiB, which is more than 13MiB"):
        onrush.InferenceSession(artifact, memory_budget="13MiB")
    with pytest.raises(onrush.Error, match="no memory budget to raise"):
        onrush.InferenceSession(tmp_path / "plain.rush", memory_budget="1GB")


def test_inspect_shows_where_the_room_goes(model, tmp_path):
    artifact = onrush.compile(model, tmp_path / "a.rush", dim=BOUNDS, memory_budget="20MiB")
    budget = report("onrush", "inspect", artifact)["budget"]
    (entry,) = budget["entries"]
    parts = [size for part, size in entry.items() if part not in ("name", "peak", "starting")]
    assert 19 * MIB <= sum(parts) == entry["peak"] <= budget["bytes"] == 20 * MIB
    assert budget["streamed_bytes"] + entry["weights"] == pytest.approx(24 * MIB, rel=0.01)
    assert bytes_read(onrush.InferenceSession(artifact), FEED) == pytest.approx(budget["streamed_bytes"], rel=0.01)
    assert re.search(r"at most [\d.]+MiB\n +program and libraries", program("onrush", "inspect", artifact).stdout)


def test_loads_start_before_the_kernels_that_precede_their_use(model, tmp_path):
    onrush.compile(model, tmp_path, dim=BOUNDS, memory_budget="20MiB", emit="plan")
    plan = (tmp_path / "plan_0.txt").read_text()
    loads = re.findall(r"^load (b\d+)", plan, re.MULTILINE)
    assert len(loads) == 24
    for buffer in loads[1:]:
        assert "tiles" in plan[plan.index(f"load {buffer} ") : plan.index(f"wait {buffer}\n")]


@pytest.mark.parametrize("weights", ["exact", "f16", "int8", "int4"])
def test_a_tied_table_is_read_by_row(tmp_path, weights):
    text = f"""g (int64[rows] ids) => (float[rows, {WIDTH}] y, float[rows, 2500] z) {{
        y = Gather(table, ids)   head = Transpose(table)   z = MatMul(y, head) }}"""
    model = saved(parse(text, table=matrix(0, 2500)), tmp_path / "model.onnx")
    sessions, feed = both(model, MIB, dim=BOUNDS, weights=weights), {"ids": np.array([7, 8, 9, -1, 0, 7, 1234])}
    assert same_bits(sessions, feed)
    # The product reads all of the matrix once.
    assert bytes_read(sessions[1], feed) < 1.02 * (tmp_path / "plain.rush").stat().st_size
    with pytest.raises(onrush.InvalidArgument, match="index 2500 is out of range"):
        sessions[1].run(None, {"ids": np.array([2500])})


def test_only_the_routed_experts_are_read(tmp_path):
    expert = """p{0} = MatMul(x0, w{0})   q{0} = Tanh(p{0})   g{0} = Gather<axis = 1>(gates, n{0})
                y{0} = Mul(q{0}, g{0})"""
    text = f"""g (float[rows, {WIDTH}] x0) => (float[rows, {WIDTH}] y) <int64[1] two = {{2}}, float zero = {{0}}> {{
        logits = MatMul(x0, router)   odds = Softmax(logits)   best, chosen = TopK(odds, two)
        size = Shape(odds)   zeros = Expand(zero, size)   gates = ScatterElements<axis = 1>(zeros, chosen, best)
        {" ".join(map(expert.format, range(12)))}
        y = Sum({", ".join(f"y{at}" for at in range(12))}) }}"""
    constants = {f"w{at}": matrix(at) for at in range(12)} | {f"n{at}": np.array([at]) for at in range(12)}
    sessions = both(saved(parse(text, router=matrix(50, WIDTH, 12), **constants), tmp_path / "m.onnx"), MIB, dim=BOUNDS)
    for rows in (1, 8):
        assert same_bits(sessions, {"x0": FEED["x0"][:rows]})
    assert 1 * MIB < bytes_read(sessions[1], {"x0": FEED["x0"][:1]}) < 2.1 * MIB


def test_loops_and_branches_read_what_they_use(tmp_path):
    shape = f"float[rows, {WIDTH}]"
    text = f"""g ({shape} x0, int64 rounds, bool first) => ({shape} y) <bool always = {{1}}> {{
        x1 = MatMul(x0, w0)
        x2 = Loop(rounds, always, x1) <body = step (int64 i, bool go, {shape} a) => (bool more, {shape} d) {{
            more = Identity(go)   b = MatMul(a, w1)   c = Tanh(b)   d = MatMul(c, w2) }}>
        x3 = If(first) <then_branch = t () => ({shape} e) {{ e = MatMul(x2, w3) }},
                        else_branch = u () => ({shape} g) {{ f = MatMul(x2, w4)   h = Tanh(f)   g = MatMul(h, w5) }}>
        y = MatMul(x3, w0) }}"""
    model = saved(parse(text, **{f"w{at}": matrix(at) for at in range(6)}), tmp_path / "model.onnx")
    for spare in (0, 4 * MIB):
        sessions = both(model, spare, dim=BOUNDS)
        for rounds, first, megabytes in [(0, True, 3), (3, False, 10)]:
            feed = FEED | {"rounds": np.array(rounds), "first": np.array(first)}
            assert same_bits(sessions, feed)
            assert spare > 0 or megabytes - 0.6 < bytes_read(sessions[1], feed) / MIB < megabytes + 0.1


def large_tokenizer(kind):
    """The tiny decoder's tokens, and 60000 that it never makes."""
    file, letters = tokenizer(), "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÐÑÒÓÔÕÖØÙÚÛÜÝÞàáâãäåæçè"
    vocabulary = file["model"]["vocab"] | {"<s>": 256, "</s>": 257}
    merges = [[a, b] for a in letters for b in letters]
    merges += [[a + b, c] for a, b in merges for c in letters][: 60000 - len(merges)]
    vocabulary |= {a + b: 258 + rank for rank, (a, b) in enumerate(merges)}
    models = {
        "BPE": {"vocab": vocabulary, "merges": merges},
        "WordLevel": {"vocab": vocabulary, "unk_token": "a"},
        "Unigram": {"vocab": [[word, -1.0] for word in sorted(vocabulary, key=vocabulary.get)], "unk_id": 0},
    }
    return file | {"model": {"type": kind} | models[kind]}


@pytest.mark.parametrize("kind", ["small", "BPE", "WordLevel", "Unigram"])
def test_generation_keeps_to_the_smallest_budget_with_its_tokenizer(tmp_path, kind):
    model = save(decoder(), tmp_path, tokenizer=tokenizer() if kind == "small" else large_tokenizer(kind))
    budget = least_budget(model, dim={"past": (0, 300)})
    artifact = onrush.compile(model, dim={"past": (0, 300)}, memory_budget=budget)
    flags = ["--chat", "--prompt", "The old mill " * 12, "--max-tokens", 40]
    generated = report("onrush-generate", artifact, *flags)
    assert generated["peak_memory_bytes"] <= budget
    plain = onrush.compile(model, tmp_path / "plain.rush")
    assert generated["ids"] == report("onrush-generate", plain, *flags)["ids"]


def test_an_entry_that_does_not_fit_is_refused_by_name(tmp_path):
    model, feed = save(decoder(), tmp_path), decoder_feed(np.array([[1, 2]])) | empty_caches(1)
    dims = {"batch": (1, 256), "new": (1, 256), "past": (0, 64), "past + new": (1, 320)}
    session = onrush.InferenceSession(onrush.compile(model, dim=dims, memory_budget="32MiB"))
    assert len(list(session.generate("a", max_tokens=3))) == 3
    with pytest.raises(onrush.Error, match="only the entry 'generate': 'main' was left out") as refusal:
        session.run(None, feed)
    needed = re.search(r"with a budget of (\S+),", str(refusal.value))[1]
    assert onrush.InferenceSession(onrush.compile(model, dim=dims, memory_budget=needed)).run(None, feed)
