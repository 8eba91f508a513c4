"""Compiling ahead of time, and the options that steer the compiler."""

import operator
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from onrush import _native
from onrush._errors import InvalidArgument

StrPath: TypeAlias = str | PathLike[str]
Dims: TypeAlias = Mapping[str, int | tuple[int, int] | str]


def compile(
    model: StrPath,
    output: StrPath | None = None,
    *,
    target: str = "host",
    dim: Dims | None = None,
    weights: str = "exact",
    disable: str | Iterable[str] = (),
    strict: bool = False,
    emit: str | None = None,
) -> Path:
    """Compile an ONNX model to an artifact, and return the artifact's path.

    The keywords are the flags of `onrush compile`. `dim` pins or bounds dynamic dims by name, as in
    `{"batch": 1, "sequence": (1, 512)}`. With `emit`, `output` is a folder that receives that stage as text.
    """
    options = native_options(target, dim or {}, weights, disable, strict)
    if emit is None:
        path = Path(model).with_suffix(".rush") if output is None else Path(output)
        _native.compile(Path(model), path, options)
        return path
    if output is None:
        raise InvalidArgument("emit needs an output folder")
    _native.emit(Path(model), emit, Path(output), options)
    return Path(output)


def native_options(
    target: str, dims: Dims, weights: str, disable: str | Iterable[str], strict: bool
) -> _native.Options:
    bounds = [(name, *_bounds(name, sizes)) for name, sizes in dims.items()]
    return _native.Options(target, bounds, weights, [disable] if isinstance(disable, str) else list(disable), strict)


def _bounds(name: str, sizes: int | tuple[int, int] | str) -> tuple[int, int]:
    problem = f"dim {name!r} must be a size or a pair (low, high), from 0 to 2**40, and is {sizes!r}"
    try:
        if isinstance(sizes, str):
            parts = [int(part) for part in sizes.split("..")]
        else:
            parts = [operator.index(part) for part in (sizes if isinstance(sizes, tuple | list) else [sizes])]
    except (TypeError, ValueError):
        raise InvalidArgument(problem) from None
    if len(parts) not in (1, 2) or not 0 <= parts[0] <= parts[-1] <= 2**40:
        raise InvalidArgument(problem)
    return parts[0], parts[-1]
