"""ONNX's node tests pass on compiled code, except for those in `node_cases.txt`."""

import json

import node_cases
import numpy as np
import onnx
import onrush.backend
import pytest
from node_cases import cases
from tiny_models import program


@pytest.fixture(scope="module")
def results():
    return node_cases.run_all(sorted(cases()))


def test_none_crashes_or_answers_wrongly(results):
    assert {result.name: result.reason for result in results if result.status == "FAILS"} == {}
    assert sum(result.status == "passes" for result in results) >= 2000


def test_the_list_and_the_page_are_current(results):
    """After adding an operator, run `node_cases.py`."""
    assert node_cases.listing(results).splitlines() == node_cases.LIST.read_text().splitlines()
    assert node_cases.page(results).splitlines() == node_cases.PAGE.read_text().splitlines()


def test_only_axes_and_ranks_are_specialised_on(results):
    constants = {(result.operator, *constant) for result in results for constant in result.constants}
    others = {(operator, name) for operator, name, _ in constants if name not in ("axes", "axis")}
    assert all(is_integer for _, _, is_integer in constants)
    # The function body of AffineGrid has a branch on the depth in `size` whose sides differ in rank.
    assert others <= {("AffineGrid", "size")}


def test_a_sample_passes_with_dynamic_sizes(results):
    """The first and the last test of each operator."""
    passing = [result for result in results if result.status == "passes"]
    names = {name for order in (passing, passing[::-1]) for name in {r.operator: r.name for r in order}.values()}
    dynamic = node_cases.run_all(sorted(names), dynamic=True)
    assert {result.name: result.reason for result in dynamic if result.status == "FAILS"} == {}
    assert sum(result.status == "passes" for result in dynamic) >= 0.9 * len(dynamic)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("test_add", lambda x, y: x + y),
        ("test_matmul_2d", lambda a, b: a @ b),
        ("test_reduce_sum_keepdims_random", lambda x, axes: x.sum(tuple(axes), keepdims=True)),
        ("test_top_k", lambda x, k: -np.sort(-x)[:, : k[0]]),
    ],
)
def test_data_reaches_compiled_kernels(name, reference, monkeypatch, tmp_path):
    """What the backend compiles has kernels, and serves new data with the compiler taken away."""
    compiled, session = [], onrush.InferenceSession
    monkeypatch.setattr(
        onrush.backend, "InferenceSession", lambda model, **rest: compiled.append(model) or session(model, **rest)
    )
    inputs = cases()[name].data_sets[0][0]
    prepared = onrush.backend.prepare(cases()[name].model)
    prepared.run(inputs)
    monkeypatch.delattr(onrush.backend, "InferenceSession")
    rng = np.random.default_rng(1)
    fresh = [rng.normal(size=x.shape).astype(x.dtype) if x.dtype.kind == "f" else x for x in inputs]
    np.testing.assert_allclose(prepared.run(fresh)[0], reference(*fresh), 1e-5, 1e-5)

    (tmp_path / "model.onnx").write_bytes(compiled[-1])
    taken = [port.name for port in onnx.load(tmp_path / "model.onnx").graph.input]
    feed = {port.name: x for port, x in zip(cases()[name].model.graph.input, fresh, strict=True) if port.name in taken}
    np.savez(tmp_path / "in.npz", **feed)
    bench = program("onrush", "bench", tmp_path / "model.onnx", "--inputs", tmp_path / "in.npz", "--profile", "--json")
    assert json.loads(bench.stdout)["kernels"], bench.stderr
