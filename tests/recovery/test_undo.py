"""A run that fails or is cancelled reverses its completed steps, from the last to the first."""

import json

import pytest
from starlette.responses import JSONResponse

from tests.approvals.support import steps
from tests.channels.test_a2a_callbacks import attach, taken
from tests.recovery.support import ask, post, undone_by
from tests.state.support import with_temporal
from tests.support.deployment import eventually, ok, refusal
from tests.support.outside import Supplier, completes, serving

RESERVE = post("reserve", **undone_by("/release", {"id": "{{ steps.reserve.body.id }}"}))
PAY = post("pay", **undone_by("/refund"))


def reserved(team, *ids):
    team.service.script("/reserve", *(JSONResponse({"id": one}) for one in ids))


def test_a_failed_run_is_undone_in_reverse_and_a_resume_does_those_steps_anew(team):
    reserved(team, "R1", "R2")
    team.service.script("/ship", 400)
    run = team.open(steps(ask(), RESERVE, PAY, post("ship", **undone_by("/never"))))
    team.approve(run)
    assert team.ended(run)["error"]["code"] == "http.status"
    assert team.called() == ["/reserve", "/pay", "/ship", "/refund", "/release"]
    assert json.loads(team.service.to("/release")[0].body) == {"id": "R1"}
    assert [event["type"] for event in team.events(run) if event["type"][:4] == "run."][1:] == [
        "run.undoing",
        "run.failed",
    ]
    told = ok(team.resume(run, by=team.sam))
    assert (told["reused"], sorted(told["redone"])) == (["approve"], ["pay", "reserve", "ship"])
    team.output(run)
    assert len({call.headers["idempotency-key"] for call in team.service.to("/pay")}) == 2


def test_a_cancelled_run_holds_its_key_and_takes_no_answer_while_it_is_undoing(team, hold):
    team.service.script("/refund", hold)
    run = team.open(steps(PAY, ask()), key="order-7")
    assert team.cancel(run)["status"] == "undoing"
    assert refusal(team.decide(run)) == (410, "step.fenced")
    assert refusal(team.admin.post("/api/runs", json={"plan": "p", "key": "order-7"})) == (409, "run.duplicate")
    assert refusal(team.resume(run)) == (409, "run.not_resumable")
    assert ok(team.admin.get(f"/api/runs/{run}?wait=0.5"))["status"] == "undoing"
    hold.set()
    assert team.ended(run)["status"] == "cancelled" and team.steps(run)["pay"]["undone"]
    team.start(key="order-7")


def test_a_call_in_flight_is_waited_for_and_then_undone(team, hold):
    team.service.script("/pay", hold)
    run = team.start(steps(PAY, post("ship")))
    team.service.wait_for(1)
    team.cancel(run)
    assert ok(team.admin.get(f"/api/runs/{run}?wait=0.5"))["status"] == "undoing" and team.called() == ["/pay"]
    hold.set()
    assert team.ended(run)["status"] == "cancelled" and team.called() == ["/pay", "/refund"]


def test_an_undo_that_fails_is_named_and_does_not_stop_the_others(team):
    reserved(team, "R1")
    team.service.script("/refund", 400)
    error = team.read(team.failed(steps(RESERVE, PAY, {"fail": "no_stock"})))["error"]
    assert (error["code"], [cause["stepId"] for cause in error["notUndone"]]) == ("no_stock", ["pay"])
    assert 'Not undone: "pay"' in error["message"] and team.called()[2:] == ["/refund", "/release"]


def test_each_item_of_a_loop_is_undone_with_its_own_item(team):
    each = {
        "forEach": ["a", "b"],
        "sequential": True,
        "do": [post("book", "/book/{{ item }}", **undone_by("/free/{{ item }}"))],
    }
    team.failed(steps(each, {"fail": "no"}))
    assert team.called() == ["/book/a", "/book/b", "/free/b", "/free/a"]


def test_child_runs_are_undone_in_their_place_and_done_anew_by_a_resume(team):
    team.publish(steps(PAY), "done")
    team.publish(steps(post("book", **undone_by("/free")), ask()), "waiting")
    calls = [{"callPlan": {"plan": name}} for name in ("done", "waiting")]
    run = team.start(steps(post("open", **undone_by("/close")), *calls))
    [child] = eventually(lambda: team.inbox(team.ana))
    team.cancel(run)
    assert team.ended(run)["status"] == "cancelled"
    assert team.called() == ["/open", "/pay", "/book", "/free", "/refund", "/close"]
    ok(team.resume(run))
    eventually(lambda: team.inbox(team.ana))
    team.approve(child)
    team.output(run)
    assert team.called()[6:] == ["/open", "/pay", "/book"]


@pytest.mark.parametrize("where", ["here", "in a child"])
def test_a_rejection_cannot_be_resumed_only_because_steps_were_undone(team, where):
    team.publish(steps(PAY, ask()), "child")
    run = team.start(steps(PAY, ask()) if where == "here" else steps({"callPlan": {"plan": "child"}}))
    ok(team.decide(eventually(lambda: team.inbox(team.ana))[0], decision="rejected"))
    team.ended(run)
    assert refusal(team.resume(run)) == (409, "run.nothing_to_resume")


def test_a_call_that_another_plan_has_reversed_is_made_and_reversed_anew(team):
    team.publish(steps(post("book")), "book")
    team.publish(steps(post("free")), "free")
    team.service.script("/ship", 400, 400)
    run = team.failed(steps({"callPlan": {"plan": "book"}, "undo": {"callPlan": {"plan": "free"}}}, post("ship")))
    ok(team.resume(run))
    team.ended(run)
    assert team.called() == ["/book", "/ship", "/free"] * 2


def test_an_undo_that_was_cut_off_needs_force_and_is_tried_again_under_its_key(team):
    team.service.script("/refund", 504)
    team.service.script("/ship", 400, 400)
    run = team.failed(steps(PAY, post("ship")))
    assert team.resume(run).json()["details"] == {"steps": ["undo_pay"]}
    ok(team.resume(run, force=True))
    team.ended(run)
    first, second = team.service.to("/refund")
    assert first.headers["idempotency-key"] == second.headers["idempotency-key"]


def test_a_step_that_the_new_version_had_yet_to_reach_is_named_as_not_undone(team):
    run = team.open(steps(PAY, ask()))
    team.publish(steps(ask("first", assignee="ben"), PAY, ask()))
    ok(team.migrate(run))
    team.cancel(run)
    assert [(one["stepId"], one["code"]) for one in team.ended(run)["error"]["notUndone"]] == [
        ("pay", "undo.not_reached")
    ]


def test_a_schedule_skips_its_ticks_while_its_run_is_undoing(team, hold):
    team.service.script("/refund", hold)
    team.publish(steps(PAY, {"fail": "no"}))
    ok(team.admin.put("/api/triggers/t", json={"plan": "p", "source": {"cron": "@every 1s"}}))
    try:
        eventually(lambda: team.service.to("/refund"))
        eventually(lambda: team.admin.get("/api/state/entries/schedules/t/skipped").is_success, seconds=10)
        assert [run["status"] for run in team.all_of("/api/runs")] == ["undoing"]
    finally:
        team.admin.delete("/api/triggers/t")


def test_a_child_that_succeeded_just_as_its_parent_was_cancelled_is_reversed(team, deployment):
    team.publish(steps(post("book"), {"return": {"id": "B1"}}), "book")
    run = team.open(
        steps({"id": "call", "callPlan": {"plan": "book"}, **undone_by("/free/{{ steps.call.id }}")}, ask())
    )
    # The record as it is while the child's report is on its way.
    deployment.mongo.steps.update_one({"runId": run, "stepId": "call"}, {"$set": {"status": "waiting"}})
    team.cancel(run)
    team.ended(run)
    assert team.called() == ["/book", "/free/B1"]


def test_a_run_ends_if_its_undo_is_terminated_before_a_worker_has_begun_it(team, deployment):
    run = team.open(steps(PAY, ask()))

    async def start_and_terminate(client):
        await (await client.start_workflow("PlanRun", id=f"{run}/undo-2", task_queue="no-worker")).terminate()

    with_temporal(deployment, start_and_terminate)
    team.cancel(run)
    assert "undoing was stopped" in team.ended(run)["error"]["message"]


def test_a_handlers_steps_are_undone_though_the_call_that_timed_out_has_finished_since(team, hold):
    team.service.script("/slow", hold)
    handler = [PAY, {"waitForState": {"path": "/go/on"}}, {"fail": "too_late"}]
    run = team.start(steps(post("slow", timeout="PT0.5S", on={"timed_out": handler}, **undone_by("/unslow"))))
    eventually(lambda: team.service.to("/pay"))
    hold.set()
    ok(team.admin.put("/api/state/entries/go/on", json={"value": {}}))
    assert "notUndone" not in team.ended(run)["error"] and team.service.to("/refund")


def test_a_call_in_doubt_behind_an_undone_step_needs_force_before_that_step_is_done_again(team):
    reserved(team, "R1", "R2")
    team.service.script("/pay", 504)
    run = team.failed(steps(RESERVE, PAY))
    assert refusal(team.resume(run)) == (409, "run.force_required")
    assert team.called() == ["/reserve", "/pay", "/release"]
    ok(team.resume(run, force=True))
    assert team.ended(run)["status"] == "succeeded"


def test_an_outside_agents_task_is_cancelled_before_the_undos_run(team, hold):
    supplier = Supplier()
    supplier.behave = completes({"result": "late"}, once=hold)
    team.service.script("/refund", hold)
    with serving(supplier.app):
        team.admin.agent("bot")
        attach(team, supplier, "polled")
        ok(team.admin.put("/api/scopes/ops", json={"agents": ["bot"]}))
        work = {"scope": "ops", "workScope": "ops", "text": "Check", "responder": "bot", "completion": "callback"}
        work["callbackOutput"] = {"result": "string"}
        run = team.start(steps(PAY, {"sendMessage": work}))
        taken(team, run)
        team.cancel(run)
        eventually(lambda: supplier.cancelled, seconds=10)
        assert team.read(run)["status"] == "undoing"
        hold.set()


def test_a_child_whose_undoing_was_stopped_is_named_by_its_parent(team, hold, deployment):
    team.service.script("/refund", hold)
    team.publish(steps(PAY), "child")
    run = team.start(steps({"id": "call", "callPlan": {"plan": "child"}}, {"fail": "no"}))
    eventually(lambda: team.service.to("/refund"))
    child = team.steps(run)["call"]["childRunId"]
    with_temporal(deployment, lambda client: client.get_workflow_handle(f"{child}/undo-2").cancel())
    assert [cause["stepId"] for cause in team.ended(run)["error"]["notUndone"]] == ["call"]


@pytest.mark.parametrize("how", ["cancel", "terminate"])
def test_a_resumed_run_that_is_stopped_through_temporal_is_undone_and_can_be_resumed(team, deployment, how):
    team.service.script("/ship", 400)
    run = team.failed(steps(PAY, post("ship"), ask()))
    ok(team.resume(run))
    team.item(team.ana, run)
    with_temporal(deployment, lambda client: getattr(client.get_workflow_handle(run), how)())
    if how == "terminate":
        team.decide(run)
    assert team.ended(run)["status"] == "cancelled"
    ok(team.resume(run))
    team.approve(run)
    team.output(run)
    assert team.called() == ["/pay", "/ship", "/refund"] * 2 + ["/pay"]


def test_an_undo_that_a_migration_has_added_reverses_the_earlier_step(team):
    reserved(team, "R1", "R2")
    run = team.open(steps(post("reserve"), ask()))
    team.publish(steps(RESERVE, ask(beside={"timeout": "PT1H"}), post("ship")))
    team.service.script("/ship", 400)
    ok(team.migrate(run))
    team.approve(run)
    team.ended(run)
    ok(team.resume(run))
    team.output(run)
    assert team.called() == ["/reserve", "/ship", "/release", "/reserve", "/ship"]


def test_an_outside_agent_undoes_its_work_and_is_asked_anew_by_a_resume(team):
    bot = team.admin.agent("bot")
    ok(team.admin.put("/api/scopes/ops", json={"members": ["ana"], "agents": ["bot"]}))

    def cb(t):
        return {
            "sendMessage": {
                "scope": "ops",
                "text": t,
                "responder": "bot",
                "completion": "callback",
                "workScope": "ops",
                "callbackOutput": {"result": "string"},
            }
        }

    team.bot = bot
    team.service.script("/ship", 400)
    run = team.start(steps({"id": "a", **cb("do"), "undo": cb("undo {{ steps.a.result }}")}, post("ship")))
    team.work(run)
    assert team.item(bot, run)["text"] == "undo fine"
    team.work(run)
    team.ended(run)
    ok(team.resume(run))
    team.work(run)
    team.output(run)
    assert len(team.messages()) == 3
