"""Onrush as an `onnx.backend.base.Backend`. This module needs the `onnx` package.

A model is compiled once, for any data. The exception is an input whose value sets an axis or a rank, such as the `axes`
of a reduction: code is compiled for each value of it that a run brings. Likewise, an input that declares no rank
takes that of its data.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from onrush import _providers
from onrush._errors import InvalidArgument, NeedsConstants
from onrush._session import InferenceSession

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, model: onnx.ModelProto, device: str = "CPU") -> None:
        kind, _, index = device.partition(":")
        self._providers = [(_providers.CUDA, {"device_id": index or 0})] if kind == "CUDA" else None
        self._model = model.SerializeToString()
        defaults = {tensor.name: tensor for tensor in model.graph.initializer}
        names = [port.name for port in model.graph.input]
        self._inputs = sorted(names, key=defaults.__contains__)
        self._outputs = [port.name for port in model.graph.output]
        self._result = base.namedtupledict("Outputs", self._outputs)
        self._session = lru_cache(maxsize=16)(self._compile)
        #: The inputs that the code is specialised on. All others reach compiled kernels as data.
        self.constant_inputs: list[str] = []
        self._unranked = [port.name for port in model.graph.input if _lacks_rank(port) and port.name not in defaults]
        try:
            if not self._unranked:
                self._session((), ())
        except NeedsConstants as error:
            self._specialise_on(error)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping by name, a list in the graph's order, or a single array."""
        feed = self._by_name(inputs)
        ranks = tuple(_rank(feed.get(name)) for name in self._unranked)
        while True:
            if missing := [name for name in self.constant_inputs if name not in feed]:
                raise InvalidArgument(f"inputs {missing} are missing")
            constants = (numpy_helper.from_array(np.asarray(feed[name]), name) for name in self.constant_inputs)
            try:
                session = self._session(tuple(tensor.SerializeToString() for tensor in constants), ranks)
            except NeedsConstants as error:
                self._specialise_on(error)
                continue
            data = {name: value for name, value in feed.items() if name not in self.constant_inputs}
            return self._result(*session.run(self._outputs, data))

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) > len(self._inputs):
            raise InvalidArgument(f"{len(values)} inputs are given, and the model takes {self._inputs}")
        return dict(zip(self._inputs, values, strict=False))

    def _specialise_on(self, error: NeedsConstants) -> None:
        new = [name for name in error.inputs if name not in self.constant_inputs]
        if not new:
            raise error
        self.constant_inputs = [*self.constant_inputs, *new]

    def _compile(self, constants: tuple[bytes, ...], ranks: tuple[int, ...]) -> InferenceSession:
        """The constants are serialised tensors, so that they can key a cache."""
        if not constants and not ranks:
            return InferenceSession(self._model, providers=self._providers)
        model = onnx.ModelProto.FromString(self._model)
        ports = {port.name: port for port in model.graph.input}
        for name, rank in zip(self._unranked, ranks, strict=True):
            _tensor_type(ports[name].type).shape.CopyFrom(onnx.TensorShapeProto(dim=[{}] * rank))
        tensors = [onnx.TensorProto.FromString(constant) for constant in constants]
        names = {tensor.name for tensor in tensors}
        for field in (model.graph.input, model.graph.initializer):
            for index in reversed(range(len(field))):
                if field[index].name in names:
                    del field[index]
        model.graph.initializer.extend(tensors)
        return InferenceSession(model.SerializeToString(), providers=self._providers)


def _tensor_type(type: onnx.TypeProto) -> onnx.TypeProto.Tensor:
    """That of the tensors inside any sequence or optional."""
    if type.HasField("optional_type"):
        return _tensor_type(type.optional_type.elem_type)
    return _tensor_type(type.sequence_type.elem_type) if type.HasField("sequence_type") else type.tensor_type


def _lacks_rank(port: onnx.ValueInfoProto) -> bool:
    tensor = _tensor_type(port.type)
    return tensor.HasField("elem_type") and not tensor.HasField("shape")


def _rank(value: Any) -> int:
    """A list of arrays is a sequence. One that is empty, or an absent value, counts as holding vectors."""
    if isinstance(value, list) and all(isinstance(member, np.ndarray | np.generic) for member in value):
        value = value[0] if value else None
    return 1 if value is None else np.ndim(value)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and _providers.CUDA in _providers.get_available_providers())

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise InvalidArgument(f"the device {device!r} is not supported; use 'CPU', or 'CUDA' where there is a GPU")
        return BackendRep(model, device)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one operator on arrays in the order of its inputs. `opset_version` defaults to the newest."""
        feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        graph = helper.make_graph([node], node.op_type, ports, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
        return cls.prepare(model, device).run(feed)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
