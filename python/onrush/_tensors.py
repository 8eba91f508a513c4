"""Prepares numpy arrays for the native module. An array is copied only if it is strided, misaligned or byte-swapped."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onrush._errors import InvalidArgument

Array: TypeAlias = NDArray[Any]
#: The input's name, the dtype's name, the shape and the bytes.
NativeInput: TypeAlias = tuple[str, str, tuple[int, ...], Array]

# ml_dtypes ignores the upper bits of these types, and kernels need them clear.
_MASKS = {"int4": 0xF, "uint4": 0xF, "float4_e2m1fn": 0xF, "int2": 0x3, "uint2": 0x3}


@cache
def dtype_of(name: str) -> np.dtype[Any]:
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


def as_array(name: str, value: Any, expected: str) -> Array:
    """Lists and numbers take the expected dtype. An array keeps its own, so that a wrong one is reported."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"input {name!r} is not an array: {error}") from None
    if array.dtype.kind in "OSUTMm":
        raise InvalidArgument(f"input {name!r} has dtype {array.dtype}, but the model expects {expected}")
    if hasattr(value, "__array__") or array.dtype.kind not in "biuf":
        return array
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype_of(expected))
    if "float" not in expected and not np.array_equal(array, converted):
        raise InvalidArgument(f"input {name!r} has values that {expected} cannot hold")
    return converted


def to_native(name: str, array: Array) -> NativeInput:
    flags, dtype = array.flags, array.dtype
    if not (flags.c_contiguous and flags.aligned and dtype.isnative):
        array = np.array(array, dtype.newbyteorder("="), order="C")
    dtype_name = _name_of(dtype)
    data = array.ravel().view(np.uint8)
    return name, dtype_name, array.shape, data & _MASKS[dtype_name] if dtype_name in _MASKS else data
