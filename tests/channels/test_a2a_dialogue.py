import pytest
from starlette.responses import JSONResponse

from tests.support.deployment import eventually, ok, refusal
from tests.support.dialogue import Chat, add_classifier, names, said, until
from tests.support.outside import completes, parts, released


def chat_with(admin, url, **profile):
    ok(admin.put("/api/agents/helper", json={"a2aEndpoint": url, **profile}))
    return Chat(admin)


def in_pieces(hold):
    async def behave(task, _context):
        await task.add_artifact(parts("你好，"), artifact_id="reply")
        await released(hold)
        await task.add_artifact(parts("world"), artifact_id="reply", append=True)
        await task.complete()

    return behave


def test_an_outside_agents_reply_streams_as_it_comes(admin, supplier, hold):
    chat, supplier.behave = chat_with(admin, f"{supplier.url}/streaming"), in_pieces(hold)
    assert chat.opened["runtime"] == "external"
    with chat.streaming("Hi") as events:
        assert until(events, "delta") == {"delta": "你好，"}
        hold.set()
        rest = list(events)
    assert (said(rest), until(rest, "done")["response"]) == ("world", "你好，world")
    assert [turn["response"] for turn in chat.read()["turns"]] == ["你好，world"]


@pytest.mark.parametrize("path", ["streaming", "polled"])
def test_a_session_is_one_context_and_an_answer_continues_the_task_that_asked(admin, supplier, path):
    async def behave(task, context):
        await task.add_artifact(parts(f"Noted: {context.get_user_input()}."))
        await (task.complete() if context.current_task else task.requires_input(task.new_agent_message(parts("And?"))))

    ok(admin.put("/api/agents/helper", json={"dialogue": {"endpoint": {"url": f"{supplier.url}/{path}"}}}))
    chat, supplier.behave = Chat(admin), behave
    assert said(chat.stream("a")) == "Noted: a.\n\nAnd?"
    assert said(chat.stream("b")) == "Noted: b."
    assert chat.say("c")["response"] == "Noted: c.\n\nAnd?"
    assert chat.read()["turns"][1]["response"] == "Noted: b."
    first, second, third = supplier.messages
    assert first.context_id == second.context_id == third.context_id
    assert first.task_id == second.task_id != third.task_id
    ok(admin.delete(chat.path))
    assert eventually(lambda: supplier.cancelled) == [third.task_id]


def test_a_disconnect_cancels_the_task_and_stores_no_turn(admin, supplier, hold, deployment):
    chat, supplier.behave = chat_with(admin, f"{supplier.url}/streaming"), in_pieces(hold)
    with chat.streaming("a marker, zq81") as events:
        until(events, "delta")
    assert eventually(lambda: supplier.cancelled) == [supplier.messages[0].task_id]
    assert chat.read()["turns"] == []
    assert "zq81" not in deployment.logs() + str(list(deployment.mongo.remote_tasks.find()))


def test_the_deadline_ends_a_turn(admin, supplier, hold):
    chat = chat_with(admin, f"{supplier.url}/polled", budget={"deadlineMs": 1000})
    supplier.behave = completes("late", once=hold)
    assert chat.say()["stopReason"] == "deadline"


def test_a_failure_is_an_error_and_the_session_goes_on(admin, supplier):
    chat, supplier.outage = chat_with(admin, f"{supplier.url}/streaming"), 503
    failed = chat.send()
    assert (refusal(failed), "127.0.0.1" in failed.text) == ((502, "delivery.failed"), False)
    supplier.outage, supplier.behave = None, lambda task, _: task.failed()
    assert names(chat.stream()) == ["start", "error"]
    supplier.reply = "Hello"
    assert (chat.say()["response"], chat.read()["turnCount"]) == ("Hello", 1)


def test_the_token_goes_to_the_agents_own_host_alone(admin, supplier, receiver):
    supplier.reply = "Hello"
    chat_with(admin, f"{supplier.url}/polled", a2aToken="hunter2").say()
    assert supplier.authorizations == {"Bearer hunter2"}
    assert "hunter2" not in admin.get("/api/agents/helper").text
    supplier.authorizations.clear()
    card = {"supportedInterfaces": [{"url": f"{supplier.url}/bare/a2a", "protocolBinding": "JSONRPC"}]}
    chat_with(admin, receiver.hook("card.json", JSONResponse(card))["webhook"], a2aToken="hunter2").say()
    assert supplier.authorizations == {None}


def test_a_guest_is_not_told_what_an_outside_agent_gave_as_its_error(admin, supplier):
    supplier.behave = lambda task, _: task.failed(task.new_agent_message(parts("db-7 is down")))
    assert "db-7" in chat_with(admin, f"{supplier.url}/streaming").send().text
    error = until(Chat(admin.member("visitor", role="guest")).stream(), "error")
    assert (error["status"], "db-7" in str(error)) == (502, False)


def test_a_request_that_an_outside_agent_was_given_cannot_be_replaced(admin, supplier, hold, model):
    supplier.behave = completes("done", once=hold)
    contract = {"trigger": {"pattern": "/tasks/*/requests/*"}, "delivery": {"mode": "supplier-attached"}}
    ok(admin.put("/api/agents/shipper", json={"a2aEndpoint": f"{supplier.url}/polled", "stateContract": contract}))
    ok(admin.post("/api/agents/shipper/contract/apply"))
    add_classifier(admin, delivery={"mode": "intake-only"})
    chat = Chat(admin, "classifier", taskId="1")
    chat.submit(model, product="tea")
    eventually(lambda: supplier.messages)
    assert chat.propose(model, product="coffee", replaces=chat.id) is None
