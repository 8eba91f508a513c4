"""What tests in several folders share."""

import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def simulator():
    """The words that put a command on the GPU simulator, which is built once."""
    run = Path(__file__).parent / "gpu-sim" / "run"
    library = subprocess.run([run, "--library"], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    return ["env", f"GPU_SIM_LIBRARY={library}", run]
