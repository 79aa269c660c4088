"""Traces, as a collector receives them."""

import json
import os
import secrets
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from mcp.server.mcpserver import Context
from starlette.responses import Response

from loopplan.base import tracing
from loopplan.base.errors import ApiError
from tests.connections.support import Service, Warehouse, connect
from tests.state.support import put
from tests.support.deployment import Deployment, eventually, ok
from tests.support.dialogue import Chat, add_classifier, add_facade
from tests.support.model_server import Reply, envelope
from tests.support.outside import serving
from tests.support.plans import Team, callback, plan
from tests.support.query_plans import no_collection_scan
from tests.tracing.collector import Collector

PLANTED = "planted"
CALLER = "00f067aa0ba902b7"
APPROVE = {"id": "approve", "requestApproval": {"assignee": "ana", "summary": "Buy {{ input.item }}?"}}
GET = {"id": "get", "httpRequest": {"connection": "erp", "path": "/x"}}
SHIP = {"id": "ship", "callPlan": {"plan": "shipping"}, "with": {"item": "{{ input.item }}"}}


@pytest.fixture(scope="module")
def collector():
    made = Collector()
    with serving(lambda _: made) as made.url:
        yield made


@pytest.fixture(scope="module")
def deployment(services, collector, model_server, tmp_path_factory):
    warehouse = Warehouse()

    @warehouse.server.tool()
    def parent(context: Context) -> str:
        return context.request_context.meta["traceparent"]

    with serving(lambda _: warehouse.server.streamable_http_app()) as url:
        env = model_server.env() | {
            "LOOPPLAN_MCP_SERVERS": json.dumps({"warehouse": {"url": f"{url}/mcp?key={PLANTED}"}}),
            "OPENAI_API_KEY": f"sk-{PLANTED}",
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "OTEL_TRACES_SAMPLER": "",
        }
        with closing(Deployment(services, tmp_path_factory.mktemp("tracing"), env)) as made, no_collection_scan(made):
            yield made.start()


@pytest.fixture
def service():
    made = Service()
    with serving(made.app):
        yield made


@pytest.fixture
def team(admin, service, collector):
    """Whatever a test does as this team, the export has none of the planted texts and none of the keys."""
    made = Team(admin)
    connect(made, service.url, auth={"bearer": f"{PLANTED}-token"})
    yield made
    assert collector.scopes == {"loopplan"}
    assert [text for text in (PLANTED, admin.key, made.ana.key) if text.encode() in collector.raw] == []


def publish(team, *steps, name="p"):
    written = {"apiVersion": "loop.plan/v1", "kind": "PlanVersion", "name": name, "input": {"item": "string"}}
    team.publish(written | {"steps": steps}, name)


def start(team, *steps):
    publish(team, *steps)
    return team.start(input={"item": PLANTED}, key=PLANTED)


def as_caller(flags="01"):
    trace = secrets.token_hex(16)
    return trace, {"traceparent": f"00-{trace}-{CALLER}-{flags}", "tracestate": f"a={PLANTED}"}


def test_one_trace_follows_a_request_through_its_run(team, collector, service, model):
    add_facade(team.admin, "clerk", instructions=PLANTED, tools=["warehouse.reserve"])
    model.script(Reply(PLANTED, calls=[("warehouse__reserve", {"sku": PLANTED})]), Reply(PLANTED, usage=(31, 7)))
    publish(
        team,
        {"id": "label", "callTool": {"tool": "warehouse.parent"}},
        {"return": {"parent": "{{ steps.label.text }}"}},
        name="shipping",
    )
    call = {"connection": "erp", "method": "POST", "path": "/{{ input.item }}", "query": {"q": PLANTED}}
    order = {"id": "order", "httpRequest": call | {"json": {"item": PLANTED}, "headers": {"x-note": PLANTED}}}
    check = {"id": "check", "runAgent": {"agent": "clerk"}, "with": {"item": "{{ input.item }}"}}
    run = start(team, APPROVE, order, check, SHIP, {"return": {"parent": "{{ steps.ship.parent }}"}})
    team.item(team.ana, run)
    ok(team.decide(run, comment=PLANTED))
    ended = team.ended(run)

    trace = collector.find("run p", run_id=run).trace
    expected = """
        POST /api/runs
          run p
            step approve
            step order
              attempt http_request
                POST
            step check
              attempt run_agent
                invoke_agent clerk
                  chat scripted
                  execute_tool warehouse.reserve
                  chat scripted
            step ship
              run shipping
                step label
                  attempt call_tool
                    execute_tool warehouse.parent
    """
    collector.assert_tree(trace, expected)
    assert service.calls[0].headers["traceparent"] == collector.find("POST", trace).traceparent
    assert ended["output"]["parent"] == collector.find("execute_tool warehouse.parent", trace).traceparent
    decision = collector.find("POST /api/runs/{id}/steps/{stepId}/decision", run_id=run)
    assert decision.links == [collector.find("step approve", trace, step_port="approved").id]
    *_, chat = (span for span in collector.spans if (span.trace, span.name) == (trace, "chat scripted"))
    assert {name: value for name, value in chat.attributes.items() if name.startswith("gen_ai.")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "scripted",
        "gen_ai.usage.input_tokens": 31,
        "gen_ai.usage.output_tokens": 7,
    }


def test_failures_show_their_codes_and_not_their_messages(team, collector, service, model):
    service.script("/x", *[Response(PLANTED, 500)] * 2)
    model.script(Reply(status=400, error=PLANTED))
    go_on = {"on": {"failed": [{"continue": True}]}}
    tool = {"id": "tool", "callTool": {"tool": "warehouse.reserve", "arguments": {"sku": f"none-{PLANTED}"}}}
    retry = {"retry": {"maxAttempts": 2, "backoff": "PT0.1S"}}
    run = start(team, GET | retry | go_on, tool | go_on, {"id": "ask", "callModel": {"prompt": PLANTED}})
    assert team.ended(run)["status"] == "failed"
    expected = """
        POST /api/runs
          run p ! model.failed
            step get ! http.status
              attempt http_request ! http.status
                GET ! 500
              attempt http_request ! http.status
                GET ! 500
            step tool ! tool.failed
              attempt call_tool ! tool.failed
                execute_tool warehouse.reserve ! tool.failed
            step ask ! model.failed
              attempt call_model ! model.failed
                chat scripted ! model.failed
    """
    collector.assert_tree(collector.find("run p", run_id=run).trace, expected)


@pytest.mark.parametrize(("code", "shown"), [(f"{PLANTED}-4711", "_OTHER"), ("a2a.failed", "a2a.failed")])
def test_an_outside_agents_code_is_withheld_only_if_it_may_be_data(team, collector, code, shown):
    run = team.start(plan([callback("ask")], ["ask.completed > done"]))
    team.item(team.bot, run)
    ok(team.call_back(run, error={"code": code, "message": PLANTED}))
    assert collector.find("step ask", run_id=run).attributes["error.type"] == shown
    assert collector.find("run p", run_id=run).failed


def test_a_cancelled_run_ends_its_spans_and_those_of_its_child(team, collector):
    publish(team, APPROVE, name="shipping")
    run = start(team, SHIP)
    assert ok(team.ana.get("/api/inbox?wait=60"))["items"]
    ok(team.admin.post(f"/api/runs/{run}/cancel", json={"reason": PLANTED}))
    trace = collector.find("run p", run_id=run, run_status="cancelled").trace
    expected = """
        POST /api/runs
          run p
            step ship
              run shipping
                step approve
    """
    collector.assert_tree(trace, expected)
    assert collector.find("step approve", trace).attributes["loopplan.step.status"] == "fenced"


def test_a_callers_trace_goes_from_a_write_through_wakes_to_the_run_that_is_triggered(team, collector, model):
    add_classifier(team.admin)
    model.script(envelope({"code": "851830"}, summary=PLANTED))
    publish(team, GET)
    trigger = {"plan": "p", "source": {"state": "/tasks/*/agents/**"}, "input": {"item": {"value": PLANTED}}}
    ok(team.admin.put("/api/triggers/t", json=trigger))
    trace, headers = as_caller()
    team.admin.headers.update(headers)
    ok(put(team.admin, f"/tasks/{PLANTED}/requests/1"))
    expected = """
        PUT /api/state/entries/{path:whole}
          wake agent:classifier
            invoke_agent classifier
              chat scripted
            wake trigger:t
              run p
                step get
                  attempt http_request
                    GET
    """
    collector.assert_tree(trace, expected, under=CALLER)


def test_a_streamed_turn_is_traced_without_the_name_of_a_made_up_tool(team, collector, model):
    add_facade(team.admin, tools=["state_read"])
    model.script(Reply(calls=[(PLANTED, {})]), Reply(PLANTED))
    chat = Chat(team.admin)
    trace, headers = as_caller()
    team.admin.headers.update(headers)
    chat.stream(PLANTED)
    expected = """
        POST /api/gateway/dialogue/sessions/{id}/message/stream
          invoke_agent helper
            chat scripted
            execute_tool ! ValueError
            chat scripted
    """
    collector.assert_tree(trace, expected, under=CALLER)


def test_each_run_that_is_started_over_mcp_is_in_its_own_requests_trace(team, collector):
    publish(team, {"return": None})
    call = {"name": "start_run", "arguments": {"plan": "p", "input": {"item": PLANTED}}}
    for _ in range(2):
        trace, headers = as_caller()
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        answer = team.admin.post("/mcp", json=body, headers=headers | {"accept": "application/json, text/event-stream"})
        assert "runId" in answer.text
        collector.assert_tree(trace, "POST /mcp\n          run p", under=CALLER)


def test_a_run_that_is_not_sampled_has_no_spans_and_tells_the_service_so(team, collector, service):
    publish(team, GET)
    trace, headers = as_caller("00")
    body = {"plan": "p", "input": {"item": PLANTED}}
    team.ended(ok(team.admin.post("/api/runs", json=body, headers=headers))["runId"])
    later = ok(team.admin.post("/api/runs", json=body, headers={"traceparent": PLANTED}))["runId"]
    collector.find("POST /api/runs", collector.find("run p", run_id=later).trace)
    assert service.calls[0].headers["traceparent"].split("-")[1::2] == [trace, "00"]
    assert [span for span in collector.spans if span.trace == trace] == []


def test_runs_end_while_the_collector_hangs(team, collector):
    collector.hold = hold = threading.Event()
    try:
        team.ended(start(team, GET))
        eventually(lambda: collector.held >= 2)
        run = team.start(input={"item": PLANTED})
        assert team.ended(run)["status"] == "succeeded"
    finally:
        collector.hold = None
        hold.set()
    collector.find("run p", run_id=run)


def test_the_sdk_is_not_imported_unless_tracing_is_asked_for():
    script = "import sys, worker, api.server, loopplan.base.tracing as t\nwith t.exporting(): print(*sys.modules)"
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    modules = subprocess.check_output([sys.executable, "-c", script], env=env, text=True).split()
    assert [name for name in modules if name.startswith(("opentelemetry.sdk", "opentelemetry.exporter"))] == []


@pytest.mark.parametrize(
    ("name", "value"),
    [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none"), ("OTEL_EXPORTER_OTLP_ENDPOINT", "")],
)
def test_tracing_can_be_turned_off(monkeypatch, collector, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv(name, value)
    with tracing.exporting():
        assert not tracing.is_on()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "127.0.0.1:4318"),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization: Bearer {PLANTED}"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(monkeypatch, caplog, collector, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv(name, value)
    with pytest.raises(ApiError, match=name) as refused, tracing.exporting():
        pass
    assert PLANTED not in refused.value.message + caplog.text
