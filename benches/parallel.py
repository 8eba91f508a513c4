"""Check sharded models against unsharded ones, time them, and print the tables of docs/parallel.md and docs/cluster.md.

    python parallel.py [--only matching|timing] [--rounds N] [NAME...]

Every rank has one thread. Keep the machine otherwise idle for the timing, which needs two cores. Exits with 1 if a
result does not match.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from accept import TOLERANCE, distances
from engines import ratio
from race import BIN, ZOO, header, inputs, milliseconds, row, run

MPIRUN = ["mpirun", "--oversubscribe", "--allow-run-as-root", "--bind-to", "none", "--mca", "oob_tcp_if_include", "lo"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]

WHOLE = "unsharded"
MATCHED = ["bert", "resnet50", "moe", "smollm2"]
SHARDS = ["tensor=2", "tensor=3", "pipeline=2", "data=2", "sequence=2", "expert=2", "tensor=2,pipeline=2"]

# For each model and batch, the plans that someone might choose by hand. A decoder is timed as it generates.
BY_HAND = {
    ("bert", 1): ["tensor=2", "sequence=2"],
    ("bert", 8): ["tensor=2", "pipeline=2", "data=2"],
    ("resnet50", 1): ["tensor=2", "pipeline=2"],
    ("resnet50", 8): ["tensor=2", "pipeline=2", "data=2"],
    ("moe", 1): ["tensor=2", "sequence=2", "expert=2"],
    ("smollm2", 1): ["tensor=2", "pipeline=2"],
}
TIMED = ["bert", "resnet50", "moe"]
LAYERS = {"bert": 12, "moe": 4, "smollm2": 30}
# A burst of runs takes about this long, after the two that warm up.
BURST_SECONDS = 0.5


def report(*command: str | Path) -> Any:
    return json.loads(run(*command, "--json"))


def compiled(name: str, shard: str, folder: Path) -> Path | None:
    """None if the model has nothing that this kind could split."""
    artifact, flags = folder / f"{shard}.rush", [] if shard == WHOLE else ["--shard", shard]
    if not artifact.exists():
        command: list[str | Path] = [BIN / "onrush", "compile", ZOO / name / "model.onnx", "-o", artifact, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0 and "nothing to split" not in done.stderr:
            sys.exit(f"{name}, {shard}: {done.stderr}")
    return artifact if artifact.exists() else None


def launcher(artifact: Path, alone: str) -> list[str | Path]:
    """What runs an artifact: `alone` if it is unsharded."""
    if artifact.stem == WHOLE:
        program, *words = alone.split()
        return [BIN / program, *words, artifact, "--threads=1"]
    ranks = np.prod([int(kind.partition("=")[2]) for kind in artifact.stem.split(",")])
    return [*MPIRUN, "-n", str(ranks), BIN / "onrush-mpi", artifact, "--threads=1"]


def greedy(name: str) -> Any:
    """A decoder's prompt and the tokens that follow it, or None."""
    path = ZOO / name / "greedy.json"
    return json.loads(path.read_text()) if path.exists() else None


def generated(name: str, artifact: Path) -> Any:
    flags = ["--prompt", greedy(name)["prompt"], f"--max-tokens={len(greedy(name)['ids'])}", "--temperature=0"]
    return report(*launcher(artifact, "onrush-generate"), *flags)


def matching(names: list[str]) -> bool:
    print("The largest error against the unsharded result, as a share of an output's largest magnitude.\n")
    header("model", *SHARDS)
    verdicts = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            cells = [match(name, shard, Path(folder)) for shard in [WHOLE, *SHARDS]][1:]
        row(name, *(cell for cell, _ in cells))
        verdicts += [matches for _, matches in cells]
    return all(verdicts)


def match(name: str, shard: str, folder: Path) -> tuple[str, bool]:
    """Runs each of the zoo's cases. The unsharded model goes first, and leaves its results in the folder."""
    if (artifact := compiled(name, shard, folder)) is None:
        return "does not apply", True
    error, cell, same_tokens = 0.0, "", True
    for case in sorted((ZOO / name).glob("*.in.npz")):
        result, reference = (folder / f"{it}.{case.name}" for it in (shard, WHOLE))
        run(*launcher(artifact, "onrush-run"), "--inputs", case, "-o", result)
        error = max(error, distances(result, reference)[0])
    if greedy(name):
        ids = generated(name, artifact)["ids"]
        same_tokens = ids == greedy(name)["ids"]
        cell = f", {'the same' if same_tokens else 'OTHER'} {len(ids)} tokens"
    artifact.unlink()
    return f"{error:.0e}{'' if error <= TOLERANCE else ' (TOO LARGE)'}{cell}", error <= TOLERANCE and same_tokens


@dataclass
class Plan:
    """One way to split a model, with its seconds in each round."""

    artifact: Path
    measured: list[float] = field(default_factory=list)
    predicted: list[float] = field(default_factory=list)
    rows: list[Any] = field(default_factory=list)


@dataclass
class Workload:
    name: str
    batch: int
    folder: Path
    plans: dict[str, Plan] = field(default_factory=dict)
    #: What auto picks when it is told the sizes, and when it is not.
    picks: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.name}, {'a token' if greedy(self.name) else f'batch {self.batch}'}"

    def sizes(self) -> list[str]:
        """Writes the inputs, and gives their sizes as flags."""
        if known := greedy(self.name):
            return [f"--typical=past_sequence_length={len(known['prompt_ids']) + len(known['ids']) // 2}"]
        feed = {name: np.concatenate([array] * self.batch) for name, array in np.load(inputs(self.name)).items()}
        np.savez(self.folder / "inputs.npz", allow_pickle=False, **feed)
        return [f"--typical={name}[{axis}]={size}" for name in feed for axis, size in enumerate(feed[name].shape)]

    def race(self, rounds: int) -> None:
        sizes, model = self.sizes(), ZOO / self.name / "model.onnx"
        choices = (report(BIN / "onrush", "inspect", model, "--shard=auto=2", *flags) for flags in (sizes, []))
        self.picks = [choice["prediction"]["shard"] for choice in choices]
        for shard in [WHOLE, *BY_HAND[self.name, self.batch], *self.picks]:
            artifact = compiled(self.name, shard, self.folder) or sys.exit(f"{shard} does not apply to {self.name}")
            self.plans[shard] = Plan(artifact)
        for plan in [*self.plans.values()] * rounds:
            prediction = report(BIN / "onrush", "inspect", plan.artifact, *sizes)["prediction"]
            plan.predicted.append(prediction["ms"] / 1e3)
            plan.rows = prediction["rows"]
            plan.measured.append(self.seconds(plan))

    def seconds(self, plan: Plan) -> float:
        if greedy(self.name):
            return float(1 / generated(self.name, plan.artifact)["decode_tokens_per_s"])
        command = launcher(plan.artifact, "onrush bench") + ["--bench"] * (plan.artifact.stem != WHOLE)
        runs = max(1, round(BURST_SECONDS / plan.predicted[-1]))
        return float(report(*command, "--inputs", self.folder / "inputs.npz", f"--runs={runs}")["median_ms"] / 1e3)

    def speed_up(self, shard: str) -> float:
        return ratio(self.plans[WHOLE].measured, self.plans[shard].measured)

    def print_plans(self) -> None:
        for shard, plan in self.plans.items():
            times = [milliseconds(statistics.median(seconds)) for seconds in (plan.measured, plan.predicted)]
            sums = max(it["collectives"].get("all_reduce", 0) for it in plan.rows)
            per_layer = divmod(sums, LAYERS[self.name]) if self.name in LAYERS and sums else None
            cells = [f"{ratio(plan.predicted, plan.measured) - 1:+.0%}", f"{self.speed_up(shard):.2f}"]
            cells += [f"{max(it['artifact_share'] for it in plan.rows):.0%}"]
            row(str(self), shard, *times, *cells, "{} a layer + {}".format(*per_layer) if per_layer else str(sums))

    def print_choice(self) -> None:
        best = max(BY_HAND[self.name, self.batch], key=self.speed_up)
        slower = [ratio(self.plans[pick].measured, self.plans[best].measured) - 1 for pick in self.picks]
        row(str(self), best, *(f"{pick} ({excess:+.0%})" for pick, excess in zip(self.picks, slower, strict=True)))


def timing(names: list[str], rounds: int) -> None:
    print(f"Medians over {rounds} alternating rounds. The speed-up is against one rank of one thread.\n")
    header("model", "plan", "ms", "predicted, ms", "error", "speed-up", "largest share of the artifact", "all-reduces")
    workloads = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for workload in (Workload(name, batch, Path(folder)) for model, batch in BY_HAND if model == name):
                workload.race(rounds)
                workload.print_plans()
                workloads.append(workload)
    print("\nWhat `auto=2` picks, and its time against the best plan by hand.\n")
    header("model", "best by hand", "auto, given the sizes", "auto, with the sizes left open")
    for workload in workloads:
        workload.print_choice()


def main() -> None:
    parser = argparse.ArgumentParser(description="Check and time sharded models.")
    parser.add_argument("--only", choices=["matching", "timing"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"by default {', '.join(TIMED)}; to match, smollm2 too"
    )
    args = parser.parse_args()
    matches = args.only == "timing" or matching(args.names or MATCHED)
    if args.only is None:
        print()
    if args.only != "matching":
        timing(args.names or TIMED, args.rounds)
    if not matches:
        sys.exit("a sharded result does not match")


if __name__ == "__main__":
    main()
