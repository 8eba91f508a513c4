"""`onrush.backend` compiles once for all data, and specialises only on inputs that set axes or ranks."""

import numpy as np
import onnx
import onrush.backend
from models import affine, parse

X = np.array([[1, 2], [3, 4]], np.float32)


def test_inputs_come_in_any_form_and_one_compilation_serves_them_all(cache):
    prepared = onrush.backend.prepare(affine())
    for inputs in (X, [X], {"x": X}):
        assert prepared.run(inputs)["y"].tolist() == [[17, 30], [25, 42]]
    assert prepared.run([X[:1], X[0]]).y.tolist() == [[8, 12]]
    assert (prepared.constant_inputs, len(list(cache.iterdir()))) == ([], 1)


def test_code_is_compiled_for_each_value_of_an_input_that_sets_axes(cache):
    model = parse("total (float[2, 2] x, int64[n] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    prepared = onrush.backend.prepare(model)
    assert prepared.run([X, np.array([0])])[0].tolist() == [4, 6]
    assert prepared.run([-X, np.array([0])])[0].tolist() == [-4, -6]
    assert prepared.run([X, np.array([0, 1])])[0].tolist() == 10
    assert (prepared.constant_inputs, len(list(cache.iterdir()))) == (["axes"], 2)


def test_an_input_that_declares_no_rank_takes_that_of_its_data():
    prepared = onrush.backend.prepare(parse("negate (float[] x) => (float[] y) { y = Neg(x) }"))
    assert [prepared.run(x)[0].tolist() for x in (X[0], X[0, 0])] == [[-1, -2], -1]


def test_a_single_node():
    (y,) = onrush.backend.run_node(onnx.helper.make_node("Clip", ["x", "", "high"], ["y"]), [X, np.float32(3)])
    assert y.tolist() == [[1, 2], [3, 3]]
    assert onrush.backend.supports_device("CPU") and not onrush.backend.supports_device("CUDA:0")
