"""Execution providers, and onnxruntime's other functions about the process."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from onrush._errors import InvalidArgument

CPU = "CPUExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect, since Onrush logs nothing."""


def check(providers: Providers | None) -> None:
    """The CPU stands in for another provider only if the caller lists it too, and then with a warning."""
    listed = [providers] if isinstance(providers, str) else providers or [CPU]
    names = [provider if isinstance(provider, str) else provider[0] for provider in listed]
    if CPU not in names:
        raise InvalidArgument(f"none of the providers {names} is available; Onrush has {CPU}")
    if preferred := names[: names.index(CPU)]:
        warnings.warn(f"{', '.join(preferred)} is not available, so the model runs on {CPU}", stacklevel=3)
