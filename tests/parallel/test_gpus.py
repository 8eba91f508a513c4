"""Sharded CUDA artifacts under mpirun, on simulated GPUs and the stand-in for NCCL."""

import json
import os

import numpy as np
import onnx
import pytest
import small_models as small
from launch import finish, mpirun, outputs, sharded, start
from simulator import library, prefix
from tiny_models import PROGRAMS, decoder, parse, program, reference, save

CUDA = ["--target", "cuda:sm_80"]


def on_gpus(count):
    return {"before": prefix(), "env": {"GPU_SIM": f"devices={count}"}}


# With their sizes pinned, kernels are quick to compile.
ENCODER = small.encoder, small.encoder_feed(3, 7), ["--dim=batch=3", "--dim=length=7"]
NETWORK = small.network, small.network_feed(4, 4), ["--dim=batch=4", "--dim=height=4", "--dim=width=7"]
MIXTURE = small.mixture, small.mixture_feed(2, 5), []


@pytest.mark.parametrize(
    ("shard", "ranks", "case"),
    [
        ("tensor=2", 2, ENCODER),
        ("sequence=3", 3, ENCODER),
        ("pipeline=2", 2, NETWORK),
        ("data=3", 3, NETWORK),
        ("expert=2,data=2", 4, MIXTURE),
    ],
)
def test_results_are_those_of_the_whole_model(tmp_path, shard, ranks, case):
    (build, feed, flags), model = case, tmp_path / "model.onnx"
    onnx.save(build(), model)
    found = outputs(ranks, sharded(model, shard, *CUDA, *flags), feed, **on_gpus(ranks))
    for output, array in reference(build())(feed).items():
        np.testing.assert_allclose(found[output], array, rtol=0, atol=2e-5 * np.abs(array).max(), err_msg=output)


def test_generation_gives_the_tokens_of_one_cpu(tmp_path):
    model, asked = (
        save(decoder(), tmp_path),
        ["--prompt", "The", "--max-tokens", 12, "--top-k", 5, "--seed", 3, "--json"],
    )
    expected = program("onrush-generate", sharded(model, "data=1"), *asked)
    found = mpirun(2, sharded(model, "tensor=2", *CUDA), *asked, **on_gpus(2))
    assert found.returncode == 0, found.stderr
    assert json.loads(found.stdout)["ids"] == json.loads(expected.stdout)["ids"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """For two GPUs or two CPUs."""
    folder = tmp_path_factory.mktemp("pair")
    onnx.save(parse("g (float[4, 3] x) => (float[4, 3] y) { y = Neg(x) }"), folder / "model.onnx")
    np.savez(folder / "x.npz", x=np.ones((4, 3), "f"))
    return sharded(folder / "model.onnx", "data=2", *CUDA, "--target", "host")


@pytest.fixture
def fails(pair, tmp_path):
    """Runs the pair where only these of the simulator's libraries are installed. Gives the one error."""

    def run(*flags, devices=2, libraries=("libcuda.so", "libnccl.so"), **env):
        for name in libraries:
            (tmp_path / name).symlink_to(library())
        env |= {"LD_LIBRARY_PATH": str(tmp_path), "GPU_SIM": f"devices={devices}"}
        job = start([pair] * 2, "--inputs", pair.with_name("x.npz"), "-o", tmp_path / "y.npz", *flags, env=env)
        result = finish(job)
        assert (result.returncode, set(os.listdir(tmp_path))) == (1, set(libraries)), result.stderr
        [error] = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
        return error

    return run


def test_ranks_take_the_gpus_from_the_one_that_is_named(pair):
    arguments = ["--inputs", pair.with_name("x.npz"), "--device", "cuda:1", "--bench", "--runs", 2, "--json"]
    assert json.loads(mpirun(2, pair, *arguments, **on_gpus(3)).stdout)["device"] == "cuda:1"


def test_too_few_gpus(fails):
    error = fails("--device", "cuda", devices=1)
    assert "rank 1 on " in error and "this process sees only cuda:0; each rank needs a GPU of its own" in error


def test_a_rank_without_a_gpu_does_not_fall_back_alone(fails):
    assert "only one of ranks 0 and 1 runs on a GPU" in fails(devices=1)


def test_two_ranks_on_one_gpu(fails):
    error = fails(CUDA_VISIBLE_DEVICES="0")
    assert "NCCL cannot connect the GPUs" in error and "every rank needs a GPU of its own" in error


def test_no_nccl(fails):
    assert "libnccl.so cannot be loaded; install NCCL 2.13 or later" in fails(libraries=["libcuda.so"])


def test_nccl_under_its_versioned_name_alone(fails):
    assert "libnccl.so cannot be loaded; link that name to /" in fails(libraries=["libcuda.so", "libnccl.so.2"])


def test_the_small_program_holds_no_code_for_nccl():
    has_it = {name: b"ncclCommInitRank" in (PROGRAMS / name).read_bytes() for name in ["onrush-run", "onrush-mpi"]}
    assert has_it == {"onrush-run": False, "onrush-mpi": True}
