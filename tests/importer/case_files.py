"""How a case of `make_cases.py` is built, and written as a model with its inputs and expected outputs."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.random import Generator
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
Arrays = dict[str, Array]
Shape = Sequence[int | str | None]


def stored(value: ArrayLike) -> Array:
    """The array as it is written to disk."""
    array = np.asarray(value)
    return array.astype(np.float32 if array.dtype == np.float64 else array.dtype, order="C")


def info(name: str, shape: Shape, dtype: DTypeLike = np.float32) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class Graph:
    """Collects the parts of a graph. Operands that are not names become initializers."""

    def __init__(self, name: str = "main") -> None:
        self.proto = onnx.GraphProto(name=name)

    def input(self, name: str, shape: Shape, dtype: DTypeLike = np.float32) -> str:
        self.proto.input.append(info(name, shape, dtype))
        return name

    def const(self, value: ArrayLike, name: str = "") -> str:
        name = name or f"{self.proto.name}_c{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(stored(value), name))
        return name

    def op(self, op_type: str, *operands: ArrayLike, out: str | list[str] = "", **attrs: Any) -> str:
        """Append a node and return the name of its first output."""
        name = f"{self.proto.name}_n{len(self.proto.node)}"
        inputs = [x if isinstance(x, str) else self.const(x) for x in operands]
        outputs = out if isinstance(out, list) else [out or f"{name}_out"]
        self.proto.node.append(helper.make_node(op_type, inputs, outputs, name, **attrs))
        return outputs[0]

    def returning(self, *outputs: onnx.ValueInfoProto) -> onnx.GraphProto:
        self.proto.output.extend(outputs)
        return self.proto


@dataclass
class Case:
    """The keys that `reference` returns for a feed are the outputs of the graph."""

    graph: Graph
    reference: Callable[..., Arrays]
    feeds: list[Arrays]
    opset: int = 18
    functions: list[onnx.FunctionProto] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)


Builder = Callable[[Generator], Case]
CASES: list[Builder] = []


def case(builder: Builder) -> Builder:
    CASES.append(builder)
    return builder


def write_case(builder: Builder, out_dir: Path) -> None:
    name = builder.__name__
    built = builder(np.random.default_rng(zlib.crc32(name.encode())))
    with np.errstate(all="ignore"):
        results = [built.reference(**feed) for feed in built.feeds]

    # Output sizes are declared only when nothing in the case varies in size.
    pairs = zip(built.feeds, results, strict=True)
    static = len({tuple(a.shape for a in (*f.values(), *r.values())) for f, r in pairs}) == 1
    outputs = [info(k, a.shape if static else [None] * a.ndim, stored(a).dtype) for k, a in results[0].items()]
    opsets = [helper.make_opsetid("", built.opset)]
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted({f.domain for f in built.functions})]
    graph = built.graph.returning(*outputs)
    model = helper.make_model(graph, opset_imports=opsets, functions=built.functions, ir_version=10)

    folder = out_dir / name
    for path, content in {"model.onnx": model.SerializeToString(), **built.files}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    if not name.startswith("lenient_"):
        onnx.checker.check_model(folder / "model.onnx", full_check=True)
    for k, pair in enumerate(zip(built.feeds, results, strict=True)):
        for side, arrays in zip(("in", "out"), pair, strict=True):
            np.savez(folder / f"{k}.{side}.npz", **{key: stored(a) for key, a in arrays.items()})
