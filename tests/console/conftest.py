import pytest

from tests.console.support import signed_in
from tests.support.plans import Team


@pytest.fixture
def team(admin):
    return Team(admin)


@pytest.fixture
def ana(team):
    return signed_in(team.ana)


@pytest.fixture
def boss(team):
    """The tenant's admin, signed in."""
    return signed_in(team.admin)
