"""Run the zoo under memory budgets, and print the tables of docs/offload.md.

    python offload.py [--table memory|speed|tiles|spill|huge]... [--rounds N] [NAME...]

It needs what race.py needs. The tables `spill` and `huge` are made only on request. The first takes minutes, and the
second 17 GB in the temporary folder.
Exits with 1 if a process exceeds its budget or an output does not match.
"""

import argparse
import json
import mmap
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import engines
import numpy as np
import onnx
from accept import TOLERANCE, compare
from race import BIN, ZOO, header, inputs, row, run

MIB = 1 << 20
THREADS, TOKENS = 2, 256
TEXT = ["--dim=batch_size=1", "--dim=sequence_length=1..128"]
DECODER = ["--dim=past_sequence_length=0..320"]
# The budget in MiB, and the bounds.
BUDGETS = {
    "bert": (48, TEXT),
    "resnet50": (32, ["--dim=batch=1"]),
    "moe": (48, TEXT),
    "gpt2": (96, DECODER),
    "smollm2": (96, DECODER),
}

# A child's peak starts from that of the process which it is forked from, so a small one does the forking.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(status != 0)
"""


def measured(*command: str | Path) -> tuple[float, str]:
    """The peak resident set in MiB, and the output."""
    output, _, peak = run(sys.executable, "-S", "-c", LAUNCHER, *command).rstrip().rpartition("\n")
    return int(peak) / 1024, output


def compiled(name: str, folder: Path, budgeted: bool) -> Path:
    budget, bounds = BUDGETS[name]
    path, flags = folder / f"{name}-{budgeted}.rush", [f"--memory-budget={budget}MiB"] * budgeted
    if not path.exists():
        run(BIN / "onrush", "compile", ZOO / name / "model.onnx", "-o", path, *bounds, *flags)
    return path


def memory(names: list[str], folder: Path) -> bool:
    header("model", "budget, MiB", "peak, MiB", "peak without a budget, MiB", "result")
    is_sound = True
    for name in names:
        artifacts = [compiled(name, folder, budgeted) for budgeted in (True, False)]
        if BUDGETS[name][1] == DECODER:
            prompt = json.loads((ZOO / name / "greedy.json").read_text())["prompt"]
            flags = ["--prompt", prompt, f"--max-tokens={TOKENS}", f"--threads={THREADS}", "--json"]
            peaks, outputs = zip(*(measured(BIN / "onrush-generate", it, *flags) for it in artifacts), strict=True)
            ours, plain = map(json.loads, outputs)
            matches, speeds = ours["ids"] == plain["ids"], [it["decode_tokens_per_s"] for it in (ours, plain)]
            result = f"the same {len(ours['ids'])} tokens, at {speeds[0]:.0f} a second against {speeds[1]:.0f}"
        else:
            command: list[str | Path] = ["--inputs", inputs(name), f"--threads={THREADS}", "-o"]
            results = [it.with_suffix(".npz") for it in artifacts]
            peaks = tuple(measured(BIN / "onrush-run", it, *command, it.with_suffix(".npz"))[0] for it in artifacts)
            is_same, (error, _) = (
                results[0].read_bytes() == results[1].read_bytes(),
                compare(artifacts[0], inputs(name)),
            )
            matches, result = error <= TOLERANCE, f"{'the same bits' if is_same else 'other bits'}, error {error:.0e}"
        row(name, str(BUDGETS[name][0]), f"{peaks[0]:.1f}", f"{peaks[1]:.0f}", result if matches else "DIFFERS")
        is_sound &= matches and peaks[0] <= BUDGETS[name][0]
        for artifact in artifacts:
            artifact.unlink()
    return is_sound


def seconds(work: Callable[[], object]) -> float:
    time.sleep(0.01)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def read(path: Path, size: int, flags: int) -> None:
    """Reads the end of a file, where the weights are."""
    file, buffer = os.open(path, os.O_RDONLY | flags), mmap.mmap(-1, 8 * MIB, flags=mmap.MAP_PRIVATE)
    buffer.madvise(mmap.MADV_HUGEPAGE)
    end = path.stat().st_size
    for offset in range((end - size) // MIB * MIB, end, len(buffer)):
        os.preadv(file, [buffer], offset)
    os.close(file)


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def speed(name: str, folder: Path, rounds: int) -> None:
    """A run reads each weight once, so evicting the file before it is evicting the file as it is read."""
    artifact, feed = compiled(name, folder, budgeted=True), dict(np.load(inputs(name)))
    streamed = json.loads(run(BIN / "onrush", "inspect", artifact, "--json"))["budget"]["streamed_bytes"]
    plain, budgeted = (engines.onrush(it, feed, THREADS) for it in (compiled(name, folder, budgeted=False), artifact))
    plain(), budgeted()
    compute, warm = zip(*((seconds(plain), seconds(budgeted)) for _ in range(rounds)), strict=True)

    def reading(flags: int) -> float:
        evict(artifact)
        return seconds(lambda: read(artifact, streamed, flags))

    def cold_round() -> tuple[float, float, float, float]:
        cached, direct = reading(0), reading(os.O_DIRECT)
        evict(artifact)
        return seconds(plain), cached, direct, seconds(budgeted)

    again, cached, direct, cold = zip(*(cold_round() for _ in range(rounds)), strict=True)
    times = [f"{statistics.median(it) * 1e3:.0f}" for it in (compute, warm, again, cached, direct, cold)]
    ratios = [f"{engines.ratio(list(cold), list(map(max, again, it))):.2f}" for it in (cached, direct)]
    slowdown = f"{engines.ratio(list(warm), list(compute)):.2f}"
    row(
        name,
        f"{streamed / 1e6:.0f}",
        *times[:2],
        slowdown,
        times[2],
        " / ".join(times[3:5]),
        times[5],
        " / ".join(ratios),
    )


def tiles(folder: Path, name: str = "mobilenet") -> bool:
    """From no tiling down to the smallest budget. Timing has room for all the weights, so only tiling costs time."""
    artifact, is_sound = folder / "tiled.rush", True
    command: list[str | Path] = [BIN / "onrush", "compile", ZOO / name / "model.onnx", "-o", artifact, "--dim=batch=1"]
    refusal = subprocess.run([*command, "--memory-budget=1MiB"], capture_output=True, text=True).stderr
    least = float(re.findall(r"that works is ([\d.]+)MiB", refusal)[0])
    header("budget, MiB", "activations, MiB", "peak, MiB", "ms on 1 thread", "error")
    for budget in (64, least + 3, least + 2, least):
        run(*command, f"--memory-budget={budget:.1f}MiB")
        arena = json.loads(run(BIN / "onrush", "inspect", artifact, "--json"))["budget"]["entries"][0]["arena"]
        # These budgets are below the launcher's own size, so the program reports its peak itself.
        report = json.loads(run(BIN / "onrush-run", artifact, "--inputs", inputs(name), "--json"))
        peak = report["peak_memory_bytes"] / MIB
        timing = json.loads(run(BIN / "onrush", "bench", artifact, "--threads=1", "--memory-budget=64MiB", "--json"))
        error, _ = compare(artifact, inputs(name))
        row(f"{budget:.1f}", f"{arena / MIB:.2f}", f"{peak:.1f}", f"{timing['median_ms']:.1f}", f"{error:.0e}")
        is_sound &= peak <= budget and error <= TOLERANCE
    return is_sound


def spill(folder: Path, name: str = "smollm2", budget: int = 56, length: int = 5100) -> bool:
    """The prompt is words in a random order, each of which is one token."""
    words = "the old water mill stood at edge of village and every morning a river turned its great wheel for us"
    prompt = " ".join(random.Random(0).choices(words.split(), k=length))
    flags = ["--prompt", prompt, "--max-tokens=32", f"--threads={THREADS}", "--json"]
    settings = json.loads((ZOO / name / "config.json").read_text())
    token_bytes = 2 * 4 * settings["num_hidden_layers"] * settings["num_key_value_heads"] * settings["head_dim"]
    header("budget, MiB", "cache, MiB", "peak, MiB", "prompt, tokens/s", "new tokens/s", "tokens")
    expected, is_sound = None, True
    for limit in (None, budget):
        options = [f"--dim=past_sequence_length=0..{length + 64}", *[f"--memory-budget={limit}MiB"] * bool(limit)]
        run(BIN / "onrush", "compile", ZOO / name / "model.onnx", "-o", folder / "long.rush", *options)
        peak, output = measured(BIN / "onrush-generate", folder / "long.rush", *flags)
        found = json.loads(output)
        cache = (len(found["prompt_ids"]) + len(found["ids"]) - 1) * token_bytes / MIB
        speeds = (f"{found[f'{phase}_tokens_per_s']:.1f}" for phase in ("prefill", "decode"))
        verdict = "" if expected is None else "the same" if found["ids"] == expected else "DIFFER"
        row(str(limit or "none"), f"{cache:.0f}", f"{peak:.1f}", *speeds, f"{len(found['ids'])} {verdict}".strip())
        expected = expected or found["ids"]
        is_sound &= found["ids"] == expected and peak <= (limit or peak)
    return is_sound


def huge(folder: Path, width: int = 4096, count: int = 120) -> bool:
    """A chain of products whose matrices, 8 GB in all, are rotations of one."""
    matrix = np.random.default_rng(0).normal(0, width**-0.5, (width, width)).astype(np.float32)
    x = expected = np.random.default_rng(1).normal(size=(4, width)).astype(np.float32)
    nodes, weights = [], []
    with (folder / "weights").open("wb") as file:
        for at in range(count):
            weight = onnx.TensorProto(name=f"w{at}", data_type=onnx.TensorProto.FLOAT, dims=matrix.shape)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell()}.items():
                weight.external_data.add(key=key, value=str(value))
            file.writelines([matrix[at:].data, matrix[:at].data])
            weights.append(weight)
            nodes.append(onnx.helper.make_node("MatMul", [f"x{at}", f"w{at}"], [f"p{at}"]))
            nodes.append(onnx.helper.make_node("Tanh", [f"p{at}"], [f"x{at + 1}"]))
            expected = np.tanh(np.roll(expected, at, axis=1) @ matrix)
    ports = [onnx.helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.FLOAT, x.shape) for at in (0, count)]
    graph = onnx.helper.make_graph(nodes, "huge", ports[:1], ports[1:], weights)
    model, artifact, case = folder / "huge.onnx", folder / "huge.rush", folder / "huge.in.npz"
    model.write_bytes(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)]).SerializeToString()
    )
    np.savez(case, x0=x)

    compiling, _ = measured(BIN / "onrush", "compile", model, "-o", artifact, "--memory-budget=256MiB")
    running, _ = measured(BIN / "onrush-run", artifact, "--inputs", case, "-o", folder / "huge.npz")
    error = float(np.abs(np.load(folder / "huge.npz")[f"x{count}"] - expected).max() / np.abs(expected).max())
    header("artifact, GB", "peak of compile, MiB", "budget, MiB", "peak of the run, MiB", "error")
    row(f"{artifact.stat().st_size / 1e9:.1f}", f"{compiling:.0f}", "256", f"{running:.1f}", f"{error:.0e}")
    return compiling * MIB < 2e9 and running <= 256 and error <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the zoo under memory budgets.")
    parser.add_argument("--table", action="append", choices=["memory", "speed", "tiles", "spill", "huge"])
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"among {', '.join(BUDGETS)}")
    args, is_sound = parser.parse_args(), True
    for table in args.table or ["memory", "speed", "tiles"]:
        with tempfile.TemporaryDirectory() as folder:
            if table == "speed":
                cold = ["compute, ms", "reading, plain / direct, ms", "evicted, ms", "over the larger, plain / direct"]
                header("model", "streamed, MB", "no budget, ms", "warm, ms", "ratio", *cold)
                for name in args.names or ["bert", "resnet50"]:
                    speed(name, Path(folder), args.rounds)
            elif table == "memory":
                is_sound &= memory(args.names or [*BUDGETS], Path(folder))
            else:
                others: dict[str, Callable[[Path], bool]] = {"tiles": tiles, "spill": spill, "huge": huge}
                is_sound &= others[table](Path(folder))
        print()
    sys.exit(not is_sound)


if __name__ == "__main__":
    main()
