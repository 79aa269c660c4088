"""One worker is killed with every kind of call in flight, because noticing that takes ten seconds."""

import signal
import threading
from types import SimpleNamespace

import pytest

from tests.channels.support import cause, retry
from tests.connections.support import Service, calling, connect, output, rerun, using
from tests.support.deployment import eventually, refusal
from tests.support.outside import serving
from tests.support.plans import Team, literal


@pytest.fixture(scope="module")
def lost(deployment, warehouse):
    team, service, never = Team(deployment.new_tenant()), Service(), threading.Event()
    with serving(service.app):
        connect(team, service.url)
        connect(team, service.url, "keyed", idempotent=True)
        keyed = {"method": "POST", "connection": "keyed"}
        calls = {"post": {"method": "POST"}, "get": {}, "keyed": keyed, "busy": keyed}
        for name in calls:
            service.script(f"/{name}", never)
        # A service that honours Idempotency-Key answers 409 while it is still working on the first request.
        service.script("/busy", 409)
        runs = {name: team.start(calling(f"/{name}", retry=retry(1), **more), name) for name, more in calls.items()}
        runs["tool"] = team.start(using("warehouse.stall", arguments=literal({"sku": "lost"})), "tool")
        eventually(lambda: service.in_flight == len(calls) and "lost" in warehouse.called)
        deployment.worker.stop(signal.SIGKILL)
        deployment.worker = deployment.start_worker()
        yield SimpleNamespace(team=team, service=service, **runs)
        never.set()


def test_a_post_is_not_repeated(lost):
    assert cause(lost.team, lost.post)["code"] == "http.interrupted"
    assert len(lost.service.to("/post")) == 1
    assert refusal(rerun(lost.team, lost.post)) == (409, "run.force_required")


@pytest.mark.parametrize("name", ["get", "keyed"])
def test_an_idempotent_request_is_repeated_under_its_key_and_uses_no_attempt(lost, name):
    output(lost.team, getattr(lost, name))
    first, second = lost.service.to(f"/{name}")
    assert first.headers["idempotency-key"] == second.headers["idempotency-key"]


def test_a_refused_repeat_does_not_hide_that_the_first_request_may_have_acted(lost):
    assert cause(lost.team, lost.busy)["code"] == "http.status"
    assert refusal(rerun(lost.team, lost.busy)) == (409, "run.force_required")


def test_a_tool_is_not_called_again(lost, warehouse):
    assert cause(lost.team, lost.tool)["code"] == "tool.interrupted"
    assert warehouse.called.count("lost") == 1
