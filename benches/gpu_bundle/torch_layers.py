"""The workloads in eager PyTorch, and their timing."""

import statistics
import time
from collections.abc import Callable

import torch
from arrays import Array
from torch import Tensor
from torch.nn import functional
from workloads import Layers, Workload

DTYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def tensor(array: Array) -> Tensor:
    dtype = torch.float16 if array.dtype == "f2" else torch.float32
    return torch.frombuffer(bytearray(array.data), dtype=dtype).reshape(array.shape)


class TorchLayers(Layers):
    def __init__(self, workload: Workload, device: str) -> None:
        super().__init__()
        self.workload, self.device, self.dtype = workload, device, DTYPES[workload.precision]
        self.weights: list[Tensor] = []

    def __call__(self, inputs: list[Tensor]) -> Tensor:
        self.count = 0
        return self.workload.model(self, *(x.to(self.dtype) for x in inputs)).to(inputs[0].dtype)

    def weight(self, *shape: int, sparse: bool = False) -> Tensor:
        if self.count == len(self.weights):
            self.weights.append(tensor(self.made_up_weight(shape, sparse)).to(self.device, self.dtype))
        else:
            self.count += 1
        return self.weights[self.count - 1]

    def linear(self, x: Tensor, inputs: int, outputs: int, sparse: bool = False) -> Tensor:
        return functional.linear(x, self.weight(outputs, inputs, sparse=sparse), self.weight(outputs))

    def conv(self, x: Tensor, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Tensor:
        filters, bias = self.weight(outputs, inputs // groups, size, size), self.weight(outputs)
        return functional.conv2d(x, filters, bias, stride, size // 2, groups=groups)

    def norm(self, x: Tensor, width: int) -> Tensor:
        return functional.layer_norm(x, (width,), self.weight(width), self.weight(width))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def attention(self, q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def split_heads(self, x: Tensor, heads: int, depth: int) -> Tensor:
        return x.unflatten(2, (heads, depth)).transpose(1, 2)

    def merge_heads(self, x: Tensor, width: int) -> Tensor:
        return x.transpose(1, 2).flatten(2)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def gelu(self, x: Tensor) -> Tensor:
        return functional.gelu(x)

    def relu(self, x: Tensor) -> Tensor:
        return functional.relu(x)

    def mean_of_pixels(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


def measure(workload: Workload, feed: dict[str, Array], ours: Array, device: str, runs: int) -> dict[str, float]:
    """PyTorch's times in milliseconds, and how far our output is from its own."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = workload.precision == "tf32"
    torch.backends.cudnn.benchmark = True
    net, on_host = TorchLayers(workload, device), [tensor(array) for array in feed.values()]
    on_device = [x.to(device) for x in on_host]

    def median_ms(run: Callable[[], object], repeats: int) -> float:
        times = []
        for _ in range(runs + 2):
            start = time.perf_counter()
            for _ in range(repeats):
                run()
            if device != "cpu":
                torch.cuda.synchronize()
            times.append((time.perf_counter() - start) * 1e3 / repeats)
        return statistics.median(times[2:])

    with torch.inference_mode():
        theirs, found = net(on_device).float(), tensor(ours).to(device).float()
        device_ms = median_ms(lambda: net(on_device), 1 if device == "cpu" else 10)
        run_ms = median_ms(lambda: net([x.to(device) for x in on_host]).cpu(), 1)
    error = (found - theirs).abs().max() / theirs.abs().max() if found.shape == theirs.shape else torch.tensor(1.0)
    return {"error": error.nan_to_num(1.0, 1.0).item(), "torch_device_ms": device_ms, "torch_run_ms": run_ms}
