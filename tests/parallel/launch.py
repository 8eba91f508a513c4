"""Compiles sharded artifacts, and runs them under mpirun on this machine."""

import os
import subprocess

import numpy as np
from tiny_models import PROGRAMS, program

# More ranks than cores, as root in a container, over shared memory and the loopback interface alone.
MPIRUN = ["mpirun", "--oversubscribe", "--allow-run-as-root", "--bind-to", "none"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
# mpirun otherwise gives the ranks of a failed job two seconds to die.
MPIRUN += ["--mca", "odls_base_sigkill_timeout", "0"]
ONRUSH_MPI = PROGRAMS / "onrush-mpi"


def sharded(model, shard, *flags, name=None):
    """Compiles an ONNX file with `--shard`, to an artifact beside it."""
    artifact = model.with_name(f"{name or shard}.rush")
    result = program("onrush", "compile", model, "--shard", shard, "-o", artifact, *flags)
    assert result.returncode == 0, result.stderr
    return artifact


def command(artifacts, *arguments, before=()):
    """The command that starts a rank on each artifact. `before` goes in front of each rank's program."""
    words = [str(word) for artifact in artifacts for word in [":", "-n", 1, *before, ONRUSH_MPI, artifact, *arguments]]
    return MPIRUN + words[1:]


def start(artifacts, *arguments, before=(), env=None):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    words = command(artifacts, *arguments, before=before)
    return subprocess.Popen(words, **pipes, encoding="utf-8", env=os.environ | (env or {}))


def finish(job):
    """Waits for a job. One that hangs is stopped, with its ranks, and fails the test."""
    try:
        stdout, stderr = job.communicate(timeout=120)
    except subprocess.TimeoutExpired:
        job.terminate()
        raise
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def mpirun(ranks, artifact, *arguments, **options):
    """Runs `onrush-mpi ARTIFACT ARGUMENTS...` on so many ranks."""
    return finish(start([artifact] * ranks, *arguments, **options))


def outputs(ranks, artifact, feed, *arguments, **options):
    """The outputs of a run that must succeed, by name."""
    inputs, results = artifact.with_suffix(".in.npz"), artifact.with_suffix(".out.npz")
    np.savez(inputs, **feed)
    result = mpirun(ranks, artifact, "--inputs", inputs, "-o", results, *arguments, **options)
    assert result.returncode == 0, result.stderr
    with np.load(results) as arrays:
        return dict(arrays)
