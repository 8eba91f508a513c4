"""Programs that live long: in Rust, C and Python, they must stay right and leak nothing.

Each is started as `endure WORK ARTIFACT`. For each count that it reads, it works so many times, checks the
results, and prints how many bytes of the heap are in use. The rest is seen from outside.

| WORK | each time |
|---|---|
| `shared`, `separate` | each of 16 threads runs one model on a random number of rows, with such pools |
| `run`, `step`, `generate` | loads the model, from its path and from bytes in turn, uses it so, and drops it |
"""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import onrush
import pytest
from tiny_models import PROGRAMS

SECONDS = float(os.environ.get("ONRUSH_STRESS_SECONDS", "1"))
LANGUAGES = ["rust", "c", "python"]
KIB = 1 << 10


@pytest.fixture(scope="module")
def watch(artifacts, build):
    commands = {
        "rust": [PROGRAMS / "examples/endure"],
        "c": [build("tests/embedding/endure.c", "-pthread")],
        "python": [sys.executable, Path(__file__).with_name("endure.py")],
    }

    @contextmanager
    def watch(language, *arguments, **variables):
        """Gives a function that has the program work, and tells what it then holds."""
        variables |= {"PYTHONPATH": str(Path(onrush.__file__).parents[1]), "OPENBLAS_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [*commands[language], *arguments], cwd=artifacts, env=os.environ | variables, **pipes
        ) as it:

            def work(count):
                print(count, file=it.stdin, flush=True)
                heap = it.stdout.readline()
                assert heap, "the program has failed"
                return {"heap": int(heap)} | holdings(Path(f"/proc/{it.pid}"))

            yield work
        assert it.returncode == 0

    return watch


def holdings(process):
    status = dict(re.findall(r"(\w+):\s+(\d+)", (process / "status").read_text()))
    return {
        "resident": int(status["RssAnon"]) * KIB,
        # Neighbouring mappings merge, so their number alone would not show a leak.
        "mapped": int(status["VmSize"]) * KIB,
        "mappings": len((process / "maps").read_text().splitlines()),
        "descriptors": len(list((process / "fd").iterdir())),
        "threads": int(status["Threads"]),
    }


def excess(before, after, **allowed):
    return {name: after[name] - before[name] for name in allowed if after[name] - before[name] > allowed[name]}


@pytest.mark.parametrize(
    ("language", "artifact", "pools"),
    [
        ("rust", "plain", "shared"),
        ("rust", "plain", "separate"),
        ("c", "plain", "separate"),
        ("c", "budgeted", "shared"),
        ("python", "plain", "shared"),
    ],
)
def test_sixteen_threads_get_right_results_with_flat_memory(watch, language, artifact, pools):
    with watch(language, pools, f"{artifact}.rush") as work:
        first, rounds, end = work(100), 0, time.monotonic() + SECONDS
        while rounds == 0 or time.monotonic() < end:
            last, rounds = work(100), rounds + 1
            assert not excess(first, last, heap=1024 * KIB, resident=4096 * KIB, descriptors=0)
        print(f"\n{rounds * 1600} calls: from {first} to {last}")


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(
    ("artifact", "use"),
    [("plain", "run"), ("budgeted", "run"), ("stateful", "step"), ("decoder", "generate"), ("spilling", "generate")],
)
def test_a_thousand_loads_and_drops_leak_nothing(watch, language, artifact, use):
    # The allocator's own caches would fill up meanwhile, and count as in use.
    tunables = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0"
    with watch(language, use, f"{artifact}.rush", GLIBC_TUNABLES=tunables) as work:
        before, after = work(50), work(1000)
    # A leak in every other cycle would take at least 16 KB of the heap, or 2 MB of pages.
    assert not excess(before, after, heap=15 * KIB, resident=1900 * KIB, mapped=1900 * KIB)
    # A thread that has been joined may be listed for a moment more.
    assert not excess(before, after, mappings=4, descriptors=0, threads=2)
