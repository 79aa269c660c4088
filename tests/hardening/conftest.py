"""An API on a database that has something of every kind. It has no worker, so nothing that is stored is carried out."""

from types import SimpleNamespace

import pytest

from tests.hardening.routes import OFFICE
from tests.support.deployment import ok
from tests.support.model_server import ModelServer
from tests.upgrades import recording


@pytest.fixture(scope="module")
def recorded():
    return recording.load(recording.paths()[-1])


@pytest.fixture(scope="module")
def deployment(recorded, services, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hardening")
    with ModelServer() as model, recording.served(recorded, services, folder, model.env()) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def team(recorded, deployment):
    return recording.RecordedTeam(deployment.url, recorded["keys"])


@pytest.fixture(scope="module")
def things(team, deployment):
    """The ids of what the team has."""
    spare = ok(team.admin.post("/api/keys", json={"actor": {"type": "member", "id": "ana"}}))
    ok(team.admin.put("/api/calendars/office", json=OFFICE))
    for name in ("spare", "leaver"):
        ok(team.admin.put(f"/api/members/{name}", json={}))
    ok(team.admin.put("/api/state/rules/salaries", json={"pattern": "/people/*/salary", "readers": {}}))
    return SimpleNamespace(
        invitation=ok(team.admin.post("/api/members/ana/invitations"))["id"],
        tenant=ok(team.admin.get("/api/me"))["tenant"],
        key=spare["id"],
        succeeded=team.all_of("/api/runs", key="order-7")[0]["runId"],
        failed=team.all_of("/api/runs", status="failed")[0]["runId"],
        running=team.all_of("/api/runs", plan="race", status="running")[0]["runId"],
        event=team.all_of("/api/state/wakes")[0]["eventId"],
        session=deployment.mongo.dialogue_sessions.find_one()["_id"],
    )
