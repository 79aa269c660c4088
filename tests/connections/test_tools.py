"""`call_tool`, against a real MCP server."""

import pytest

from tests.channels.support import cause, retry
from tests.connections.support import output, rerun, retries, using
from tests.support.deployment import refusal
from tests.support.plans import COUNT, TEXT, fan_out, literal, node


def test_a_tool_gives_its_text_and_the_declared_fields(team):
    written = using("warehouse.reserve", {"reserved": COUNT}, arguments=literal({"sku": "A-1", "count": 3}))
    found = output(team, team.start(written))
    assert found.keys() == {"text", "reserved"} and found["reserved"] == 3 and "B4" in found["text"]


def test_json_in_the_text_stands_in_for_a_structured_result(team):
    assert output(team, team.start(using("warehouse.old_style", {"reserved": COUNT})))["reserved"] == 2


def test_calls_at_the_same_time_each_reach_the_tool_once(team, warehouse):
    step = node("call", "call_tool", {"tool": "warehouse.reserve", "arguments": literal({"sku": "many"})})
    assert output(team, team.start(fan_out(step, 10), input={"items": list(range(10))})) == {"count": 10}
    assert warehouse.called.count("many") == 10


def test_a_tools_error_fails_the_step_at_once(team, warehouse):
    found = cause(team, run := team.start(using("warehouse.reserve", arguments=literal({"sku": "none-1"}))))
    assert found["code"] == "tool.failed" and "no such article" in found["message"]
    assert warehouse.called.count("none-1") == 1
    assert refusal(rerun(team, run)) == (409, "run.force_required")


@pytest.mark.parametrize(
    ("written", "code"),
    [
        (using("warehouse.reserve"), "tool.failed"),
        (using("warehouse.old_style", {"reserved": TEXT}), "tool.output_invalid"),
        (using("warehouse.flood"), "tool.output_invalid"),
        (using("warehouse.missing"), "mcp.tool_missing"),
        (using("nowhere.reserve"), "mcp.not_configured"),
        (using("theirs.reserve"), "mcp.not_configured"),
    ],
    ids=["no arguments", "wrong type", "huge", "unknown tool", "unknown server", "another tenant's server"],
)
def test_a_call_that_cannot_work_is_not_retried(team, written, code):
    assert cause(team, run := team.start(written))["code"] == code
    assert not retries(team, run)


def test_a_server_that_is_down_is_retried(team):
    assert cause(team, run := team.start(using("gone.reserve", retry=retry(2))))["code"] == "mcp.unavailable"
    assert len(retries(team, run)) == 1 and rerun(team, run).is_success


def test_a_tool_that_times_out_is_not_called_again(team, warehouse):
    run = team.start(using("hasty.stall", arguments=literal({"sku": "slow"}), retry=retry(3)))
    assert cause(team, run)["code"] == "tool.interrupted" and warehouse.called.count("slow") == 1
