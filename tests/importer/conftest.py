"""What the importer's tests share."""

import pytest


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("ONRUSH_CACHE_MIB", "0")
