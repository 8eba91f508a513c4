"""Models in ONNX's text syntax, and comparing them with onnxruntime."""

import numpy as np
import onrush
from one_node import peer
from onnx import parser


def parse(text, opset=21):
    """`text` is a graph, then any functions of the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return parser.parse_model(f"{header}\n{text}").SerializeToString()


def floats(*shape):
    return np.random.default_rng([7, *shape]).standard_normal(shape).astype(np.float32)


def ints(values):
    return np.array(values, np.int64)


def run(session, *values):
    return session.run(None, dict(zip((port.name for port in session.get_inputs()), values, strict=True)))


def assert_close(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-4, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def check(text, *feeds, opset=21):
    """One compiled model gives what onnxruntime does, unoptimised, for each feed: an array, or a tuple of them."""
    model = parse(text, opset)
    ours, theirs = onrush.InferenceSession(model), peer(model)
    for feed in feeds:
        values = feed if isinstance(feed, tuple) else (feed,)
        assert_close(run(ours, *values), run(theirs, *values))
