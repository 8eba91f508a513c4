"""What the Python tests share."""

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test has a compile cache of its own, so none touches the user's."""
    monkeypatch.setenv("ONRUSH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
