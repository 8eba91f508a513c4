from collections.abc import Sequence
from os import PathLike
from typing import Any, TypedDict, final

VERSION: str

class Port(TypedDict):
    name: str
    dtype: str
    shape: list[tuple[int, int, str | None]]
    has_default: bool

class Metadata(TypedDict):
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]

@final
class Options:
    def __init__(
        self,
        target: str,
        dims: list[tuple[str, int, int]],
        weights: str,
        states: list[tuple[str, str]],
        disable: list[str],
        strict: bool,
        tf32: bool,
    ) -> None: ...

@final
class Memory:
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Session:
    def inputs(self) -> list[Port]: ...
    def outputs(self) -> list[Port]: ...
    def metadata(self) -> Metadata: ...
    def run(self, inputs: Sequence[tuple[str, str, Sequence[int], Any]]) -> list[tuple[list[int], Memory]]: ...
    def states(self) -> list[tuple[str, str]]: ...
    def stream(self) -> Stream: ...
    def generator(self) -> Generator: ...

@final
class Stream:
    def step(self, inputs: Sequence[tuple[str, str, Sequence[int], Any]]) -> list[tuple[list[int], Memory]]: ...
    def reset(self) -> None: ...
    def length(self) -> int: ...
    def truncate(self, length: int) -> None: ...
    def clone(self) -> Stream: ...
    def state(self, name: str) -> tuple[list[int], Memory]: ...

@final
class Generator:
    def encode(self, text: str) -> list[int]: ...
    def encode_chat(self, messages: list[tuple[str, str]]) -> list[int]: ...
    def generate(
        self,
        prompt: list[int],
        max_tokens: int | None,
        temperature: float | None,
        top_k: int | None,
        top_p: float | None,
        seed: int | None,
    ) -> Generation: ...

@final
class Generation:
    def next(self) -> tuple[int, str] | None: ...
    def finish(self) -> str | None: ...

def compile(model: PathLike[str], output: PathLike[str], options: Options) -> None: ...
def emit(model: PathLike[str], stage: str, folder: PathLike[str], options: Options) -> None: ...
def load(path: PathLike[str], options: Options, threads: int) -> Session: ...
def load_bytes(bytes: bytes, options: Options, threads: int) -> Session: ...
