"""From a confirmed request in a dialogue, through the state layer, to its result."""

import json

import pytest
from temporalio.client import Client

from tests.support.deployment import User, eventually, ok, refusal, run_async
from tests.support.dialogue import REQUEST, Chat, add_classifier, names, until
from tests.support.model_server import Reply, envelope
from tests.support.plans import Team, review

INTAKE = {"mode": "intake-only"}


def submitting(**request):
    return Reply(calls=[("submit_request", request)])


def answer_wakes_with(model, reply):
    model.default = lambda body: reply if "response_format" in body else Reply("It is on its way.")


def test_a_confirmed_request_wakes_the_facade_and_the_result_comes_on_the_stream(admin, model):
    add_classifier(admin)
    answer_wakes_with(model, envelope({"code": "8518.30"}))
    chat = Chat(admin.member("visitor", role="guest"), "classifier")
    model.script(Reply("Earphones: shall I submit?"))
    assert chat.say("蓝牙耳机")["submission"] is None
    assert refusal(chat.user.get(f"{chat.path}/result")) == (404, "dialogue_no_submission")

    model.script(submitting(product="蓝牙耳机", confirmed_by="admin", conversation_id="forged"))
    events = chat.stream("Yes")
    assert [name for name in names(events) if name != "delta"] == ["start", "tool_call", "done", "result"]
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


def test_the_same_request_is_the_same_submission_and_a_changed_one_is_new(admin, model):
    add_classifier(admin, delivery=INTAKE)
    chat = Chat(admin, "classifier", taskId="7")
    submissions = []
    for product in ("tea", "tea", "coffee"):
        model.script(submitting(product=product))
        submissions.append(chat.say("Yes")["submission"])
    assert submissions[0] == submissions[1]
    assert (submissions[2]["version"], submissions[2]["eventId"] != submissions[0]["eventId"]) == (2, True)
    assert '{"product":"tea"}' in model.requests[-1]["messages"][0]["content"]
    result = ok(admin.get(f"{chat.path}/result?wait=60"))
    assert (result["submission"], result["output"]["status"]) == (submissions[2], "intake")


def test_a_guest_who_amends_a_request_still_hears_what_came_of_the_first(admin, model):
    team = Team(admin)
    team.publish(review())
    add_classifier(admin, delivery={"mode": "plan", "plan": "p"})
    chat = Chat(admin.member("visitor", role="guest"), "classifier")
    model.script(submitting(product="tea"))
    chat.say("Yes")
    run = ok(team.ana.get("/api/inbox?wait=60"))["items"][0]["runId"]
    model.script(submitting(product="coffee"))
    chat.say("Make that coffee")
    amended = ok(chat.user.get(f"{chat.path}/result?wait=60"))
    assert (amended["error"]["code"], amended["standing"]["status"]) == ("run.duplicate", "pending")
    team.approve(run)
    team.work(run)
    output = eventually(lambda: ok(chat.user.get(f"{chat.path}/result"))["standing"]["output"])
    assert output["data"] == {"result": "fine"}


def test_nothing_is_submitted_without_a_task_or_against_the_schema(admin, model):
    add_classifier(admin)
    model.script(submitting(product="tea"), Reply("No tool."), submitting(product=7))
    assert Chat(admin, "classifier").say()["submission"] is None
    assert "tools" not in model.requests[0]
    assert Chat(admin, "classifier", taskId="7").say()["submission"] is None
    assert "$.product" in model.requests[-1]["messages"][-1]["content"]
    assert ok(admin.get("/api/state/entries?prefix=/tasks"))["items"] == []


def test_a_turn_that_is_cut_after_submitting_writes_no_request(admin, model, hold):
    add_classifier(admin)
    chat = Chat(admin, "classifier", taskId="7")
    model.script(submitting(product="tea"), Reply(status=500), submitting(product="tea"), Reply("Sent", hold=hold))
    assert refusal(chat.send()) == (502, "model.failed")
    with chat.streaming() as events:
        until(events, "delta")
    eventually(lambda: chat.read()["tokens"] > 60)
    assert ok(admin.get("/api/state/entries?prefix=/tasks"))["items"] == []


def test_a_client_may_leave_the_result_for_later(admin, model, hold):
    add_classifier(admin)
    answer_wakes_with(model, envelope({"code": "1"}, hold=hold))
    model.script(submitting(product="tea"))
    chat = Chat(admin, "classifier", taskId="7")
    assert names(chat.stream(waitForResult=False))[-1] == "done"
    assert ok(admin.get(f"{chat.path}/result"))["status"] == "pending"
    hold.set()
    assert ok(admin.get(f"{chat.path}/result?wait=60"))["status"] == "ready"


def test_a_stream_ends_without_a_result_that_comes_too_late(admin, model, hold, deployment):
    add_classifier(admin)
    answer_wakes_with(model, envelope({"code": "1"}, hold=hold))
    model.script(submitting(product="tea"))
    impatient = deployment.start_api(env={"AGENT_DIALOGUE_RESULT_PUSH_TIMEOUT_MS": "200"})
    chat = Chat(User(impatient.url, admin.key), "classifier", taskId="7")
    assert names(chat.stream())[-1] == "done"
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
    result = until(Chat(admin, "classifier", taskId="7").stream(), "result")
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
    event_id = until(chat.stream(marker), "result")["submission"]["eventId"]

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
