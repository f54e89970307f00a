import pytest
from gateway.support import HEADER, frame, normal, write

import hedgerow


@pytest.fixture(scope="session")
def novelty():
    return hedgerow.train(frame(normal()))


@pytest.fixture(scope="session")
def model(novelty, tmp_path_factory):
    novelty.save(path := tmp_path_factory.mktemp("novelty") / "farm.hedge")
    return path


@pytest.fixture(scope="session")
def booster(farm, tmp_path_factory):
    """A supervised model of the portable columns."""
    flows = hedgerow.read_flows(farm, profile="portable")
    path = tmp_path_factory.mktemp("booster") / "booster.hedge"
    hedgerow.train(flows, detector="booster", quick=True, settings={"booster.trees": 30}).save(path)
    return path


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def log(tmp_path):
    return write(tmp_path / "conn.log", HEADER)
