"""Models that are larger than their budgets, and ways to see what a run reads."""

import re
from pathlib import Path

import numpy as np
import onnx
import onrush
import pytest
from tiny_models import parse

MIB = 1 << 20
WIDTH = 512
BOUNDS = {"rows": (1, 8)}


def matrix(seed, rows=WIDTH, columns=WIDTH):
    return np.random.default_rng(seed).normal(0, rows**-0.5, (rows, columns)).astype("f")


def layers(count, first=0):
    """`count` matrices of 1 MiB, one after another."""
    steps = " ".join(f"p{at} = MatMul(x{at}, w{at}) x{at + 1} = Tanh(p{at})" for at in range(count))
    text = f"layers (float[rows, {WIDTH}] x0) => (float[rows, {WIDTH}] x{count}) {{ {steps} }}"
    return parse(text, **{f"w{at}": matrix(first + at) for at in range(count)})


def saved(model, path):
    onnx.save(model, path)
    return path


def least_budget(model, **options):
    with pytest.raises(onrush.InvalidArgument, match="does not fit") as refusal:
        onrush.compile(model, memory_budget=1, **options)
    return int(np.ceil(float(re.search(r"works is ([\d.]+)MiB", str(refusal.value))[1]) * MIB))


def both(model, spare, **options):
    """A session with no budget, and one with `spare` bytes more than the least."""
    plain = onrush.compile(model, model.with_name("plain.rush"), **options)
    budgeted = onrush.compile(model, memory_budget=least_budget(model, **options) + spare, **options)
    return onrush.InferenceSession(plain), onrush.InferenceSession(budgeted)


def bytes_read(session, feed):
    """What the process reads from files in a run that is not the first."""

    def so_far():
        return int(Path("/proc/self/io").read_text().split()[1])

    session.run(None, feed)
    before = so_far()
    session.run(None, feed)
    return so_far() - before


def same_bits(sessions, feed):
    plain, budgeted = (session.run(None, feed) for session in sessions)
    return [it.tobytes() for it in plain] == [it.tobytes() for it in budgeted]
