import pytest

from tests.approvals.support import Office


@pytest.fixture
def office(admin):
    return Office(admin)
