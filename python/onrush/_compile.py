"""Compiling ahead of time, and the options that steer the compiler."""

import logging
import operator
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from onrush import _native
from onrush._errors import InvalidArgument, natural

StrPath: TypeAlias = str | PathLike[str]
Dims: TypeAlias = Mapping[str, int | tuple[int, int] | str]
States: TypeAlias = Mapping[str, str] | str | Iterable[str]


def compile(
    model: StrPath,
    output: StrPath | None = None,
    *,
    target: str | Iterable[str] = "host",
    dim: Dims | None = None,
    weights: str = "exact",
    prune: float | str | None = None,
    state: States | None = None,
    disable: str | Iterable[str] = (),
    strict: bool = False,
    tf32: bool = False,
    memory_budget: int | str | None = None,
    device_memory_budget: int | str | None = None,
    shard: str | Mapping[str, int] | None = None,
    cluster: StrPath | None = None,
    typical: Mapping[str, int] | None = None,
    emit: str | None = None,
) -> Path:
    """Compile an ONNX model to an artifact, and return the artifact's path.

    The keywords are the flags of `onrush compile`. `dim` pins or bounds dynamic dims by name, as in
    `{"batch": 1, "sequence": (1, 512)}`. `state` maps inputs to the outputs that a step carries into them.
    `target` may be a list. `shard` is text such as `"tensor=2"`, or a mapping from kinds to counts.
    Each budget is a number of bytes, or text such as `"64MiB"`.
    With `emit`, `output` is a folder that receives that stage as text.
    The error that `prune` or `weights` adds is a warning of the logger `onrush`.
    """
    if emit is not None and output is None:
        raise InvalidArgument("emit needs an output folder")
    path = Path(model).with_suffix(".rush") if output is None else Path(output)
    keywords = common_keywords(dim, weights, prune, state, disable, strict, tf32, memory_budget, device_memory_budget)
    if isinstance(shard, Mapping):
        shard = ",".join(f"{kind}={count}" for kind, count in shard.items())
    keywords |= {"targets": _listed(target), "shard": _text(shard), "cluster": cluster}
    keywords["typical"] = [(name, natural(f"typical {name!r}", size, 40)) for name, size in (typical or {}).items()]
    for loss in _native.compile(Path(model), path, emit, keywords):
        logging.getLogger("onrush").warning("%s", loss)
    return path


def common_keywords(
    dim: Dims | None,
    weights: str,
    prune: float | str | None,
    state: States | None,
    disable: str | Iterable[str],
    strict: bool,
    tf32: bool,
    memory_budget: int | str | None,
    device_memory_budget: int | str | None,
) -> dict[str, Any]:
    """What `compile` and `InferenceSession` both take, in the form of the native module's `Keywords`."""
    return {
        "targets": ["host"],
        "dims": [(name, *_bounds(name, sizes)) for name, sizes in (dim or {}).items()],
        "weights": weights,
        "prune": _text(prune),
        "states": _pairs(state or {}),
        "disable": _listed(disable),
        "strict": strict,
        "tf32": tf32,
        "memory_budget": _text(memory_budget),
        "device_memory_budget": _text(device_memory_budget),
        "shard": None,
        "cluster": None,
        "typical": [],
    }


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _listed(texts: str | Iterable[str]) -> list[str]:
    """A flag that may be repeated is a keyword that takes one text or several."""
    return [texts] if isinstance(texts, str) else list(texts)


def _pairs(states: States) -> list[tuple[str, str]]:
    if isinstance(states, Mapping):
        return list(states.items())
    texts = _listed(states)
    if not all(isinstance(text, str) and "=" in text for text in texts):
        raise InvalidArgument(f"state must map inputs to outputs, or list them as 'INPUT=OUTPUT', and is {states!r}")
    return [(text.partition("=")[0], text.partition("=")[2]) for text in texts]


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
