import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.deployment import User, eventually, ok, refusal
from tests.support.dialogue import SESSIONS, Chat, add_facade, names, said, until
from tests.support.model_server import Reply


@pytest.fixture
def chat(admin):
    add_facade(admin)
    return Chat(admin)


@pytest.fixture
def strict_chat(admin, strict_api):
    """Opened where budgets are small, and held where they are not: a session keeps those that it began with."""
    add_facade(admin)
    chat = Chat(User(strict_api.url, admin.key))
    chat.user = admin
    return chat


def test_a_turn_has_its_fields_and_the_next_one_sees_it(chat, model):
    assert chat.opened["runtime"] == "local"
    chat.say("蓝牙耳机")
    assert chat.say("To Germany") == {
        "sessionId": chat.id,
        "turnCount": 2,
        "response": "Hello there.",
        "status": "input_required",
        "done": False,
        "stopReason": "completed",
        "tokens": 30,
        "proposal": None,
        "submission": None,
        "history": {"keptMessages": 4, "omittedMessages": 0, "estimatedTokens": 22},
    }
    system, *rest = model.requests[1]["messages"]
    assert "You help exporters." in system["content"]
    assert [message["content"] for message in rest] == ["蓝牙耳机", "Hello there.", "To Germany"]
    assert [turn["text"] for turn in chat.read()["turns"]] == ["蓝牙耳机", "To Germany"]


def test_a_stream_gives_text_as_it_comes_and_pings_meanwhile(chat, model, hold):
    model.default = Reply(["One", " two"], hold=hold)
    with chat.streaming() as events:
        assert set(until(events, "start")) == {"sessionId", "at"}
        assert until(events, "delta") == {"delta": "One"}
        until(events, "ping")
        hold.set()
        rest = [event for event in events if event[0] != "ping"]
    assert (names(rest), rest[-1][1]["response"]) == (["delta", "done"], "One two")


def assert_left_nothing_but_its_tokens(chat, model):
    eventually(lambda: model.open == 0, seconds=10)
    eventually(lambda: ok(chat.user.get("/api/agent-runtime/metrics"))["inFlight"] == 0, seconds=5)
    session = chat.read()
    assert (session["turnCount"], session["turns"], session["tokens"] > 0) == (0, [], True)
    assert chat.say()["turnCount"] == 1


def test_a_disconnect_mid_stream_cancels_the_call_and_frees_the_slot(chat, model, hold):
    model.script(Reply("Never finished", hold=hold))
    with chat.streaming() as events:
        until(events, "delta")
    assert_left_nothing_but_its_tokens(chat, model)


def test_a_disconnect_from_the_plain_route_does_too(chat, model, hold):
    model.script(Reply(hold=hold))
    connection = http.client.HTTPConnection(chat.user.base_url.host, chat.user.base_url.port)
    headers = {"Authorization": f"Bearer {chat.user.key}", "Content-Type": "application/json"}
    connection.request("POST", f"{chat.path}/message", json.dumps({"text": "Hi"}), headers)
    eventually(lambda: model.open)
    connection.close()
    assert_left_nothing_but_its_tokens(chat, model)


def test_a_second_turn_at_once_is_refused_and_closing_drops_the_first(chat, model, hold, deployment):
    model.script(Reply("Slowly now", hold=hold))
    with chat.streaming() as events:
        until(events, "delta")
        for route in ("message", "message/stream"):
            second = chat.user.post(f"{chat.path}/{route}", json={"text": "Again"})
            assert refusal(second) == (409, "dialogue_turn_in_progress")
        ok(chat.user.delete(chat.path))
        hold.set()
        assert until(events, "error")["status"] == 410
    assert deployment.mongo.dialogue_texts.find_one(chat.id) is None


def test_closing_erases_the_text(chat, model, deployment):
    chat.say("my secret")
    assert "my secret" in deployment.mongo.dialogue_texts.find_one(chat.id)["turns"]
    assert ok(chat.user.delete(chat.path))["done"] is True
    assert deployment.mongo.dialogue_texts.find_one(chat.id) is None
    assert refusal(chat.send()) == refusal(chat.user.get(chat.path)) == (410, "dialogue_session_closed")


def test_an_idle_session_expires_and_its_text_with_it(strict_chat, model, deployment):
    strict_chat.say()
    expires = deployment.mongo.dialogue_texts.find_one(strict_chat.id)["expiresAt"]
    assert timedelta(minutes=9) < expires - datetime.now(UTC) <= timedelta(minutes=10)
    assert deployment.mongo.dialogue_texts.index_information()["expiresAt_1"]["expireAfterSeconds"] == 0
    deployment.mongo.dialogue_sessions.update_one({"_id": strict_chat.id}, {"$set": {"expiresAt": datetime.now(UTC)}})
    response = strict_chat.send()
    assert (response.status_code, response.json()["message"]) == (410, "Session expired")
    assert not Chat(strict_chat.user, reuseActive=True).opened["reused"]


def test_the_turns_run_out_and_history_is_cut_by_whole_turns(strict_chat, model):
    turns = [strict_chat.say(word * 35) for word in "一二三"]
    assert [(turn["status"], turn["done"]) for turn in turns[1:]] == [("input_required", False), ("completed", True)]
    assert turns[2]["history"] == {"keptMessages": 4, "omittedMessages": 2, "estimatedTokens": 85}
    assert [message["content"][0] for message in model.requests[2]["messages"][1:]] == ["二", "H", "三"]
    assert refusal(strict_chat.send()) == (400, "dialogue_max_turns")


def test_the_tokens_run_out(strict_chat, model):
    model.default = Reply("Costly", usage=(450, 50))
    assert strict_chat.say()["done"] is True
    assert refusal(strict_chat.send()) == (400, "dialogue_max_tokens")


def test_a_tenant_has_only_so_many_active_sessions(admin, strict_api):
    add_facade(admin)
    there = User(strict_api.url, admin.key)
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda _: there.post(SESSIONS, json={"agentId": "helper"}), range(8)))
    assert sorted(map(refusal, answers)) == [(200, None)] * 3 + [(429, "dialogue_session_quota_exceeded")] * 5
    reused = Chat(there, reuseActive=True)
    ok(there.delete(reused.path))
    assert not Chat(there).opened["reused"]


def test_one_person_cannot_open_all_of_the_tenants_sessions(admin):
    add_facade(admin)
    guest = admin.member("visitor", role="guest")
    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(lambda _: guest.post(SESSIONS, json={"agentId": "helper"}), range(12)))
    assert sorted(map(refusal, answers)) == [(200, None)] * 10 + [(429, "dialogue_session_quota_exceeded")] * 2
    assert not Chat(admin.member("other", role="guest")).opened["reused"]


def test_one_person_leaves_room_for_others_under_a_small_tenant_limit(admin, strict_api):
    add_facade(admin)
    ana, bo = (User(strict_api.url, admin.member(name).key) for name in ("ana", "bo"))
    Chat(ana)
    assert refusal(ana.post(SESSIONS, json={"agentId": "helper"})) == (429, "dialogue_session_quota_exceeded")
    assert not Chat(bo).opened["reused"]


def test_one_person_cannot_take_all_of_an_agents_turn_slots(admin, model, hold):
    add_facade(admin)
    guest = admin.member("visitor", role="guest")
    *busy, another = (Chat(guest) for _ in range(4))
    model.script(*[Reply("Slowly", hold=hold)] * 3)
    with ThreadPoolExecutor(3) as threads:
        turns = [threads.submit(chat.say) for chat in busy]
        eventually(lambda: model.open == 3)
        refused = another.send()
        served = Chat(admin.member("other", role="guest")).send()
        hold.set()
    assert (refusal(refused), served.status_code) == ((429, "dialogue_person_busy"), 200)
    assert [turn.result()["turnCount"] for turn in turns] == [1, 1, 1]
    assert another.say()["turnCount"] == 1


@pytest.mark.parametrize(
    ("profile", "cause"),
    [({}, "HTTP 401"), ({"tools": ["crm.find"]}, "loopplan.toml"), ({"status": "inactive"}, "is inactive")],
    ids=["model", "mcp", "agent"],
)
def test_a_member_is_told_the_cause_of_a_failure_and_a_guest_is_not(admin, model, profile, cause):
    add_facade(admin)
    member, guest = Chat(admin.member("ana"), taskId="1"), Chat(admin.member("visitor", role="guest"))
    add_facade(admin, **profile)
    model.default = Reply(status=401)
    for route in ("message", "message/stream"):
        told, hidden = (chat.user.post(f"{chat.path}/{route}", json={"text": "Hi"}).text for chat in (member, guest))
        assert cause in told
        assert cause not in hidden and "please try again later" in hidden


def test_the_chat_command_warns_before_the_last_turn(admin, model, deployment):
    add_facade(admin)
    short = deployment.start_api(env={"AGENT_DIALOGUE_MAX_TURNS": "2"})
    ended = User(short.url, admin.key).cli("chat", "helper", input="One\nTwo\nThree\n")
    short.stop()
    assert ended.stdout.count("Hello there.") == 2
    assert ended.stderr.index("one more message") < ended.stderr.index("start a new one")


def test_a_session_is_its_creators_alone(admin, deployment):
    add_facade(admin)
    ana = admin.member("ana")
    chat = Chat(ana, taskId="7")
    assert Chat(ana, taskId="7", reuseActive=True).id == chat.id
    others = [Chat(ana, taskId="8", reuseActive=True), Chat(ana, reuseActive=True), Chat(ana, taskId="7")]
    assert chat.id not in [other.id for other in [*others, Chat(admin, taskId="7", reuseActive=True)]]
    for other in (admin, deployment.new_tenant().member("ana")):
        tries = [other.get(chat.path), other.get(f"{chat.path}/result"), other.delete(chat.path)]
        tries.append(other.post(f"{chat.path}/message", json={"text": "Hi"}))
        tries.append(other.post(f"{chat.path}/confirm", json={"proposalId": "any"}))
        assert set(map(refusal, tries)) == {(404, "not_found")}
    assert refusal(admin.agent("bot").post(SESSIONS, json={"agentId": "helper"})) == (403, "forbidden")


def test_a_guest_is_given_a_fresh_task(admin, model):
    add_facade(admin)
    guest = admin.member("visitor", role="guest")
    chat = Chat(guest, taskId="7")
    assert chat.opened["taskId"] not in (None, "7", Chat(guest).opened["taskId"])
    assert said(chat.stream()) == "Hello there."


def test_bad_input_is_refused_before_any_call(chat, model):
    for text in ("", " \n", "x" * 32_001, 7):
        assert refusal(chat.send(text)) == (422, "request.invalid")
    for task in ("", "..", "a/b"):
        assert refusal(chat.user.post(SESSIONS, json={"agentId": "helper", "taskId": task})) == (422, "request.invalid")
    assert refusal(chat.user.get(f"{SESSIONS}/%00")) == (404, "not_found")
    assert model.requests == []


def test_the_chat_command_holds_a_conversation_and_closes_its_session(admin, model, deployment):
    add_facade(admin)
    model.script(Reply("你好\x1b[2J"), Reply("Bye"))
    ended = admin.cli("chat", "helper", input="Hello\n\nAgain\n")
    assert (ended.returncode, ended.stdout) == (0, "你好\\u001b[2J\nBye\n")
    assert deployment.mongo.dialogue_sessions.find_one({"tenant": admin.tenant})["closed"]
    model.script(Reply(status=500))
    failed = admin.cli("chat", "helper", "--json", input="Hello\n")
    assert (failed.returncode, "model.failed" in failed.stderr) == (1, True)
    assert json.loads(failed.stdout.splitlines()[0])["event"] == "start"
