"""Execution providers, and onnxruntime's other functions about the process."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from onrush import _native
from onrush._errors import Error, InvalidArgument, UnsupportedModel

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]]


def get_available_providers() -> list[str]:
    """CUDA is among them if the first GPU can run models. Finding that out starts its driver."""
    return [name for name in get_all_providers() if _obstacle(name, 0) is None]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect. Onrush's few warnings go to the logger `onrush`."""


def load(
    providers: Providers | None, options: ProviderOptions | None, load_on: Callable[[str | None], _native.Session]
) -> _native.Session:
    """Loads on the first provider that can run the model. A later one stands in only with a warning that says why."""
    if not providers:
        return load_on(None)
    listed = [providers] if isinstance(providers, str) else list(providers)
    if options is not None and len(options) != len(listed):
        raise InvalidArgument(f"there are {len(listed)} providers, but {len(options)} provider_options")
    reasons: list[str] = []
    for position, provider in enumerate(listed):
        name, settings = (provider, options[position] if options else {}) if isinstance(provider, str) else provider
        index = _device_id(settings) if name == CUDA else 0
        if reason := _obstacle(name, index):
            reasons.append(f"{name} is not available ({reason})")
            continue
        try:
            session = load_on(f"cuda:{index}" if name == CUDA else "cpu")
        except UnsupportedModel as error:
            if position == len(listed) - 1:
                raise
            reasons.append(f"{name} cannot run the model ({error})")
            continue
        if reasons:
            warnings.warn(f"{'; '.join(reasons)}, so the model runs on {name}", stacklevel=4)
        return session
    raise InvalidArgument(f"none of the providers can be used: {'; '.join(reasons)}")


def describe(session: _native.Session) -> dict[str, dict[str, str]]:
    """The provider that a session runs on, with its options."""
    kind, _, index = session.device().partition(":")
    return {CUDA: {"device_id": index}} if kind == "cuda" else {CPU: {}}


def _obstacle(name: str, index: int) -> str | None:
    if name not in (CPU, CUDA):
        return f"Onrush has {CUDA} and {CPU}"
    try:
        if name == CUDA:
            _native.check_gpu(index)
    except Error as error:
        return str(error)
    return None


def _device_id(settings: Mapping[Any, Any]) -> int:
    """onnxruntime takes it as a number or as text. Its other settings concern libraries that Onrush does not use."""
    text = str(settings.get("device_id", 0))
    if not text.isdecimal() or int(text) >= 2**32:
        raise InvalidArgument(f"device_id must be the number of a GPU, and is {text}")
    return int(text)
