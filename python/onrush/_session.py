"""`InferenceSession`, and the descriptions that it gives of its model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onrush import _native, _providers
from onrush._compile import Dims, StrPath, native_options
from onrush._errors import Error, InvalidArgument
from onrush._options import RunOptions, SessionOptions

# Where ONNX's name for a type differs from numpy's by more than underscores.
_ONNX_TYPES = {"float32": "float", "float64": "double", "float8_e8m0fnu": "float8e8m0", "float4_e2m1fn": "float4e2m1"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A dynamic dim is its name, or None if it has no name."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model that is ready to run. Any number of threads may call `run` at once."""

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: SessionOptions | None = None,
        providers: _providers.Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        dim: Dims | None = None,
        disable: str | Iterable[str] = (),
        strict: bool = False,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool = True,
    ) -> None:
        """Load an artifact, or compile an ONNX model into the cache and load the result.

        `dim`, `disable` and `strict` are those of `onrush.compile`, and apply to ONNX models only.
        """
        # Importing numpy starts the threads of its BLAS, which `import onrush` should not do.
        from onrush import _tensors

        self._tensors = _tensors
        _providers.check(providers)
        self._options = sess_options or SessionOptions()
        options = native_options("host", {**self._options._dims, **(dim or {})}, disable, strict)
        threads = max(self._options.intra_op_num_threads, 0)
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._native = _native.load_bytes(bytes(path_or_bytes), options, threads)
        else:
            self._native = _native.load(Path(path_or_bytes), options, threads)
        self._inputs = {port["name"]: port for port in self._native.inputs()}
        self._outputs = self._native.outputs()
        self._positions = {port["name"]: position for position, port in enumerate(self._outputs)}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Compute the named outputs, or all of them, from arrays keyed by input name. The GIL is released meanwhile."""
        if run_options is not None and run_options.terminate:
            raise Error("the run did not start, because RunOptions.terminate is set")
        positions = [self._position(name) for name in output_names] if output_names else range(len(self._outputs))
        inputs = [
            self._tensors.to_native(name, value, self._inputs[name]["dtype"] if name in self._inputs else None)
            for name, value in input_feed.items()
        ]
        outputs = self._native.run(inputs)
        return [self._tensors.from_native(self._outputs[at]["dtype"], *outputs[at]) for at in positions]

    def _position(self, name: str) -> int:
        if name not in self._positions:
            raise InvalidArgument(f"the model has no output {name!r}; it has {list(self._positions)}")
        return self._positions[name]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default."""
        return [_describe(port) for port in self._inputs.values() if not port["has_default"]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [_describe(port) for port in self._inputs.values() if port["has_default"]]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._native.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_providers.CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_providers.CPU: {}}

    def set_providers(
        self, providers: _providers.Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        _providers.check(providers)

    def disable_fallback(self) -> None:
        """Has no effect, since a run never moves to another provider."""


def _describe(port: "_native.Port") -> NodeArg:
    element = _ONNX_TYPES.get(port["dtype"], port["dtype"].replace("_", ""))
    return NodeArg(port["name"], f"tensor({element})", [name if size is None else size for size, name in port["shape"]])
