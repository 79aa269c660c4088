"""Real Temporal and MongoDB for the whole session, started by the product's own code."""

import shutil
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

from loopplan.cli.stack.servers import running_services
from tests.support.deployment import Deployment
from tests.support.model_server import ModelServer
from tests.support.query_plans import no_collection_scan

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    folder = tmp_path_factory.mktemp("services")
    with running_services(folder) as running:
        yield running
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def shared_deployment(services, tmp_path_factory):
    deployment = Deployment(services, tmp_path_factory.mktemp("deployment"))
    with closing(deployment), no_collection_scan(deployment):
        yield deployment.start()


@pytest.fixture(scope="session")
def deployment(shared_deployment):
    """One API and one worker. A folder or module that needs other settings overrides this fixture."""
    return shared_deployment


@pytest.fixture
def admin(deployment):
    """The admin of a tenant that no other test uses."""
    return deployment.new_tenant()


@pytest.fixture
def deploy(services, tmp_path):
    """Makes deployments that the test may kill. None of their processes is started yet."""

    def make(env=None, on=services):
        deployment = Deployment(on, tmp_path, env)
        stack.callback(deployment.close)
        if on is services:
            stack.enter_context(no_collection_scan(deployment))
        return deployment

    with ExitStack() as stack:
        yield make


@pytest.fixture(scope="session")
def model_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def model(model_server):
    model_server.reset()
    return model_server
