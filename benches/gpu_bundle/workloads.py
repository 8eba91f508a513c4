"""What the bundle times. Each model is written once, over layers that ONNX and PyTorch both provide."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from arrays import Array, made_up

#: A name in an ONNX graph, or a PyTorch tensor.
Value = Any
Sizes = dict[str, int]

#: The largest error of an output, as a fraction of its largest magnitude.
TOLERANCES = {"f32": 2e-4, "tf32": 3e-3, "f16": 1e-2, "bf16": 2e-2}


class Layers(ABC):
    """The `n`th weight that a model asks for is the same in each implementation."""

    def __init__(self) -> None:
        self.count = 0

    def made_up_weight(self, shape: tuple[int, ...], sparse: bool) -> Array:
        """Keeps the variance of activations. A sparse one has two zeros in each four, in all six ways."""
        self.count += 1
        deviation = math.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.5
        weight = made_up(1000 + self.count, shape, "f4", deviation)
        if not sparse:
            return weight
        data = bytearray(weight.data)
        for chunk in range(0, len(data), 16):
            for index in [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)][data[chunk] % 6]:
                data[chunk + 4 * index : chunk + 4 * index + 4] = bytes(4)
        return Array("f4", shape, bytes(data))

    @abstractmethod
    def linear(self, x: Value, inputs: int, outputs: int, sparse: bool = False) -> Value: ...
    @abstractmethod
    def conv(self, x: Value, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Value: ...
    @abstractmethod
    def norm(self, x: Value, width: int) -> Value: ...
    @abstractmethod
    def matmul(self, a: Value, b: Value) -> Value: ...
    @abstractmethod
    def attention(self, q: Value, k: Value, v: Value, causal: bool = False) -> Value: ...
    @abstractmethod
    def split_heads(self, x: Value, heads: int, depth: int) -> Value: ...
    @abstractmethod
    def merge_heads(self, x: Value, width: int) -> Value: ...
    @abstractmethod
    def add(self, a: Value, b: Value) -> Value: ...
    @abstractmethod
    def gelu(self, x: Value) -> Value: ...
    @abstractmethod
    def relu(self, x: Value) -> Value: ...
    @abstractmethod
    def mean_of_pixels(self, x: Value) -> Value: ...


def transformer(net: Layers, x: Value, width: int, layers: int) -> Value:
    for _ in range(layers):
        normal = net.norm(x, width)
        q, k, v = (net.split_heads(net.linear(normal, width, width), width // 64, 64) for _ in range(3))
        x = net.add(x, net.linear(net.merge_heads(net.attention(q, k, v), width), width, width))
        hidden = net.gelu(net.linear(net.norm(x, width), width, 4 * width))
        x = net.add(x, net.linear(hidden, 4 * width, width))
    return x


def cnn(net: Layers, x: Value) -> Value:
    """Residual blocks, with a depthwise and a pointwise convolution between stages."""
    x = net.relu(net.conv(x, 3, 32, 7, stride=2))
    for width in (32, 64, 96):
        x = net.relu(net.add(x, net.conv(net.relu(net.conv(x, width, width, 3)), width, width, 3)))
        x = net.relu(net.conv(net.conv(x, width, width, 3, stride=2, groups=width), width, width + 32, 1))
    return net.linear(net.mean_of_pixels(x), 128, 100)


@dataclass(frozen=True)
class Workload:
    name: str
    #: A key of `TOLERANCES`.
    precision: str
    model: Callable[..., Value]
    #: The names of dims are keys of the sizes.
    inputs: dict[str, tuple[int | str, ...]]
    #: Sizes whose expected outputs are in the bundle, and sizes that are timed.
    checked: list[Sizes]
    timed: list[Sizes]
    flops: Callable[..., int] | None = None
    #: For `onrush compile`.
    flags: list[str] = field(default_factory=list)

    @property
    def rounds_weights(self) -> bool:
        """Then PyTorch computes something else, and the expected outputs come from the CPU back end."""
        return "--weights" in self.flags or "--prune" in self.flags

    def feed(self, sizes: Sizes) -> dict[str, Array]:
        """Array files cannot hold bf16, so such a model takes and gives f32."""
        dtype = "f2" if self.precision == "f16" else "f4"
        shapes = (tuple(sizes[dim] if isinstance(dim, str) else dim for dim in dims) for dims in self.inputs.values())
        return {
            name: made_up(seed, shape, dtype)
            for seed, (name, shape) in enumerate(zip(self.inputs, shapes, strict=True))
        }


def linear(name: str, precision: str, width: int, *flags: str, sparse: bool = False) -> Workload:
    def model(net: Layers, x: Value) -> Value:
        return net.linear(x, width, width, sparse)

    checked, timed = [{"m": 1}, {"m": 19}], [{"m": 1}, {"m": 8192}]
    return Workload(name, precision, model, {"x": ("m", width)}, checked, timed, lambda m: 2 * m * width**2, [*flags])


def matmul(precision: str, *large: int) -> Workload:
    checked = [{"m": 70, "k": 99, "n": 131}, {"m": 136, "k": 256, "n": 264}]
    return Workload(
        f"matmul-{precision}",
        precision,
        lambda net, a, b: net.matmul(a, b),
        {"a": ("m", "k"), "b": ("k", "n")},
        checked,
        [dict.fromkeys("mkn", size) for size in large],
        lambda m, k, n: 2 * m * k * n,
        ["--tf32"] if precision == "tf32" else [],
    )


def attention(precision: str, depth: int, causal: bool) -> Workload:
    checked, timed = [{"h": 2, "s": 77, "t": 77}], [{"h": 16, "s": size, "t": size} for size in (512, 4096)]
    if not causal:
        checked.append({"h": 2, "s": 1, "t": 150})
        timed.append({"h": 16, "s": 1, "t": 4096})
    return Workload(
        f"attention-{precision}-{depth}" + "-causal" * causal,
        precision,
        lambda net, q, k, v: net.attention(q, k, v, causal),
        {"q": (1, "h", "s", depth), "k": (1, "h", "t", depth), "v": (1, "h", "t", depth)},
        checked,
        timed,
        lambda h, s, t: (2 if causal else 4) * h * s * t * depth,
    )


def encoder(precision: str, width: int, layers: int) -> Workload:
    model, timed = partial(transformer, width=width, layers=layers), [{"b": 1, "s": 128}, {"b": 32, "s": 128}]
    return Workload(f"transformer-{precision}", precision, model, {"x": ("b", "s", width)}, [{"b": 2, "s": 9}], timed)


def classifier(precision: str) -> Workload:
    timed = [{"b": 1, "side": 224}, {"b": 32, "side": 224}]
    return Workload(f"cnn-{precision}", precision, cnn, {"x": ("b", 3, "side", "side")}, [{"b": 2, "side": 30}], timed)


STREAMED = ["--dim", "b=1..2", "--dim", "s=1..16", "--device-memory-budget", "512KiB"]
WORKLOADS = [
    linear("linear-f16", "f16", 1792),
    linear("linear-f16-2of4", "f16", 768, sparse=True),
    linear("linear-bf16", "bf16", 512),
    linear("linear-int8", "f32", 512, "--weights", "int8"),
    linear("linear-int4", "f32", 1024, "--weights", "int4"),
    linear("linear-pruned", "f32", 512, "--prune", "0.95"),
    matmul("f16", 4096, 8192),
    matmul("tf32", 4096),
    matmul("f32", 4096),
    attention("f16", 64, causal=False),
    attention("f16", 128, causal=True),
    attention("f32", 64, causal=False),
    encoder("f16", 192, 3),
    encoder("f32", 128, 2),
    replace(encoder("f32", 64, 4), name="streamed-weights", timed=[], flags=STREAMED),
    classifier("f16"),
    classifier("f32"),
]
