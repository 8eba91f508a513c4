"""Generating text, a token at a time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from onrush import _native
from onrush._errors import InvalidArgument, natural

#: Text, the messages of a conversation, or token ids.
Prompt: TypeAlias = str | Iterable[Mapping[str, str]] | Iterable[int]


@dataclass(frozen=True)
class Token:
    """A new token, and the whole characters that it completes."""

    id: int
    text: str


class Generation:
    """The tokens that follow a prompt, each made when it is asked for. `InferenceSession.generate` makes this."""

    def __init__(self, native: _native.Generation, prompt_ids: list[int]) -> None:
        self._native = native
        self.prompt_ids = prompt_ids

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Token:
        token = self._native.next()
        if token is None:
            raise StopIteration
        return Token(*token)

    @property
    def finish(self) -> str | None:
        """Why it ended: `stop`, `max_tokens` or `context`. None while there are more tokens, and after an error."""
        return self._native.finish()


def encode(generator: _native.Generator, prompt: Prompt, chat: bool) -> list[int]:
    if isinstance(prompt, str):
        return generator.encode_chat([("user", prompt)]) if chat else generator.encode(prompt)
    if isinstance(prompt, bytes | bytearray | Mapping) or not isinstance(prompt, Iterable):
        raise InvalidArgument("a prompt is a string, a list of messages, or a list of token ids")
    items: list[Any] = list(prompt)
    if not chat and not any(isinstance(item, Mapping) for item in items):
        return [natural("a token id", item, bits=32) for item in items]
    fields = ("role", "content")
    if not all(isinstance(item, Mapping) and all(isinstance(item.get(key), str) for key in fields) for item in items):
        raise InvalidArgument("each message must have the strings 'role' and 'content'")
    return generator.encode_chat([(item["role"], item["content"]) for item in items])
