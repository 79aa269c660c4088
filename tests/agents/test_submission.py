"""From a confirmed request in a dialogue, through the state layer, to its result."""

import json

import pytest
from temporalio.client import Client

from tests.state.plans import next_run
from tests.support.deployment import User, eventually, ok, refusal, run_async
from tests.support.dialogue import REQUEST, Chat, add_classifier, names, until
from tests.support.model_server import Reply, envelope
from tests.support.plans import Team, approval, node, plan, review

REQUESTS = "/api/gateway/dialogue/requests"
INTAKE = {"mode": "intake-only"}


def submitting(**request):
    return Reply(calls=[("submit_request", request)])


def answer_wakes_with(model, reply):
    model.default = lambda body: reply if "response_format" in body else Reply("It is on its way.")


def test_a_confirmed_request_wakes_the_facade_and_the_result_comes_on_the_stream(admin, model):
    add_classifier(admin)
    answer_wakes_with(model, envelope({"code": "8518.30"}))
    chat = Chat(admin.member("visitor", role="guest"), "classifier")
    chat.propose(model, product="蓝牙耳机", confirmed_by="admin", conversation_id="forged")
    assert refusal(chat.user.get(f"{chat.path}/result")) == (404, "dialogue_no_submission")

    events = chat.stream("confirm")
    assert names(events) == ["start", "delta", "done", "result"]
    assert model.requests[0]["tools"][0]["function"]["parameters"] == REQUEST
    submission, result, task = until(events, "done")["submission"], until(events, "result"), chat.opened["taskId"]
    assert submission["resultPath"] == f"/tasks/{task}/agents/classifier/results/{submission['eventId']}"
    output = {"status": "ok", "summary": "Done.", "data": {"code": "8518.30"}}
    assert result == {"status": "ready", "submission": submission, "output": output}
    assert ok(admin.get(f"/api/state/entries{submission['resultPath']}"))["value"] == output
    request = ok(admin.get(f"/api/state/entries/tasks/{task}/requests/{chat.id}"))["value"]
    assert request == {"product": "蓝牙耳机", "conversation_id": chat.id, "confirmed_by": "visitor"}

    ok(chat.user.delete(chat.path))
    assert ok(chat.user.get(f"{chat.path}/result")) == result


def test_the_same_request_again_is_the_same_submission(admin, model):
    add_classifier(admin, delivery=INTAKE)
    chat = Chat(admin, "classifier", taskId="7")
    assert chat.submit(model, product="tea") == chat.submit(model, product="tea")
    assert len(ok(admin.get("/api/state/entries?prefix=/tasks/7/requests"))["items"]) == 1


def test_a_chat_holds_several_requests_each_with_its_own_result(admin, model):
    team = Team(admin)
    team.publish(review())
    add_classifier(admin, delivery={"mode": "plan", "plan": "p"})
    chat = Chat(admin.member("visitor", role="guest"), "classifier")
    first = chat.submit(model, product="tea")
    run = next_run(team.ana)
    second = chat.submit(model, product="coffee")
    assert (first["requestId"], second["requestId"]) == (chat.id, f"{chat.id}-2")
    team.approve(run)
    team.work(run)
    assert chat.result(first)["output"]["data"] == {"result": "fine"}
    assert (chat.result(wait=0)["submission"], chat.result(wait=0)["status"]) == (second, "pending")
    assert refusal(chat.user.get(f"{chat.path}/result?requestId=other")) == (404, "not_found")


def test_a_user_finds_their_own_requests_after_the_chat_has_ended(admin, model):
    add_classifier(admin, delivery=INTAKE)
    ok(admin.put("/api/agents/classifier", json=ok(admin.get("/api/agents/classifier")) | {"name": "Customs desk"}))
    guest = admin.member("visitor", role="guest")
    for product in ("tea", "coffee"):
        chat = Chat(guest, "classifier")
        chat.result(chat.submit(model, product=product))
        ok(guest.delete(chat.path))
    listed = ok(guest.get(REQUESTS))["items"]
    assert [(one["request"], one["agentName"], one["stage"]) for one in listed] == [
        ({"product": product}, "Customs desk", "intake") for product in ("coffee", "tea")
    ]
    assert "waits for a person" in guest.cli("requests").stdout
    assert ok(admin.get(REQUESTS))["items"] == []


def ending_with(end):
    """Ana's decision leads to this end, whichever it is."""
    edges = ["approve.approved > last", "approve.rejected > last"]
    return plan([approval("approve"), node("last", "end", end)], edges)


NO = {"status": "declined", "text": "Not this time."}


@pytest.mark.parametrize(
    ("end", "status", "stage", "message"),
    [
        ({"outcome": "succeeded"}, "ready", "answered", "Your request has been processed."),
        ({"outcome": "succeeded", "reply": NO}, "ready", "declined", "Not this time."),
        ({"outcome": "failed", "code": "no", "reply": NO}, "ready", "declined", "Not this time."),
        ({"outcome": "failed", "code": "no"}, "failed", "declined", "Your request was declined."),
    ],
)
def test_a_rejection_reaches_the_user_in_words_that_are_true(admin, model, end, status, stage, message):
    team = Team(admin)
    team.publish(ending_with(end))
    add_classifier(admin, delivery={"mode": "plan", "plan": "p"})
    chat = Chat(admin.member("visitor", role="guest"), "classifier")
    chat.submit(model, product="tea")
    ok(team.decide(next_run(team.ana), decision="rejected"))
    assert chat.result()["status"] == status
    [listed] = ok(chat.user.get(REQUESTS))["items"]
    assert (listed["stage"], listed["message"]) == (stage, message)


def test_a_guest_is_not_told_why_a_request_failed_and_sees_the_result_of_a_redrive(admin, model):
    add_classifier(admin)
    answer_wakes_with(model, Reply(status=401))
    chat = Chat(admin.member("visitor", role="guest"), "classifier")
    chat.propose(model, product="tea")
    pushed = until(chat.stream("confirm"), "result")
    [listed] = ok(chat.user.get(REQUESTS))["items"]
    hidden = {"code": "request.failed", "message": "We could not complete your request."}
    assert pushed["error"] == chat.result()["error"] == listed["error"] == hidden
    answer_wakes_with(model, envelope({"code": "1"}))
    ok(admin.post(f"/api/state/events/{pushed['submission']['eventId']}/redrive"))
    assert chat.result()["output"]["data"] == {"code": "1"}


def test_nothing_is_proposed_without_a_task_or_against_the_schema(admin, model):
    add_classifier(admin)
    assert Chat(admin, "classifier").propose(model, product="tea") is None
    assert "tools" not in model.requests[0]
    assert Chat(admin, "classifier", taskId="7").propose(model, product=7) is None
    assert "$.product" in model.requests[-1]["messages"][-1]["content"]


def test_a_turn_that_is_cut_after_proposing_leaves_nothing_to_confirm(admin, model, hold):
    add_classifier(admin)
    chat = Chat(admin, "classifier", taskId="7")
    model.script(submitting(product="tea"), Reply(status=500), submitting(product="tea"), Reply("Sent", hold=hold))
    assert refusal(chat.send()) == (502, "model.failed")
    with chat.streaming() as events:
        until(events, "delta")
    eventually(lambda: chat.read()["tokens"] > 60)
    assert chat.read()["proposal"] is None


def test_a_client_may_leave_the_result_for_later(admin, model, hold):
    add_classifier(admin)
    answer_wakes_with(model, envelope({"code": "1"}, hold=hold))
    chat = Chat(admin, "classifier", taskId="7")
    chat.propose(model, product="tea")
    assert names(chat.stream("confirm", waitForResult=False))[-1] == "done"
    assert ok(admin.get(f"{chat.path}/result"))["status"] == "pending"
    hold.set()
    assert ok(admin.get(f"{chat.path}/result?wait=60"))["status"] == "ready"


def test_a_stream_ends_without_a_result_that_comes_too_late(admin, model, hold, deployment):
    add_classifier(admin)
    answer_wakes_with(model, envelope({"code": "1"}, hold=hold))
    impatient = deployment.start_api(env={"AGENT_DIALOGUE_RESULT_PUSH_TIMEOUT_MS": "200"})
    chat = Chat(User(impatient.url, admin.key), "classifier", taskId="7")
    chat.propose(model, product="tea")
    assert names(chat.stream("confirm"))[-1] == "done"
    impatient.stop()
    hold.set()
    assert ok(admin.get(f"{chat.path}/result?wait=60"))["status"] == "ready"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (envelope({"code": 7}), "agent.output_invalid"),
        (Reply('{"status": "ok", "summary": "s", "data": {"code": "1"}'), "agent.output_invalid"),
        (Reply("     "), "agent.output_invalid"),
        (envelope({"code": "1"}, finish="length"), "agent.max_tokens"),
        (Reply(status=500), "model.failed"),
    ],
    ids=["nonconforming", "cut off", "only spaces", "truncated", "500"],
)
def test_a_bad_answer_gives_an_error_entry_and_no_result(admin, model, reply, code):
    add_classifier(admin, model="deepseek")
    answer_wakes_with(model, reply)
    model.script(Reply(calls=[("submit_request", {"product": "tea"})], reasoning="Confirmed."))
    chat = Chat(admin, "classifier", taskId="7")
    chat.stream()
    result = until(chat.stream("confirm"), "result")
    assert (result["status"], result["error"]["code"]) == ("failed", code)
    [entry] = ok(admin.get("/api/state/entries?prefix=/tasks/7/agents"))["items"]
    assert entry["path"] == f"/tasks/7/agents/classifier/errors/{result['submission']['eventId']}"
    assert [request.get("response_format") for request in model.requests] == [None, None, {"type": "json_object"}]


def test_what_is_typed_in_a_dialogue_is_nowhere_but_in_the_session_store(admin, model, deployment):
    marker = "MARKER-5f1c"
    add_classifier(admin)
    answer_wakes_with(model, envelope({"code": "1"}))
    chat = Chat(admin, "classifier", taskId="7")
    model.script(*[Reply(status=400, error=f"cannot handle {marker}")] * 2, Reply([marker, "…"], cut="abruptly"))
    answers = [chat.send(marker).text, chat.stream(marker)[-1], chat.stream(marker)[-1]]
    model.script(Reply(marker, calls=[(marker, {marker: marker}), ("submit_request", {"product": "tea"})]))
    chat.stream(marker)
    event_id = until(chat.stream("confirm"), "result")["submission"]["eventId"]

    async def history():
        client = await Client.connect(deployment.services.temporal_address)
        handle = client.get_workflow_handle(f"wake:classifier:{event_id}:1")
        await handle.result()
        return [event.SerializeToString() for event in (await handle.fetch_history()).events]

    figures = [ok(admin.get(f"/api/agent-runtime/{route}")) for route in ("metrics", "history")]
    assert marker not in f"{answers} {figures} {run_async(history())} {deployment.logs()}"
    assert "model.failed" in json.dumps(answers)
    stored = {name: str(list(deployment.mongo[name].find())) for name in deployment.mongo.list_collection_names()}
    assert [name for name, text in stored.items() if marker in text] == ["dialogue_texts"]
