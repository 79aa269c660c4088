"""Secrets are encrypted under keys that can be rotated, and show nowhere even if a service echoes them."""

import base64
import json
import re
import secrets
import signal
from urllib.parse import quote

import pytest
from standardwebhooks import Webhook
from starlette.responses import JSONResponse, Response

from loopplan.connectors.responses import Redactor
from tests.channels.support import cause, posting, retry, set_channels
from tests.connections.support import TokenEndpoint, calling, connect, everything_stored, output, response
from tests.support.deployment import ok, refusal
from tests.support.outside import SECRET
from tests.support.plans import Team
from tests.support.temporal import history

KEYS = "LOOPPLAN_ENCRYPTION_KEYS"


def payloads(services, run):
    found = re.findall(r'"data": "([^"]+)"', written := json.dumps(history(services, run)))
    assert found
    return written + "".join(base64.b64decode(data).decode(errors="replace") for data in found)


@pytest.mark.parametrize("scheme", ["bearer", "basic", "header", "oauth2"])
def test_an_echoed_secret_shows_nowhere(deployment, services, team, service, scheme):
    core = secrets.token_hex(8)
    secret = f"{core}+/&="
    auth = {
        "bearer": {"bearer": secret},
        "basic": {"basic": {"username": "shop", "password": secret}},
        "header": {"header": {"name": "Authorization", "value": f"Key {secret}"}},
        "oauth2": TokenEndpoint(service, secret).auth,
    }[scheme]

    def echo(status):
        def answer(call):
            sent = call.headers["authorization"]
            # Java's and .NET's JSON writers escape these characters.
            body = json.dumps({"sent": [sent], secret: quote(secret)}).replace("=", r"\u003d").replace("+", r"\u002B")
            return Response(body, status, {"X-Echo": sent}, "application/json")

        return answer

    service.script("/x", echo(500), echo(200), echo(403))
    seen = [connect(team, service.url, auth=auth), ok(team.admin.get("/api/connections"))]
    good = team.start(calling(retry=retry(2)))
    assert output(team, good)["response"]["headers"]["x-echo"].endswith("[redacted]")
    bad = team.start()
    assert "[redacted]" in cause(team, bad)["message"]
    for run in (good, bad):
        seen += [team.read(run), team.events(run), payloads(services, run)]
    everywhere = repr(seen) + deployment.logs() + everything_stored(deployment)
    credential = service.to("/x")[0].headers["authorization"].split()[1]
    assert core not in everywhere and credential.rstrip("=") not in everywhere


@pytest.mark.parametrize(
    "echoed",
    [
        'a/b+c "é"&=',
        "a%2Fb%2Bc%20%22%C3%A9%22%26%3D",
        "a%2fb%2bc+%22%c3%a9%22%26%3d",
        r"a\/b\u002Bc \"\u00e9\"\u0026\u003d",
        "a&#x2F;b&#43;c &quot;é&#34;&amp;=",
        "YS9iK2MgIsOpIiY9",
    ],
)
def test_a_secret_is_found_in_each_common_encoding(echoed):
    assert Redactor(['a/b+c "é"&=']).text(f"<{echoed}>") == "<[redacted]>"


def test_a_secret_that_looks_encoded_is_found_as_it_is():
    assert Redactor([r"a%25\\&amp;"]).value({"k": [r"a%25\\&amp;"]}) == {"k": ["[redacted]"]}


def test_a_filler_password_such_as_x_leaves_the_response_whole(team, service):
    connect(team, service.url, auth={"basic": {"username": "shop", "password": "x"}})
    service.script("/x", JSONResponse({"tax": "6 x 7"}))
    assert response(team)["body"] == {"tax": "6 x 7"}


def test_a_refusal_does_not_quote_the_secret(admin):
    for body in (
        {"baseUrl": "https://erp.example.com", "auth": {"bearer": "hunter2\n"}},
        {"baseUrl": "https://erp.example.com", "auth": {"bearer": "hunter2", "basic": {"password": "hunter2"}}},
        {"baseUrl": "https://shop:hunter2@erp.example.com"},
    ):
        refused = admin.put("/api/connections/erp", json=body)
        assert refused.status_code == 422 and "hunter2" not in refused.text


def test_the_secrets_of_webhooks_and_agents_are_encrypted(deployment, team, service):
    gateway = {"gatewayUrl": service.url, "gatewaySecret": SECRET}
    replies = [
        set_channels(team, {"webhook": f"{service.url}/hunter2", "secret": SECRET}),
        ok(team.admin.put("/api/agents/gateway", json=gateway)),
        ok(team.admin.put("/api/agents/supplier", json={"a2aEndpoint": service.url, "a2aToken": "hunter2"})),
    ]
    output(team, team.start(posting()))
    (call,) = service.to("/hunter2")
    Webhook(SECRET).verify(call.body, dict(call.headers))
    everywhere = repr(replies) + everything_stored(deployment) + deployment.logs()
    assert "hunter2" not in everywhere and SECRET.removeprefix("whsec_") not in everywhere


def restart_worker(deployment, keys):
    deployment.worker.stop(signal.SIGTERM)
    deployment.worker = deployment.start_worker({KEYS: keys})


def test_with_no_key_old_secrets_work_and_new_ones_are_refused_until_a_key_is_set(deploy, service):
    deployment = deploy({KEYS: ""}).start()
    team = Team(deployment.new_tenant())
    refused = team.admin.put("/api/connections/erp", json={"baseUrl": service.url, "auth": {"bearer": "s3cret"}})
    assert refusal(refused) == (422, "secret.no_key") and KEYS in refused.text
    connect(team, service.url)

    as_in_0_1_0 = json.dumps({"id": "ops", "channels": [{"webhook": f"{service.url}/old", "secret": SECRET}]})
    deployment.mongo.directory.update_one({"_id": f"{team.admin.tenant}/Scope/ops"}, {"$set": {"body": as_in_0_1_0}})
    output(team, team.start(posting()))

    restart_worker(deployment, secrets.token_hex(16))
    assert SECRET not in everything_stored(deployment)
    output(team, team.start())
    assert [bool(Webhook(SECRET).verify(call.body, dict(call.headers))) for call in service.to("/old")] == [True] * 2


def test_a_key_can_be_dropped_only_after_a_process_has_started_with_both(deploy, service):
    old, new = secrets.token_hex(16), secrets.token_hex(16)
    deployment = deploy({KEYS: old})
    deployment.start_api(deployment.port)
    team = Team(deployment.new_tenant())
    connect(team, service.url, auth={"bearer": "s3cret"})

    deployment.worker = deployment.start_worker({KEYS: new})
    found = cause(team, team.start(calling(retry=retry(1))))
    assert found["code"] == "secret.unreadable" and KEYS in found["message"] and not service.calls

    deployment.start_api(env={KEYS: f"{new},{old}"})
    response(team)
    assert service.calls[0].headers["authorization"] == "Bearer s3cret"
