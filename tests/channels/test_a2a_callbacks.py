import json

import pytest
from starlette.responses import Response

from tests.channels.support import asking, attempts, cause, retry, set_bot
from tests.support.deployment import eventually, ok
from tests.support.outside import completes, parts
from tests.support.plans import COUNT, approval, callback, literal, node, plan, takes
from tests.support.temporal import temporal


def attach(team, supplier, path="streaming", **profile):
    set_bot(team, a2aEndpoint=f"{supplier.url}/{path}", **profile)


def taken(team, run):
    eventually(lambda: ("succeeded", 1) in attempts(team, run))


@pytest.mark.parametrize("path", ["streaming", "polled", "rest", "bare/a2a", "polled/.well-known/agent-card.json"])
def test_an_agent_on_the_sdks_server_completes_a_callback(team, supplier, path):
    attach(team, supplier, path)
    supplier.behave = completes("Done.", {"count": 3, "more": {"sizes": [1, 2.5]}})
    run = team.start(asking({"count": COUNT, "more": {"type": "object", "required": True}}))
    assert repr(team.ended(run)["output"]) in (
        "{'count': 3, 'more': {'sizes': [1, 2.5]}}",
        "{'more': {'sizes': [1, 2.5]}, 'count': 3}",
    )
    [message], data = supplier.messages, supplier.data()
    assert message.message_id == data["clientMessageId"] == team.messages()[0]["clientMessageId"]
    assert message.parts[0].text == "Please check" and "count" in data["outputSchema"]["required"]
    assert "token" not in data


@pytest.mark.parametrize(
    ("reply", "result"), [('```json\n{"result": "fine"}\n```', "fine"), ('Set {"a": 1}.', 'Set {"a": 1}.')]
)
def test_a_bare_message_of_text_will_do(team, supplier, reply, result):
    attach(team, supplier)
    supplier.reply = reply
    assert team.ended(team.start(asking()))["output"] == {"result": result}


def test_output_that_does_not_fit_takes_failed(team, supplier):
    attach(team, supplier)
    supplier.behave = completes({"result": 5})
    assert cause(team, team.start(asking()))["code"] == "callback.output_invalid"


@pytest.mark.parametrize(
    ("ending", "code"), [("failed", "a2a.failed"), ("reject", "a2a.rejected"), ("requires_input", "agent.needs_input")]
)
def test_the_agents_judgement_is_never_retried(team, supplier, ending, code):
    attach(team, supplier)
    supplier.behave = lambda task, _: getattr(task, ending)(task.new_agent_message(parts("Which order?")))
    found = cause(team, team.start(asking(retry=retry(3))))
    assert (found["code"], found["message"], len(supplier.messages)) == (code, "Which order?", 1)
    if ending == "requires_input":
        eventually(lambda: supplier.cancelled)


@pytest.mark.parametrize(("status", "code", "count"), [(503, "delivery.failed", 2), (401, "delivery.rejected", 1)])
def test_attempts_count_as_for_a_webhook(team, supplier, status, code, count):
    attach(team, supplier)
    supplier.outage = status
    run = team.start(asking(retry=retry(2)))
    assert (cause(team, run)["code"], len(attempts(team, run))) == (code, count)


@pytest.mark.parametrize(
    ("body", "code"),
    [(b"<html>", "a2a.invalid_response"), (b" " * (9 << 20), "limit.response_size")],
    ids=["html", "huge"],
)
def test_a_server_that_is_no_agent_fails_the_step(team, receiver, body, code):
    set_bot(team, a2aEndpoint=receiver.hook("card.json", Response(body))["webhook"])
    assert cause(team, team.start(asking()))["code"] == code


@pytest.mark.parametrize("order", [{"id": 2**53 + 1}, json.loads('{"a":' * 32 + "1" + "}" * 32)], ids=["huge", "deep"])
def test_a_value_that_a2a_cannot_carry_is_not_sent(team, supplier, order):
    attach(team, supplier)
    written = plan(
        [takes(callback("ask"), order={"type": "object"})], ["ask.completed > done"], {"order": literal(order)}
    )
    assert cause(team, team.start(written))["code"] == "a2a.value_unsupported"
    assert not supplier.messages


def test_the_task_is_cancelled_when_its_step_loses_a_race(team, supplier, hold):
    attach(team, supplier)
    supplier.behave = completes({"result": "late"}, once=hold)
    nodes = [
        node("race", "parallel", {"branches": ["agent", "person"], "join": "first"}),
        callback("ask"),
        approval("approve"),
        node("first", "join", {"mode": "any"}),
    ]
    edges = ["race.agent > ask", "race.person > approve", "ask.completed > first", "first.completed > done"]
    run = team.start(plan(nodes, [*edges, "approve.approved > first", "approve.rejected > first.fail"]))
    eventually(lambda: supplier.messages)
    team.approve(run)
    eventually(lambda: any(event["type"] == "a2a.cancelled" for event in team.events(run)))
    assert supplier.cancelled == [supplier.messages[0].task_id]


@pytest.mark.parametrize("how", ["cancel", "terminate"])
def test_the_task_is_cancelled_with_its_run(team, supplier, hold, services, how):
    attach(team, supplier, "polled")
    supplier.behave = completes({"result": "late"}, once=hold)
    run = team.start(asking())
    taken(team, run)
    if how == "cancel":
        ok(team.admin.post(f"/api/runs/{run}/cancel"))
    else:
        temporal(services, "workflow", "terminate", "-w", run)
        # An answer finds the termination at once, where the sweep would take seconds.
        assert team.call_back(run).status_code == 410
    assert eventually(lambda: supplier.cancelled) == [supplier.messages[0].task_id]
