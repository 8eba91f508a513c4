"""What the tests of devices share."""

import pytest


@pytest.fixture(autouse=True)
def environment(tmp_path, monkeypatch, simulator):
    """A compile cache of the test's own, and a simulator that is built already."""
    monkeypatch.setenv("ONRUSH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv(*simulator[1].split("=", 1))
