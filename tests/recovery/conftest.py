import threading

import pytest

from tests.connections.support import Service
from tests.recovery.support import Operators
from tests.support.outside import serving


@pytest.fixture
def service():
    made = Service()
    with serving(made.app):
        yield made


@pytest.fixture
def team(admin, service):
    return Operators(admin, service)


@pytest.fixture
def hold():
    """Stalls a response until it is set, at the latest when the test ends."""
    event = threading.Event()
    yield event
    event.set()
