"""Runs a model of one node through Onrush, and compares it with onnxruntime."""

import numpy as np
import onnxruntime
import onrush
from onnx import helper, numpy_helper

MICROSOFT, CLASSICAL = "com.microsoft", "ai.onnx.ml"


class Fed:
    """An input of the model, whose sizes are dynamic along these axes. A plain array is a constant."""

    def __init__(self, array, *dynamic):
        self.array, self.dynamic = np.asarray(array), dynamic


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def codes(dtype, *shape, bits=8):
    low = -(2 ** (bits - 1)) if np.issubdtype(dtype, np.signedinteger) else 0
    return np.random.default_rng([bits, *shape]).integers(low, low + 2**bits, shape).astype(dtype)


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


def build(op, *operands, outputs=1, version=22, domain="", **attributes):
    """The model and its inputs. `outputs` is a count, or a flag for each output."""
    names, inputs, constants, feed = [], [], [], {}
    for at, operand in enumerate(operands):
        name = "" if operand is None else f"x{at}"
        names.append(name)
        if isinstance(operand, Fed):
            array = feed[name] = operand.array
            shape = [None if axis in operand.dynamic else size for axis, size in enumerate(array.shape)]
            inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
        elif operand is not None:
            constants.append(numpy_helper.from_array(np.asarray(operand), name))
    wanted = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{at}" if flag else "" for at, flag in enumerate(wanted)]
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    ports = [helper.make_empty_tensor_value_info(name) for name in results if name]
    opsets = [helper.make_opsetid("", version), helper.make_opsetid(MICROSOFT, 1), helper.make_opsetid(CLASSICAL, 1)]
    graph = helper.make_graph([node], op, inputs, ports, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feed


def run(op, *operands, **settings):
    model, feed = build(op, *operands, **settings)
    return onrush.InferenceSession(model).run(None, feed)


def peer(model):
    """onnxruntime without its optimiser, which changes some results."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level, options.enable_mem_reuse = 1, 3, False
    return onnxruntime.InferenceSession(model, options)


def compare_models(model, feed, atol=1e-5):
    expected = peer(model).run(None, feed)
    for ours, theirs in zip(onrush.InferenceSession(model).run(None, feed), expected, strict=True):
        rtol = 1e-4 if theirs.dtype.kind == "f" else 0
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), rtol=rtol, atol=atol)


def compare(op, *operands, atol=1e-5, **settings):
    """Integers must be equal, unless `atol` is 1 or more."""
    compare_models(*build(op, *operands, **settings), atol)
