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
        self, target: str, dims: list[tuple[str, int, int]], weights: str, disable: list[str], strict: bool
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

def compile(model: PathLike[str], output: PathLike[str], options: Options) -> None: ...
def emit(model: PathLike[str], stage: str, folder: PathLike[str], options: Options) -> None: ...
def load(path: PathLike[str], options: Options, threads: int) -> Session: ...
def load_bytes(bytes: bytes, options: Options, threads: int) -> Session: ...
