import pytest

from tests.support.deployment import Deployment
from tests.support.model_server import ModelServer, envelope


@pytest.fixture(scope="session")
def state_model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def model(state_model):
    state_model.reset()
    state_model.default = envelope({"code": "8518.30"})
    return state_model


@pytest.fixture(scope="session")
def deployment(services, state_model, tmp_path_factory):
    deployment = Deployment(services, tmp_path_factory.mktemp("state"), state_model.env())
    yield deployment.start()
    deployment.close()
