"""Claims and heartbeats, through REST."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import httpx
import pytest

from tests.client.plans import one_step, start_many
from tests.support.deployment import ok, refusal
from tests.support.plans import Team


def claim(user, **body):
    return ok(user.post("/api/inbox/claim", json=body))["items"]


def heartbeat(user, item, **body):
    path = f"/api/runs/{item['runId']}/steps/{item['stepId']}/heartbeat"
    return user.post(path, json={"claimId": item["claimId"], **body})


def claimed(team, **body):
    team.start(one_step())
    [item] = claim(team.bot, wait=30, **body)
    return item


def test_claims_at_the_same_time_never_share_an_item(team):
    start_many(team, 40)
    with ThreadPoolExecutor(10) as threads:
        batches = list(threads.map(lambda _: claim(team.bot, limit=3), range(50)))
    items = [item for batch in batches for item in batch]
    assert len(items) == len({item["stepId"] for item in items}) == len({item["claimId"] for item in items}) == 40
    assert max(map(len, batches)) == 3


def test_a_claim_takes_the_oldest_items_and_leaves_them_in_the_inbox(team):
    start_many(team, 3)
    taken = [item["stepId"] for item in claim(team.bot, limit=2)]
    first, second, _ = (item["stepId"] for item in ok(team.bot.get("/api/inbox"))["items"])
    assert taken == [first, second]


def test_a_claim_takes_only_the_nodes_that_it_names(team):
    team.item(team.bot, team.start(one_step("ship")))
    team.item(team.bot, team.start(one_step("charge")))
    assert claim(team.bot, nodeIds=[]) == []
    assert [item["nodeId"] for item in claim(team.bot, limit=5, nodeIds=["charge"])] == ["charge"]


def test_a_waiting_claim_gets_work_that_arrives_later(team):
    team.publish(one_step())
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(claim, team.bot, wait=60)
        assert claim(team.bot, wait=0.2) == []
        run = team.start()
        assert [item["runId"] for item in waiting.result()] == [run]


def test_a_waiting_claim_gets_an_item_whose_lease_ends_and_the_old_claim_is_lost(team):
    old = claimed(team, leaseSeconds=1)
    [new] = claim(team.bot, wait=60)
    assert (new["stepId"], new["clientMessageId"]) == (old["stepId"], old["clientMessageId"])
    assert refusal(heartbeat(team.bot, old)) == (410, "claim.lost")
    assert ok(heartbeat(team.bot, new))["claimId"] == new["claimId"]


def test_the_first_callback_wins_even_after_its_claim_is_lost(team):
    run = claimed(team, leaseSeconds=1)["runId"]
    assert claim(team.bot, wait=60)
    assert ok(team.call_back(run, key="old", output={"result": "old"})) == {"outcome": "applied"}
    assert refusal(team.call_back(run, key="new", output={"result": "new"})) == (409, "step.conflict")


def test_a_heartbeat_keeps_the_item_past_its_first_lease(team):
    item = claimed(team, leaseSeconds=1)
    extended = ok(heartbeat(team.bot, item, leaseSeconds=600))
    assert datetime.fromisoformat(extended["claimedUntil"]) > datetime.fromisoformat(item["claimedUntil"])
    assert claim(team.bot, wait=1.2) == []


def test_a_caller_that_has_hung_up_claims_nothing(team):
    team.publish(one_step())
    with pytest.raises(httpx.ReadTimeout):
        team.bot.post("/api/inbox/claim", json={"wait": 60, "leaseSeconds": 600}, timeout=0.3)
    team.item(team.bot, team.start())
    assert len(claim(team.bot, wait=5)) == 1


@pytest.mark.parametrize("ending", ["callback", "cancel"])
def test_a_heartbeat_gets_410_once_the_step_has_ended(team, ending):
    item = claimed(team)
    run = item["runId"]
    ok(team.call_back(run) if ending == "callback" else team.admin.post(f"/api/runs/{run}/cancel"))
    assert refusal(heartbeat(team.bot, item)) == (410, "step.fenced")


def test_a_step_that_nobody_has_claimed_takes_no_heartbeat(team):
    item = team.item(team.bot, team.start(one_step()))
    assert refusal(heartbeat(team.bot, item | {"claimId": None})) == (410, "claim.lost")


def test_only_the_steps_own_agent_claims_it_or_extends_its_claim(team):
    other = team.admin.agent("other")
    team.item(team.bot, team.start(one_step()))
    assert claim(other) == []
    assert [refusal(user.post("/api/inbox/claim")) for user in (team.ana, team.admin)] == [(403, "forbidden")] * 2
    [item] = claim(team.bot)
    assert [heartbeat(user, item).status_code for user in (other, team.ana, team.admin)] == [404, 404, 403]


def test_an_agent_of_the_same_name_in_another_tenant_sees_nothing(team, deployment):
    stranger = Team(deployment.new_tenant()).bot
    team.item(team.bot, team.start(one_step()))
    assert claim(stranger) == []
    assert refusal(heartbeat(stranger, claim(team.bot)[0])) == (404, "not_found")


def test_a_claim_outside_the_limits_is_refused(team):
    bodies = [{"limit": 0}, {"limit": 101}, {"leaseSeconds": 0}, {"leaseSeconds": 1e9}, {"wait": -1}, {"nodeIds": "a"}]
    assert {refusal(team.bot.post("/api/inbox/claim", json=body)) for body in bodies} == {(422, "request.invalid")}


def test_the_commands_claim_and_extend(team):
    team.start(one_step())
    [item] = json.loads(team.bot.cli("claim", "--wait", 30).stdout)["items"]
    assert team.bot.cli("heartbeat", item["runId"], "ask", item["claimId"]).stdout.startswith("ask: claimed until")
    refused = team.bot.cli("heartbeat", item["runId"], "ask", "stale", "--json")
    assert (refused.returncode, json.loads(refused.stdout)["code"]) == (1, "claim.lost")
