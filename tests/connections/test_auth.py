"""How a connection signs in, and who may use and see it."""

import base64
import json
from urllib.parse import parse_qs

import pytest
from starlette.responses import JSONResponse

from tests.channels.support import cause, retry
from tests.connections.support import TokenEndpoint, calling, connect, output, response, retries
from tests.support.deployment import eventually, loopplan, ok, refusal
from tests.support.plans import literal

FILE = """
kind: Connection
id: crm
baseUrl: {url}
auth:
  header: {{name: X-Key, value: "Key ${{CRM_TEST_KEY}}"}}
"""


def tokens(service):
    return [call.headers["authorization"].removeprefix("Bearer ") for call in service.to("/x")]


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        (None, "authorization", None),
        ({"bearer": "s3cret"}, "authorization", "Bearer s3cret"),
        (
            {"basic": {"username": "zoë", "password": "pass:wörd"}},
            "authorization",
            "Basic " + base64.b64encode("zoë:pass:wörd".encode()).decode(),
        ),
        ({"header": {"name": "X-Api-Key", "value": "s3cret"}}, "x-api-key", "s3cret"),
    ],
    ids=["none", "bearer", "basic", "header"],
)
def test_each_scheme_sends_its_header(team, service, auth, header, value):
    connect(team, service.url, auth=auth)
    response(team)
    assert service.calls[0].headers.get(header) == value


def test_calls_share_one_oauth2_token(team, service):
    endpoint = TokenEndpoint(service)
    connect(team, service.url, auth={"oauth2": endpoint.auth["oauth2"] | {"scopes": ["read", "write"]}})
    team.publish(calling())
    for run in [team.start() for _ in range(4)]:
        output(team, run)
    assert tokens(service) == ["token-1"] * 4
    assert [parse_qs(call.body.decode())["scope"] for call in service.to("/token")] == [["read write"]]


def test_an_expired_token_is_replaced_before_it_is_used(team, service):
    connect(team, service.url, auth=TokenEndpoint(service, expires_in=0.001).auth)
    response(team), response(team)
    assert tokens(service) == ["token-1", "token-2"]


def test_a_revoked_token_is_replaced_and_even_a_post_is_sent_again(team, service):
    connect(team, service.url, auth=TokenEndpoint(service).auth)
    service.script("/x", 200, 401)
    for _ in range(2):
        response(team, calling(method="POST", retry=retry(2)))
    assert tokens(service) == ["token-1", "token-1", "token-2"]


def test_a_new_token_that_is_refused_fails_the_step(team, service):
    connect(team, service.url, auth=TokenEndpoint(service).auth)
    service.script("/x", 401, 401)
    assert cause(team, team.start(calling(retry=retry(5))))["code"] == "http.status"
    assert tokens(service) == ["token-1"]


def test_a_token_endpoint_may_want_the_secret_in_the_body(team, service):
    connect(team, service.url, auth=TokenEndpoint(service, in_body=True).auth)
    response(team)
    assert tokens(service) == ["token-1"]


def test_a_wrong_client_secret_fails_at_once_with_the_endpoints_reason(team, service):
    connect(team, service.url, auth={"oauth2": TokenEndpoint(service).auth["oauth2"] | {"clientSecret": "mistyped"}})
    found = cause(team, run := team.start(calling()))
    assert found["code"] == "connection.auth_failed"
    assert "invalid_client" in found["message"] and "mistyped" not in found["message"]
    assert not retries(team, run) and not service.to("/x")


def test_a_refused_scope_is_named_though_the_second_way_to_sign_in_fails_too(team, service):
    service.script("/token", JSONResponse({"error": "invalid_scope"}, 400))
    connect(team, service.url, auth=TokenEndpoint(service).auth)
    assert "invalid_scope" in cause(team, team.start(calling()))["message"]


def test_a_token_endpoint_that_is_failing_is_retried_even_for_a_post(team, service):
    service.script("/token", 500)
    connect(team, service.url, auth=TokenEndpoint(service).auth)
    response(team, calling(method="POST", retry=retry(2)))
    assert tokens(service) == ["token-1"]


@pytest.mark.parametrize("granted", [[], {"access_token": 7}, {"access_token": "two\nlines"}], ids=str)
def test_a_grant_with_no_usable_token_fails_the_step(team, service, granted):
    service.script("/token", JSONResponse(granted))
    connect(team, service.url, auth=TokenEndpoint(service).auth)
    assert cause(team, team.start(calling()))["code"] == "connection.auth_failed"


def test_a_step_cannot_set_the_connections_own_header(team, service):
    connect(team, service.url, auth={"header": {"name": "X-Key", "value": "s3cret"}})
    assert cause(team, team.start(calling(headers=literal({"x-KEY": "mine"}))))["code"] == "http.request_invalid"
    assert not service.calls


def test_only_the_listed_plans_may_use_a_connection(team, service):
    connect(team, service.url, plans=["buy"])
    assert cause(team, team.start(calling(), "sell"))["code"] == "connection.not_allowed"
    assert not service.calls
    assert response(team, name="buy")["status"] == 200


def test_a_changed_secret_is_used_without_a_restart(team, service):
    connect(team, service.url, auth={"bearer": "first"})
    response(team)
    connect(team, service.url, auth={"bearer": "second"})
    assert eventually(lambda: response(team) and tokens(service)[-1] == "second")


def test_another_tenants_connection_is_unknown(deployment, team, service):
    connect(team, service.url, "theirs")
    team.admin = deployment.new_tenant()
    assert cause(team, team.start(calling(connection="theirs")))["code"] == "connection.unknown"


def test_only_admins_read_and_change_connections(team, service):
    for user in (team.ana, team.bot):
        tried = [user.get("/api/connections"), user.get("/api/connections/erp"), user.delete("/api/connections/erp")]
        tried.append(user.put("/api/connections/erp", json={"baseUrl": service.url}))
        assert {refusal(one) for one in tried} == {(403, "forbidden")}


def test_apply_fills_a_secret_from_the_environment(team, service, tmp_path, monkeypatch):
    (file := tmp_path / "crm.yaml").write_text(FILE.format(url=service.url))
    monkeypatch.setenv("CRM_TEST_KEY", 'a"b${NOT_AGAIN}')
    assert team.admin.cli("apply", file).returncode == 0
    response(team, calling(connection="crm"))
    assert service.calls[0].headers["x-key"] == 'Key a"b${NOT_AGAIN}'


def test_an_unset_name_stops_apply_but_not_validate(team, service, tmp_path):
    (file := tmp_path / "crm.yaml").write_text(FILE.format(url=service.url))
    applied = team.admin.cli("apply", file)
    assert applied.returncode == 1 and "env.unset" in applied.stdout and "CRM_TEST_KEY" in applied.stdout
    assert team.admin.get("/api/connections/crm").status_code == 404
    assert loopplan("validate", file).returncode == 0


def test_the_command_lists_and_removes_connections(team):
    assert [one["id"] for one in json.loads(team.admin.cli("connection", "list", "--json").stdout)["items"]] == ["erp"]
    assert team.admin.cli("connection", "remove", "erp").returncode == 0
    assert ok(team.admin.get("/api/connections"))["items"] == []
