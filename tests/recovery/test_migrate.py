"""Moving a running run to another version keeps what is unchanged open, and loses no answer."""

from concurrent.futures import ThreadPoolExecutor

from loopplan.base import clock
from loopplan.base.shapes import Actor
from loopplan.model.jobs import FENCED
from loopplan.model.messages import Lookup, Receipt, RunFacts
from tests.approvals.support import steps
from tests.recovery.support import ask, post, undone_by
from tests.support.deployment import eventually, ok, refusal
from tests.support.plans import compiled
from tests.support.temporal import send_signal
from workflows.kernel.kernel import Kernel
from workflows.kernel.machine import Program


def test_an_unchanged_approval_stays_open_with_its_token_and_deadline(team, deployment):
    approval = ask(beside={"timeout": "P1D"})
    run = team.open(steps(post("open"), approval, post("ship", "/wrong")))
    before = team.item(team.ana, run)
    team.publish(steps(post("open"), approval, post("ship")))
    assert refusal(team.migrate(run, by=team.sam)) == (403, "forbidden")
    assert ok(team.migrate(run, dryRun=True))["reused"] == ["open", "approve"] and team.read(run)["version"] == 1
    assert ok(team.migrate(run))["outcome"] == "applied" and team.read(run)["version"] == 2
    assert team.item(team.ana, run) == before and ok(team.migrate(run))["outcome"] == "replayed"
    send_signal(
        deployment.services, run, "decide", {"stepId": "approve", "token": before["token"], "decision": "approved"}
    )
    team.output(run)
    assert team.called() == ["/open", "/ship"]


def test_a_timer_keeps_its_deadline(team):
    run = team.start(steps({"id": "pause", "wait": "PT1.5S"}, {"return": {"on": 1}}))
    eventually(lambda: team.read(run)["waiting"])
    team.publish(steps({"id": "pause", "wait": "PT1.5S"}, {"return": {"on": 2}}))
    assert ok(team.migrate(run))["reused"] == ["pause"]
    assert team.output(run) == {"on": 2} and len(team.of_type(run, "step.started")) == 1


def test_a_changed_approval_is_asked_anew_and_loses_its_votes(team):
    group = {"candidates": {"scope": "finance"}, "quorum": 2}
    run = team.open(steps(ask(summary="One?", **group)))
    ok(team.decide(run))
    team.publish(steps(ask(summary="Two?", **group)))
    assert ok(team.migrate(run))["redone"] == ["approve"]
    assert team.item(team.ana, run)["approvedBy"] == []
    assert refusal(team.decide(run, by=team.ben)) == (409, "step.changed")
    for by in (team.ana, team.ben):
        ok(team.decide(run, by=by, revision=2))
    team.output(run)


def test_a_call_in_flight_goes_on_if_unchanged_and_needs_force_if_not(team, hold):
    team.service.script("/pay", hold)
    run = team.start(steps(post("pay"), post("ship", "/wrong")))
    team.service.wait_for(1)
    team.publish(steps(post("pay", body={"more": 1}), post("ship")))
    assert refusal(team.migrate(run)) == (409, "run.force_required")
    team.publish(steps(post("pay"), post("ship")))
    ok(team.migrate(run, 3))
    hold.set()
    team.output(run)
    assert team.called() == ["/pay", "/ship"]


def test_a_step_that_waits_to_retry_is_mended_without_force(team):
    team.service.script("/wrong", 429)
    run = team.start(steps(post("ship", "/wrong", retry={"maxAttempts": 2, "backoff": "PT1H"})))
    eventually(lambda: [step for step in team.read(run)["waiting"] if step["retry"]])
    team.publish(steps(post("ship")))
    ok(team.migrate(run))
    team.output(run)
    assert team.called() == ["/wrong", "/ship"]


def test_a_signal_cannot_forge_a_migration(team, deployment):
    run = team.open(steps(ask()))
    team.publish(steps({"return": {}}))
    forged = {"requestId": "r", "token": "t", "fromVersion": 1, "version": 2, "force": True}
    send_signal(deployment.services, run, "migrate", forged | {"by": {"type": "member", "id": "admin"}})
    assert eventually(lambda: team.of_type(run, "signal.refused"))[0]["code"] == "forbidden"
    assert (team.read(run)["version"], team.inbox(team.ana)) == (1, [run])


def test_forty_runs_migrate_while_their_answers_arrive_and_none_is_lost(team):
    def version(number):
        return steps(
            ask(), ask("sign", assignee="ben"), {"return": {"on": number, "said": "{{ steps.approve.comment }}"}}
        )

    team.publish(version(1))
    runs = [team.start() for _ in range(40)]
    eventually(lambda: len(team.inbox(team.ana)) == 40)
    team.publish(version(2))
    with ThreadPoolExecutor(16) as pool:
        moves = [(pool.submit(team.migrate, run), pool.submit(team.decide, run, comment=run)) for run in runs]
        assert {ok(one.result())["outcome"] for pair in moves for one in pair} == {"applied"}
        eventually(lambda: len(team.inbox(team.ben)) == 40)
        list(pool.map(lambda run: ok(team.decide(run, "sign", by=team.ben)), runs))
    assert [team.output(run) for run in runs] == [{"on": 2, "said": run} for run in runs]


def test_the_command_says_what_would_happen_and_then_moves_those_that_can_be(team):
    paying = [post("pay", **{"if": "input.pay"}), ask()]
    free, paid = (team.open(steps(*paying, input={"pay": "boolean"}), input={"pay": pay}) for pay in (False, True))
    team.publish(steps(ask(), input={"pay": "boolean"}))
    done = team.admin.cli("migrate", "p", "--to", 2)
    assert done.returncode == 1 and "Moving 1 of 2 runs to version 2" in done.stdout
    assert (team.read(free)["version"], team.read(paid)["version"]) == (2, 1)


def test_a_failure_that_the_new_version_does_not_get_over_can_be_resumed(team):
    team.service.script("/card", 400)
    run = team.open(steps(post("card", on={"failed": [{"continue": True}]}), ask()))
    team.publish(steps(post("card"), ask()))
    ok(team.migrate(run))
    assert team.ended(run)["status"] == "failed" and team.inbox(team.ana) == []
    assert ok(team.resume(run))["redone"] == ["card"]


def test_the_result_of_a_replaced_call_is_not_taken_for_that_of_the_new_one():
    """The result has to arrive during the move itself, which only a test of the kernel can arrange."""
    facts = RunFacts(id="r", tenant="t", key=None, plan="p", version=2, started_by=Actor(type="member", id="sam"))
    kernel = Kernel(Program(compiled(steps(post("pay"), name="p")).plan), facts, {})
    kernel.advance()
    kernel.take_commit()
    kernel.committed(Receipt(at=clock.now(), lookups={"pay": Lookup(work="http_request", opening=2)}))
    [job] = kernel.state.jobs.values()
    assert not kernel.job_done(job.model_copy(update={"opening": 1}), FENCED, clock.now())
    assert kernel.job_done(job, FENCED, clock.now())


def test_a_migration_keeps_the_failed_items_and_the_calls_in_flight_of_a_batch(team, hold):
    team.service.script("/item/0", 400)
    team.service.script("/item/1", hold)
    each = {"id": "each", "forEach": [0, 1], "maxConcurrency": 1, "collectFailures": True}
    each["do"] = [post("send", "/item/{{ item }}")]
    run = team.start(steps(each))
    team.service.wait_for(2)
    team.publish(steps(each, {"return": {"failed": "{{ size(steps.each.failures) }}"}}))
    assert ok(team.migrate(run))["redone"] == []
    hold.set()
    assert team.output(run) == {"failed": 1} and team.called() == ["/item/0", "/item/1"]


def test_a_call_in_flight_is_reused_when_the_new_version_comes_to_it_later(team, hold):
    team.service.script("/pay", hold)
    run = team.start(steps(post("pay")))
    team.service.wait_for(1)
    team.publish(steps(ask(), post("pay")))
    ok(team.migrate(run))
    hold.set()
    eventually(lambda: team.steps(run)["pay"]["output"])
    team.approve(run)
    team.output(run)
    assert team.called() == ["/pay"]


def test_a_child_that_stayed_on_its_version_counts_as_done_for_an_undo_and_a_resume(team):
    team.service.script("/ship", 400)
    parent = steps({"id": "call", "callPlan": {"plan": "child"}}, post("pay", **undone_by("/refund")), post("ship"))
    team.publish(steps(ask()), "child")
    run = team.start(parent)
    [child] = eventually(lambda: team.inbox(team.ana))
    team.publish(steps(ask(summary="Other words")), "child")
    team.publish(parent)
    ok(team.migrate(run))
    team.approve(child)
    team.ended(run)
    assert team.called() == ["/pay", "/ship", "/refund"]
    assert ok(team.resume(run))["reused"] == ["call"]


def test_a_move_that_changes_the_call_of_an_open_child_with_undos_is_refused(team):
    team.publish(steps(post("pay", **undone_by("/refund")), ask(), input={"n": "integer"}), "child")
    run = team.start(steps({"callPlan": {"plan": "child"}, "with": {"n": 1}}))
    eventually(lambda: team.inbox(team.ana))
    team.publish(steps({"callPlan": {"plan": "child"}, "with": {"n": 2}}))
    assert refusal(team.migrate(run)) == (409, "run.busy")
