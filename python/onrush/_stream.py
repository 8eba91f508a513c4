"""Stepping a model whose state stays on the native side."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from onrush import _native
from onrush._errors import InvalidArgument

if TYPE_CHECKING:
    from onrush._ports import Value
    from onrush._tensors import NativeInput


class Stream:
    """One sequence of steps through a model, which `InferenceSession.stream` makes. It serves one thread at a time."""

    def __init__(
        self,
        native: _native.Stream,
        encode: Callable[[Mapping[str, Any]], list[NativeInput]],
        outputs: list[Value],
        states: Mapping[str, str],
    ) -> None:
        self._native, self._encode, self._outputs, self._states = native, encode, outputs, states
        ports = [port["name"] for value in outputs for port in value.ports.values()]
        self._ports = [name for name in ports if name not in states.values()]

    def step(self, input_feed: Mapping[str, Any]) -> dict[str, Any]:
        """Run the model on its states, keep their new values, and return the other outputs by name.

        Feeding a state's input sets it. A step that fails leaves every state as it was.
        """
        tensors = dict(zip(self._ports, self._native.step(self._encode(input_feed)), strict=True))
        results = [value for value in self._outputs if all(port["name"] in tensors for port in value.ports.values())]
        return {value.name: value.decode(tensors) for value in results}

    @property
    def length(self) -> int:
        """How many positions the caches hold."""
        return self._native.length()

    def reset(self) -> None:
        """Return the states to what they were before the first step."""
        self._native.reset()

    def truncate(self, length: int) -> None:
        """Forget all but the first `length` positions. Every state must be a cache that grows in place."""
        if not 0 <= length < 2**63:
            raise InvalidArgument(f"a stream cannot be truncated to {length} positions")
        self._native.truncate(length)

    def clone(self) -> Stream:
        """A stream with a copy of the states."""
        return Stream(self._native.clone(), self._encode, self._outputs, self._states)

    def state(self, name: str) -> Any:
        """A copy of the state that has this input or output."""
        tensor, output = self._native.state(name), self._states.get(name, name)
        for value in self._outputs:
            if value.name == output:
                return value.decode({output: tensor})
        raise InvalidArgument(f"state {name!r} is only a part of a sequence or an optional")
