"""The models of `make_cases.py` give the right answers, each from one artifact: with and without optional passes,
and on the simulated GPU."""

import make_cases
import numpy as np
import pytest
import simulator
from tiny_models import program

FLAGS = {"default": [], "plain": ["--disable", "simplify", "--disable", "fusion"], "cuda": ["--target", "cuda:sm_80"]}


@pytest.mark.parametrize("kind", FLAGS)
@pytest.mark.parametrize("builder", make_cases.CASES, ids=lambda builder: builder.__name__)
def test_case_matches(builder, kind, tmp_path):
    before = simulator.prefix() if kind == "cuda" else []
    make_cases.write_case(builder, tmp_path)
    folder, artifact, results = tmp_path / builder.__name__, tmp_path / "model.rush", tmp_path / "results.npz"
    compiled = program("onrush", "compile", folder / "model.onnx", "-o", artifact, *FLAGS[kind])
    assert compiled.returncode == 0, compiled.stderr
    feeds = sorted(folder.glob("*.in.npz"))
    assert feeds
    for feed in feeds:
        ran = program("onrush", "run", artifact, "--inputs", feed, "-o", results, before=before)
        assert ran.returncode == 0, ran.stderr
        actual, expected = np.load(results), np.load(str(feed).replace(".in.", ".out."))
        assert sorted(actual) == sorted(expected)
        for name, wanted in expected.items():
            rtol, atol = (1e-3, 1e-4) if wanted.dtype.kind == "f" else (0, 0)
            np.testing.assert_allclose(actual[name], wanted, rtol, atol, err_msg=f"{feed.name}: {name}", strict=True)
