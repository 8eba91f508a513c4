"""`InferenceSession` behaves as onnxruntime's does."""

import gc
import os
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnxruntime
import onrush
import pytest
from models import affine, parse

X = np.array([[1, 0], [2, 3]], np.float32)
Y = X @ [[1, 2], [3, 4]] + [10, 20]


def load(text, **options):
    return onrush.InferenceSession(parse(text).SerializeToString(), **options)


@pytest.fixture
def session():
    return onrush.InferenceSession(affine().SerializeToString())


def script(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert "CPUExecutionProvider" in ort.get_available_providers()
    session = ort.InferenceSession(
        affine().SerializeToString(), sess_options=options, providers=["CPUExecutionProvider"]
    )
    ports = session.get_inputs() + session.get_overridable_initializers() + session.get_outputs()
    meta = session.get_modelmeta()
    outputs = session.run(None, {"x": X})
    outputs += session.run(["best", "y"], {"x": [[1, 2.5]], "bias": X[0]}, ort.RunOptions())
    return (
        [(port.name, port.type, port.shape) for port in ports],
        (meta.producer_name, meta.graph_name, meta.custom_metadata_map, session.get_providers()),
        [(output.dtype, output.tolist(), output.flags.writeable) for output in outputs],
    )


def test_a_script_for_onnxruntime_gives_the_same_results():
    assert script(onrush) == script(onnxruntime)


def test_any_memory_layout_is_accepted(session):
    misaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 2)
    for x in (np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X.astype(">f4"), misaligned):
        np.testing.assert_array_equal(session.run(["y"], {"x": x})[0], Y)
    assert session.run(["y"], {"x": X[:0]})[0].shape == (0, 2)


def test_outputs_outlive_later_runs_and_their_session():
    session = load("negate (float[n] x) => (float[n] y) { y = Neg(x) }")
    outputs = [session.run(None, {"x": np.full(100_000, i, np.float32)})[0][::2] for i in range(4)]
    del session
    gc.collect()
    assert [set(output.tolist()) for output in outputs] == [{0}, {-1}, {-2}, {-3}]


def test_numpy_copies_neither_input_nor_output():
    session, x = load("negate (float[n] x) => (float[n] y) { y = Neg(x) }"), np.ones(1 << 20, np.float32)
    tracemalloc.start()
    (y,) = session.run(None, {"x": x})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000 and y.sum() == -len(x)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("bfloat16", ml_dtypes.bfloat16), ("float8e4m3fn", ml_dtypes.float8_e4m3fn), ("int4", ml_dtypes.int4)],
)
def test_the_types_of_ml_dtypes(name, dtype):
    session = load(f"cast ({name}[3] x) => (float[3] y, {name}[3] z) {{ y = Cast<to = 1>(x)  z = Identity(x) }}")
    y, z = session.run(None, {"x": np.array([-3, 0, 7], dtype)})
    assert (y.tolist(), z.dtype, z.tolist()) == ([-3, 0, 7], dtype, [-3, 0, 7])
    assert session.get_inputs()[0].type == f"tensor({name})"


@pytest.mark.parametrize(
    ("outputs", "feed", "message"),
    [
        (None, {}, "input 'x' is missing"),
        (None, {"x": X, "z": X}, "no input 'z'"),
        (None, {"x": X.astype(float)}, "'x' has dtype float64, but the model expects float32"),
        (None, {"x": X.astype(complex)}, "'x' has the unsupported dtype complex128"),
        (None, {"x": "text"}, "'x' has dtype <U4"),
        (None, {"x": [[1], [2, 3]]}, "'x' is not an array"),
        (None, {"x": X[0]}, "expects rank 2"),
        (["z"], {"x": X}, "no output 'z'"),
    ],
)
def test_a_wrong_argument_raises(session, outputs, feed, message):
    with pytest.raises(onrush.InvalidArgument, match=message):
        session.run(outputs, feed)


def test_sequences_are_lists_and_absent_optionals_are_none():
    session = load("""
        append (seq(float[n]) s, optional(float[2]) maybe, float[m] x) => (seq(float[n]) t, optional(float[2]) same) {
            t = SequenceInsert(s, x)
            same = Identity(maybe)
        }""")
    assert [port.type for port in session.get_outputs()] == ["seq(tensor(float))", "optional(tensor(float))"]
    t, same = session.run(None, {"s": [X[1], X[0, :0]], "x": [5], "maybe": X[0]})
    assert ([member.tolist() for member in t], same.tolist()) == ([[2, 3], [], [5]], [1, 0])
    t, same = session.run(None, {"s": [], "x": [5]})
    assert ([member.tolist() for member in t], same) == ([[5]], None)


def test_an_index_out_of_range_raises():
    session = load("pick (int64[n] i) => (float[n] y) <float[3] table = {5, 6, 7}> { y = Gather(table, i) }")
    for index in (3, -4, 2**62):
        with pytest.raises(onrush.InvalidArgument, match=r"(?i)ind(ex|ices)"):
            session.run(None, {"i": [0, index]})
    with pytest.raises(onrush.InvalidArgument, match="values that int64 cannot hold"):
        session.run(None, {"i": [0.5]})
    assert session.run(None, {"i": [2, -3]})[0].tolist() == [7, 5]


def test_dims_that_disagree_raise():
    session = load("add (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    with pytest.raises(onrush.InvalidArgument, match=r"\b2\b.*\b3\b|\b3\b.*\b2\b"):
        session.run(None, {"a": [1, 2], "b": [1, 2, 3]})


def test_another_provider_is_never_replaced_silently():
    model = affine().SerializeToString()
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        onrush.InferenceSession(model, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    with pytest.raises(onrush.InvalidArgument, match="CUDAExecutionProvider"):
        onrush.InferenceSession(model, providers=["CUDAExecutionProvider"])


SQUARE = "square (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"


def is_squared_rightly(session, value, size=96):
    return (session.run(None, {"x": np.full((size, size), value, np.float32)})[0] == size * value**2).all()


def test_threads_share_a_session():
    session = load(SQUARE)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda value: is_squared_rightly(session, value % 50, 60 + value % 70), range(400)))


def test_a_run_releases_the_gil():
    session, x = load(SQUARE), np.ones((1500, 1500), np.float32)
    events = []

    def run():
        events.append("start")
        for _ in range(5):
            session.run(None, {"x": x})
        events.append("end")

    # With this interval, a thread loses the GIL only by releasing it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        (thread := threading.Thread(target=run)).start()
        while not events:
            time.sleep(0.001)
        events.append("meanwhile")
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert events == ["start", "meanwhile", "end"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_session_works_after_a_fork():
    session = load(SQUARE)
    assert is_squared_rightly(session, 2, 256)
    if (child := os.fork()) == 0:
        os._exit(0 if is_squared_rightly(session, 3, 256) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_importing_starts_no_thread():
    code = "import os, onrush; print(len(os.listdir('/proc/self/task')))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=Path(onrush.__file__).parents[1]) == b"1\n"
