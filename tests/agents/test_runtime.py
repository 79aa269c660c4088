"""The runtime's loop and its dealings with providers, seen through dialogue."""

import json

import pytest

from tests.support.deployment import eventually, ok, refusal
from tests.support.dialogue import Chat, add_facade, names, said
from tests.support.model_server import Reply

LOOK = [("state_list", {})]


def tool_results(request):
    return [json.loads(message["content"]) for message in request["messages"] if message["role"] == "tool"]


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", [])]


def test_nothing_carries_over_from_one_session_to_another(admin, model):
    add_facade(admin)
    Chat(admin).say("first")
    Chat(admin).say("second")
    assert [message["content"] for message in model.requests[1]["messages"][1:]] == ["second"]
    assert "response_format" not in model.requests[1]


def test_the_steps_run_out_after_the_tools_that_were_asked_for(admin, model):
    add_facade(admin, tools=["state_list"])
    model.default = Reply(calls=LOOK)
    events = Chat(admin, taskId="1").stream()
    assert names(events) == ["start", "tool_call", "tool_call", "tool_call", "done"]
    assert (events[-1][1]["stopReason"], events[-1][1]["tokens"], len(model.requests)) == ("max_steps", 90, 3)


def test_tokens_stop_the_next_call_but_not_a_final_answer(admin, model):
    add_facade(admin, tools=["state_list"], budget={"maxTokens": 6000})
    model.script(Reply(calls=LOOK, usage=(5000, 1000)), Reply("Long.", usage=(9000, 1)), Reply("Ha", finish="length"))
    chat = Chat(admin, taskId="1")
    assert [chat.say()["stopReason"] for _ in range(3)] == ["max_tokens", "completed", "max_tokens"]
    assert len(model.requests) == 3


@pytest.mark.parametrize("streamed", [True, False])
def test_a_hung_provider_is_a_timeout_and_a_failure_and_its_connection_is_closed(admin, model, hold, streamed):
    add_facade(admin, budget={"deadlineMs": 1500})
    model.default = Reply("Never finished", hold=hold)
    chat = Chat(admin)
    error = chat.stream()[-1][1] if streamed else chat.send().json()
    assert (error["code"], chat.read()["turns"]) == ("model.timeout", [])
    figures = ok(admin.get("/api/agent-runtime/metrics"))
    assert (figures["success"], figures["failure"], figures["tokens"] > 0) == (0, 1, True)
    eventually(lambda: model.open == 0)


def test_a_model_that_is_still_writing_at_the_deadline_has_spent_its_budget(admin, model):
    add_facade(admin, budget={"deadlineMs": 1500})
    model.default = Reply("word " * 1000, gap=0.02)
    events = Chat(admin).stream()
    assert (events[-1][1]["stopReason"], events[-1][1]["response"]) == ("deadline", said(events))


def test_one_long_thought_fits_the_default_budget(admin, model):
    add_facade(admin, tools=["state_list"])
    model.script(Reply(calls=LOOK, usage=(500, 16_000)), Reply("Nothing."))
    assert Chat(admin, taskId="1").say()["response"] == "Nothing."


def test_tools_come_from_the_whitelist_and_stay_inside_the_task(admin, model):
    add_facade(admin, tools=["state_read", "memory_write"])
    for task in ("4", "42"):
        ok(admin.put(f"/api/state/entries/tasks/{task}/资料", json={"value": {"of": task}}))
    paths = ["/tasks/4/资料", "资料", "/tasks/42/资料", "/tasks/4/../42/资料", "/", "nothing"]
    calls = [("state_read", {"path": path}) for path in paths]
    model.script(Reply(calls=[*calls, ("state_read", {}), ("state_read", '{"path": '), *LOOK]))
    events = Chat(admin, taskId="4").stream()
    assert offered(model.requests[0]) == ["state_read"]
    results = tool_results(model.requests[1])
    assert [result["value"] for result in results[:2]] == [{"of": "4"}] * 2
    causes = ["only paths under", '".."', "only paths under", "no entry", "required", "not JSON", "no tool"]
    assert all(cause in result["error"] for cause, result in zip(causes, results[2:], strict=True)), results
    assert [data["ok"] for name, data in events if name == "tool_call"] == [True] * 2 + [False] * 7
    assert events[-1][1]["response"] == "Hello there."
    Chat(admin).say()
    assert offered(model.requests[-1]) == []


def test_the_text_of_every_step_is_both_streamed_and_the_response(admin, model):
    add_facade(admin, tools=["state_list"])
    ok(admin.put("/api/state/entries/tasks/4/a", json={"value": 1}))
    model.script(Reply("Looking.", calls=LOOK), Reply("Found."))
    events = Chat(admin, taskId="4").stream()
    assert said(events) == events[-1][1]["response"] == "Looking.\n\nFound."
    assert tool_results(model.requests[1]) == [{"paths": ["/tasks/4/a"], "next": None}]


@pytest.mark.parametrize("streamed", [True, False])
def test_deepseek_gets_its_reasoning_back_and_the_user_does_not_see_it(admin, model, streamed):
    add_facade(admin, model="deepseek", tools=["state_list"])
    model.script(Reply(calls=LOOK, reasoning="Let me look."), Reply("Nothing.", reasoning="It is empty."))
    chat = Chat(admin, taskId="1")
    assert (chat.stream()[-1][1] if streamed else chat.say())["response"] == "Nothing."
    chat.say()
    sent_back = [message.get("reasoning_content") for message in model.requests[2]["messages"]]
    assert list(filter(None, sent_back)) == ["Let me look.", "It is empty."]
    assert "It is empty." not in json.dumps(chat.read())


def test_a_model_that_is_set_not_to_stream_is_called_whole(admin, model):
    add_facade(admin, model="plain", tools=["state_list"])
    events = Chat(admin, taskId="1").stream()
    assert (names(events), said(events)) == (["start", "delta", "done"], "Hello there.")
    [request] = model.requests
    assert (request.get("stream", False), request["temperature"], offered(request)) == (False, 0.25, [])


def test_a_provider_that_refuses_to_stream_is_called_whole_from_then_on(admin, model):
    add_facade(admin, model="surprising")
    model.script(Reply(status=400, error="stream is not supported"))
    chat = Chat(admin)
    assert said(chat.stream()) == said(chat.stream()) == "Hello there."
    assert [request.get("stream", False) for request in model.requests] == [True, False, False]


def test_a_whole_answer_in_place_of_a_stream_is_used_and_not_asked_for_again(admin, model):
    add_facade(admin, model="stubborn")
    model.default = Reply("All at once.", never_streams=True)
    events = Chat(admin).stream()
    assert (said(events), events[-1][1]["tokens"], len(model.requests)) == ("All at once.", 30, 1)


@pytest.mark.parametrize("index", [None, 0, 1])
def test_tool_calls_are_put_together_however_their_pieces_are_numbered(admin, model, index):
    add_facade(admin, tools=["state_read"])
    model.script(Reply(calls=[("state_read", {"path": name}) for name in ("first", "second")], index=index))
    Chat(admin, taskId="1").stream()
    assert [result["error"].rsplit("/", 1)[1] for result in tool_results(model.requests[1])] == ["first", "second"]


@pytest.mark.parametrize("streamed", [True, False])
def test_missing_usage_is_estimated_also_for_chinese(admin, model, streamed):
    add_facade(admin)
    model.default = Reply("".join(map(chr, range(0x4E00, 0x4E00 + 300))), usage=None)
    chat = Chat(admin)
    assert 500 < (chat.stream("问" * 200)[-1][1] if streamed else chat.say("问" * 200))["tokens"] < 700


def test_a_dialogue_waits_out_unbilled_failures_unless_its_deadline_is_too_near(admin, model):
    add_facade(admin)
    chat = Chat(admin)
    model.script(Reply(status=429, headers={"Retry-After": "0.05"}), Reply(status=529))
    assert (chat.say()["tokens"], len(model.requests)) == (30, 3)
    model.script(Reply(status=429, headers={"Retry-After": "120"}))
    response = chat.send()
    assert (*refusal(response), response.headers["Retry-After"]) == (503, "model.rate_limited", "120")


@pytest.mark.parametrize("name", [None, "deepseek"])
@pytest.mark.parametrize(
    "fault", [Reply(status=500), Reply(status=401), Reply("Half an answer", cut="abruptly")], ids=["500", "401", "cut"]
)
def test_a_providers_failure_costs_one_request_and_stores_no_turn(admin, model, fault, name):
    add_facade(admin, model=name)
    model.default = fault
    chat = Chat(admin)
    assert refusal(chat.send()) == (502, "model.failed")
    name, error = chat.stream()[-1]
    assert (name, error["status"], error["code"]) == ("error", 502, "model.failed")
    assert (len(model.requests), chat.read()["turns"]) == (2, [])


@pytest.mark.parametrize("name", [None, "deepseek"])
def test_a_stream_that_just_stops_is_not_taken_for_an_answer(admin, model, name):
    add_facade(admin, model=name)
    model.default = Reply("Half an answer", cut="quietly")
    chat = Chat(admin)
    assert names(chat.stream()) == ["start", "delta", "error"]
    assert chat.read()["turnCount"] == 0
    assert chat.read()["tokens"] > 0


def test_a_provider_that_is_not_there_is_named_as_the_cause(admin):
    add_facade(admin, model="absent")
    assert "could not be reached" in Chat(admin).send().json()["message"]


def test_odd_text_from_a_model_arrives_as_text(admin, model):
    add_facade(admin)
    model.default = Reply(["a\n\nevent: done\r\n", "\x00\u2028😀", *["----"] * 150])
    events = Chat(admin).stream()
    assert said(events) == events[-1][1]["response"] == "".join(model.default.text)
