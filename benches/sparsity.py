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
ROWS = (1, 4, 12, 128)
WIDTH, HIDDEN = 768, 3072
BURST_SECONDS = 0.04

# For each number of rows, the speed-up at each share of zeros.
Curves = dict[int, list[float]]


def perceptron(path: Path) -> None:
    """A layer of BERT's size. Its weights fit the last-level cache, which is where sparse ones gain least."""
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
        perceptron (float[rows, {WIDTH}] x) => (float[rows, {WIDTH}] y) {{
            wide = MatMul(x, up)
            hidden = Relu(wide)
            y = MatMul(hidden, down)
        }}""")
    rng = np.random.default_rng(0)
    for name, shape in {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
    onnx.save(model, path)


def seconds(artifact: Path, rows: int, threads: int, runs: int) -> float:
    flags = f"--dim rows={rows} --threads {threads} --runs {runs} --json".split()
    return float(json.loads(run(BIN / "onrush", "bench", artifact, *flags))["median_ms"]) / 1e3


def sweep(race: Race) -> Curves:
    model, sparse, dense = (race.folder / name for name in ("model.onnx", "sparse.rush", "dense.rush"))
    perceptron(model)
    curves: Curves = {rows: [] for rows in ROWS}
    header("zeros", "stored", "size", *(f"{rows} row{'s' * (rows > 1)}" for rows in ROWS))
    for percent in PERCENTS:
        for artifact, flags in ((sparse, ()), (dense, ("--disable", "sparsity"))):
            run(BIN / "onrush", "compile", model, "-o", artifact, "--prune", str(percent / 100), *flags)
        for rows, curve in curves.items():
            runs = max(5, round(BURST_SECONDS / seconds(dense, rows, race.threads, 5)))
            pairs = [[seconds(each, rows, race.threads, runs) for each in (dense, sparse)] for _ in range(race.rounds)]
            curve.append(statistics.median(slow / fast for slow, fast in pairs))
        notes = json.loads(run(BIN / "onrush", "inspect", sparse, "--json"))["sparsity"]
        stored = ", ".join(sorted({note["choice"] for note in notes})) or "dense"
        size = sparse.stat().st_size / dense.stat().st_size
        row(f"{percent}%", stored, f"{size:.2f}", *(f"{curve[-1]:.2f}" for curve in curves.values()))
    print(f"\nThe least speed-up is {min(min(curve) for curve in curves.values()):.2f}.")
    return curves


def plot(curves: Curves, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "onrush"})
    figure, axes = pyplot.subplots(figsize=(6.4, 3.4), layout="constrained")
    for rows, curve in curves.items():
        axes.plot(PERCENTS, curve, marker=".", label=f"{rows} row{'s' * (rows > 1)}")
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
