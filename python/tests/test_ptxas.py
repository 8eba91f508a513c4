"""NVIDIA's own assembler judges the PTX of each family of kernel."""

import numpy as np
import onnx
import onrush
import pytest
from models import parse
from ptxas import TARGETS, assemble, check, faults


def every_family(folder, dtype):
    model = parse(
        f"""
        all ({dtype}[b, 16, h, w] image, {dtype}[b, 2, m, 64] q, {dtype}[b, 2, n, 64] k, float[b, n] x)
            => ({dtype}[b, 32, h, w] features, {dtype}[b, 2, m, 64] y, float[b, 2] best, int64[b, 2] where)
        <int64[1] two = {{2}}, int64 one = {{1}}> {{
            features = Conv<pads = [1, 1, 1, 1]>(image, filters)
            attended = Attention<is_causal = 1>(q, k, k)
            y = MatMul(attended, matrix)
            wave = Sin(x)
            weights = Softmax(wave)
            sums = CumSum(weights, one)
            best, where = TopK(sums, two)
        }}""",
        opset=23,
    )
    for name, shape in [("filters", (32, 16, 3, 3)), ("matrix", (64, 64))]:
        values = np.random.default_rng(0).normal(size=shape).astype({"float": "f4", "float16": "f2"}[dtype])
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize(
    ("target", "dtype", "tf32"),
    [(TARGETS[0], "float", False), (TARGETS[0], "float16", False), (TARGETS[1], "float", True)],
)
def test_every_family_assembles_without_spills(tmp_path, target, dtype, tf32):
    artifact = onrush.compile(every_family(tmp_path, dtype), target=target, tf32=tf32)
    kernels = check(artifact, target)
    assert {name.partition("_")[0] for name in kernels} >= {"product", "attention", "reduce", "ordered", "sort"}
    assert faults(kernels) == []
    assert (b"mma.sync" in artifact.read_bytes()) == (tf32 or dtype == "float16")


@pytest.mark.parametrize(
    ("target", "dtype", "options", "instruction"),
    [
        (TARGETS[0], "float16", {"prune": "2:4"}, b"mma.sp"),
        (TARGETS[1], "float16", {"prune": "2:4"}, b"mma.sp"),
        (TARGETS[0], "float16", {"prune": 0.8}, b"mma.sync"),
        (TARGETS[1], "float", {"prune": 0.8}, b"popc"),
        (TARGETS[0], "float", {"weights": "int4"}, b"fma"),
    ],
)
def test_compressed_products_assemble_without_spills(tmp_path, target, dtype, options, instruction):
    model = parse(f"layer ({dtype}[n, 256] x) => ({dtype}[n, 256] y) {{ p = MatMul(x, w) y = Gelu(p) }}", opset=23)
    values = np.random.default_rng(0).normal(size=(256, 256)).astype({"float": "f4", "float16": "f2"}[dtype])
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    artifact = onrush.compile(tmp_path / "model.onnx", target=target, **options)
    kernels = check(artifact, target)
    assert list(kernels) == ["sparse_0" if "prune" in options else "product_0"]
    assert faults(kernels) == []
    assert instruction in artifact.read_bytes()


def test_an_unresolved_symbol_is_a_fault():
    text = ".version 8.0\n.target sm_80\n.extern .func __nv_expf();\n.entry k() { call __nv_expf; ret; }"
    assert "Unresolved extern function '__nv_expf'" in faults({"map_0": assemble(text, "sm_80")})[0]
