"""Each test of the command line works in a folder of its own, which also takes the cache and temporary files."""

import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("ONRUSH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path
