"""The exceptions. A file that cannot be read or written raises `OSError`, and a run too large `MemoryError`."""

import operator
from collections.abc import Sequence
from typing import Any


class Error(RuntimeError):
    """The base of Onrush's exceptions."""


class InvalidModel(Error):
    """The file is not a valid ONNX model or artifact."""


class UnsupportedModel(Error):
    """The model is valid, but needs something that Onrush or this machine lacks."""


class NeedsConstants(UnsupportedModel):
    """The values of these inputs set axes or ranks, so the model compiles only once they are constants."""

    def __init__(self, message: str, inputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs


class InvalidArgument(Error, ValueError):
    """An input or an option does not fit the model."""


def natural(name: str, value: Any, bits: int = 64) -> int:
    """An argument that the native module takes as an unsigned integer."""
    try:
        if 0 <= (number := operator.index(value)) < 2**bits:
            return number
    except TypeError:
        pass
    raise InvalidArgument(f"{name} must be an integer from 0 to 2**{bits} - 1, and is {value!r}")
