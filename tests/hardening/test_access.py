"""Every route of the OpenAPI document, by every kind of caller."""

import httpx
import pytest

from tests.hardening.routes import CALLERS, expectations
from tests.support.deployment import ok
from tests.upgrades import recording

OUTSIDERS = CALLERS[:4]
OF_THE_PROCESS = {"notices", "runtime_processes", "runtime_counts", "leases", "dialogue_quotas"}


@pytest.fixture(scope="module")
def callers(team, deployment):
    revoked = team.admin.member("former", role="admin")
    ok(revoked.get("/api/me"))
    [key] = [key for key in team.all_of("/api/keys") if key["actor"]["id"] == "former"]
    ok(team.admin.delete(f"/api/keys/{key['id']}"))
    outsiders = [httpx.Client(base_url=deployment.url), revoked, deployment.new_tenant()]
    guest = team.admin.member("visitor", role="guest")
    return dict(zip(CALLERS, [*outsiders, guest, team.bot, team.ana, team.admin], strict=True))


def stored(database):
    return recording.contents(database, OF_THE_PROCESS)


def test_each_caller_gets_what_their_role_allows_and_outsiders_see_and_change_nothing(deployment, callers, things):
    document, expected = ok(callers["nobody"].get("/openapi.json")), expectations(things)
    operations = {
        f"{method.upper()} {path}": one for path, at in document["paths"].items() for method, one in at.items()
    }
    assert operations.keys() == expected.keys(), "every route needs its line in routes.py"
    before = stored(deployment.mongo)
    # The guest belongs to the tenant, and so may know its name.
    ids = [value for name, value in vars(things).items() if name != "tenant"]
    private = [*ids, "earphones", "classifier", "on-call", "May we?", "Classify goods", "lost-race"]

    wrong = []
    for name, route in expected.items():
        method, path = name.split()
        assert ("security" in operations[name]) == route.takes_key, name
        for caller, client in callers.items():
            answer = client.request(method, path.format(**route.at), json=route.body, params=route.query)
            if answer.status_code != route.statuses[caller]:
                wrong.append(f"{name} by {caller}: {answer.status_code} {answer.text[:200]}")
            if caller in OUTSIDERS:
                told = [text for text in private if text in answer.text and text not in repr(route)]
                wrong += [f"{name} tells the {caller} of {text}" for text in told]
            if caller == OUTSIDERS[-1] and method != "GET":
                now = stored(deployment.mongo)
                changed = [kind for kind, found in before.items() if any(one not in now[kind] for one in found)]
                wrong += [f"{name} lets an outsider change {kind}" for kind in changed]
        if method != "GET":
            now = stored(deployment.mongo)
            changed = {kind: found for kind, found in before.items() if now.get(kind) != found}
            recording.restore({"database": changed}, deployment.mongo)
    assert wrong == []
