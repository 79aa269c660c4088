"""Runs at the stated limits, which are past several of Temporal's."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.deployment import ok
from tests.support.plans import (
    COUNT,
    TEXT,
    Team,
    assign,
    callback,
    edge,
    expr,
    fan_out,
    message,
    node,
    plan,
    ref,
    review,
)
from tests.support.temporal import history


def test_a_fan_out_of_ten_thousand_messages(team):
    run = team.start(fan_out(message("tell"), 10_000), input={"items": [0] * 10_000})
    assert team.ended(run, 3)["output"] == {"count": 10_000}
    assert sorted(m["stepId"] for m in team.messages()) == sorted(f"each.{i}.tell" for i in range(10_000))
    over = team.ended(team.start(input={"items": [0] * 10_001}))
    assert over["error"]["cause"]["code"] == "limit.fan_out_items"


def test_a_loop_of_a_hundred_thousand_pure_passes(team):
    written = plan(
        [node("again", "loop", {"maxIterations": 100_000}), assign("add", n=expr("state.n + 1"))],
        ["again.body > add", "add.completed > again.next", edge("again.exhausted > done", n=ref("state.n"))],
        state={"n": COUNT | {"default": 0}},
        output={"n": COUNT},
    )
    assert team.ended(team.start(written), 3)["output"] == {"n": 100_000}


def test_two_thousand_callbacks_arrive_across_continue_as_new_and_replays_are_still_known(team, services):
    run = team.start(fan_out(callback("ask"), 2000), input={"items": [0] * 2000})

    def answer(index):
        # Large enough for the history to outgrow the size at which Temporal suggests continuing as new,
        # and small enough for each signal to be kept in the history.
        return ok(team.call_back(run, f"each.{index}.ask", output={"result": f"{index:01400}"}))["outcome"]

    while len(team.read(run)["waiting"]) < 2000:
        ok(team.admin.get(f"/api/runs/{run}?wait=0.3"))
    with ThreadPoolExecutor(40) as pool:
        outcomes = list(pool.map(answer, range(2000)))
    assert set(outcomes) <= {"applied", "pending"}
    assert team.ended(run, 2)["output"] == {"count": 2000}
    assert "continuedExecutionRunId" in history(services, run)[0]["workflowExecutionStartedEventAttributes"]
    assert [answer(0), answer(1999)] == ["replayed", "replayed"]
    assert sum(event["type"] == "answer.applied" for event in team.events(run)) == 2000


@pytest.mark.parametrize(("copies", "status"), [(6, "succeeded"), (9, "failed")])
def test_a_run_holds_up_to_eight_mebibytes(admin, copies, status):
    team, names = Team(admin), [f"v{i}" for i in range(copies)]
    written = plan(
        [assign("copy", **dict.fromkeys(names, ref("plan.input.text"))), callback("ask")],
        ["copy.completed > ask", "ask.completed > done"],
        input={"text": TEXT},
        state={name: {"type": "string"} for name in names},
    )
    run = team.start(written, input={"text": "x" * 1_000_000})
    if status == "succeeded":
        team.work(run)
    ended = team.ended(run)
    assert (ended["status"], len(ended["state"])) == (status, copies * (status == "succeeded"))
    assert status == "succeeded" or ended["error"]["cause"]["code"] == "limit.run_size"


def test_more_large_runs_than_a_worker_keeps_unpacked_go_on_with_their_data(team):
    written = review(input={"order": TEXT})
    written["graph"]["nodes"][1]["sendMessage"]["text"] = "{{ plan.input.order }}"
    team.publish(written)
    orders = {team.start(input={"order": order}): order for order in (f"{n}" * 900_000 for n in range(6))}
    for run in orders:
        team.item(team.ana, run)
    for run, order in orders.items():
        team.approve(run)
        assert team.item(team.bot, run)["text"] == order
    for run in orders:
        team.work(run)
    assert [team.ended(run)["output"] for run in orders] == [{"result": "fine"}] * 6
