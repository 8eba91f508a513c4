"""What the importer's tests share."""

import os
import subprocess
from pathlib import Path

import pytest

PROGRAMS = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target")) / "debug"


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("ONRUSH_CACHE_MIB", "0")


@pytest.fixture(scope="session")
def program():
    """Runs a program of the workspace, as in `program("onrush", "compile", path)`."""

    def run(name, *arguments, before=(), timeout=120, **options):
        command = [*before, PROGRAMS / name, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)

    return run
