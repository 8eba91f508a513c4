"""What all the tests here share."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps what the tests compile out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONRUSH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
