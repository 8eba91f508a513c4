"""Runs programs on the simulated GPU, and the models that the tests of devices share."""

import json
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from tiny_models import parse, program

RUN = Path(__file__).parents[1] / "gpu-sim" / "run"
ROWS, WIDTH, LAYERS = 3000, 384, 8
IDS = np.array([5, ROWS - 1, -7])


@cache
def library():
    """The path of the simulator, which is built once."""
    return subprocess.run([RUN, "--library"], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def prefix():
    """The words that put a command on the simulator."""
    return "env", f"GPU_SIM_LIBRARY={library()}", RUN


def simulate(name, *arguments, machine=""):
    """The finished process, with what the simulator has counted in `counters`."""
    with tempfile.NamedTemporaryFile() as report:
        settings = ["env", f"GPU_SIM={machine}", f"GPU_SIM_REPORT={report.name}"]
        done = program(name, *arguments, before=[*settings, *prefix()])
        done.counters = json.loads(report.read() or "{}")
    return done


def succeed(name, *arguments, machine=""):
    done = simulate(name, *arguments, machine=machine)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def tower():
    """An embedding of 4.4 MiB, under layers of 4.5 MiB in all."""
    rng = np.random.default_rng(6)
    weights = {f"w{layer}": rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype("f") for layer in range(LAYERS)}
    layers = " ".join(f"p{at} = MatMul(x{at}, w{at})  x{at + 1} = Tanh(p{at})" for at in range(LAYERS))
    text = f"tower (int64[n] ids) => (float[n, {WIDTH}] x{LAYERS}) {{ x0 = Gather(table, ids)  {layers} }}"
    return parse(text, table=rng.normal(size=(ROWS, WIDTH)).astype("f"), **weights)
