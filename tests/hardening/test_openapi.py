"""Generated requests, sound and unsound, to every route: no 5xx, and every answer is as the document says."""

import traceback

import pytest
import schemathesis
from hypothesis import given
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.errors import FailureGroup
from schemathesis.specs.openapi import checks

from tests.hardening.effort import examples
from tests.hardening.routes import expectations
from tests.support.deployment import ok

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
# These can store an address. They go to a tenant that holds no dialogue, so that nothing ever dials one.
WITH_ADDRESSES = {
    "POST /api/members",
    "PATCH /api/members/{id}",
    "PUT /api/agents/{id}",
    "PUT /api/members/{id}",
    "PUT /api/scopes/{id}",
    "PUT /api/connections/{id}",
}


def test_the_answer_to_a_sound_request_is_as_documented_and_to_any_other_too(deployment, team, things):
    schema = schemathesis.openapi.from_url(f"{deployment.url}/openapi.json")
    routes, apart, failures = expectations(things), deployment.new_tenant(), []
    ok(apart.put("/api/members/spare", json={}))
    trials = [(trial, found.ok()) for trial in (send_sound, send_generated) for found in schema.get_all_operations()]
    senders = {"decision": team.ana, "inbox": team.ana} | dict.fromkeys(("callback", "claim", "heartbeat"), team.bot)
    # Deleting comes last, so that the rest has something to work on.
    for trial, operation in sorted(trials, key=lambda pair: pair[1].method == "delete"):
        by = senders.get(operation.path.split("/")[-1])
        user = apart if operation.label in WITH_ADDRESSES else by or team.admin
        try:
            trial(operation, routes[operation.label], {"Authorization": f"Bearer {user.key}"})
        except (Exception, FailureGroup) as failure:
            failures.append(f"{operation.label}: {''.join(traceback.format_exception(failure, limit=0))[:3000]}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert "Traceback" not in deployment.logs()
    # Had a generated request locked the admin out, the rest would have tried nothing.
    assert ok(team.admin.get("/api/me"))["role"] == "admin"


def send_sound(operation, route, headers):
    body = {} if route.body is None else {"body": route.body, "media_type": "application/json"}
    sound = operation.Case(path_parameters=route.at, query=route.query, **body)
    answer = sound.call_and_validate(headers=headers, checks=CHECKS)
    assert answer.status_code in route.sound, answer.text


def send_generated(operation, route, headers):
    @examples(12)
    @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode), st.booleans())
    def generated(case, about_something_real):
        if about_something_real:
            case.path_parameters = dict(route.at)
        # Only these make a sound request slow.
        if isinstance(case.query, dict) and is_positive(case.query.get("wait")):
            case.query["wait"] = 0.001
        if isinstance(case.body, dict) and operation.path.endswith("claim") and is_positive(case.body.get("wait")):
            case.body["wait"] = 0.001
        if isinstance(case.body, dict) and operation.path.endswith("benchmark") and is_positive(case.body.get("runs")):
            case.body["runs"] = 2
        case.call_and_validate(headers=headers, checks=CHECKS, timeout=90)

    generated()


def is_positive(value):
    """As the API would read it: of a parameter that is repeated, the last counts."""
    try:
        return float(value[-1] if isinstance(value, list) else value) > 0
    except (TypeError, ValueError, IndexError, OverflowError):
        return False
