"""`--trace`, against the Trace Event Format as Perfetto reads it; and the names that `perf` shows."""

import json
import os
import re
import subprocess
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from launch import mpirun, sharded
from named_models import HOSTILE, STEERING, perceptron, succeed
from test_spill import BUDGET, LENGTH, wide_decoder
from tiny_models import PROGRAMS, program, save


def read_trace(path):
    """The complete and the asynchronous events, each with its `thread` and its `process`."""
    events = json.loads(Path(path).read_text(), parse_float=Decimal)["traceEvents"]
    names = {(it["name"], it["pid"], it["tid"]): it["args"]["name"] for it in events if it["ph"] == "M"}
    events = [it for it in events if it["ph"] != "M"]
    stacks, flights = defaultdict(list), {}
    for event in events:
        event["thread"] = names["thread_name", event["pid"], event["tid"]]
        event["process"] = names["process_name", event["pid"], 0]
        assert event["ts"] >= 0 and event["name"] and event["cat"]
        if event["ph"] == "X":
            # Perfetto drops a complete event that overlaps another on its thread without lying inside it.
            stack, end = stacks[event["pid"], event["tid"]], event["ts"] + event["dur"]
            while stack and stack[-1] <= event["ts"]:
                stack.pop()
            assert event["dur"] >= 0 and (not stack or end <= stack[-1])
            stack.append(end)
            continue
        key = (event["pid"], event["cat"], event["name"], event["id2"]["local"])
        if event["ph"] == "b":
            assert flights.setdefault(key, event) is event
        else:
            assert event["ph"] == "e" and flights.pop(key)["ts"] <= event["ts"]
    assert not flights
    return events


def counted(events, phase="X"):
    return Counter((it["cat"], it["name"]) for it in events if it["ph"] == phase)


def test_each_kernel_is_a_span_whose_tiles_lie_on_the_threads():
    succeed(program("onrush", "compile", perceptron("m.onnx", width=512)))
    succeed(
        program("onrush", "bench", "m.rush", "--dim", "rows=1024", "--runs", 5, "--threads", 2, "--trace", "t.json")
    )
    events = read_trace("t.json")
    kernels = [it for it in events if it["cat"] == "kernel"]
    assert counted(events)["run", "main"] == 3 and len(kernels) == 9
    assert kernels[0]["args"]["for"] == "/net/layer.0/MatMul, /net/layer.0/Relu, /net/layer.0/Add"
    assert kernels[0]["args"]["flops"] == pytest.approx(2 * 1024 * 512 * 512, rel=0.01)
    if len(os.sched_getaffinity(0)) > 1:
        shares = [it for it in events if it["cat"] == "tiles"]
        assert {it["thread"] for it in shares} == {"main", "onrush-1"}
        for kernel in kernels:
            inside = [it for it in shares if kernel["ts"] <= it["ts"] <= kernel["ts"] + kernel["dur"]]
            assert sum(it["args"]["tiles"] for it in inside) == kernel["args"]["tiles"]


def least_budget(*arguments):
    refusal = program("onrush", "compile", *arguments, "--memory-budget", "1MiB").stderr
    return re.search(r"smallest budget that works is (\S+)\.", refusal)[1]


def test_streamed_weights_have_loads_and_waits():
    model = [perceptron("m.onnx", layers=8, width=512), "--dim", "rows=1"]
    succeed(program("onrush", "compile", *model, "--memory-budget", least_budget(*model)))
    np.save("x.npy", np.ones((1, 512), np.float32))
    succeed(program("onrush-run", "m.rush", "--input", "x=x.npy", "--threads", 1, "--trace", "t.json"))
    events = read_trace("t.json")
    loads = [it for it in events if (it["ph"], it["name"]) == ("X", "load")]
    assert sum(it["args"]["bytes"] for it in loads) == 8 * 512 * 512 * 4 and loads[0]["args"]["for"] == "w0"
    assert counted(events)["weights", "wait"] == counted(events, "b")["weights", "load"] == len(loads)
    if len(os.sched_getaffinity(0)) > 1:
        assert {it["thread"] for it in events if it["name"].startswith("read ")} == {"onrush-reader"}


def test_a_cache_in_a_file_has_spills_and_fetches(folder):
    dims = f"--dim batch=1 --dim new=1..{LENGTH} --dim past=0..{LENGTH}".split()
    succeed(
        program("onrush", "compile", save(wide_decoder(), folder), "-o", "m.rush", "--memory-budget", BUDGET, *dims)
    )
    succeed(program("onrush-generate", "m.rush", "--prompt", "a", "--max-tokens", 4, "--trace", "t.json"))
    found = counted(read_trace("t.json"))
    assert found["run", "generate"] == 4 and found["spill", "spill"] >= 8 and found["spill", "fetch"] >= 8


@pytest.mark.parametrize(("flags", "runs"), [("-o y.npz", 1), ("--bench --runs 2", 4)])
def test_each_rank_is_a_process_with_its_collectives(folder, flags, runs):
    artifact = sharded(perceptron(folder / "m.onnx", layers=2), "pipeline=2", "--dim", "rows=1")
    np.save("x.npy", np.ones((1, 256), np.float32))
    succeed(mpirun(2, artifact, "--input", "x=x.npy", "--trace", "t.json", *flags.split()))
    events = read_trace("t.json")
    for rank, name in enumerate(["receive", "send"]):
        own = [it for it in events if it["process"].startswith(f"rank {rank} on ")]
        assert counted(own)["run", "main"] == runs and any(it["cat"] == "kernel" for it in own)
        assert counted(own, "b")["collective", name] == counted(own)["collective", f"wait for {name}"] == runs
        assert {it["args"]["bytes"] for it in own if it["name"] == name} == {256 * 4}


def test_a_failed_run_leaves_no_trace():
    succeed(program("onrush", "compile", perceptron("m.onnx", layers=1)))
    assert program("onrush-run", "m.rush", "--trace", "t.json").returncode == 1 and not Path("t.json").exists()


@pytest.mark.parametrize("command", ["onrush bench --runs 3", "onrush-run"])
def test_perf_names_the_kernels(command):
    succeed(program("onrush", "compile", perceptron("m.onnx", layers=16, width=512)))
    np.save("x.npy", np.ones((512, 512), np.float32))
    name, *arguments = command.split()
    record = ["perf", "record", "--quiet", "--no-buildid-cache", "--event", "cpu-clock:u", "--output", "perf.data"]
    shell = ["sh", "-c", 'echo $$ > pid; exec "$@"', "sh"]
    succeed(program(name, *arguments, "m.rush", "--input", "x=x.npy", before=[*record, *shell]))
    report = subprocess.run(
        ["perf", "report", "--input", "perf.data", "--stdio", "--sort", "symbol"], capture_output=True, text=True
    )
    Path(f"/tmp/perf-{Path('pid').read_text().strip()}.map").unlink()
    assert "[.] product_0 [/net/layer.0/MatMul]" in succeed(report)


def test_a_perf_map_is_written_only_on_request_and_names_stay_text():
    succeed(program("onrush", "compile", perceptron("m.onnx", mark=HOSTILE)))

    def map_after(*flags):
        process = subprocess.Popen([PROGRAMS / "onrush", "bench", "m.rush", "--runs", "1", *flags])
        assert process.wait() == 0
        path = Path(f"/tmp/perf-{process.pid}.map")
        text = path.read_text() if path.exists() else None
        path.unlink(missing_ok=True)
        return text

    assert map_after() is None
    text = map_after("--perf-map", "--trace", "t.json")
    assert re.fullmatch(r"[0-9a-f]+ [0-9a-f]+ product_0 \[/net/layer.0/MatMul</script>.*\]\n", text)
    assert not set(text + Path("t.json").read_text()) & set(STEERING)
    assert read_trace("t.json")[1]["args"]["for"].startswith(f"/net/layer.0/MatMul{HOSTILE}, ")
