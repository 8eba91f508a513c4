"""The Python package on a simulated machine with two GPUs. `test_commands.py` runs this file."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onrush
import onrush.backend
import pytest
import test_state
from onrush import InferenceSession
from simulator import IDS, tower
from tiny_models import decoder, parse, recurrent, reference

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
PICK = parse("pick (float[n] x, int64[m] at) => (float[m] y) { y = Gather(x, at) }")
FEED = {"x": np.array([1, 2, 4], "f"), "at": np.array([2, -3])}


@pytest.fixture
def pick(tmp_path):
    onnx.save(PICK, tmp_path / "pick.onnx")
    return tmp_path / "pick.onnx"


def test_providers_are_chosen_in_order_and_reported(pick):
    assert (onrush.get_available_providers(), onrush.get_device()) == ([CUDA, CPU], "GPU")
    for arguments, expected in [
        ((), {CPU: {}}),
        (([CPU, CUDA],), {CPU: {}}),
        (([CUDA, CPU],), {CUDA: {"device_id": "0"}}),
        (([(CUDA, {"device_id": 1})],), {CUDA: {"device_id": "1"}}),
        (([CUDA], [{"device_id": "1", "cudnn_conv_algo_search": "DEFAULT"}]), {CUDA: {"device_id": "1"}}),
    ]:
        session = InferenceSession(pick, None, *arguments)
        assert (session.get_providers(), session.get_provider_options()) == (list(expected), expected)
        assert session.run(None, FEED)[0].tolist() == [4, 1]
    session.set_providers([CPU])
    assert (session.get_providers(), session.run(None, FEED)[0].tolist()) == ([CPU], [4, 1])
    assert onrush.backend.run_model(PICK, FEED, "CUDA:1")[0].tolist() == [4, 1]


def test_one_provider_never_stands_in_for_another_silently(pick, tmp_path):
    cpu, gpu = (
        onrush.compile(pick, tmp_path / f"{at}.rush", target=it) for at, it in enumerate(["host", "cuda:sm_80"])
    )
    assert InferenceSession(gpu).get_providers() == [CUDA]
    for model, provider, error, reason in [
        (cpu, CUDA, onrush.UnsupportedModel, "none for CUDA"),
        (gpu, CPU, onrush.UnsupportedModel, "none for the CPU"),
        (pick, (CUDA, {"device_id": 2}), onrush.InvalidArgument, "no such GPU"),
    ]:
        with pytest.raises(error, match=reason):
            InferenceSession(model, providers=[provider])
        other = CUDA if provider == CPU else CPU
        with pytest.warns(UserWarning, match=f"{reason}.*so the model runs on {other}"):
            assert InferenceSession(model, providers=[provider, other]).get_providers() == [other]
    with pytest.raises(onrush.InvalidArgument, match="device_id"):
        InferenceSession(pick, providers=[(CUDA, {"device_id": -1}), CPU])


@pytest.mark.parametrize(("length", "at"), [(3, [0, 3]), (3, [-4]), (3, [2**62, 1]), (0, [0])])
def test_a_bad_index_gives_the_error_of_the_cpu_and_harms_nothing(pick, length, at):
    messages = set()
    for provider in CPU, CUDA:
        session = InferenceSession(pick, providers=[provider])
        with pytest.raises(onrush.InvalidArgument, match=r"out of range|from an empty tensor") as caught:
            session.run(None, {"x": np.ones(length, "f"), "at": at})
        messages.add(str(caught.value))
        assert session.run(None, FEED)[0].tolist() == [4, 1]
    assert len(messages) == 1


def test_sizes_branches_and_loops_follow_the_data():
    model = parse("""
        g (float[n] x) => (int64[1, m] found, float[n] halved, float[n] signed) <float one = {1}, float two = {2}> {
            found = NonZero(x)
            top = ReduceMax<keepdims = 0>(x)
            large = Greater(top, one)
            halved = Loop("", large, x) <body = b (int64 i, bool go, float[n] now) => (bool again, float[n] next) {
                next = Div(now, two)
                most = ReduceMax<keepdims = 0>(next)
                again = Greater(most, one)
            }>
            signed = If(large) <then_branch = t () => (float[n] a) { a = Neg(x) },
                                else_branch = e () => (float[n] c) { c = Abs(x) }>
        }""")
    session, expected = InferenceSession(model.SerializeToString(), providers=[CUDA]), reference(model)
    for x in [0, 9, 0, -1], [0.5, -3], [100] * 300, [0, 9, 0, -1], [0]:
        feed = {"x": np.array(x, "f")}
        assert [it.tolist() for it in session.run(None, feed)] == [it.tolist() for it in expected(feed).values()]


def test_threads_share_a_session(pick):
    session = InferenceSession(pick, providers=[CUDA])
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda i: session.run(None, {"x": np.arange(60, dtype="f"), "at": [i]})[0][0], range(60))
    assert list(found) == list(range(60))


def test_a_file_that_shrinks_under_a_budget_is_an_error(tmp_path):
    onnx.save(tower(), tmp_path / "tower.onnx")
    path = onrush.compile(tmp_path / "tower.onnx", target="cuda:sm_80", dim={"n": (1, 4)}, device_memory_budget="3MiB")
    session = InferenceSession(path, device_memory_budget="4MiB")
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(onrush.InvalidModel, match="changed or truncated"):
        session.run(None, {"ids": IDS})


class TestState:
    """What the tests of state ask of the CPU."""

    @pytest.fixture(autouse=True)
    def on_gpu(self, monkeypatch):
        monkeypatch.setattr(onrush, "InferenceSession", functools.partial(InferenceSession, providers=[CUDA]))

    @pytest.mark.parametrize("budget", [None, "2MiB"])
    def test_a_cache(self, budget):
        dims = {"batch": (1, 3), "new": (1, 40), "past": (0, 60), "past + new": (1, 100)} if budget else {}
        session = onrush.InferenceSession(decoder().SerializeToString(), dim=dims, device_memory_budget=budget)
        whole = reference(decoder())(test_state.decoder_feed(test_state.IDS) | test_state.empty_caches(3))
        test_state.test_steps_of_any_size_equal_one_run(session, whole)
        test_state.test_the_same_artifact_takes_explicit_tensors_and_padding(session, whole)
        test_state.test_reset_truncate_and_clone(session, whole)
        test_state.test_a_failed_step_changes_nothing(session, whole)

    def test_small_states(self):
        test_state.test_a_step_that_fails_after_it_has_appended_changes_nothing()
        test_state.test_a_sliding_window_is_carried_whole()
        test_state.test_a_named_state_starts_from_its_default()

    def test_a_recurrent_model(self, tmp_path):
        onnx.save(recurrent(), tmp_path / "lstm.onnx")
        path = onrush.compile(tmp_path / "lstm.onnx", target="cuda:sm_80", state={"h": "h_next", "c": "c_next"})
        x, zeros = np.random.default_rng(3).normal(size=(9, 2, 3)).astype("f"), np.zeros((1, 2, 5), "f")
        expected = reference(recurrent())({"x": x, "h": zeros, "c": zeros})
        test_state.test_a_recurrent_model_in_chunks_equals_it_whole((path, x, expected))
