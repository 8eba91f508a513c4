"""Makes the artifacts in `v1`, with their inputs and the outputs that onnxruntime gives.

    cargo build --workspace --bins && PYTHONPATH=tests/generation .venv/bin/python tests/format/make_artifacts.py

It keeps the files that exist. They stand for users' files, so never make one again to mend a test: mend the runtime.
"""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
from tiny_models import BEGIN, decoder, decoder_feed, empty_caches, parse, program, recurrent, reference, save

FOLDER = Path(__file__).parent / "v1"
DIGITS = Path(__file__).parents[2] / "examples/digits"
PROMPT, NEW_TOKENS = "Every stone of the old bridge", 12
RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return RANDOM.normal(0, 0.3, shape).astype(np.float32)


def control() -> onnx.ModelProto:
    """A default input, a size that data sets, a branch and a loop."""
    text = """
        control (float[n, 8] x, int64 rounds, float[8] bias) => (float[n, 8] y, int64[2, found] where)
        <bool yes = {1}, float zero = {0}> {
            z = Loop(rounds, yes, x) <body = again (int64 i, bool go, float[n, 8] a) => (bool on, float[n, 8] b) {
                on = Identity(go)   p = MatMul(a, w)   q = Add(p, bias)   b = Tanh(q)
            }>
            total = ReduceSum<keepdims = 0>(z)   up = Greater(total, zero)
            y = If(up) <then_branch = t () => (float[n, 8] s) { s = Softmax(z) },
                        else_branch = e () => (float[n, 8] m) { m = MatMul(z, w) }>
            positive = Greater(x, zero)   where = NonZero(positive)
        }"""
    return parse(text, w=floats(8, 8), bias=floats(8))


def layers() -> onnx.ModelProto:
    """A table, and two pairs of products."""
    text = """
        layers (int64[n] ids) => (float[n, 32] y) {
            x = Gather(table, ids)
            a = MatMul(x, w0)   b = Tanh(a)   c = MatMul(b, w1)
            d = MatMul(c, w2)   e = Tanh(d)   y = MatMul(e, w3)
        }"""
    weights = {f"w{n}": floats(64, 32) if n % 2 else floats(32, 64) for n in range(4)}
    return parse(text, table=floats(520, 32), **weights)


def small_decoder() -> onnx.ModelProto:
    """Without the large table that its last two nodes add to the logits."""
    model = decoder()
    del model.graph.node[-2:], model.graph.initializer[-1]
    model.graph.node[-1].output[0] = "logits"
    return model


def greedy(model: onnx.ModelProto) -> list[int]:
    run, ids = reference(model), [BEGIN, *PROMPT.encode()]
    for _ in range(NEW_TOKENS):
        ids.append(int(run(decoder_feed(np.array([ids])) | empty_caches(1))["logits"][0, -1].argmax()))
    return ids[-NEW_TOKENS:]


def make(name: str, model: onnx.ModelProto, feed: dict[str, np.ndarray] | None, flags: str, holds: str) -> None:
    """Without a feed the model generates. `holds` names the plan steps that the artifact is there to cover."""
    artifact = FOLDER / f"{name}.rush"
    if artifact.exists():
        return
    with tempfile.TemporaryDirectory() as folder:
        command = ["compile", save(model, Path(folder)), "-o", artifact, "--target", "x86-64-v2", *flags.split()]
        done = program("onrush", *command)
        if least := re.search(r"smallest budget that works is (\S+)\. ", done.stderr):
            done = program("onrush", *command[:-1], least[1])
    assert done.returncode == 0, done.stderr
    if missing := [step for step in holds.split() if step.encode() not in artifact.read_bytes()]:
        artifact.unlink()
        raise SystemExit(f"{name} lacks {missing}")
    if feed is None:
        (FOLDER / f"{name}.json").write_text(json.dumps({"prompt": PROMPT, "ids": greedy(model)}) + "\n")
    else:
        np.savez(FOLDER / f"{name}.in.npz", **feed)
        np.savez(FOLDER / f"{name}.out.npz", **reference(model)(feed))


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    ids, states = {"ids": RANDOM.integers(0, 520, 70)}, {"h": floats(1, 2, 5), "c": floats(1, 2, 5)}
    # No model fits in this, so the least budget that works takes its place.
    least = "--memory-budget 1"
    make("plain", control(), {"x": floats(5, 8), "rounds": np.array(3)}, "", "Branch Loop Read Assign Copy")
    make("stateful", recurrent(), {"x": floats(7, 2, 3)} | states, "--state h=h_next --state c=c_next", "")
    make("budgeted", layers(), ids, f"--dim n=1..128 {least}", "Load Wait Rows")
    make("decoder", small_decoder(), None, "", "State")
    bounds = "--dim batch=1 --dim new=1..64 --dim past=0..65536"
    make("spilling", small_decoder(), None, f"{bounds} {least}", "Spill Fetch")
    image, others = {"image": np.load(DIGITS / "seven.npy")}, "--target x86-64-v3 --target aarch64 --target cuda:sm_80"
    make("targets", onnx.load(DIGITS / "digits.onnx"), image, others, "")
    make("sharded", layers(), ids, "--shard tensor=2,pipeline=2", "AllReduce Messages")


if __name__ == "__main__":
    main()
