"""Resuming a run repeats nothing that it had completed, and nothing unsafe without force."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from starlette.responses import JSONResponse

from loopplan.base import clock
from loopplan.store import retention
from loopplan.store.schema import open_database
from tests.approvals.support import steps
from tests.recovery.support import ask, post
from tests.support.deployment import eventually, ok, refusal, run_async
from tests.support.plans import approval, message, plan, race
from tests.support.temporal import send_signal

FORBIDDEN, NEEDS_FORCE = (403, "forbidden"), (409, "run.force_required")


def failed_after_approval(team, written):
    team.service.script("/ship", 400)
    run = team.open(written, key="order-7")
    team.approve(run)
    assert team.ended(run)["status"] == "failed"
    return run


def test_only_the_failed_step_is_done_again_under_the_same_ids(team):
    done = {"return": {"by": "{{ steps.approve.actor }}", "at": "{{ steps.approve.decidedAt }}"}}
    run = failed_after_approval(team, steps(ask(), post("pay"), post("ship"), done))
    decided_at, told = (
        team.steps(run)["approve"]["output"]["decidedAt"],
        {"reused": ["approve", "pay"], "redone": ["ship"]},
    )
    assert ok(team.resume(run, by=team.sam, dryRun=True)) == {"runId": run, "status": "failed"} | told
    assert ok(team.resume(run, by=team.sam)) == {"runId": run, "status": "running"} | told
    assert team.output(run) == {"by": "ana", "at": decided_at}
    assert team.called() == ["/pay", "/ship", "/ship"]
    assert len({call.headers["idempotency-key"] for call in team.service.to("/ship")}) == 1
    assert ok(team.decide(run)) == {"outcome": "replayed"}
    assert refusal(team.admin.post("/api/runs", json={"plan": "p", "key": "order-7"})) == (409, "run.duplicate")


def test_only_the_failed_items_of_a_batch_are_done_again(team):
    for item in (3, 17):
        team.service.script(f"/item/{item}", 400, *[400] * (item == 3))
    each = {"id": "each", "forEach": list(range(30)), "do": [post("send", "/item/{{ item }}")]}
    run = team.failed(steps(each, {"return": {"results": "{{ steps.each.results }}"}}))
    failures = team.steps(run, status="failed", nodeId="send").values()
    assert [(step["item"], step["error"]["code"]) for step in failures] == [(3, "http.status"), (17, "http.status")]
    assert ok(team.resume(run))["redone"] == ["each.3.send", "each.17.send"]
    assert team.ended(run)["status"] == "failed" and ok(team.resume(run))["redone"] == ["each.3.send"]
    assert team.output(run) == {"results": list(range(30))}
    assert len(team.called()) == 33 and team.steps(run, status="failed") == {}


def test_a_failure_that_the_run_got_over_is_not_tried_again(team):
    team.service.script("/card", 400)
    team.service.script("/ship", 400)
    fallback = {"failed": [post("invoice"), {"continue": True}]}
    run = team.failed(steps(post("card", on=fallback), post("ship")))
    ok(team.resume(run))
    team.output(run)
    assert team.called() == ["/card", "/invoice", "/ship", "/ship"]


def test_a_fail_step_is_blamed_on_a_failure_only_inside_its_handler(team):
    team.service.script("/card", 400, 400)
    fallback = {"failed": [post("invoice"), {"continue": True}]}
    run = team.failed(steps(post("card", on=fallback), {"id": "stop", "fail": "no_stock"}))
    assert team.ended(run)["error"]["cause"]["stepId"] == "stop"
    team.resume(run)
    assert team.ended(run)["status"] == "failed" and team.called() == ["/card", "/invoice"]
    run = team.failed(steps(post("card", on={"failed": [{"fail": "unpaid"}]})))
    assert team.ended(run)["error"]["cause"]["stepId"] == "card"
    assert ok(team.resume(run))["redone"] == ["card"]


def test_an_item_that_ends_at_a_fail_step_is_listed(team):
    def each(test):
        return steps({"id": "each", "forEach": ["a", "b", "c"], "do": [{"id": "bad", "if": test, "fail": "nope"}]})

    run = team.failed(each("item == 'b'"))
    failures = team.steps(run, status="failed", nodeId="bad").values()
    assert [(step["item"], step["error"]["code"]) for step in failures] == [("b", "nope")]
    team.publish(each("item == 'z'"))
    ok(team.resume(run, version=2))
    assert team.ended(run)["status"] == "succeeded" and team.steps(run, status="failed") == {}


@pytest.mark.parametrize("winner", ["person", "clock"])
def test_a_race_is_not_decided_anew(team, winner):
    written = race("PT1H" if winner == "person" else "PT0.1S")
    run = team.start(written)
    if winner == "person":
        team.approve(run)
    assert team.ended(run)["error"]["cause"]["code"] == "message.scope_unresolved"
    ok(team.admin.put("/api/scopes/ops", json={}))
    assert ok(team.resume(run))["redone"] == ["tell"]
    assert team.output(run) == {"winner": winner} and team.inbox(team.ana) == []


def test_a_message_is_not_posted_twice(team):
    edges = ["tell.completed > approve", "approve.approved > done", "approve.rejected > failure"]
    run = team.open(plan([message("tell", scope="finance"), approval("approve")], edges))
    team.cancel(run)
    ok(team.resume(run))
    team.approve(run)
    assert len(team.messages("finance")) == 1 and list(team.steps(run)) == ["tell", "approve"]


def test_an_unchanged_approval_keeps_its_token_and_its_votes(team, deployment):
    run = team.open(
        steps(ask(candidates={"scope": "finance"}, quorum=2), {"return": {"by": "{{ steps.approve.actors }}"}})
    )
    token = team.item(team.ben, run)["token"]
    ok(team.decide(run))
    team.cancel(run)
    ok(team.resume(run))
    assert team.item(team.ben, run)["approvedBy"] == ["ana"] and team.inbox(team.ana, status="decided") == [run]
    send_signal(deployment.services, run, "decide", {"stepId": "approve", "token": token, "decision": "approved"})
    assert team.output(run) == {"by": ["ana", "ben"]}


def test_a_changed_approval_is_asked_again_and_a_page_left_open_cannot_approve_it(team):
    run = failed_after_approval(team, steps(ask(summary="Ship 1?"), post("pay"), post("ship")))
    team.publish(steps(ask(summary="Ship 100?"), post("pay"), post("ship")))
    assert ok(team.resume(run, version=2))["reused"] == []
    item = team.item(team.ana, run)
    assert (item["text"], item["revision"]) == ("Ship 100?", 2)
    assert {refusal(team.decide(run, **named)) for named in ({}, {"revision": 1})} == {(409, "step.changed")}
    ok(team.decide(run, token=item["token"]))
    team.output(run)
    assert team.called() == ["/pay", "/ship", "/ship"]
    assert [item["text"] for item in team.all_of("/api/inbox", by=team.ana, status="decided")] == [
        "Ship 100?",
        "Ship 1?",
    ]


@pytest.mark.parametrize(
    "pay",
    [
        pytest.param(post("pay", body={"amount": 2}), id="changed"),
        pytest.param(post("charge", "/pay"), id="renamed"),
        pytest.param({"forEach": [1], "do": [post("pay")]}, id="moved"),
        pytest.param(post("pay", **{"if": "1 > 2"}), id="skipped"),
    ],
)
def test_an_effect_that_is_not_reused_needs_force(team, pay):
    team.service.script("/ship", 400)
    run = team.failed(steps(post("pay"), post("ship")))
    team.publish(steps(pay, post("ship")))
    refused = team.resume(run, version=2)
    assert refusal(refused) == NEEDS_FORCE and refused.json()["details"] == {"steps": ["pay"]}
    assert team.called() == ["/pay", "/ship"]
    ok(team.resume(run, version=2, force=True))
    team.output(run)


def test_a_change_that_shows_only_later_stops_the_run_before_its_next_effect(team):
    team.service.script("/ship", 400)
    run = team.failed(steps(post("pay"), post("ship")))
    team.publish(steps(ask(), post("pay", body={"by": "{{ steps.approve.actor }}"}), post("ship")))
    ok(team.resume(run, version=2))
    team.approve(run)
    assert team.ended(run)["error"]["code"] == "run.force_required" and team.called() == ["/pay", "/ship"]
    ok(team.resume(run, force=True))
    team.output(run)
    assert len({call.headers["idempotency-key"] for call in team.service.to("/pay")}) == 2


def test_a_call_that_finished_after_its_run_was_cancelled_is_reused(team, hold):
    team.service.script("/pay", hold)
    run = team.start(steps(post("pay"), post("ship")))
    team.service.wait_for(1)
    team.cancel(run)
    assert refusal(team.resume(run)) == NEEDS_FORCE
    hold.set()
    assert eventually(lambda: team.resume(run).json().get("reused")) == ["pay"]
    team.output(run)
    assert team.called() == ["/pay", "/ship"]


@pytest.mark.parametrize(("connection", "status"), [("erp", 409), ("keyed", 200)])
def test_a_call_that_a_gateway_cut_off_needs_force_unless_it_is_idempotent(team, connection, status):
    team.service.script("/pay", 504)
    run = team.failed(steps(post("pay", connection=connection, retry={"maxAttempts": 1, "backoff": "PT1S"})))
    assert team.resume(run).status_code == status


@pytest.mark.parametrize("answer", ["rejected", "timed out", "rejected in a child", "timed out in a loop"])
def test_an_answer_is_no_fault_so_it_cannot_be_asked_again(team, answer):
    timeout = {"timeout": "PT0.1S"}
    written = {
        "timed out": ask(beside=timeout),
        "rejected in a child": {"callPlan": {"plan": "child"}},
        "timed out in a loop": {"forEach": [1], "do": [ask()]} | timeout,
    }.get(answer, ask())
    team.publish(steps(ask()), "child")
    run = team.start(steps(written))
    if "rejected" in answer:
        ok(team.decide(eventually(lambda: team.inbox(team.ana))[0], decision="rejected"))
    team.ended(run)
    assert refusal(team.resume(run)) == (409, "run.nothing_to_resume")


def test_a_child_run_is_resumed_with_its_parent_also_on_a_mended_version(team):
    team.service.script("/wrong", 404, 404)
    parent = steps(post("open"), {"id": "call", "callPlan": {"plan": "child"}}, post("close"))
    team.publish(steps(post("pay"), post("ship", "/wrong")), "child")
    run = team.failed(parent)
    child = team.steps(run)["call"]["childRunId"]
    assert refusal(team.resume(child)) == (409, "run.not_resumable")
    ok(team.resume(run))
    assert team.ended(run)["status"] == "failed"
    team.publish(steps(post("pay", body={"twice": True}), post("ship")), "child")
    team.publish(parent)
    assert team.resume(run, version=2).json()["details"] == {"steps": ["call/pay"]}
    team.publish(steps(post("pay"), post("ship")), "child")
    team.publish(parent)
    ok(team.resume(run, version=3))
    team.output(run)
    assert team.called() == ["/open", "/pay", "/wrong", "/wrong", "/ship", "/close"]
    assert team.read(child)["status"] == "succeeded"


def test_only_an_admin_forces_names_a_version_or_resumes_what_was_cancelled_or_superseded(team):
    run = failed_after_approval(team, steps(ask(), post("ship")))
    assert {refusal(team.resume(run, by=team.sam, **body)) for body in ({"force": True}, {"version": 1})} == {FORBIDDEN}
    assert (refusal(team.resume(run, by=team.ana)), team.resume(run, by=team.ben).status_code) == (FORBIDDEN, 404)
    cancelled = team.open(None)
    team.cancel(cancelled)
    assert refusal(team.resume(cancelled, by=team.sam)) == FORBIDDEN
    team.publish(steps(ask(summary="New")))
    assert refusal(team.resume(run, by=team.sam)) == FORBIDDEN


def test_a_run_whose_place_another_has_taken_cannot_be_resumed(team):
    run = failed_after_approval(team, steps(ask(), post("ship")))
    other = team.open(None, key="order-7")
    assert refusal(team.resume(run)) == (409, "run.duplicate")
    team.cancel(other)
    team.cancel(ok(team.admin.post(f"/api/runs/{run}/rerun"))["runId"])
    assert refusal(team.resume(run)) == (409, "run.not_resumable")


def test_of_simultaneous_resumes_one_goes_ahead(team):
    team.service.script("/ship", 400)
    run = team.failed(steps(post("ship"), ask()))
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda _: team.resume(run).status_code, range(4))) == [200, 409, 409, 409]
    team.approve(run)
    assert team.called() == ["/ship", "/ship"] and len(team.of_type(run, "run.resumed")) == 1


def test_one_command_resumes_all_that_an_outage_failed(team):
    team.service.script("/ship", 400, 400, 400)
    early = team.failed(steps(post("ship")))
    later = [team.failed(), team.failed()]
    assert "http.status" in team.sam.cli("steps", early).stdout
    done = team.admin.cli("resume", "--plan", "p", "--since", team.read(later[0])["startedAt"])
    assert done.returncode == 0 and done.stdout.endswith("2 runs, and 0 refused\n")
    assert [team.ended(run)["status"] for run in (early, *later)] == ["failed", "succeeded", "succeeded"]


def test_an_approver_reads_only_their_own_steps(team):
    run = failed_after_approval(team, steps(ask(), post("ship", body={"salary": 1})))
    assert list(team.steps(run, by=team.ana)) == ["approve"]
    ship = team.steps(run, by=team.sam)["ship"]
    assert (ship["status"], ship["attempts"], ship["request"]["json"]) == ("failed", 1, {"salary": 1})


def test_an_effect_of_an_earlier_version_is_not_forgotten_when_its_step_has_failed_since(team):
    team.service.script("/ship", 400)
    team.service.script("/pay-more", 400, 400)
    run = team.failed(steps(post("pay"), post("ship")))
    team.publish(steps(post("pay", "/pay-more"), post("ship")))
    for how in ({"version": 2, "force": True}, {}):
        ok(team.resume(run, **how))
        team.ended(run)
    assert refusal(team.resume(run, version=1)) == NEEDS_FORCE


def test_collected_failures_stand_and_stay_in_the_list_of_steps(team):
    team.service.script("/ship", 400)
    team.service.script("/i/2", 400)
    each = {"id": "each", "forEach": [0, 1, 2], "collectFailures": True, "do": [post("send", "/i/{{ 2 / item }}")]}
    run = team.failed(steps(each, post("ship"), {"return": {"n": "{{ size(steps.each.failures) }}"}}))
    assert ok(team.resume(run))["redone"] == ["ship"]
    assert team.output(run) == {"n": 2}
    assert sorted(team.steps(run, status="failed")) == ["each.0.send", "each.1.send"]


def test_a_run_that_retention_has_begun_to_delete_cannot_be_resumed(team, deployment, monkeypatch):
    team.service.script("/ship", 400)
    run = team.failed(steps(post("pay"), post("ship")))
    deployment.mongo.runs.update_one({"_id": run}, {"$set": {"endedAt": clock.now() - timedelta(days=1000)}})

    async def stop_halfway(db, _):
        await db["steps"].delete_many({"runId": run})

    async def sweep():
        async with open_database(deployment.env["LOOPPLAN_MONGO_URI"]) as db:
            await retention.sweep(db, retention.RetentionSettings(run_retention_days=999))

    monkeypatch.setattr(retention, "_forget", stop_halfway)
    run_async(sweep())
    assert refusal(team.resume(run)) == (409, "run.not_resumable")


def test_pages_of_steps_have_messages_and_records_in_order(team):
    tell = {"id": "tell", "sendMessage": {"scope": "finance", "text": "Hello"}}
    each = {"id": "each", "forEach": [0, 1, 2], "sequential": True, "do": [tell, tell | {"id": "again"}, post("send")]}
    team.output(run := team.start(steps(each)))
    for limit in (1, 2, 4):
        listed, query = [], {"limit": limit}
        while query.get("cursor", True):
            page = ok(team.admin.get(f"/api/runs/{run}/steps", params=query))
            listed += [step["stepId"] for step in page["items"]]
            query["cursor"] = page["next"]
        assert listed == [f"each.{item}.{name}" for item in range(3) for name in ("tell", "again", "send")]


def test_large_results_are_reused_after_a_step_that_is_new(team):
    team.service.default = JSONResponse({"t": "x" * 200_000})
    team.service.script("/ship", 400)
    each = {"id": "each", "forEach": list(range(40)), "do": [post("send", "/item/{{ item }}")]}
    run = team.failed(steps(each, post("ship")))
    team.publish(steps(ask(), each, post("ship")))
    ok(team.resume(run, version=2))
    team.approve(run)
    team.output(run)
    assert len(team.called()) == 42
