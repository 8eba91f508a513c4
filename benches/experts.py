"""Race mixtures of experts against onnxruntime and OpenVINO, for docs/experts.md.

    python experts.py

Beside the zoo's moe, this builds its four expert blocks in the dense form, which computes every expert and masks.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from race import PEERS, ZOO, Race, header, milliseconds, row

EXPERTS, CHOSEN, WIDTH, HIDDEN, LAYERS = 8, 2, 512, 1536, 4


class DenseMixture(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router = torch.nn.Linear(WIDTH, EXPERTS, bias=False)
        shapes = [(WIDTH, HIDDEN), (WIDTH, HIDDEN), (HIDDEN, WIDTH)]
        self.experts = torch.nn.ModuleList(
            torch.nn.ModuleList(torch.nn.Linear(*shape, bias=False) for shape in shapes) for _ in range(EXPERTS)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weights, chosen = self.router(x).softmax(-1).topk(CHOSEN)
        gates = torch.zeros(x.shape[0], EXPERTS).scatter(1, chosen, weights / weights.sum(-1, keepdim=True))
        total = x
        for number, (gate, up, down) in enumerate(self.experts):
            total = total + down(torch.nn.functional.silu(gate(x)) * up(x)) * gates[:, number, None]
        return total


def build(folder: Path) -> None:
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(*(DenseMixture() for _ in range(LAYERS))).eval(), torch.randn(128, WIDTH)
    folder.mkdir(parents=True, exist_ok=True)
    for case, rows in {"bench": x, "single": x[:1]}.items():
        np.savez(folder / f"{case}.in.npz", x=rows.numpy())
        np.savez(folder / f"{case}.out.npz", y=model(rows).detach().numpy())
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "tokens"}}}
    torch.onnx.export(model, (x,), folder / "model.onnx", dynamo=False, **names)


def main() -> None:
    if not (ZOO / "moe-dense/model.onnx").exists():
        build(ZOO / "moe-dense")
    header("model", "Onrush, ms", "onnxruntime, ms", "OpenVINO, ms", "speed-up")
    with tempfile.TemporaryDirectory() as folder:
        race = Race(threads=2, rounds=9, folder=Path(folder))
        for case in ["moe:bench", "moe:single", "moe-dense:bench", "moe-dense:single"]:
            times, speed_up = race.against_peers(case)
            row(case, *(milliseconds(times.get(engine)) for engine in ("onrush", *PEERS)), f"{speed_up:.2f}")


if __name__ == "__main__":
    main()
