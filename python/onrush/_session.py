"""`InferenceSession`, and the descriptions that it gives of its model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from onrush import _native, _providers
from onrush._compile import Dims, States, StrPath, common_keywords
from onrush._errors import Error, InvalidArgument, natural
from onrush._generation import Generation, Prompt, encode
from onrush._options import RunOptions, SessionOptions
from onrush._stream import Stream


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A dynamic dim is its name, or None if it has no name."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """The descriptive fields of the ONNX file."""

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
        provider_options: _providers.ProviderOptions | None = None,
        *,
        dim: Dims | None = None,
        weights: str = "exact",
        prune: float | str | None = None,
        state: States | None = None,
        disable: str | Iterable[str] = (),
        strict: bool = False,
        tf32: bool = False,
        memory_budget: int | str | None = None,
        device_memory_budget: int | str | None = None,
        spill_dir: StrPath | None = None,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool = True,
    ) -> None:
        """Load an artifact, or compile an ONNX model into the cache and load the result.

        The keywords from `dim` to `tf32` are those of `onrush.compile`, and apply to ONNX models only. An ONNX model
        is compiled for a budget; an artifact takes one that is at least its own, and keeps more weights resident.
        `spill_dir` is the folder for a cache that does not fit in the budget.
        """
        self._options = sess_options or SessionOptions()
        dims = {**self._options._dims, **(dim or {})}
        keywords = common_keywords(
            dims, weights, prune, state, disable, strict, tf32, memory_budget, device_memory_budget
        )
        source = (
            bytes(path_or_bytes) if isinstance(path_or_bytes, bytes | bytearray | memoryview) else Path(path_or_bytes)
        )
        spill_folder = None if spill_dir is None else Path(spill_dir)
        self._load_on = partial(
            _native.load, source, keywords, spill_folder, max(self._options.intra_op_num_threads, 0)
        )
        self._load(providers, provider_options)

    def _load(self, providers: _providers.Providers | None, options: _providers.ProviderOptions | None) -> None:
        # Importing numpy starts the threads of its BLAS, which `import onrush` should not do.
        from onrush import _ports

        self._native = _providers.load(providers, options, self._load_on)
        self._inputs = {value.name: value for value in _ports.group(self._native.inputs())}
        self._absent = {name: None for name, value in self._inputs.items() if "present" in value.ports}
        self._output_ports = [port["name"] for port in self._native.outputs()]
        self._outputs = _ports.group(self._native.outputs())
        self._outputs_by_name = {value.name: value for value in self._outputs}
        self._generator: _native.Generator | None = None

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Compute the named outputs, or all of them, from arrays keyed by input name. The GIL is released meanwhile."""
        if run_options is not None and run_options.terminate:
            raise Error("the run did not start, because RunOptions.terminate is set")
        try:
            wanted = [self._outputs_by_name[name] for name in output_names] if output_names else self._outputs
        except KeyError as missing:
            raise InvalidArgument(f"the model has no output {missing}; it has {list(self._outputs_by_name)}") from None
        outputs = dict(zip(self._output_ports, self._native.run(self._encode(input_feed)), strict=True))
        return [value.decode(outputs) for value in wanted]

    def stream(self) -> Stream:
        """Begin a sequence of steps that carries the model's state. Streams share nothing but the model and threads."""
        return Stream(self._native.stream(), self._encode, self._outputs, self.get_states())

    def generate(
        self,
        prompt: Prompt,
        *,
        chat: bool = False,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Generation:
        """Continue a text, a list of token ids, or a conversation, which is a list of `{"role": ..., "content": ...}`.

        The keywords are the flags of `onrush generate`. The tokens are made as the result is iterated.
        """
        counts = {"max_tokens": max_tokens, "top_k": top_k, "seed": seed}
        max_tokens, top_k, seed = (None if value is None else natural(name, value) for name, value in counts.items())
        self._generator = generator = self._generator or self._native.generator()
        ids = encode(generator, prompt, chat)
        return Generation(generator.generate(ids, max_tokens, temperature, top_k, top_p, seed), ids)

    def _encode(self, input_feed: Mapping[str, Any]) -> list[Any]:
        inputs = []
        for name, value in {**self._absent, **input_feed}.items():
            if name not in self._inputs:
                raise InvalidArgument(f"the model has no input {name!r}; it takes {list(self._inputs)}")
            inputs += self._inputs[name].encode(value)
        return inputs

    def get_states(self) -> dict[str, str]:
        """The input of each state, with the output that a step carries into it."""
        return dict(self._native.states())

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default."""
        return [NodeArg(it.name, it.type, it.shape) for it in self._inputs.values() if not it.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [NodeArg(it.name, it.type, it.shape) for it in self._inputs.values() if it.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(it.name, it.type, it.shape) for it in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._native.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        """The one provider that runs the whole model."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return _providers.describe(self._native)

    def set_providers(
        self, providers: _providers.Providers | None = None, provider_options: _providers.ProviderOptions | None = None
    ) -> None:
        """Load the model again, on other providers. Streams and generations that have begun stay where they are."""
        self._load(providers, provider_options)

    def disable_fallback(self) -> None:
        """Has no effect, since a run never moves to another provider."""
