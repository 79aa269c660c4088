from datetime import datetime, timedelta

import pytest

from tests.support.deployment import eventually, ok
from tests.support.plans import (
    TEXT,
    approval,
    assign,
    callback,
    edge,
    expr,
    fan_out,
    literal,
    message,
    node,
    plan,
    ref,
    review,
    takes,
    wait,
)
from tests.support.temporal import event_types, history, temporal


def finished_history(services, run):
    return eventually(lambda: (types := event_types(services, run))[-1].startswith("WORKFLOW_EXECUTION") and types)


def test_a_plan_runs_through_approval_callback_variable_and_timer(team):
    run = team.start(review("PT0.3S"))
    item = team.item(team.ana, run)
    assert (item["kind"], item["stepId"], item["text"]) == ("approval", "approve", "May we?")
    assert [(w["stepId"], w["kind"], w["assignee"]) for w in team.read(run)["waiting"]] == [
        ("approve", "approval", "ana")
    ]
    team.approve(run)
    item = team.item(team.bot, run)
    assert (item["scope"], item["workScope"], item["outputSchema"]["required"]) == ("ops", "ops", ["result"])
    team.work(run)
    ended = team.ended(run)
    assert (ended["status"], ended["output"], ended["waiting"]) == ("succeeded", {"result": "fine"}, [])
    assert ended["state"] == {"result": "fine"}
    assert [(m["text"], m["clientMessageId"]) for m in team.messages()] == [("Please check", item["clientMessageId"])]
    events = team.events(run)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [(e["stepId"], e["port"]) for e in events if e["type"] == "step.completed"] == [
        ("approve", "approved"),
        ("ask", "completed"),
        ("save", "completed"),
        ("pause", "completed"),
        ("done", None),
    ]
    began, rang = (datetime.fromisoformat(e["at"]) for e in events if e["stepId"] == "pause")
    assert rang - began >= timedelta(seconds=0.29)


def test_a_rejection_fails_the_run_and_the_workflow_with_the_ends_code(team, services):
    run = team.start(review())
    team.item(team.ana, run)
    ok(team.decide(run, decision="rejected", comment="too risky"))
    error = team.ended(run)["error"]
    assert (error["code"], error["cause"]["port"], error["cause"]["message"]) == ("refused", "rejected", "too risky")
    assert team.messages() == []
    finished_history(services, run)
    failure = history(services, run)[-1]["workflowExecutionFailedEventAttributes"]["failure"]
    assert failure["applicationFailureInfo"]["type"] == "refused"


def test_a_responder_may_report_failure(team):
    run = team.start(review())
    team.approve(run)
    team.item(team.bot, run)
    ok(team.call_back(run, error={"code": "disk_full", "message": "no room"}))
    error = team.ended(run)["error"]
    assert error["code"] == "went_wrong"
    assert error["cause"] == {
        "nodeId": "ask",
        "stepId": "ask",
        "port": "failed",
        "code": "disk_full",
        "message": "no room",
    }


def one(step, port="completed"):
    return plan([step], [f"{step['id']}.{port} > done", *([f"{step['id']}.rejected > done"] * (port == "approved"))])


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (approval("s", "nobody"), "approval.assignee_unresolved"),
        (approval("s", "pair"), "approval.assignee_unresolved"),
        (approval("s", "away"), "approval.assignee_unresolved"),
        (approval("s", "visitor"), "approval.assignee_unresolved"),
        (approval("s", "on-call", exclude=[literal("ana")]), "approval.assignee_excluded"),
        (approval("s", "ana", exclude=[literal("on-call")]), "approval.assignee_excluded"),
        (approval("s", "admin", exclude=[ref("run.startedBy")]), "approval.assignee_excluded"),
        (callback("s", "nobody"), "message.not_authorized"),
        (callback("s", "retired"), "message.not_authorized"),
        (callback("s", workScope=literal("vault")), "message.not_authorized"),
        (callback("s", relatedScopes=[literal("vault")]), "message.not_authorized"),
        (message("s", scope="nowhere"), "message.scope_unresolved"),
        (node("s", "wait", {"until": ref("run.id")}), "wait.until_invalid"),
    ],
)
def test_a_step_that_cannot_start_takes_its_failed_port_and_shows_nothing(team, step, code):
    for name, member in {
        "one": {"aliases": ["pair"]},
        "two": {"aliases": ["pair"]},
        "away": {"onDuty": False},
        "visitor": {"role": "guest"},
    }.items():
        ok(team.admin.put(f"/api/members/{name}", json=member))
    ok(team.admin.put("/api/agents/retired", json={"external": True, "status": "inactive"}))
    ok(team.admin.put("/api/scopes/ops", json={"agents": ["bot", "retired"]}))
    ok(team.admin.put("/api/scopes/vault", json={}))
    run = team.start(one(step, "approved" if step["type"] == "request_approval" else "completed"))
    assert team.ended(run)["error"]["cause"]["code"] == code
    assert team.messages() == []


def test_the_assignee_is_frozen_when_the_step_starts(team):
    run = team.start(one(approval("approve", "on-call"), "approved"))
    team.item(team.ana, run)
    ok(team.admin.put("/api/members/ana", json={}))
    successor = team.admin.member("bo", aliases=["on-call"])
    assert team.decide(run, by=successor).status_code == 403
    team.approve(run)


def test_an_edge_reads_who_decided_what_they_said_and_when(team):
    fields = {"actor": TEXT, "comment": TEXT, "decidedAt": TEXT}
    bindings = {name: ref(f"output.{name}") for name in fields}
    written = plan([approval("approve")], [edge("approve.approved > done", **bindings), "approve.rejected > failure"])
    run = team.start(written | {"output": fields})
    team.approve(run)
    output = team.ended(run)["output"]
    [applied] = [event for event in team.events(run) if event["type"] == "answer.applied"]
    assert (output["actor"], output["comment"]) == ("ana", "")
    assert datetime.fromisoformat(output["decidedAt"]) == datetime.fromisoformat(applied["at"])


@pytest.mark.parametrize(
    ("until", "timeout", "status"),
    [("2001-01-01T00:00:00Z", "PT1H", "succeeded"), ("PT1H", "PT0.1S", "failed"), ("PT0.1S", "PT0.1S", "succeeded")],
)
def test_a_wait_completes_or_times_out(team, until, timeout, status):
    assert team.ended(team.start(one(wait("pause", until, timeout=timeout))))["status"] == status


def test_users_json_and_text_come_back_as_they_went_in(team):
    value = {"$ref": "x", "$id": 1, "a.b": [10**30, 1.5, None], "nul\0": "\0 😀 {{ run.id }} \u2028", "": {}}
    anything = {"type": "object", "required": True}
    written = plan(
        [assign("keep", kept=ref("plan.input.data")), takes(message("tell", "{{ input.text }}"), text=TEXT)],
        [
            edge("keep.completed > tell", text=ref("plan.input.text")),
            edge("tell.completed > done", data=ref("state.kept")),
        ],
        input={"data": anything, "text": TEXT},
        output={"data": anything},
        state={"kept": anything | {"default": {}}},
    )
    ended = team.ended(team.start(written, input={"data": value, "text": value["nul\0"]}))
    assert ended["output"] == {"data": value}
    assert [m["text"] for m in team.messages()] == [value["nul\0"]]


def test_the_temporal_ui_is_told_what_a_run_waits_for_but_not_its_token(team, services):
    run = team.start(review())
    token = team.item(team.ana, run)["token"]
    told = temporal(services, "workflow", "metadata", "-w", run)
    assert "waiting for `ana` to approve or reject" in told
    assert "temporal workflow signal --name decide" in told
    assert token not in told + temporal(services, "workflow", "show", "-w", run, "--detailed")


def test_the_chain_takes_three_workflow_tasks_and_at_most_twenty_events(team, services):
    def settled(tasks):
        # An answer that overtakes the end of the task before it shares that task's successor, or repeats it.
        eventually(lambda: event_types(services, run).count("WORKFLOW_TASK_COMPLETED") == tasks)

    run = team.start(review())
    settled(1)
    team.approve(run)
    settled(2)
    team.work(run)
    types = finished_history(services, run)
    assert types.count("WORKFLOW_TASK_STARTED") == 3
    assert len(types) <= 20


def test_twenty_pure_steps_and_a_message_take_one_workflow_task(team, services):
    steps = [*(assign(f"s{i}", n=expr("state.n + 1")) for i in range(20)), message("s20")]
    edges = [*(f"s{i}.completed > s{i + 1}" for i in range(20)), "s20.completed > done"]
    run = team.start(plan(steps, edges, state={"n": {"type": "integer", "default": 0}}))
    assert team.ended(run)["state"] == {"n": 20}
    assert finished_history(services, run).count("WORKFLOW_TASK_STARTED") == 1


def test_a_fan_out_of_two_hundred_messages_takes_at_most_three_workflow_tasks(team, services):
    run = team.start(fan_out(message("tell"), 200), input={"items": list(range(200))})
    assert team.ended(run)["output"] == {"count": 200}
    assert [m["stepId"] for m in team.messages()] == [f"each.{i}.tell" for i in range(200)]
    assert finished_history(services, run).count("WORKFLOW_TASK_STARTED") <= 3
