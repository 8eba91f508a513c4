"""Models whose figures are known, with the names that a test chooses."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# Markup, quotes, escape sequences, a line break, a C1 control and a bidi override.
HOSTILE = "</script><img src=x onerror=\"document.title='taken'\"><!--'\"&amp;\x1b[2J\x1b]0;t\x07\nerror: \x9b\u202e"
STEERING = "\x1b\x07\x9b\u202e"


def perceptron(path, layers=3, width=256, name="/net/layer.{layer}/{operator}", mark="", zeros=0.0):
    """Residual layers on `x[rows, width]`, three nodes each. `mark` ends every name in the file."""
    rng, nodes, weights, last = np.random.default_rng(0), [], [], f"x{mark}"
    for layer in range(layers):
        weight = rng.normal(0, 0.05, (width, width)) * (rng.random((width, width)) >= zeros)
        weights.append(numpy_helper.from_array(weight.astype(np.float32), f"w{layer}{mark}"))
        product, active, total = (f"{part}{layer}{mark}" for part in "pat")
        steps = [
            ("MatMul", [last, weights[-1].name], product),
            ("Relu", [product], active),
            ("Add", [active, last], total),
        ]
        for operator, reads, write in steps:
            label = name.format(layer=layer, operator=operator) + mark
            nodes.append(helper.make_node(operator, reads, [write], label))
        last = total
    ports = [
        [helper.make_tensor_value_info(it, TensorProto.FLOAT, [f"rows{mark}", width])] for it in (f"x{mark}", last)
    ]
    graph = helper.make_graph(nodes, f"graph{mark}", *ports, weights)
    opsets = [helper.make_opsetid("", 21)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name=f"maker{mark}"), path)
    return path


def succeed(result):
    assert result.returncode == 0, result.stderr
    return result.stdout
