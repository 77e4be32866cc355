import pytest
from conformance.world import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def grbl(world):
    with world.runtime() as runtime:
        yield runtime
