"""Nothing reaches the state layer from a dialogue unless the person has confirmed those exact values."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from loopplan.services.dialogue import phrasebook
from tests.state.support import every, subscribe
from tests.support.deployment import User, ok, refusal
from tests.support.dialogue import Chat, add_classifier, names, proposing, said, until
from tests.support.model_server import Reply

INTAKE = {"mode": "intake-only"}
STALE = (409, "dialogue_proposal_stale")


@pytest.fixture
def chat(admin):
    add_classifier(admin, delivery=INTAKE)
    return Chat(admin.member("visitor", role="guest"), "classifier")


def written(admin):
    return [entry["value"]["product"] for entry in every(admin, "/api/state/entries") if "/requests/" in entry["path"]]


def test_the_models_call_writes_nothing_and_its_proposal_ends_the_response(admin, chat, model):
    model.script(*proposing(product="tea"))
    events = chat.stream("Just asking. Do not submit anything")
    done = until(events, "done")
    proposal = done["proposal"]
    assert (set(proposal), proposal["request"]) == ({"proposalId", "request", "text"}, {"product": "tea"})
    assert 'product: "tea"' in proposal["text"] and '"confirm"' in proposal["text"]
    assert events[-2] == ("delta", {"delta": proposal["text"]})
    assert said(events) == done["response"] == f"Here it is.\n\n{proposal['text']}"
    assert (done["submission"], written(admin), chat.read()["proposal"]) == (None, [], proposal)


@pytest.mark.parametrize("text", ["confirm", " CONFIRM. ", "确认", "确 认。"])
def test_a_message_that_only_confirms_submits_without_a_model_call(admin, chat, model, text):
    chat.propose(model, product="tea")
    first, again = chat.say(text), chat.say(text)
    assert first["submission"] == again["submission"] is not None
    assert (written(admin), len(model.requests), first["tokens"], chat.read()["turnCount"]) == (["tea"], 2, 0, 2)


@pytest.mark.parametrize("text", ["yes", "confirm?", "do not confirm", "不确认"])
def test_any_other_message_withdraws_the_proposal(admin, chat, model, text):
    proposal = chat.propose(model, product="tea")
    assert chat.say(text)["submission"] is None
    assert "withdrawn" in model.requests[-1]["messages"][0]["content"].split("\n\n")[-1]
    assert refusal(chat.confirm(proposal)) == STALE
    assert (chat.say("confirm")["submission"], written(admin)) == (None, [])


def test_a_message_withdraws_the_proposal_even_if_its_turn_fails(admin, chat, model):
    proposal = chat.propose(model, product="tea")
    model.script(Reply(status=400))
    assert chat.send("No, wait").status_code == 502
    assert (refusal(chat.confirm(proposal)), written(admin)) == (STALE, [])


def test_only_the_latest_proposal_can_be_confirmed(admin, chat, model):
    first, second = chat.propose(model, product="tea"), chat.propose(model, product="coffee")
    assert refusal(chat.confirm(first)) == refusal(chat.confirm({"proposalId": "unknown"})) == STALE
    ok(chat.confirm(second))
    assert written(admin) == ["coffee"]


def test_confirmations_at_the_same_time_submit_once(admin, chat, model, strict_api):
    body = {"proposalId": chat.propose(model, product="tea")["proposalId"]}
    users = [User(url, chat.user.key) for url in (admin.url, strict_api.url) * 3]
    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(lambda user: ok(user.post(f"{chat.path}/confirm", json=body)), users))
    assert answers == [answers[0]] * 6
    assert ok(admin.get(f"/api/state/entries{answers[0]['submission']['path']}"))["version"] == 1


def test_confirming_needs_no_budget(admin, model, strict_api):
    add_classifier(admin, delivery=INTAKE)
    chat = Chat(User(strict_api.url, admin.key), "classifier", taskId="7")
    chat.user = admin
    model.script(proposing(product="tea")[0], Reply("Here it is.", usage=(450, 50)))
    assert chat.say()["done"] is False
    assert refusal(chat.send("Anything else")) == (400, "dialogue_max_tokens")
    assert (chat.say("confirm")["done"], written(admin)) == (True, ["tea"])


def test_a_closed_session_confirms_nothing(admin, chat, model):
    proposal = chat.propose(model, product="tea")
    ok(chat.user.delete(chat.path))
    assert (refusal(chat.confirm(proposal)), written(admin)) == ((410, "dialogue_session_closed"), [])


def test_a_proposal_that_no_longer_fits_the_contract_is_stale(admin, chat, model):
    proposal = chat.propose(model, product="tea")
    subscribe(admin, "classifier", input={"schema": {"required": ["weight"]}}, delivery=INTAKE)
    assert (refusal(chat.confirm(proposal)), written(admin)) == (STALE, [])


def test_a_second_proposal_in_one_turn_is_refused_to_the_model(chat, model):
    model.script(Reply(calls=[("submit_request", {"product": name}) for name in ("tea", "coffee")]))
    events = chat.stream()
    assert [data["ok"] for name, data in events if name == "tool_call"] == [True, False]
    assert until(events, "done")["proposal"]["request"] == {"product": "tea"}
    assert "result" not in names(events)


def test_the_model_is_told_which_requests_were_confirmed(chat, model):
    submission = chat.submit(model, product="tea")
    chat.say("What now?")
    told = model.requests[-1]["messages"][0]["content"]
    assert f'"requestId":"{submission["requestId"]}","request":{{"product":"tea"}}' in told
    assert "replaces" in model.requests[-1]["tools"][0]["function"]["parameters"]["properties"]


def test_a_further_proposal_says_that_it_cancels_nothing(chat, model):
    chat.submit(model, product="tea")
    assert "separate request" in chat.propose(model, product="coffee")["text"]


def test_a_user_who_writes_chinese_is_asked_in_chinese(chat, model):
    model.script(*proposing(product="茶"))
    assert "回复“确认”" in chat.say("我要茶")["proposal"]["text"]


@pytest.mark.parametrize(
    ("request_", "row"),
    [
        ({"to": "a\n    cents: 1"}, ("to", r'"a\n    cents: 1"')),
        ({"to": "B-\u202e0202"}, ("to", r'"B-\u202e0202"')),
        ({"to": "a\u200b\u3164\U000e0041\u2028\x85"}, ("to", r'"a\u200b\u3164\U000e0041\u2028\x85"')),
        ({"to": r"\u202e"}, ("to", r'"\\u202e"')),
        ({"cents: 1\nx": [{"茶": 1}]}, (r'"cents: 1\nx"', '[{"茶":1}]')),
        ({"to": "x" * 50_000}, ("to", '"' + "x" * 50_000 + '"')),
    ],
    ids=["line break", "bidirectional", "invisible", "a look-alike escape", "a name", "long"],
)
def test_a_value_is_shown_whole_on_its_own_line_with_nothing_hidden(request_, row):
    assert phrasebook.rows(request_) == [row]


def test_the_chat_command_shows_the_proposal_and_submits_on_confirm(admin, chat, model):
    model.script(*proposing(product="tea"))
    ended = chat.user.cli("chat", "classifier", input="Tea, please\nconfirm\n")
    assert ended.stdout.index('product: "tea"') < ended.stdout.index("Your request has been submitted.")
    assert (ended.returncode, written(admin)) == (0, ["tea"])
