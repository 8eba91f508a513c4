"""What the tests of devices share."""

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONRUSH_CACHE_DIR", str(tmp_path / "cache"))
