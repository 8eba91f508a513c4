"""Artifacts for programs that embed the runtime, and the C API as it is installed."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onrush
import pytest
from budgeted import least_budget, matrix, saved
from tiny_models import END, PROGRAMS, decoder, parse, reference, save

ROOT = Path(__file__).parents[2]
ROWS, WIDTH = 64, 128

# Valgrind knows no AVX-512.
TARGET = "x86-64-v3" if "avx2" in Path("/proc/cpuinfo").read_text() else "host"


def probe():
    """An input with a default, and an output whose size depends on the data."""
    model = parse("""
        probe (float[n, 3] x, float[3] bias = {10, 20, 30}) => (float[n, 3] y, int64[2, found] places) {
            y = Add(x, bias)
            places = NonZero(x)
        }""")
    model.producer_name, model.model_version = "a test", 7
    onnx.helper.set_model_props(model, {"colour": "grün"})
    return model


def layers():
    steps = " ".join(f"p{at} = MatMul(x{at or ''}, w{at}) x{at + 1} = Tanh(p{at})" for at in range(5))
    text = f"layers (float[rows, {WIDTH}] x) => (float[rows, {WIDTH}] y) {{ {steps} y = Identity(x5) }}"
    return parse(text, **{f"w{at}": matrix(at, WIDTH, WIDTH) for at in range(5)})


def totals():
    """Each row of `y` is that of `x`, plus the sum of all the rows so far."""
    return parse(f"""
        totals (float[rows, {WIDTH}] x, float[before, {WIDTH}] past)
            => (float[after, {WIDTH}] all, float[rows, {WIDTH}] y) <int64[1] down = {{0}}> {{
            all = Concat<axis = 0>(past, x)
            sum = ReduceSum(all, down)
            y = Add(x, sum)
        }}""")


def speller():
    """After "a" it says "bc" and stops. After "x" it says "x" or "y" for ever."""
    a, b, c, x, y = b"abcxy"
    return decoder(follows={a: {b: 0}, b: {c: 0}, c: {END: 0}, x: {x: 0.1, y: 0}, y: {x: 0.1, y: 0}})


@pytest.fixture(scope="session")
def artifacts(tmp_path_factory):
    """The folder in which the programs run. `y.bin` is what onnxruntime makes of `x.bin` with the layers."""
    folder = tmp_path_factory.mktemp("artifacts")

    def compile(name, model, *, tight=False, **options):
        budget = least_budget(model, target=TARGET, **options) if tight else None
        onrush.compile(model, folder / f"{name}.rush", target=TARGET, memory_budget=budget, **options)

    compile("digits", ROOT / "examples/digits/digits.onnx")
    compile("probe", saved(probe(), folder / "probe.onnx"))
    compile("plain", saved(layers(), folder / "layers.onnx"))
    compile("budgeted", folder / "layers.onnx", tight=True, dim={"rows": (1, ROWS)})
    compile("stateful", saved(totals(), folder / "totals.onnx"), state={"past": "all"})
    compile("decoder", save(speller(), folder / "decoder"))
    bounds = {"batch": 1, "new": (1, 4), "past": (0, 316), "past + new": (1, 320)}
    compile("spilling", folder / "decoder/model.onnx", tight=True, dim=bounds)

    x = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype("f")
    x.tofile(folder / "x.bin")
    reference(layers())({"x": x})["y"].tofile(folder / "y.bin")
    return folder


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """It has been moved since it was installed."""
    folder = tmp_path_factory.mktemp("c")
    subprocess.run([ROOT / "scripts/install-c", PROGRAMS, folder / "installed"], check=True)
    return (folder / "installed").rename(folder / "moved")


@pytest.fixture(scope="session")
def build(prefix, tmp_path_factory):
    """Builds a program with the flags that pkg-config gives."""

    def build(source, *flags, compiler=("cc", "-std=c99"), asking=("--libs",)):
        environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
        found = subprocess.check_output(["pkg-config", "--cflags", *asking, "onrush"], env=environment, text=True)
        program = tmp_path_factory.mktemp("program") / Path(source).stem
        strict = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-Wl,-rpath,{prefix}/lib"]
        subprocess.run([*compiler, *strict, ROOT / source, *found.split(), *flags, "-o", program], check=True)
        return program

    return build
