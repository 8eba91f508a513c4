"""The operators of `ai.onnx.ml` that have no node tests."""

import pytest
from one_node import CLASSICAL, Fed, compare, f32, floats


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(norm):
    compare("Normalizer", Fed(f32([[1, -2, 3], [-4, -5, -1], [0, 0, 0]]), 0, 1), domain=CLASSICAL, norm=norm)


def test_scaler():
    compare("Scaler", Fed(floats(4, 3), 0), domain=CLASSICAL, offset=[1.0, -2.0, 0.5], scale=[2.0, 3.0, -1.0])
