import json
import os
import re
import signal

import pytest
from mcp import types

from loopplan.agents.mcp_client import read_result
from loopplan.agents.mcp_tools import alias
from tests.state.support import put, result_of, subscribe
from tests.support.deployment import eventually, refusal
from tests.support.dialogue import Chat, add_facade, until
from tests.support.model_server import Reply, envelope
from tests.support.plans import literal, node, plan


def results(model):
    return [json.loads(message["content"]) for message in model.requests[-1]["messages"] if message["role"] == "tool"]


def test_a_facade_calls_a_whitelisted_tool_of_a_real_server(admin, model):
    add_facade(admin, tools=["stock.count", "stock.key"])
    calls = [("stock__count", {"sku": "A-1"}), ("stock__count", {"sku": "B"}), ("stock__count", {})]
    model.script(Reply(calls=[*calls, ("stock__write_off", {"sku": "A-1"}), ("stock__key", {})]), Reply("Seven."))
    events = Chat(admin).stream()
    assert (until(events, "tool_call")["name"], until(events, "done")["response"]) == ("stock.count", "Seven.")
    count, key = (tool["function"] for tool in model.requests[0]["tools"])
    assert (count["name"], count["description"], key["name"]) == (
        "stock__count",
        "How many are in stock.",
        "stock__key",
    )
    counted, unknown, invalid, unlisted, key = results(model)
    assert counted == {"inStock": 7} and key == {"result": "2retnuh"}
    assert "no such article" in unknown["error"] and "sku" in invalid["error"] and "no tool" in unlisted["error"]


def test_a_command_is_started_once_without_our_secrets_and_again_if_it_dies(admin, model):
    subscribe(admin, profile={"tools": ["local.process"]})

    def wake():
        model.script(Reply(calls=[("local__process", {})]), envelope({"code": "1"}))
        result_of(admin, put(admin, "/tasks/1/requests/a").json())
        return results(model)[0]

    first = wake()
    assert wake() == first and first["seesOurSecret"] is False
    os.kill(first["id"], signal.SIGKILL)
    assert wake()["id"] != first["id"]


@pytest.mark.parametrize(
    ("tool", "code"),
    [
        ("nowhere.count", "mcp.not_configured"),
        ("theirs.count", "mcp.not_configured"),
        ("stock.order", "mcp.tool_missing"),
        ("gone.count", "mcp.unavailable"),
    ],
)
def test_a_tool_that_cannot_be_had_is_an_error_before_the_model_is_called(admin, model, deployment, tool, code):
    add_facade(admin, tools=[tool])
    response = Chat(admin).send()
    assert refusal(response) == (503, code) and not model.requests
    assert "hunter2" not in response.text + deployment.logs()


def test_names_for_the_model_are_legal_and_distinct():
    pairs = [
        ("a", "b.c"),
        ("a", "b_c"),
        ("a__b", "c"),
        ("a", "b__c"),
        ("a_", "b"),
        ("a", "_b"),
        ("库存", "查"),
        ("库存", "找"),
        ("1password", "profile/update"),
    ]
    names = {alias(*pair) for pair in [*pairs, ("a", "x" * 99), ("a", "x" * 98)]}
    assert len(names) == 11 and all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in names)


@pytest.mark.parametrize("name", ["profile/update", "github:search issues", "v1.查询"])
def test_a_profile_can_name_any_tool(admin, model, name):
    add_facade(admin, tools=[f"stock.{name}"])
    assert Chat(admin).send().json()["message"].endswith(f'has no tool "{name}"')


def text(words):
    return {"type": "text", "text": words}


def resource(**content):
    return {"type": "resource", "resource": {"uri": "file:///a", **content}}


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        ([text("Found:"), resource(text="The policy.")], None, "Found:\nThe policy."),
        ([resource(blob="YSxi", mimeType="text/csv")], None, "a,b"),
        ([resource(blob="YSxi", mimeType="image/png")], None, "(resource left out)"),
        ([{"type": "resource_link", "name": "Policy", "uri": "file:///a"}], None, "Policy: file:///a"),
        ([text("Only until May.")], {"count": 7}, {"text": "Only until May.", "structuredContent": {"count": 7}}),
        ([text('{ "count": 7 }')], {"count": 7}, {"count": 7}),
        ([text("a"), text("2")], {"result": ["a", 2]}, {"result": ["a", 2]}),
    ],
)
def test_all_the_text_of_a_result_reaches_the_model_once(content, structured, expected):
    result = types.CallToolResult.model_validate({"content": content, "structuredContent": structured})
    assert read_result(result) == expected


def start_agent(team, *tools):
    add_facade(team.admin, tools=list(tools))
    return team.start(plan([node("ask", "run_agent", {"agent": literal("helper")})], ["ask.completed > done"]))


@pytest.mark.parametrize(("call", "status"), [("stock__key", 409), ("state_list", 200)])
def test_a_rerun_needs_force_once_an_outside_tool_was_called(team, model, call, status):
    model.script(Reply(calls=[(call, {})]), Reply(status=503), Reply(status=500))
    run = start_agent(team, "stock.key", "state_list")
    assert team.ended(run)["status"] == "failed"
    again = team.admin.post(f"/api/runs/{run}/rerun")
    assert again.status_code == status
    team.ended((again if again.is_success else team.admin.post(f"/api/runs/{run}/rerun?force=true")).json()["runId"])


def test_a_redrive_needs_force_once_an_outside_tool_was_called(admin, model):
    subscribe(admin, profile={"tools": ["stock.key"]})
    model.script(Reply(calls=[("stock__key", {})]), Reply(status=500))
    receipt = put(admin, "/tasks/1/requests/a").json()
    eventually(lambda: admin.get("/api/state/wakes").json()["items"])
    assert refusal(admin.post(f"/api/state/events/{receipt['eventId']}/redrive")) == (409, "run.force_required")


@pytest.mark.parametrize("has_called", [False, True])
@pytest.mark.parametrize("mode", ["plan", "local-skill"])
def test_a_request_can_be_amended_until_its_facade_has_called_a_tool(team, model, mode, has_called):
    add_facade(team.admin, tools=["stock.key"])
    team.publish(plan([node("ask", "run_agent", {"agent": literal("helper")})], ["ask.completed > done"]))
    delivery = {"mode": mode} | ({"plan": "p"} if mode == "plan" else {})
    subscribe(team.admin, "classifier", profile={"tools": ["stock.key"]}, delivery=delivery)
    chat = Chat(team.admin, "classifier", taskId="7")
    proposal = chat.propose(model, product="tea")
    before, busy = len(model.requests), Reply(status=503, headers={"Retry-After": "300"})
    model.script(*[Reply(calls=[("stock__key", {})])] * has_called, busy)
    chat.confirm(proposal)
    eventually(lambda: len(model.requests) == before + has_called + 1)
    assert (chat.propose(model, product="coffee", replaces=chat.id) is None) == has_called


def test_a_step_waits_for_an_mcp_server_that_is_out_of_reach(team, model):
    run = start_agent(team, "gone.count")
    eventually(
        lambda: [e for e in team.events(run) if (e["type"], e.get("code")) == ("step.retrying", "mcp.unavailable")]
    )
    add_facade(team.admin, tools=["stock.count"])
    assert (team.ended(run)["status"], len(model.requests)) == ("succeeded", 1)
