"""Neither a process that dies or is set up wrongly, nor a busy tenant, harms those that it shares something with."""

import asyncio
from pathlib import Path

from loopplan.infra.fairness import FairShare
from tests.state.support import batch
from tests.support.deployment import User, ok, refusal
from tests.support.plans import Team, fan_out, node, review


def test_a_transaction_that_a_dead_worker_left_open_is_ended(deploy):
    deployment = deploy()
    dying = deployment.start_program("dying", [Path(__file__).with_name("stalling_worker.py")])
    deployment.start_api(deployment.port)
    team = Team(deployment.new_tenant())
    run = team.start(review())
    team.item(team.ana, run)
    admin = deployment.mongo.client.admin
    ended_before = admin.command("serverStatus")["metrics"]["commands"]["killSessions"]["total"]
    assert team.decide(run).status_code == 202 and not dying.running
    deployment.start_worker()
    team.work(run)
    assert team.ended(run)["status"] == "succeeded"
    assert admin.command("serverStatus")["metrics"]["commands"]["killSessions"]["total"] > ended_before


def test_an_api_with_a_mistyped_namespace_does_not_take_runs_for_terminated(deployment, team):
    run = team.start(review())
    team.item(team.ana, run)
    astray = deployment.start_api(env={"LOOPPLAN_TEMPORAL_NAMESPACE": "mistyped"})
    response = team.decide(run, by=User(astray.url, team.ana.key))
    astray.stop()
    assert refusal(response) == (503, "temporal.unavailable")
    team.approve(run)


def test_a_run_cannot_have_more_child_runs_open_than_the_limit(deploy):
    deployment = deploy()
    deployment.start_program("worker", [Path(__file__).with_name("small_limits_worker.py")])
    deployment.start_api(deployment.port)
    team = Team(deployment.new_tenant())
    team.publish(review(), "child")
    run = team.start(fan_out(node("call", "call_plan", {"plan": "child"}), 4), input={"items": [1, 2, 3, 4]})
    cause = team.ended(run)["error"]["cause"]
    assert (cause["stepId"], cause["code"]) == ("each.3.call", "limit.open_runs")


def test_a_batch_whose_triggers_would_take_too_long_writes_nothing(team):
    team.publish(review())
    source = {"state": "/slow/*", "when": "lists.range(100000).exists(x, x < 0)"}
    ok(team.admin.put("/api/triggers/slow", json={"plan": "p", "source": source}))
    refused = batch(team.admin, [{"path": f"/slow/{number}", "value": 1} for number in range(50)])
    assert refusal(refused) == (422, "limit.batch_operations")
    assert ok(team.admin.get("/api/state/entries?prefix=/slow"))["items"] == []


async def test_a_busy_tenant_waits_only_while_a_quiet_one_needs_the_process():
    share = FairShare()
    await share.wait_turn("busy", seconds=60)
    assert await passes_at_once(share, "busy")
    assert await passes_at_once(share, "quiet")
    assert not await passes_at_once(share, "busy")


async def passes_at_once(share, tenant):
    turn = asyncio.create_task(share.wait_turn(tenant, seconds=60))
    await asyncio.sleep(0)
    return not turn.cancel()
