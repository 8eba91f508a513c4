"""Steps that carry their state compute what the graph does with explicit tensors."""

import itertools
import json
import re

import numpy as np
import onnx
import onrush
import pytest
from tiny_models import decoder, decoder_feed, empty_caches, parse, program, recurrent, reference

IDS = np.random.default_rng(2).integers(0, 256, (3, 40))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4, strict=True)


@pytest.fixture(scope="module")
def whole():
    return reference(decoder())(decoder_feed(IDS) | empty_caches(3))


def step(stream, start, stop):
    return stream.step(decoder_feed(IDS[:, start:stop], start))["logits"]


def states_of(text):
    return onrush.InferenceSession(parse(text).SerializeToString()).get_states()


def test_caches_are_paired_by_structure(session):
    assert session.get_states() == {"a": "d", "b": "c"}


@pytest.mark.parametrize(
    "body",
    [
        "y = Concat<axis = 0>(a, b)   z = Neg(b)",
        "n = Neg(a)   y = Concat<axis = 0>(n, b)   z = Neg(y)",
        "y = Identity(a)   z = Neg(a)",
    ],
    ids=["nothing reads it", "the past is changed", "nothing is added"],
)
def test_other_outputs_are_no_caches(body):
    assert states_of(f"g (float[n] a, float[m] b) => (float[p] y, float[q] z) {{ {body} }}") == {}


def test_steps_of_any_size_equal_one_run(session, whole):
    stream, cuts = session.stream(), [0, 7, 8, 9, 30, 31, 40]
    assert_close(np.concatenate([step(stream, *cut) for cut in itertools.pairwise(cuts)], 1), whole["logits"])
    assert stream.length == 40
    assert_close(stream.state("a"), whole["d"])
    assert_close(stream.state("c"), whole["c"])


def test_the_same_artifact_takes_explicit_tensors_and_padding(session, whole):
    feed = decoder_feed(IDS[:, 30:], 30)
    feed["attention_mask"][1, :5] = 0
    past = {"a": whole["d"][:, :, :30], "b": whole["c"][:, :, :30]}
    expected = reference(decoder())(feed | past)
    for found, name in zip(session.run(None, feed | past), expected, strict=True):
        assert_close(found, expected[name])
    # Given to a step, they set its state.
    stream = session.stream()
    assert_close(stream.step(feed | past)["logits"], expected["logits"])
    assert_close(stream.state("b"), expected["c"])


def test_reset_truncate_and_clone(session, whole):
    stream = session.stream()
    step(stream, 0, 20)
    clone = stream.clone()
    stream.truncate(12)
    stream.step(decoder_feed(IDS[::-1, :9].copy(), 12))
    assert_close(step(clone, 20, 25), whole["logits"][:, 20:25])
    stream.truncate(12)
    assert_close(step(stream, 12, 16), whole["logits"][:, 12:16])
    assert (stream.length, clone.length) == (16, 25)
    with pytest.raises(onrush.InvalidArgument, match="cannot be truncated to 17: it holds 16 positions"):
        stream.truncate(17)
    stream.reset()
    assert stream.length == 0
    assert_close(stream.step(decoder_feed(IDS[:1, :4]))["logits"], whole["logits"][:1, :4])


def test_a_failed_step_changes_nothing(session, whole):
    stream = session.stream()
    with pytest.raises(onrush.InvalidArgument, match="out of range"):
        stream.step(decoder_feed(np.array([[1000]])))
    step(stream, 0, 10)
    short_mask = decoder_feed(IDS[:, 10:15], 10) | {"attention_mask": np.ones((3, 4), np.int64)}
    for feed in short_mask, short_mask | empty_caches(3), decoder_feed(IDS[:2, 10:15], 10), {}:
        with pytest.raises(onrush.InvalidArgument):
            stream.step(feed)
    assert_close(step(stream, 10, 15), whole["logits"][:, 10:15])


def test_a_step_that_fails_after_it_has_appended_changes_nothing():
    model = parse("""
        g (float[2, past] old, float[2, new] x, int64[1] at) => (float[2, all] kept, float[2, 1] y) {
            kept = Concat<axis = 1>(old, x)
            y = Gather<axis = 1>(kept, at)
        }""")
    stream = onrush.InferenceSession(model.SerializeToString(), dim={"past": (0, 3)}).stream()
    stream.step({"x": [[1, 2], [3, 4]], "at": [0]})
    with pytest.raises(onrush.InvalidArgument, match="out of range"):
        stream.step({"x": np.ones((2, 500), np.float32), "at": [502]})
    assert stream.step({"x": [[5, 6], [7, 8]], "at": [2]})["y"].tolist() == [[5], [7]]
    assert stream.state("old").tolist() == [[1, 2, 5, 6], [3, 4, 7, 8]]
    with pytest.raises(onrush.InvalidArgument, match=r"state 'old' has shape \[2, 4\].* must be at most 3"):
        stream.step({"x": [[0], [0]], "at": [0]})


def test_a_step_moves_nothing_but_its_new_positions(tmp_path):
    onnx.save(decoder(), tmp_path / "model.onnx")
    stages = onrush.compile(tmp_path / "model.onnx", tmp_path / "stages", emit="plan")
    for entry in "step", "generate":
        plan = (stages / f"{entry}_plan_0.txt").read_text()
        # One kernel writes to each cache, and the only one that reads them reads both: attention.
        assert sorted(re.findall(r"^(state\d) = kernel\d+\((?![^)]*state)", plan, re.MULTILINE)) == ["state0", "state1"]
        assert re.findall(r"= \w+\(.*(state\d).*(state\d)", plan) == [("state0", "state1")]
        assert len(re.findall(r"= .*state\d", plan)) == 1


def test_the_entries_share_their_weights(artifact, tmp_path):
    onnx.save(decoder(), tmp_path / "model.onnx")
    plain = onrush.compile(tmp_path / "model.onnx", disable="state")
    found, expected = (json.loads(program("onrush", "inspect", path, "--json").stdout) for path in (artifact, plain))
    stored = sum(len(tensor.raw_data) for tensor in decoder().graph.initializer)
    assert found["weight_bytes"] == expected["weight_bytes"] < 1.05 * stored
    assert found["states"] == [{"input": a, "output": b, "in_place": True} for a, b in ("ad", "bc")]


@pytest.mark.parametrize("disable", ["state", "simplify", "fusion", "layout"])
def test_steps_are_right_without_each_pass(whole, disable):
    stream = onrush.InferenceSession(decoder().SerializeToString(), disable=disable).stream()
    assert_close(np.concatenate([step(stream, 0, 9), step(stream, 9, 10)], 1), whole["logits"][:, :10])


def test_a_sliding_window_is_carried_whole():
    model = parse("""
        g (float[past] old, float[new] x) => (float[kept] window, float total)
        <int64[1] start = {-3}, int64[1] stop = {1000000}> {
            all = Concat<axis = 0>(old, x)
            window = Slice(all, start, stop)
            total = ReduceSum<keepdims = 0>(all)
        }""")
    stream = onrush.InferenceSession(model.SerializeToString()).stream()
    assert [stream.step({"x": x})["total"] for x in ([1, 2], [4, 8], [16])] == [3, 15, 30]
    with pytest.raises(onrush.InvalidArgument, match="replaces it whole"):
        stream.truncate(0)


def test_a_named_state_starts_from_its_default():
    model = parse("""
        g (int64 sum, int64 x) => (int64 next, int64 twice) <int64 sum = {100}> {
            next = Add(sum, x)
            twice = Add(next, next)
        }""")
    stream = onrush.InferenceSession(model.SerializeToString(), state="sum=next").stream()
    feeds = {"x": 1}, {"x": 2}, {"x": 1, "sum": 0}, {"x": 1}
    assert [stream.step(feed)["twice"] for feed in feeds] == [202, 206, 2, 4]


@pytest.fixture(scope="module")
def lstm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lstm")
    onnx.save(recurrent(), folder / "model.onnx")
    done = program("onrush", "compile", folder / "model.onnx", "--state", "h=h_next", "--state", "c=c_next")
    assert done.returncode == 0, done.stderr
    x, zeros = np.random.default_rng(3).normal(size=(23, 2, 3)).astype("f"), np.zeros((1, 2, 5), "f")
    return folder / "model.rush", x, reference(recurrent())({"x": x, "h": zeros, "c": zeros})


def test_a_recurrent_model_in_chunks_equals_it_whole(lstm):
    path, x, expected = lstm
    stream = onrush.InferenceSession(path).stream()
    first = stream.step({"x": x[:5]})["y"]
    for branch in stream.clone(), stream:
        rest = [branch.step({"x": chunk})["y"] for chunk in (x[5:6], x[6:])]
        assert_close(np.concatenate([first, *rest]), expected["y"])
        assert_close(branch.state("c"), expected["c_next"])


def run_in_chunks(path, feed, chunk, folder, before=()):
    np.savez(folder / "in.npz", **feed)
    files = ["--inputs", folder / "in.npz", "-o", folder / "out.npz"]
    return program("onrush-run", path, *files, "--chunk", chunk, before=before)


@pytest.mark.parametrize("chunk", ["time=4", "x[0]=1", "time=100"])
def test_the_command_line_feeds_a_recurrent_model_in_chunks(lstm, tmp_path, chunk):
    path, x, _ = lstm
    feed = {"x": x, "h": np.full((1, 2, 5), 0.5, "f")}
    assert run_in_chunks(path, feed, chunk, tmp_path).stderr == ""
    for name, expected in reference(recurrent())(feed | {"c": np.zeros((1, 2, 5), "f")}).items():
        assert_close(np.load(tmp_path / "out.npz")[name], expected)


def test_the_command_line_feeds_a_decoder_in_chunks(artifact, whole, tmp_path):
    assert run_in_chunks(artifact, decoder_feed(IDS), "new=16", tmp_path).stderr == ""
    for name, expected in whole.items():
        assert_close(np.load(tmp_path / "out.npz")[name], expected)
    done = run_in_chunks(artifact, decoder_feed(IDS), "time=16", tmp_path)
    assert (done.returncode, "no input that is given has a dimension 'time'" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("k=h_next", "the model has no input 'k'; it has 'x', 'h', 'c'"),
        ("h=z", "the model has no output 'z'"),
        ("x=h_next", r"the output is float32\[1, .*, 5\], and the input takes float32\[time, batch, 3\]"),
        (["h=h_next", "c=h_next"], "one of them is in another pair"),
        ("h", "INPUT=OUTPUT"),
    ],
)
def test_a_pair_that_cannot_be_is_refused(state, message):
    with pytest.raises(onrush.InvalidArgument, match=message):
        onrush.InferenceSession(recurrent().SerializeToString(), state=state)


def test_a_model_without_state_cannot_be_stepped():
    session = onrush.InferenceSession(parse("g (float x) => (float y) { y = Neg(x) }").SerializeToString())
    with pytest.raises(onrush.InvalidArgument, match="has no state"):
        session.stream().step({"x": 1.0})
