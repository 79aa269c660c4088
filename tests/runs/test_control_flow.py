from concurrent.futures import ThreadPoolExecutor

from tests.support.deployment import eventually, ok, refusal
from tests.support.plans import (
    COUNT,
    TEXT,
    approval,
    edge,
    fan_out,
    literal,
    node,
    plan,
    race,
    ref,
    review,
    takes,
)
from tests.support.temporal import event_types, temporal


def call(name="call", callee="child", **more):
    return node(name, "call_plan", {"plan": callee, **more})


def child_of(team, run):
    return eventually(lambda: [step["assignee"] for step in team.read(run)["waiting"] if step["kind"] == "call_plan"])[
        0
    ]


def test_the_loser_of_a_race_leaves_the_inbox_and_is_fenced(team):
    run = team.start(race("PT0.3S"))
    assert team.ended(run)["output"] == {"winner": "clock"}
    assert ok(team.ana.get("/api/inbox"))["items"] == []
    assert refusal(team.decide(run)) == (410, "step.fenced")


def test_a_timer_that_lost_does_not_keep_the_workflow_alive(team, services):
    run = team.start(race("P30D"))
    team.approve(run)
    assert team.ended(run)["output"] == {"winner": "person"}
    eventually(lambda: event_types(services, run)[-1] == "WORKFLOW_EXECUTION_COMPLETED")


def test_of_many_approvals_answered_at_once_only_as_many_count_as_the_join_needs(team):
    run = team.start(
        fan_out(approval("vote"), 12, "approved", {"mode": "count", "count": 3}), input={"items": [0] * 12}
    )
    team.item(team.ana, run)
    with ThreadPoolExecutor(12) as pool:
        statuses = sorted(pool.map(lambda i: team.decide(run, f"each.{i}.vote").status_code, range(12)))
    assert statuses == [200] * 3 + [410] * 9
    assert team.ended(run)["output"] == {"count": 3}


def test_approvals_and_callbacks_work_in_a_child_in_a_parallel_in_a_loop_in_a_fan_out(team):
    team.publish(review(), "child")
    written = plan(
        [
            node("each", "fan_out", {"items": literal([1, 2]), "join": "all"}),
            node("twice", "loop", {"maxIterations": 2}),
            node("both", "parallel", {"branches": ["here", "there"], "join": "pair"}),
            approval("approve"),
            call(),
            node("pair", "join", {"mode": "all"}),
            node("all", "join", {"mode": "all"}),
        ],
        [
            *("each.item > twice", "twice.body > both", "both.here > approve", "both.there > call"),
            *("approve.approved > pair", "approve.rejected > pair.fail", "call.completed > pair"),
            *("pair.completed > twice.next", "twice.exhausted > all", "all.completed > done"),
        ],
    )
    run = team.start(written, by=team.ana)
    answered = []
    while len(answered) < 8:
        item = ok(team.ana.get("/api/inbox?wait=60"))["items"][0]
        ok(team.decide(item["runId"], item["stepId"]))
        answered.append(item)
        if item["runId"] != run:
            team.work(item["runId"])
    assert team.ended(run)["status"] == "succeeded"
    places = [f"each.{item}.twice.{turn}." for item in (0, 1) for turn in (0, 1)]
    assert sorted(item["stepId"] for item in answered if item["runId"] == run) == [f"{p}approve" for p in places]
    children = team.all_of("/api/runs", plan="child")
    assert sorted(child["parent"]["stepId"] for child in children) == [f"{p}call" for p in places]
    assert {child["startedBy"]["id"] for child in children} == {"ana"}


def caller():
    return plan([call()], [edge("call.completed > done", result=ref("output.result"))], output={"result": TEXT})


def test_a_call_is_pinned_and_type_checked_at_publishing(team):
    assert team.admin.put("/api/plans/p", json=caller()).json()["details"][0]["code"] == "ref.unknown"
    team.publish(review(), "child")
    wrong = plan([takes(call(), n=COUNT)], [edge("call.completed > done", n=ref("output.result"))], {"n": literal(1)})
    found = team.admin.put("/api/plans/p", json=wrong | {"output": {"n": COUNT}}).json()["details"]
    assert [d["code"] for d in found] == ["type.mismatch", "type.mismatch"]
    team.publish(caller())
    team.publish(review("P1D"), "child")
    run = team.start()
    child = child_of(team, run)
    team.approve(child)
    team.work(child)
    assert (team.ended(run)["output"], team.read(child)["version"]) == ({"result": "fine"}, 1)


def test_a_child_that_fails_or_is_terminated_takes_the_failed_port(team, services):
    team.publish(review(), "child")
    refused, terminated = team.start(caller()), team.start()
    team.item(team.ana, child := child_of(team, refused))
    ok(team.decide(child, decision="rejected"))
    team.item(team.ana, child := child_of(team, terminated))
    temporal(services, "workflow", "terminate", "-w", child)
    assert [team.ended(run)["error"]["cause"]["code"] for run in (refused, terminated)] == ["refused", "run.terminated"]


def test_cancelling_a_run_cancels_all_below_it_at_once(team, services):
    team.publish(review(), "child")
    team.publish(caller(), "middle")
    run = team.start(plan([call(callee="middle")], ["call.completed > done"]))
    grandchild = child_of(team, child_of(team, run))
    team.item(team.ana, grandchild)
    ok(team.admin.post(f"/api/runs/{run}/cancel"))
    assert refusal(team.decide(grandchild)) == (410, "step.fenced")
    eventually(lambda: event_types(services, grandchild)[-1] == "WORKFLOW_EXECUTION_CANCELED")


def test_a_child_that_loses_a_race_is_cancelled(team):
    team.publish(review(), "child")
    run = team.start(
        plan(
            [
                node("race", "parallel", {"branches": ["a", "b"], "join": "first"}),
                call(),
                approval("skip", "admin"),
                node("first", "join", {"mode": "any"}),
            ],
            [
                "race.a > call",
                "race.b > skip",
                "call.completed > first",
                "skip.approved > first",
                "skip.rejected > first.fail",
                "first.completed > done",
            ],
        )
    )
    team.item(team.ana, child := child_of(team, run))
    ok(team.decide(run, "skip", by=team.admin))
    assert (team.read(child)["status"], refusal(team.decide(child))) == ("cancelled", (410, "step.fenced"))


def test_plans_call_each_other_at_most_sixteen_deep(team):
    team.publish(plan([approval("approve")], ["approve.approved > done", "approve.rejected > done"]), "p0")
    for depth in range(1, 17):
        team.publish(plan([call(callee=f"p{depth - 1}")], ["call.completed > done"]), f"p{depth}")
    response = team.admin.put("/api/plans/p17", json=plan([call(callee="p16")], ["call.completed > done"]))
    assert "16 levels" in response.json()["message"]
