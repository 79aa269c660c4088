import threading
from contextlib import ExitStack

import pytest

from loopplan_client import Client
from tests.client.proxy import Proxy
from tests.support.plans import Team


@pytest.fixture
def team(admin):
    return Team(admin)


@pytest.fixture
def client_of():
    """Makes a client that has a user's key."""
    with ExitStack() as stack:
        yield lambda user, url=None, **options: stack.enter_context(Client(url or user.url, user.key, **options))


@pytest.fixture
def proxy(deployment):
    with Proxy(deployment.url) as running:
        yield running


@pytest.fixture
def in_background():
    """Runs workers on threads until the test ends."""
    workers = []

    def start(worker):
        thread = threading.Thread(target=worker.run, daemon=True)
        thread.start()
        workers.append(worker)
        return thread

    yield start
    for worker in workers:
        worker.stop()
