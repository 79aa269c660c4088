import json
import os
import re
import signal

import pytest

from loopplan.agents.mcp_tools import alias
from tests.state.support import put, result_of, subscribe
from tests.support.deployment import refusal
from tests.support.dialogue import Chat, add_facade, until
from tests.support.model_server import Reply, envelope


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
    ]
    names = {alias(*pair) for pair in [*pairs, ("a", "x" * 99), ("a", "x" * 98)]}
    assert len(names) == 10 and all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
