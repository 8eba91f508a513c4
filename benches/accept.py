"""Compile every model in the zoo folder and check it, and measure what compiling and starting cost.

    python accept.py [--disable PASS] [--target T] [--case CASE] [--startup] [NAME...]

Each compilation runs with its heap limited to 700 MB. Exits with 1 if any output does not match.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from race import BIN, ZOO, header, inputs, row, run

HEAP_BYTES = 700_000_000
# The largest error, as a fraction of an output's largest magnitude.
TOLERANCE = 2e-4
# Quantising activations amplifies rounding, so such models are compared by direction.
LEAST_COSINE = 0.995

PEER_STARTUP = """
import os, sys, time
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime
feed, options = dict(numpy.load(sys.argv[2])), onnxruntime.SessionOptions()
options.intra_op_num_threads = 2
start = time.perf_counter()
onnxruntime.InferenceSession(sys.argv[1], options).run(None, feed)
print(time.perf_counter() - start)
"""


def timed(*command: str | Path, heap: int = resource.RLIM_INFINITY) -> float:
    start = time.perf_counter()
    limit = None if heap < 0 else lambda: resource.setrlimit(resource.RLIMIT_DATA, (heap, heap))
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, preexec_fn=limit)
    return time.perf_counter() - start


def compare(artifact: Path, case: Path) -> tuple[float, float]:
    """How far an artifact's outputs are from those that the zoo expects."""
    result = artifact.with_suffix(".npz")
    run(BIN / "onrush-run", artifact, "--inputs", case, "-o", result)
    return distances(result, Path(str(case).replace(".in.npz", ".out.npz")))


def distances(result: Path, reference: Path) -> tuple[float, float]:
    """The largest relative error and the least cosine similarity among the outputs in two files."""
    found, expected = np.load(result), np.load(reference)
    error, cosine = 0.0, 1.0
    for name in expected:
        a, b = found[name], expected[name]
        if a.shape != b.shape or a.dtype != b.dtype or (b.dtype.kind != "f" and (a != b).any()):
            return float("inf"), 0.0
        if b.dtype.kind == "f" and b.any():
            a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
            error = max(error, float(np.nan_to_num(np.abs(a - b).max() / np.abs(b).max(), nan=np.inf)))
            cosine = min(cosine, float(np.nan_to_num(a @ b / np.linalg.norm(a) / np.linalg.norm(b))))
    return error, cosine


def startup(name: str, artifact: Path) -> list[str]:
    """From process start to first result, against onnxruntime's session creation and first run."""
    ours, theirs = [], []
    for _ in range(5):
        theirs.append(float(run(sys.executable, "-c", PEER_STARTUP, ZOO / name / "model.onnx", inputs(name))))
        ours.append(timed(BIN / "onrush-run", artifact, "--inputs", inputs(name), "--threads", "2"))
    mine, peer = statistics.median(ours), statistics.median(theirs)
    return [f"{mine * 1e3:.0f}", f"{peer * 1e3:.0f}", f"{peer / mine:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description="Check every model in the zoo folder.")
    parser.add_argument("--disable", action="append", default=[], metavar="PASS")
    parser.add_argument("--target", default="host")
    parser.add_argument("--case", default="*", help="only these inputs, such as `short`")
    parser.add_argument("--startup", action="store_true", help="also time the first result")
    parser.add_argument("names", nargs="*", metavar="NAME")
    args = parser.parse_args()
    flags = [f"--target={args.target}", *(f"--disable={name}" for name in args.disable)]
    extra = ["first result, ms", "onnxruntime, ms", "ratio"] if args.startup else []
    header("model", "compile, s", "artifact, MB", "error", *extra)
    failed = []
    for name in args.names or sorted(path.parent.name for path in ZOO.glob("*/model.onnx")):
        with tempfile.TemporaryDirectory() as folder:
            model, artifact = ZOO / name / "model.onnx", Path(folder) / "model.rush"
            seconds = timed(BIN / "onrush", "compile", model, "-o", artifact, *flags, heap=HEAP_BYTES)
            cases = sorted((ZOO / name).glob(f"{args.case}.in.npz")) or sys.exit(f"{name} has no case {args.case}")
            errors, cosines = zip(*(compare(artifact, case) for case in cases), strict=True)
            is_quantised = name.endswith(("-int8", "-qdq", "-qoperator"))
            if min(cosines) < LEAST_COSINE if is_quantised else max(errors) > TOLERANCE:
                failed.append(name)
            verdict = f"cosine {min(cosines):.4f}" if is_quantised else f"{max(errors):.0e}"
            cells = startup(name, artifact) if args.startup else []
            row(name, f"{seconds:.1f}", f"{artifact.stat().st_size / 1e6:.0f}", verdict, *cells)
    if failed:
        sys.exit(f"these do not match: {', '.join(failed)}")


if __name__ == "__main__":
    main()
