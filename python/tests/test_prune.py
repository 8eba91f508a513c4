"""`prune` against the same pruning in numpy."""

import numpy as np
import onnx
import onrush
import pytest
from models import parse


def pruned(w, how, axis):
    """The rule of docs/sparsity.md. `axis` is the one that the product sums over."""
    w = w.copy()
    if how == "2:4":
        runs = np.moveaxis(w, axis, -1).reshape(-1, 4).copy()
        np.put_along_axis(runs, np.argsort(np.abs(runs), kind="stable")[:, :2], 0, 1)
        return np.moveaxis(runs.reshape(np.moveaxis(w, axis, -1).shape), -1, axis)
    w.flat[np.argsort(np.abs(w), axis=None, kind="stable")[: round(how * w.size)]] = 0
    return w


def saved(path, text, weights):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("how", [0.0, 0.37, 0.9, "2:4"])
def test_pruning_gives_what_numpy_does_and_reports_the_error(how, tmp_path, caplog):
    rng = np.random.default_rng(0)
    # Few distinct magnitudes make ties.
    shapes = {"a": (64, 150), "b": (90, 64), "c": (70, 64, 1)}
    weights = {name: (rng.integers(-40, 40, shape) / 7).astype(np.float32) for name, shape in shapes.items()}
    weights["h"] = rng.standard_normal((64, 33)).astype(np.float16)
    text = """
        layers (float[n, 64] x) => (float[n, 150] ya, float[n, 90] yb, float[n, 70, 1] yc, float[n, 33] yh) {
            ya = MatMul(x, a)
            yb = Gemm<transB = 1>(x, b)
            last = Constant<value_ints = [2]>()
            signal = Unsqueeze(x, last)
            yc = Conv(signal, c)
            wide = Cast<to = 1>(h)
            yh = MatMul(x, wide)
        }"""
    artifact = onrush.compile(saved(tmp_path / "model.onnx", text, weights), prune=how)

    # The identity reads the weights back exactly.
    ya, yb, yc, yh = onrush.InferenceSession(artifact).run(None, {"x": np.eye(64, dtype=np.float32)})
    expected = {name: pruned(w, how, int(name in "bc")) for name, w in weights.items()}
    for name, found in {"a": ya, "b": yb.T, "c": yc.swapaxes(0, 1), "h": yh}.items():
        np.testing.assert_array_equal(found, expected[name])

    before, after = (np.concatenate([w.ravel() for w in ws.values()], dtype=float) for ws in (weights, expected))
    error = np.linalg.norm(after - before) / np.linalg.norm(before)
    assert (f"pruning changed 4 tensors by {error:.3%} in norm" if error else "pruning changed nothing") in caplog.text


def test_a_tied_embedding_is_not_pruned(tmp_path, caplog):
    table = np.random.default_rng(1).standard_normal((200, 32)).astype(np.float32)
    text = "tied (int64[n] ids) => (float[n, 200] y) { x = Gather(table, ids) \n y = MatMul(x, head) }"
    artifact = onrush.compile(saved(tmp_path / "model.onnx", text, {"table": table, "head": table.T}), prune=0.5)
    (y,) = onrush.InferenceSession(artifact).run(None, {"ids": np.arange(3)})
    np.testing.assert_allclose(y, table[:3] @ table.T, atol=1e-4)
    assert "pruning changed nothing" in caplog.text


@pytest.mark.parametrize("how", [1, -0.1, 80, "80%", "1:4", float("nan"), True])
def test_a_bad_share_is_refused(how, tmp_path):
    with pytest.raises(onrush.InvalidArgument, match=r"such as 0\.8, or 2:4"):
        onrush.compile(tmp_path / "model.onnx", prune=how)
