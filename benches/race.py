"""Race Onrush against onnxruntime and OpenVINO, and print the tables of docs/performance.md.

    python race.py [--threads N] [--rounds N] [--table zoo|other|passes|threads] [NAME[:CASE]...]

`make bench` builds the programs, the Python package and the zoo, and then runs this. Keep the machine otherwise idle.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from engines import Engine, alternate, ratio

BIN = Path(os.environ.get("ONRUSH_BIN") or Path(__file__).parent.parent / "target/release")
ZOO = Path(os.environ.get("ONRUSH_ZOO") or "~/.cache/onrush-zoo").expanduser()
PEERS = ("onnxruntime", "openvino")

HEADLINE = ["minilm", "bert", "vit", "whisper-encoder", "resnet18", "resnet50", "mobilenet", "gpt2:prefill"]
BESIDE = ["minilm-int8", "gpt2", "smollm2", "moe"]
SUMS = ("product", "sparse", "grouped", "winograd", "attention")
PASSES = ["simplify", "layout", "fusion", "winograd"]


@dataclass
class Race:
    threads: int
    rounds: int
    folder: Path

    def artifact(self, case: str, *flags: str) -> Path:
        name = case.partition(":")[0]
        path = self.folder / f"{name}{''.join(flags)}.rush"
        if not path.exists():
            run(BIN / "onrush", "compile", ZOO / name / "model.onnx", "-o", path, *flags)
        return path

    def engine(self, case: str, *flags: str, threads: int | None = None) -> Engine:
        engine = Engine("onrush", self.artifact(case, *flags), inputs(case), threads or self.threads)
        if engine.refusal is not None:
            raise RuntimeError(f"{case}: {engine.refusal}")
        return engine

    def against_peers(self, case: str) -> tuple[dict[str, float], float]:
        """The median time of each engine that takes the model, and our speed-up over the faster peer."""
        model = ZOO / case.partition(":")[0] / "model.onnx"
        engines = {peer: Engine(peer, model, inputs(case), self.threads) for peer in PEERS}
        times = alternate({"onrush": self.engine(case), **engines}, self.rounds)
        speed_up = min(ratio(times[peer], times["onrush"]) for peer in PEERS if peer in times)
        return {engine: statistics.median(found) for engine, found in times.items()}, speed_up

    def floor(self, case: str, gflops: float, gigabytes: float) -> float:
        """The seconds that the products take at the peak rate, in direct form, or that reading their operands does."""
        profile = run(BIN / "onrush", "bench", self.artifact(case), "--inputs", inputs(case), "--profile", "--json")
        products = [k for k in json.loads(profile)["kernels"] if k["kernel"].startswith(SUMS)]
        flops, read = (sum(kernel[key] for kernel in products) for key in ("flops", "bytes"))
        return float(max(flops / gflops, read / gigabytes if flops < 4 * read else 0) / 1e9)


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def inputs(case: str) -> Path:
    name, _, which = case.partition(":")
    return ZOO / name / f"{which or 'bench'}.in.npz"


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")


def milliseconds(seconds: float | None) -> str:
    return "refused" if seconds is None else f"{seconds * 1e3:.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"


def zoo(race: Race, cases: list[str]) -> None:
    gflops, gigabytes = map(float, run(BIN / "examples/floor", str(race.threads)).split())
    print(f"{race.threads} threads reach {gflops:.0f} GFLOP/s and read {gigabytes:.0f} GB/s.\n")
    header("model", "Onrush, ms", "onnxruntime, ms", "OpenVINO, ms", "speed-up", "floor / Onrush")
    speed_ups = {}
    for case in cases or HEADLINE + BESIDE:
        times, speed_ups[case] = race.against_peers(case)
        cells = [milliseconds(times.get(engine)) for engine in ("onrush", *PEERS)]
        row(case, *cells, f"{speed_ups[case]:.2f}", f"{race.floor(case, gflops, gigabytes) / times['onrush']:.0%}")
    counted = cases or HEADLINE
    mean = statistics.geometric_mean(speed_ups[case] for case in counted)
    print(f"\nGeometric mean over the first {len(counted)}: {mean:.2f}")


def other(race: Race, cases: list[str]) -> None:
    """The zoo's other cases, and the models of outside.py if they have been built."""
    every = [f"{path.parent.name}:{path.name.removesuffix('.in.npz')}" for path in sorted(ZOO.glob("*/*.in.npz"))]
    raced = [case if ":" in case else f"{case}:bench" for case in HEADLINE + BESIDE]
    of_zoo = {case.partition(":")[0] for case in raced}
    header("model", "Onrush, ms", "onnxruntime, ms", "OpenVINO, ms", "speed-up")
    speed_ups = []
    for case in cases or [
        c for c in every if c not in raced and (c.partition(":")[0] in of_zoo or c.endswith(":bench"))
    ]:
        times, speed_up = race.against_peers(case)
        speed_ups.append(speed_up)
        row(case.removesuffix(":bench"), *(milliseconds(times.get(e)) for e in ("onrush", *PEERS)), f"{speed_up:.2f}")
    print(f"\nGeometric mean {statistics.geometric_mean(speed_ups):.2f}, least {min(speed_ups):.2f}")


def passes(race: Race, cases: list[str]) -> None:
    """How many times longer a model takes without each pass."""
    header("model", *PASSES)
    for case in cases or ["minilm", "whisper-encoder", "resnet50", "mobilenet"]:
        engines = {name: race.engine(case, "--disable", name) for name in PASSES}
        times = alternate({"all": race.engine(case), **engines}, race.rounds)
        row(case, *(f"{ratio(times[name], times['all']):.2f}" for name in PASSES))


def threads(race: Race, cases: list[str]) -> None:
    """The gain from one thread to the chosen number, and the cost of four times too many."""
    counts = (1, race.threads, 4 * race.threads)
    header("model", f"1 thread / {counts[1]}", f"{counts[2]} threads / {counts[1]}")
    for case in cases or ["bert", "resnet50", "mobilenet"]:
        one, right, many = alternate({str(n): race.engine(case, threads=n) for n in counts}, race.rounds).values()
        row(case, f"{ratio(one, right):.2f}", f"{ratio(many, right):.2f}")


TABLES: dict[str, Callable[[Race, list[str]], None]] = {
    "zoo": zoo,
    "other": other,
    "passes": passes,
    "threads": threads,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Race Onrush against its peers.")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--table", choices=TABLES, default="zoo")
    parser.add_argument("cases", nargs="*", metavar="NAME[:CASE]")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        TABLES[args.table](Race(args.threads, args.rounds, Path(folder)), args.cases)


if __name__ == "__main__":
    main()
