import pytest

from tests.upgrades.recording import RecordedTeam


@pytest.fixture
def team(recorded, deployment):
    return RecordedTeam(deployment.url, recorded["keys"])
