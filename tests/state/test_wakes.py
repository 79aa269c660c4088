import threading
from datetime import UTC, datetime

import pytest
from temporalio.client import WorkflowFailureError

from tests.state.support import (
    REQUEST,
    as_user,
    batch,
    describe,
    error_of,
    every,
    outcome_path,
    paths_under,
    put,
    result_of,
    subscribe,
    wakes_of,
    with_temporal,
)
from tests.support.deployment import eventually, ok, refusal
from tests.support.dialogue import Chat
from tests.support.model_server import Reply, envelope


def test_a_sync_write_has_started_its_wake_and_the_envelope_lands_at_the_output_path(admin, model, deployment):
    subscribe(admin)
    receipt = ok(put(admin, "/tasks/1/requests/a", idempotencyKey="k"))
    [wake] = wakes_of(admin, receipt)
    assert (receipt["dispatch"], describe(deployment, wake["workflowId"]).workflow_type) == ("started", "Wake")
    assert result_of(admin, receipt) == {"status": "ok", "summary": "Done.", "data": {"code": "8518.30"}}
    assert ok(put(admin, "/tasks/1/requests/a", idempotencyKey="k")) == receipt
    _, written = every(admin, "/api/state/events", namespace="/tasks/1")
    assert (written["actor"], written["triggerDepth"]) == ({"type": "agent", "id": "hs"}, 1)
    assert len(model.requests) == 1 and "earphones" in model.requests[0]["messages"][-1]["content"]


def test_a_request_that_breaks_the_schema_fails_the_workflow_and_costs_no_model_call(admin, model, deployment):
    subscribe(admin)
    receipt = ok(put(admin, "/tasks/1/requests/a", "private words"))
    assert error_of(admin, receipt)["code"] == "wake.input_invalid"
    [wake] = every(admin, "/api/state/wakes", status="failed")

    async def ending(client):
        handle = client.get_workflow_handle(wake["workflowId"])
        with pytest.raises(WorkflowFailureError) as failure:
            await handle.result()
        return failure.value.cause.type, b"".join([e.SerializeToString() async for e in handle.fetch_history_events()])

    code, history = with_temporal(deployment, ending)
    assert code == "wake.input_invalid" and b"private words" not in history
    assert model.requests == []


@pytest.mark.parametrize(
    "reply",
    [Reply('{"status": "ok", "summary": "Cu', finish="length"), envelope({"code": 8518}), Reply(status=500)],
    ids=["cut off", "not conforming", "provider down"],
)
def test_a_failure_gives_an_error_entry_and_no_result_until_a_redrive(admin, model, reply):
    subscribe(admin)
    model.script(reply)
    receipt = ok(put(admin, "/tasks/1/requests/a"))
    assert set(error_of(admin, receipt)) == {"code", "message"}
    assert paths_under(admin, "/tasks/1/agents") == [outcome_path(receipt, "errors")]
    assert len(model.requests) == 1

    redrive = f"/api/state/events/{receipt['eventId']}/redrive"
    assert [wake["attempt"] for wake in ok(admin.post(redrive))["items"]] == [2]
    assert result_of(admin, receipt)["data"] == {"code": "8518.30"}
    assert refusal(admin.post(redrive)) == (409, "wake.not_failed")
    assert (len(model.requests), every(admin, "/api/state/wakes", status="failed")) == (2, [])


def test_a_redrive_runs_only_the_failed_wake_and_by_the_mended_contract(admin, model):
    subscribe(admin, "content")
    subscribe(admin, input={"schema": {"required": ["prodcut"]}})
    receipt = ok(put(admin, "/tasks/1/requests/a"))
    assert error_of(admin, receipt) and result_of(admin, receipt, "content")
    assert receipt["eventId"] in admin.cli("state", "failed").stdout
    subscribe(admin)
    assert admin.cli("state", "redrive", receipt["eventId"]).stdout == "hs: attempt 2\n"
    assert result_of(admin, receipt)["status"] == "ok"
    assert len(model.requests) == 2


def test_intake_only_registers_the_request_for_a_person_and_calls_no_model(admin, model):
    subscribe(admin, delivery={"mode": "intake-only"})
    receipts = [ok(put(admin, f"/tasks/1/requests/{name}")) for name in "ab"]
    assert [result_of(admin, receipt)["status"] for receipt in receipts] == ["intake", "intake"]
    listed = every(admin.member("ana"), "/api/state/intake", limit=1)
    assert [(item["path"][-1], item["agentId"], item["value"]) for item in listed] == [
        ("b", "hs", REQUEST),
        ("a", "hs", REQUEST),
    ]
    assert model.requests == []


def test_an_intake_request_is_handled_by_one_person_and_leaves_the_list(admin, model):
    subscribe(admin, delivery={"mode": "intake-only"})
    ana, receipt = admin.member("ana"), ok(put(admin, "/tasks/1/requests/a"))
    result_of(admin, receipt)
    handle = f"/api/state/events/{receipt['eventId']}/handle"
    assert receipt["eventId"] in ana.cli("state", "intake").stdout
    assert ana.cli("state", "handle", receipt["eventId"]).stdout == "hs: handled\n"
    assert (ana.post(handle).status_code, refusal(admin.post(handle))) == (200, (409, "intake.already_handled"))
    assert every(admin, "/api/state/intake") == []
    assert [one["handledBy"]["id"] for one in every(admin, "/api/state/intake", handled=True)] == ["ana"]


def test_a_dismissed_wake_leaves_the_list_and_is_not_redriven_with_the_others(admin, model):
    for name in ("hs", "other"):
        subscribe(admin, name)
    receipt = ok(put(admin, "/tasks/1/requests/a", {"wrong": 1}))
    assert error_of(admin, receipt) and error_of(admin, receipt, "other")
    assert admin.cli("state", "dismiss", receipt["eventId"], "--subscriber", "hs").stdout == "hs: dismissed\n"
    assert [wake["subscriber"]["id"] for wake in every(admin, "/api/state/wakes")] == ["other"]
    redriven = ok(admin.post(f"/api/state/events/{receipt['eventId']}/redrive"))
    assert [wake["subscriber"]["id"] for wake in redriven["items"]] == ["other"]


def test_a_request_whose_entry_has_a_later_version_cannot_be_redriven(admin, model):
    subscribe(admin)
    model.script(Reply("Not JSON"))
    first = ok(put(admin, "/tasks/1/requests/a"))
    error_of(admin, first)
    result_of(admin, ok(put(admin, "/tasks/1/requests/a", {"product": "tea"})))
    [failed] = every(admin, "/api/state/wakes")
    assert (failed["version"], failed["latestVersion"], failed["superseded"]) == (1, 2, True)
    assert refusal(admin.post(f"/api/state/events/{first['eventId']}/redrive?force=true")) == (409, "request.replaced")


def test_a_burst_past_the_limit_queues_and_completes_while_dialogue_gets_its_turn(admin, model):
    subscribe(admin)
    gate = threading.Event()
    model.default = lambda body: envelope({"code": "1"}, hold=gate) if "response_format" in body else Reply("Hello.")
    writes = [{"path": f"/tasks/{number}/requests/a", "value": REQUEST} for number in range(30)]
    receipts = ok(batch(admin, writes, dispatch="async"))["items"]
    eventually(lambda: model.open == 8, 60)
    assert Chat(admin, "hs").say()["response"] == "Hello."
    gate.set()
    assert {result_of(admin, receipt)["status"] for receipt in receipts} == {"ok"}
    assert (len(model.requests), model.most_open) == (31, 9)


def test_two_agents_that_wake_each_other_stop_at_the_depth_limit(admin, model):
    for name, other in (("ping", "pong"), ("pong", "ping")):
        subscribe(admin, name, input={}, trigger={"pattern": f"/tasks/*/agents/{other}/results/*"})
    ok(put(as_user(admin, "agent", "pong"), "/tasks/1/agents/pong/results/first"))
    ok(admin.get("/api/state/events?namespace=/tasks/1&after=5&wait=60"))
    events = every(admin, "/api/state/events", namespace="/tasks/1")
    assert [(event["triggerDepth"], len(event["woke"])) for event in events] == [(n, int(n < 5)) for n in range(6)]
    assert events[-1]["skipped"][0]["reason"]["code"] == "state.too_deep"
    assert len(model.requests) == 5


def test_a_wake_that_is_terminated_in_temporal_ends_as_failed(admin, model, deployment):
    subscribe(admin)
    gate = threading.Event()
    model.script(envelope({"code": "1"}, hold=gate))
    receipt = ok(put(admin, "/tasks/1/requests/a"))
    eventually(lambda: model.open, 60)
    [wake] = eventually(lambda: every(admin, "/api/state/wakes", status="started"))
    with_temporal(deployment, lambda client: client.get_workflow_handle(wake["workflowId"]).terminate())
    # As if its turn to be looked at had come. A worker looks as soon as it starts.
    long_ago = {"$set": {"checkedAt": datetime(2020, 1, 1, tzinfo=UTC)}}
    deployment.mongo.wakes.update_one({"eventId": receipt["eventId"]}, long_ago)
    second = deployment.start_worker()
    assert error_of(admin, receipt)["code"] == "wake.terminated"
    second.stop()
    gate.set()


def test_a_chat_hears_that_its_request_woke_nobody(admin, model):
    subscribe(admin, trigger={"pattern": "/tasks/*/requests/*", "when": "event.value.amount > 1"})
    chat = Chat(admin, "hs", taskId="1")
    chat.propose(model, **REQUEST)
    result = dict(chat.stream("confirm"))["result"]
    assert (result["status"], result["error"]["code"]) == ("failed", "expr.failed")
