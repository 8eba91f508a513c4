"""The workloads as ONNX models."""

from typing import Any

import ml_dtypes
import numpy as np
import onnx
from case_files import Graph, info
from workloads import Layers, Workload

DTYPES = {"f32": np.float32, "tf32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


class OnnxLayers(Layers):
    def __init__(self, precision: str, exact: bool) -> None:
        super().__init__()
        self.graph, self.stored = Graph(), DTYPES[precision]
        self.computed = np.float32 if exact else self.stored

    def weight(self, *shape: int, sparse: bool = False) -> np.ndarray:
        values = np.frombuffer(self.made_up_weight(shape, sparse).data, np.float32).reshape(shape)
        return values.astype(self.stored).astype(self.computed)

    def cast(self, x: str, dtype: Any) -> str:
        return self.graph.op("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def linear(self, x: str, inputs: int, outputs: int, sparse: bool = False) -> str:
        product = self.graph.op("MatMul", x, self.weight(outputs, inputs, sparse=sparse).T)
        return self.graph.op("Add", product, self.weight(outputs))

    def conv(self, x: str, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> str:
        filters, bias = self.weight(outputs, inputs // groups, size, size), self.weight(outputs)
        return self.graph.op("Conv", x, filters, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)

    def norm(self, x: str, width: int) -> str:
        return self.graph.op("LayerNormalization", x, self.weight(width), self.weight(width))

    def matmul(self, a: str, b: str) -> str:
        return self.graph.op("MatMul", a, b)

    def attention(self, q: str, k: str, v: str, causal: bool = False) -> str:
        return self.graph.op("Attention", q, k, v, is_causal=int(causal))

    def split_heads(self, x: str, heads: int, depth: int) -> str:
        return self.graph.op("Transpose", self.graph.op("Reshape", x, [0, 0, heads, depth]), perm=[0, 2, 1, 3])

    def merge_heads(self, x: str, width: int) -> str:
        return self.graph.op("Reshape", self.graph.op("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, width])

    def add(self, a: str, b: str) -> str:
        return self.graph.op("Add", a, b)

    def gelu(self, x: str) -> str:
        return self.graph.op("Gelu", x)

    def relu(self, x: str) -> str:
        return self.graph.op("Relu", x)

    def mean_of_pixels(self, x: str) -> str:
        return self.graph.op("ReduceMean", x, [2, 3], keepdims=0)


def model(workload: Workload, exact: bool = False) -> bytes:
    """An `exact` model has the same weights, inputs and output `y`, but computes in f32."""
    net, port = OnnxLayers(workload.precision, exact), np.float16 if workload.precision == "f16" else np.float32
    inputs = [net.cast(net.graph.input(name, dims, port), net.computed) for name, dims in workload.inputs.items()]
    net.graph.op("Identity", net.cast(workload.model(net, *inputs), port), out="y")
    output = info("y", [], port)
    output.type.tensor_type.ClearField("shape")
    opsets = [onnx.helper.make_opsetid("", 23)]
    return onnx.helper.make_model(net.graph.returning(output), opset_imports=opsets, ir_version=10).SerializeToString()
