import pytest

from tests.support.plans import Team


@pytest.fixture
def team(admin):
    return Team(admin)
