#!/usr/bin/env python3
"""Checks the bundle's artifacts on this machine's GPU, then times them beside PyTorch.

The checks need Python 3.10 and an NVIDIA driver. Without PyTorch, Onrush is timed alone. Nothing stops at a failure:
all results are printed, and kept in report.json as they come. Exits with 1 if anything fails.
"""

import argparse
import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import arrays
from workloads import TOLERANCES, WORKLOADS, Sizes, Workload

HERE = Path(__file__).resolve().parent
Row = dict[str, Any]


class Failure(Exception):
    """A case has failed, and the others go on."""


def describe_gpu() -> Row:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"there is no NVIDIA driver: {error}")
    if status := cuda.cuInit(0):
        sys.exit(f"the NVIDIA driver finds no GPU that it can use: cuInit gives {status}")
    name, version, major, minor = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    cuda.cuDeviceGetName(name, len(name), 0)
    cuda.cuDriverGetVersion(ctypes.byref(version))
    cuda.cuDeviceGetAttribute(ctypes.byref(major), 75, 0)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), 76, 0)
    return {"name": name.value.decode(), "sm": major.value * 10 + minor.value, "driver": version.value}


def run(program: str, *arguments: object) -> str:
    command = [str(part) for part in (HERE / "bin" / program, *arguments)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from error
    if done.returncode:
        raise Failure(f"status {done.returncode}: {done.stderr.strip()[-1000:]}")
    return done.stdout


def check(case: Row) -> Row:
    """Runs each feed in a new process. The last also runs several times in one session, which replays a graph."""
    folder = HERE / "cases" / case["name"]
    artifact, feeds = folder / f"sm_{case['sm']}.rush", sorted(folder.glob("*.in.npz"))
    runs = [("onrush-run", feed, case["arguments"]) for feed in feeds] + [("time", feeds[-1], ["--runs", 1])]
    failures = []
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "out.npz"
        for program, feed, arguments in runs:
            try:
                run(program, artifact, "--inputs", feed, "-o", output, *arguments)
                expected = arrays.load(feed.with_name(feed.name.replace(".in.", ".out.")))
                if problem := arrays.mismatch(arrays.load(output), expected, case["tolerance"]):
                    raise Failure(problem)
            except Failure as failure:
                failures.append(f"{program}, {feed.name}: {failure}")
    return {"name": case["name"], "sm": case["sm"], "failure": "; ".join(failures)}


def find_peer(device: str) -> tuple[Any, str]:
    """A function that times PyTorch, if it works here, and words for the report."""
    try:
        import torch
        import torch_layers

        torch.ones(1, device=device).cpu()
    except Exception as error:
        return None, f"no PyTorch on {device}: {error!r}"
    return partial(torch_layers.measure, device=device), f"PyTorch {torch.__version__} on {device}"


def race(workload: Workload, sizes: Sizes, sm: int, peer: Any, runs: int) -> Row:
    row: Row = {"name": workload.name, "sizes": sizes, "sm": sm, "failure": ""}
    with tempfile.TemporaryDirectory() as scratch:
        feed, inputs, output = workload.feed(sizes), Path(scratch) / "in.npz", Path(scratch) / "out.npz"
        try:
            arrays.save(inputs, feed)
            artifact = HERE / "cases" / workload.name / f"sm_{sm}.rush"
            row |= json.loads(run("time", artifact, "--inputs", inputs, "-o", output, "--runs", runs, "--profile"))
            row["device_ms"] = sum(row["kernels_ms"].values())
            if workload.flops:
                row["tflops"] = workload.flops(**sizes) / row["device_ms"] / 1e9
            if peer:
                row |= peer(workload, feed, arrays.load(output)["y"], runs=runs)
                row["device_ratio"] = row["torch_device_ms"] / row["device_ms"]
                row["run_ratio"] = row["torch_run_ms"] / row["run_ms"]
                # Both sides have rounded.
                if row["error"] > 2 * TOLERANCES[workload.precision] and not workload.rounds_weights:
                    raise Failure("the output is not PyTorch's")
        except Exception as error:
            row["failure"] = str(error) or repr(error)
    return row


COLUMNS = {"device_ms": "kernels, ms", "tflops": "TFLOP/s", "torch_device_ms": "PyTorch, ms", "device_ratio": "ratio"}
COLUMNS |= {"run_ms": "host to host, ms", "torch_run_ms": "PyTorch, ms", "run_ratio": "ratio", "error": "difference"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases whose names match")
    parser.add_argument("--only", choices=["checks", "timings"])
    parser.add_argument("--sm", type=int, choices=[80, 90], help="only these artifacts, of all that the GPU can run")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for report.json")
    parser.add_argument("--small", action="store_true", help="time the checked sizes once, to try this script out")
    parser.add_argument("--torch-device", default="cuda")
    args = parser.parse_args()

    manifest, gpu = json.loads((HERE / "bundle.json").read_text()), describe_gpu()
    targets = [args.sm] if args.sm else [sm for sm in (80, 90) if sm <= gpu["sm"]]
    if not targets:
        sys.exit(f"{gpu['name']} is older than sm_80")
    for program in (HERE / "bin").iterdir():
        if not os.access(program, os.X_OK):
            program.chmod(0o755)
    report: Row = {"commit": manifest["commit"], "gpu": gpu, "checks": [], "timings": []}
    print(f"Onrush {manifest['commit']} on {gpu['name']} (sm_{gpu['sm']}, driver {gpu['driver']})", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)

    def keep(kind: str, row: Row) -> None:
        report[kind].append(row)
        (args.out / "report.json").write_text(json.dumps(report, indent=1))
        if row["failure"]:
            print(f"FAILED {row['name']} for sm_{row['sm']}: {row['failure']}", flush=True)

    if args.only != "timings":
        chosen = [case for case in manifest["cases"] if re.search(args.pattern, case["name"])]
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for row in pool.map(check, [case | {"sm": sm} for case in chosen for sm in targets]):
                keep("checks", row)
        print(
            f"{sum(not row['failure'] for row in report['checks'])} of {len(report['checks'])} checks pass", flush=True
        )

    if args.only != "checks":
        peer, report["peer"] = find_peer(args.torch_device)
        print(f"\nsm_{targets[-1]} beside {report['peer']}. A ratio above 1 means that Onrush is faster.\n")
        print("| workload | sizes |", " | ".join(COLUMNS.values()), "|\n" + "|---" * (len(COLUMNS) + 2) + "|")
        for workload in (workload for workload in WORKLOADS if re.search(args.pattern, workload.name)):
            for sizes in workload.checked[-1:] if args.small else workload.timed:
                row = race(workload, sizes, targets[-1], peer, 1 if args.small else 11)
                cells = [f"{row[key]:.3g}" if key in row else "" for key in COLUMNS]
                named = " ".join(f"{name}={size}" for name, size in sizes.items())
                print(f"| {workload.name} | {named} |", " | ".join(cells), "|", flush=True)
                keep("timings", row)

    rows = report["checks"] + report["timings"]
    failed = sorted({row["name"] for row in rows if row["failure"]})
    if failed or not rows:
        sys.exit(f"these failed: {', '.join(failed)}" if rows else f"no case matches {args.pattern}")


if __name__ == "__main__":
    main()
