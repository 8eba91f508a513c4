"""Whatever goes wrong on any rank ends the whole job, says why once, and leaves no output behind."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from launch import finish, mpirun, sharded, start
from tiny_models import parse, program

WORDS, WIDTH = 50, 128
TEXT = f"""g (int64[batch, length] ids) => (float[batch, length, {WIDTH}] y) {{
    x = Gather(words, ids)   a = MatMul(x, up)   b = Relu(a)   y = MatMul(b, down) }}"""
IDS = np.arange(12).reshape(4, 3)


def saved(folder, seed, text=TEXT, **more):
    rng = np.random.default_rng(seed)
    shapes = {"words": (WORDS, WIDTH), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    weights = {name: rng.normal(size=shape).astype("f") for name, shape in shapes.items()}
    onnx.save(parse(text, **weights, **more), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("model"), 0)


@pytest.fixture(scope="module")
def pair(model):
    return sharded(model, "tensor=2")


@pytest.fixture
def fails(tmp_path):
    """Runs a rank on each artifact, which must fail. Gives the one error that is printed."""

    def run(artifacts, *flags, feed=None, output="out/y.npz", before=()):
        np.savez(tmp_path / "x.npz", **(feed or {"ids": IDS}))
        (tmp_path / "out").mkdir()
        job = start(artifacts, "--inputs", tmp_path / "x.npz", "-o", tmp_path / output, *flags, before=before)
        result = finish(job)
        assert (result.returncode, result.stdout, os.listdir(tmp_path / "out")) == (1, "", []), result.stderr
        assert "ORTE_ERROR" not in result.stderr
        [error] = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
        return error

    return run


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_wrong_number_of_ranks(fails, pair, ranks):
    error = fails([pair] * ranks)
    assert f"is for 2 ranks (tensor=2), and the job has {ranks}; start it with `mpirun -n 2 onrush-mpi" in error


def test_the_other_programs_say_how_to_start_a_sharded_artifact(pair):
    result = program("onrush-run", pair)
    assert result.returncode == 1
    assert f"start it with `mpirun -n 2 onrush-mpi {pair} ...`" in result.stderr


def test_artifacts_that_are_split_differently(fails, model, pair):
    assert "ranks 0 and 1 have loaded different artifacts" in fails([pair, sharded(model, "data=2")])


def test_artifacts_that_differ_only_in_their_weights(fails, pair, tmp_path):
    other = sharded(saved(tmp_path, 1), "tensor=2")
    assert other.stat().st_size == pair.stat().st_size
    assert "ranks 0 and 1 have loaded different artifacts" in fails([pair, other])


@pytest.mark.parametrize("rank", [0, 1])
def test_a_file_that_one_rank_lacks(fails, pair, tmp_path, rank):
    artifacts = [pair, pair]
    artifacts[rank] = tmp_path / "absent.rush"
    error = fails(artifacts)
    assert "absent.rush: No such file" in error
    assert error.startswith("error: rank 1 on ") == (rank == 1)


@pytest.mark.parametrize("damage", ["truncated", "corrupted"])
def test_a_file_that_is_damaged_on_one_rank(fails, pair, tmp_path, damage):
    contents = bytearray(pair.read_bytes())
    contents[-5000] ^= 1
    (tmp_path / "copy.rush").write_bytes(contents[:-1] if damage == "truncated" else contents)
    error = fails([pair, tmp_path / "copy.rush"], "--check-weights")
    assert error.startswith("error: rank 1 on ")
    assert damage in error


def test_an_input_of_the_wrong_type(fails, pair):
    error = fails([pair] * 2, feed={"ids": IDS.astype("f")})
    assert error == "error: input 'ids' has dtype float32, but the model expects int64"


def test_an_index_that_every_rank_refuses(fails, model):
    assert "out of range" in fails([sharded(model, "tensor=4")] * 4, feed={"ids": IDS + WORDS})


LATE = f"""g (float[rows, {WIDTH}] x) => (float[rows, {WIDTH}] y) {{
    scores = MatMul(x, scale)   ids = ArgMax<axis = 1, keepdims = 0>(scores)
    picked = Gather(words, ids)   a = MatMul(picked, up)   b = Relu(a)   y = MatMul(b, down) }}"""


@pytest.mark.parametrize("shard", ["data=2", "pipeline=2"])
def test_an_index_that_another_rank_computes_in_the_middle_of_a_run(fails, tmp_path, shard):
    x = np.eye(4, WIDTH, dtype="f")
    x[-1, WORDS] = 2
    artifact = sharded(saved(tmp_path, 0, LATE, scale=np.eye(WIDTH, dtype="f") + 0.01), shard)
    assert f"index {WORDS} is out of range" in fails([artifact] * 2, feed={"x": x})


def test_an_input_that_is_too_large_for_one_rank_alone(fails, pair):
    limit = ["sh", "-c", 'if [ "$PMIX_RANK" = 1 ]; then ulimit -d 120000; fi; exec "$@"', "sh"]
    error = fails([pair] * 2, "--threads", 1, feed={"ids": np.zeros((1, 260_000), np.int64)}, before=limit)
    assert error.startswith("error: rank 1 on ")
    assert "out of memory" in error


def test_an_output_that_cannot_be_written(fails, pair):
    assert "cannot write" in fails([pair] * 2, output="out/absent/y.npz")


def test_wrong_usage(pair):
    result = mpirun(3, pair, "--max-tokens", 4)
    assert (result.returncode, result.stderr.count("error: ")) == (2, 1), result.stderr
    assert "--prompt" in result.stderr


ENDLESS = f"""g (float[rows, {WIDTH}] x) => (float[rows, {WIDTH}] y) <int64 n = {{1000000000}}, bool always = {{1}}> {{
    a = MatMul(x, up)   b = Relu(a)   c = MatMul(b, down)
    y = Loop(n, always, c) <body = b (int64 i, bool go, float[rows, {WIDTH}] p)
            => (bool more, float[rows, {WIDTH}] q) {{
        more = Identity(go)   q = Sin(p) }}> }}"""


def running_ranks(job):
    """The process of each rank of a job, once they have all spent a fifth of a second in user mode."""
    while job.poll() is None:
        tasks = Path(f"/proc/{job.pid}/task").glob("*/children")
        children = [Path(f"/proc/{pid}") for task in tasks for pid in task.read_text().split()]
        ticks = [int((child / "stat").read_text().split()[13]) for child in children]
        if len(children) == 2 and min(ticks) >= os.sysconf("SC_CLK_TCK") // 5:
            return sorted(children, key=lambda child: b"\0PMIX_RANK=1\0" in b"\0" + (child / "environ").read_bytes())
        time.sleep(0.05)
    pytest.fail(job.stderr.read())


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_is_killed_in_a_run(tmp_path, rank):
    weights = {"up": np.ones((WIDTH, 4 * WIDTH), "f"), "down": np.ones((4 * WIDTH, WIDTH), "f")}
    onnx.save(parse(ENDLESS, **weights), tmp_path / "model.onnx")
    np.savez(tmp_path / "x.npz", x=np.ones((4, WIDTH), "f"))
    artifact = sharded(tmp_path / "model.onnx", "tensor=2")
    before = sorted(os.listdir(tmp_path))

    job = start([artifact] * 2, "--inputs", tmp_path / "x.npz", "-o", tmp_path / "y.npz", "--threads", 1)
    ranks = running_ranks(job)
    os.kill(int(ranks[rank].name), signal.SIGKILL)
    result = finish(job)
    assert result.returncode == 128 + signal.SIGKILL
    assert f"process rank {rank} with PID" in result.stderr
    assert "exited on signal 9" in result.stderr
    assert sorted(os.listdir(tmp_path)) == before
