"""What the tests of state and generation share."""

import onrush
import pytest
from tiny_models import decoder, save


@pytest.fixture(scope="session")
def artifact(tmp_path_factory):
    """The tiny decoder, compiled into a folder that holds nothing else."""
    model = save(decoder(), tmp_path_factory.mktemp("model"))
    return onrush.compile(model, tmp_path_factory.mktemp("artifact") / "decoder.rush")


@pytest.fixture(scope="session")
def session(artifact):
    return onrush.InferenceSession(artifact)
