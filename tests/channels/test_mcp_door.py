import json

import httpx
import pytest

from tests.channels.support import asking, connected
from tests.support.deployment import refusal
from tests.support.plans import review


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert json.loads(result.content[0].text) == result.structured_content
    assert result.is_error == ("code" in result.structured_content)
    return result.structured_content


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_sdks_client_starts_a_run_and_finishes_its_callback(team, mode):
    team.publish(asking())
    async with connected(team.bot, mode) as client:
        run = (await use(client, "start_run", plan="p", idempotencyKey="once"))["runId"]
        assert (await use(client, "start_run", plan="p", idempotencyKey="once"))["runId"] == run
        [item] = (await use(client, "read_inbox", wait=60))["items"]
        assert item == team.item(team.bot, run)
        step = {"runId": run, "stepId": item["stepId"], "idempotencyKey": "k"}
        refused = await use(client, "call_back", **step, output={"result": 1})
        assert (refused["code"], refused["details"][0]["path"]) == ("callback.output_invalid", "result")
        assert await use(client, "call_back", **step, output={"result": "好"}) == {"outcome": "applied"}
        assert await use(client, "call_back", **step, output={"result": "好"}) == {"outcome": "replayed"}
        assert (await use(client, "read_run", runId=run, wait=60))["output"] == {"result": "好"}
        assert [found["runId"] for found in (await use(client, "list_runs", status="succeeded"))["items"]] == [run]


async def test_plans_are_validated_and_bad_arguments_are_named(team):
    async with connected(team.bot) as client:
        assert await use(client, "validate_plan", source=json.dumps(review())) == {"diagnostics": []}
        assert (await use(client, "validate_plan", source="a: [1"))["diagnostics"][0]["code"] == "yaml.invalid"
        refused = await use(client, "read_run", run="x")
        assert refused["code"] == "request.invalid" and "runId" in refused["message"]


async def test_nothing_approves_even_with_the_assignees_key(team):
    run = team.start(review())
    async with connected(team.ana) as client:
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools == {"validate_plan", "start_run", "read_run", "list_runs", "read_inbox", "call_back"}
        [item] = (await use(client, "read_inbox", wait=60))["items"]
        assert item["kind"] == "approval" and "token" not in item
        step = {"runId": run, "stepId": "approve", "idempotencyKey": "k"}
        assert (await use(client, "call_back", **step, output={}))["code"] == "step.wrong_kind"
        assert (await use(client, "decide", **step, decision="approved"))["code"] == "not_found"
    assert team.read(run)["waiting"][0]["stepId"] == "approve"


async def test_a_key_reaches_no_more_than_through_rest(team, deployment):
    run = team.start(asking())
    team.item(team.bot, run)
    step = {"runId": run, "stepId": "ask", "idempotencyKey": "k", "output": {"result": "mine"}}
    for user, code in ((team.admin.agent("other"), "forbidden"), (deployment.new_tenant(), "not_found")):
        async with connected(user) as client:
            assert (await use(client, "read_run", runId=run))["code"] == "not_found"
            assert (await use(client, "call_back", **step))["code"] == code


def test_the_door_needs_a_key_and_sound_json(team):
    assert refusal(httpx.post(f"{team.bot.url}/mcp", json={}, verify=False)) == (401, "unauthorized")
    assert refusal(team.admin.member("eve", role="guest").post("/mcp", json={})) == (403, "forbidden")
    assert team.bot.get("/mcp").status_code == 405
    for body in (b"{", b"[" * 1000, b'{"a": NaN}', b'"\\ud800"'):
        assert refusal(team.bot.post("/mcp", content=body)) == (422, "request.invalid")
    assert team.bot.post("/mcp", content=b" " * (9 << 20)).status_code == 413
    assert team.bot.post("/mcp", json={"jsonrpc": "1"}).status_code == 400
