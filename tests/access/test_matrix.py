"""Every route, MCP tool and page, tried by everyone who has a part in a run and everyone who has none."""

import json
from types import SimpleNamespace

import pytest
from fastapi import FastAPI

from api.console import site
from tests.access import matrix
from tests.access.scene import MAY_SEE, Scene
from tests.console.support import Visitor, signed_in
from tests.hardening.routes import expectations
from tests.support.deployment import ok

ROLES = dict.fromkeys(matrix.MEMBERS, "member") | {"other tenant": "stranger", "guest": "guest", "agent": "agent"}
"""Each caller's column in `tests/hardening/routes.py`."""
STATUSES = {"not_found": 404, "forbidden": 403, "run.duplicate": 409}


@pytest.fixture
def scene(deployment):
    return Scene(deployment)


def operations(document):
    return {f"{method.upper()} {path}" for path, methods in document["paths"].items() for method in methods}


def faults(scene, name, attempt, caller, status, text):
    expected, found = attempt.statuses[caller], scene.markers_in(text)
    # A refusal may repeat what the request itself said.
    told = found - scene.markers_in(repr((attempt.at, attempt.query, attempt.body)))
    about = f"{name} {attempt.at or ''}{attempt.query or ''} by the {caller}"
    if status not in (expected if isinstance(expected, tuple) else (expected,)):
        yield f"{about}: {status}, not {expected}"
    if (
        leaked := told
        - attempt.also_shows.get(caller, set())
        - (set() if caller in attempt.nothing_for else MAY_SEE[caller])
    ):
        yield f"{about} leaks {sorted(leaked)}"
    if missing := attempt.shows.get(caller, set()) - found:
        yield f"{about} lacks {sorted(missing)}"


def try_all(scene, table, callers, send):
    wrong = [
        fault
        for name, attempts in table.items()
        for attempt in attempts
        for caller, client in callers.items()
        for fault in faults(scene, name, attempt, caller, *send(client, name, attempt))
    ]
    assert not wrong, "\n".join(wrong)


def test_every_route_shows_each_caller_only_what_they_may_read(scene):
    private = matrix.routes(scene)
    by_role = expectations(SimpleNamespace(**vars(scene), key="key_none", invitation="inv_none"))
    assert operations(ok(scene.starter.get("/openapi.json"))) == by_role.keys() >= private.keys()
    # The other routes name things that this team lacks, so only a role's refusal is sure. They must show nothing.
    others = {
        name: [
            matrix.Try(
                {
                    caller: 403 if route.statuses[role] == 403 else (200, 401, 404, 409, 422, 503)
                    for caller, role in ROLES.items()
                },
                at=route.at,
                query=route.query,
                body=route.body,
                nothing_for=tuple(MAY_SEE),
            )
        ]
        for name, route in by_role.items()
        if name not in private
    }

    def send(client, name, attempt):
        method, path = name.split()
        response = client.request(method, path.format(**attempt.at), params=attempt.query, json=attempt.body)
        return response.status_code, response.text

    try_all(scene, others | private, scene.callers, send)


def test_every_mcp_tool_shows_each_caller_only_what_they_may_read(scene):
    def call(client, method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return client.post("/mcp", json=message, headers={"Accept": "application/json, text/event-stream"})

    def send(client, name, attempt):
        response = call(client, "tools/call", name=name, arguments=attempt.at | attempt.query | (attempt.body or {}))
        if not response.is_success:
            return response.status_code, response.text
        result = response.json()["result"]
        return STATUSES[result["structuredContent"]["code"]] if result["isError"] else 200, json.dumps(result)

    table = matrix.tools(scene)
    assert {tool["name"] for tool in ok(call(scene.starter, "tools/list"))["result"]["tools"]} == table.keys()
    try_all(scene, table, scene.callers, send)


def test_every_page_shows_each_person_only_what_they_may_read(scene):
    console, table = FastAPI(), matrix.pages(scene)
    console.include_router(site.router)
    assert operations(console.openapi()) == table.keys(), "every page needs its line in matrix.py"
    agent = scene.callers.pop("agent")
    assert Visitor(agent.url).sign_in(agent.key).status_code == 403
    visitors = {caller: signed_in(user) for caller, user in scene.callers.items()}
    guards = {visitor: {"csrf": visitor.hidden("/chat")["csrf"]} for visitor in visitors.values()}

    def send(visitor, name, attempt):
        method, path = name.split()
        form = guards[visitor] | (attempt.body or {}) if method == "POST" else None
        response = visitor.request(method, path.format(**attempt.at), params=attempt.query, data=form)
        return response.status_code, response.text

    try_all(scene, table, visitors, send)
