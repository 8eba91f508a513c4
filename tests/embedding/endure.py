"""The Python program that `test_endurance.py` watches. That file describes the arguments and the dialogue."""

import ctypes
import gc
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onrush

CALLERS, ROWS, WIDTH = 16, 64, 128
WORK, ARTIFACT = sys.argv[1:]
X, Y = (np.fromfile(name, "f").reshape(ROWS, WIDTH) for name in ("x.bin", "y.bin"))
BYTES = Path(ARTIFACT).read_bytes()


class Heap(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def load(source, threads):
    options = onrush.SessionOptions()
    options.intra_op_num_threads = threads
    return onrush.InferenceSession(source, options)


def check(session, first, count):
    (y,) = session.run(None, {"x": X[first : first + count]})
    assert y.shape == (count, WIDTH) and np.abs(y - Y[first : first + count]).max() < 1e-4


def call(session, count):
    def calls(seed):
        rng = random.Random(seed)
        for _ in range(count - 1):
            first = rng.randrange(ROWS)
            check(session, first, rng.randint(1, ROWS - first))
        check(session, 0, ROWS)

    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(calls, range(CALLERS)))


def use_once(session):
    if WORK == "run":
        check(session, 0, 8)
    elif WORK == "step":
        stream = session.stream()
        stream.step({"x": X[:1]})
        clone = stream.clone()
        clone.step({"x": X[:1]})
        assert clone.length == 2
    else:
        assert "".join(token.text for token in session.generate("a")) == "bc"


# A model must go when its last reference does, and not wait for a collection.
gc.disable()
mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Heap
shared = load(ARTIFACT, 2) if WORK == "shared" else None
for line in sys.stdin:
    if shared:
        call(shared, int(line))
    else:
        for cycle in range(int(line)):
            use_once(load(ARTIFACT if cycle % 4 < 2 else BYTES, 1 + cycle % 2))
    *_, mapped, _, _, allocated, _, _ = mallinfo().counts
    print(allocated + mapped, flush=True)
