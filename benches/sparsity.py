"""Measure what sparsity gains, and print the tables of docs/sparsity.md.

    python sparsity.py sweep [--plot docs/sparsity.svg]    a perceptron from 0 to 95% zeros, against --disable sparsity
    python sparsity.py zoo                                 bert-sparse80 and gpt2-sparse80

`make bench` builds what this needs. Keep the machine otherwise idle.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx
from accept import compare
from engines import alternate, ratio
from race import BIN, ZOO, Race, header, milliseconds, row, run

PERCENTS = (0, 20, 40, 50, 60, 70, 75, 80, 85, 90, 95)
# Each curve's rows, and whether the compiler is told them.
CURVES = {"1 row": (1, False), "4 rows": (4, False), "128 rows": (128, False), "128 rows, pinned": (128, True)}
WIDTH, HIDDEN = 768, 3072
BURST_SECONDS = 0.04

# The speed-up at each share of zeros.
Curves = dict[str, list[float]]


def perceptron(path: Path, percent: int) -> None:
    """A layer of BERT's size. Its weights fit the last-level cache, which is where sparse ones gain least."""
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
        perceptron (float[rows, {WIDTH}] x) => (float[rows, {WIDTH}] y) {{
            wide = MatMul(x, up)
            hidden = Relu(wide)
            y = MatMul(hidden, down)
        }}""")
    rng = np.random.default_rng(0)
    for name, shape in {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}.items():
        weight = rng.standard_normal(shape, np.float32) * (rng.random(shape) >= percent / 100)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path)


def speed_up(race: Race, model: Path, rows: int, is_pinned: bool) -> tuple[float, bool]:
    """Over --disable sparsity, and whether a weight is stored sparse. If none is, both artifacts hold the same code."""
    dense, default = artifacts = [model.with_suffix(f".{is_pinned}.{name}.rush") for name in ("dense", "default")]
    dims = ["--dim", f"rows={rows}"]
    if not default.exists():
        for artifact, flags in ((dense, ["--disable", "sparsity"]), (default, [])):
            run(BIN / "onrush", "compile", model, "-o", artifact, *flags, *(dims if is_pinned else []))

    def seconds(artifact: Path, runs: int) -> float:
        flags = ["--threads", str(race.threads), "--runs", str(runs), "--json", *([] if is_pinned else dims)]
        return float(json.loads(run(BIN / "onrush", "bench", artifact, *flags))["median_ms"]) / 1e3

    runs = max(5, round(BURST_SECONDS / seconds(dense, 5)))
    pairs = [[seconds(artifact, runs) for artifact in artifacts] for _ in range(race.rounds)]
    notes = json.loads(run(BIN / "onrush", "inspect", default, "--json"))["sparsity"]
    return statistics.median(slow / fast for slow, fast in pairs), any(note["choice"] == "sparse" for note in notes)


def sweep(race: Race) -> Curves:
    curves: Curves = {name: [] for name in CURVES}
    header("zeros", *CURVES)
    for percent in PERCENTS:
        with tempfile.TemporaryDirectory(dir=race.folder) as folder:
            model = Path(folder) / "model.onnx"
            perceptron(model, percent)
            found = [speed_up(race, model, rows, is_pinned) for rows, is_pinned in CURVES.values()]
        for curve, (gain, _) in zip(curves.values(), found, strict=True):
            curve.append(gain)
        row(f"{percent}%", *(f"{gain:.2f}" if is_sparse else f"({gain:.2f})" for gain, is_sparse in found))
    print("\nIn brackets the weights stay dense, so the code is the same and the figure is noise.")
    return curves


def plot(curves: Curves, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "onrush"})
    figure, axes = pyplot.subplots(figsize=(6.4, 3.4), layout="constrained")
    for name, curve in curves.items():
        axes.plot(PERCENTS, curve, marker=".", label=name)
    axes.set(xlabel="zeros, %", ylabel="speed-up over --disable sparsity", ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def zoo(race: Race) -> None:
    header("model", "error", "artifact / dense", "ms", "dense, ms", "speed-up over dense", "over the faster peer")
    for name in ("bert", "gpt2"):
        pruned = f"{name}-sparse80"
        error = max(compare(race.artifact(pruned), case)[0] for case in (ZOO / pruned).glob("*.in.npz"))
        size = race.artifact(pruned).stat().st_size / race.artifact(name).stat().st_size
        times = alternate({case: race.engine(case) for case in (pruned, name)}, race.rounds)
        medians = (milliseconds(statistics.median(found)) for found in times.values())
        speed_ups = ratio(times[name], times[pruned]), race.against_peers(pruned)[1]
        row(pruned, f"{error:.0e}", f"{size:.2f}", *medians, *(f"{speed_up:.2f}" for speed_up in speed_ups))


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure what sparsity gains.")
    parser.add_argument("table", choices=("sweep", "zoo"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--plot", type=Path, help="where to write the sweep as an SVG")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        race = Race(args.threads, args.rounds, Path(folder))
        if args.table == "zoo":
            return zoo(race)
        curves = sweep(race)
        if args.plot:
            plot(curves, args.plot)


if __name__ == "__main__":
    main()
