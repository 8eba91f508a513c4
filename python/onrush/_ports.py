"""The model's inputs and outputs as ONNX declares them, over the plain tensors that an artifact takes and gives.

A sequence `x` is two tensors: `x#elements`, which joins its flattened members, and `x#shapes`, with a row for each. An
optional `x` is the tensors of its content, and the flag `x#present`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from onrush._errors import InvalidArgument
from onrush._tensors import Array, NativeInput, as_array, dtype_of, to_native

if TYPE_CHECKING:
    from onrush._native import Port

# Where ONNX's name for a type differs from numpy's by more than underscores.
_ONNX_TYPES = {"float32": "float", "float64": "double", "float8_e8m0fnu": "float8e8m0"}


@dataclass
class Value:
    name: str
    #: By role: `elements`, `shapes`, `present`, or `tensor` for one that bears the value's own name.
    ports: dict[str, Port] = field(default_factory=dict)

    @property
    def type(self) -> str:
        content = self.ports.get("tensor") or self.ports.get("elements")
        dtype = content["dtype"] if content else "undefined"
        text = f"tensor({_ONNX_TYPES.get(dtype, dtype.replace('_', '').replace('e2m1fn', 'e2m1'))})"
        text = f"seq({text})" if "elements" in self.ports else text
        return f"optional({text})" if "present" in self.ports else text

    @property
    def shape(self) -> list[int | str | None]:
        extents = self.ports["tensor"]["shape"] if "tensor" in self.ports else []
        return [low if low == high else name for low, high, name in extents]

    @property
    def has_default(self) -> bool:
        return all(port["has_default"] for port in self.ports.values())

    def encode(self, value: Any) -> list[NativeInput]:
        if value is None and "present" in self.ports:
            shapes = {role: [low for low, _, _ in port["shape"]] for role, port in self.ports.items()}
            arrays = {role: np.zeros(shapes[role], dtype_of(port["dtype"])) for role, port in self.ports.items()}
        elif "elements" in self.ports:
            arrays = self._join(value)
        else:
            return [to_native(self.name, as_array(self.name, value, self.ports["tensor"]["dtype"]))]
        return [to_native(self.ports[role]["name"], array) for role, array in arrays.items()]

    def _join(self, sequence: Any) -> dict[str, Array]:
        dtype, rank = self.ports["elements"]["dtype"], self.ports["shapes"]["shape"][1][0]
        if not isinstance(sequence, list | tuple):
            raise InvalidArgument(f"input {self.name!r} is a sequence, so it takes a list of arrays")
        members = [as_array(self.name, member, dtype) for member in sequence]
        if any(member.dtype.name != dtype or member.ndim != rank for member in members):
            raise InvalidArgument(f"each array of input {self.name!r} must have dtype {dtype} and rank {rank}")
        return {
            "elements": np.concatenate([member.ravel() for member in members] or [np.zeros(0, dtype_of(dtype))]),
            "shapes": np.array([member.shape for member in members], np.int64).reshape(len(members), rank),
        }

    def decode(self, outputs: Mapping[str, tuple[list[int], Any]]) -> Array | list[Array] | None:
        if "present" in self.ports and not self._array("present", outputs):
            return None
        if "tensor" in self.ports:
            return self._array("tensor", outputs)
        elements, shapes = self._array("elements", outputs), self._array("shapes", outputs)
        members = np.split(elements, np.cumsum(np.abs(shapes).prod(axis=1)))
        # The row of a member whose rank is lower than the highest ends in -1s.
        return [member.reshape(shape[shape >= 0]) for member, shape in zip(members, shapes, strict=False)]

    def _array(self, role: str, outputs: Mapping[str, tuple[list[int], Any]]) -> Array:
        port = self.ports[role]
        shape, memory = outputs[port["name"]]
        return np.ndarray(shape, dtype_of(port["dtype"]), memory)


def group(ports: Iterable[Port]) -> list[Value]:
    values: list[Value] = []
    for port in ports:
        name, separator, role = port["name"].rpartition("#")
        if not separator or role not in ("elements", "shapes", "present"):
            name, role = port["name"], "tensor"
        if not values or values[-1].name != name or role in values[-1].ports:
            values.append(Value(name))
        values[-1].ports[role] = port
    return values
