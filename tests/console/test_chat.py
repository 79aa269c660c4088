"""The pages of chat, intake and failed wakes, where no script is involved."""

import pytest

from tests.console.support import MARKUP, signed_in, text_of
from tests.state.support import error_of, put, result_of, subscribe
from tests.support.deployment import Deployment, ok
from tests.support.dialogue import Chat, add_classifier
from tests.support.model_server import Reply
from tests.support.query_plans import no_collection_scan


@pytest.fixture(scope="module")
def deployment(services, model_server, tmp_path_factory):
    env = model_server.env() | {"AGENT_DIALOGUE_MAX_TURNS": "2"}
    deployment = Deployment(services, tmp_path_factory.mktemp("chat"), env)
    with no_collection_scan(deployment):
        yield deployment.start()
    deployment.close()


@pytest.fixture
def guest(admin):
    add_classifier(admin, delivery={"mode": "intake-only"})
    return admin.member("visitor", role="guest")


def test_starting_a_chat_reuses_only_one_in_which_nothing_was_said(guest, model):
    chat, visitor = Chat(guest, "classifier"), signed_in(guest)
    assert visitor.submit("/chat", agent="classifier").url.path == f"/chat/{chat.id}"
    chat.say()
    assert visitor.submit("/chat", agent="classifier").url.path != f"/chat/{chat.id}"


def test_the_last_turn_is_announced_and_its_proposal_can_still_be_confirmed(guest, model):
    chat, visitor = Chat(guest, "classifier"), signed_in(guest)
    chat.say()
    assert "one more message" in visitor.read(f"/chat/{chat.id}")
    proposal = chat.propose(model, product="tea")
    assert "you can still confirm the request above" in visitor.read(f"/chat/{chat.id}")
    page = text_of(visitor.submit(f"/chat/{chat.id}/confirm", proposal=proposal["proposalId"]))
    assert "Submitted" in page and "Start a new chat" in page


def test_a_typed_confirmation_is_only_for_the_proposal_that_the_page_showed(admin, guest, model):
    chat = Chat(guest, "classifier")
    shown, later = chat.propose(model, product="tea"), chat.propose(model, product="coffee")
    refused = signed_in(guest).submit(f"/chat/{chat.id}/turns", text="confirm", proposal=shown["proposalId"])
    assert (refused.status_code, chat.read()["proposal"]) == (409, later)


def test_a_reply_that_is_too_long_for_markdown_is_still_text(guest, model):
    chat = Chat(guest, "classifier")
    model.script(Reply(["x" * 20_000 + MARKUP]))
    chat.say()
    page = signed_in(guest).get(f"/chat/{chat.id}")
    assert MARKUP in text_of(page) and "<img src=x" not in page.text


def test_a_guests_error_page_has_no_cause_and_leads_onward(admin, guest):
    ok(admin.put("/api/agents/broken", json={"skillIds": ["absent"]}))
    page = signed_in(guest).submit("/chat", agent="broken")
    assert "absent" not in page.text and "skill_missing" not in page.text and "Your chats" in text_of(page)
    assert "absent" in signed_in(admin).submit("/chat", agent="broken").text


def test_an_intake_request_is_marked_as_handled_and_its_requester_sees_that(admin, guest, model):
    chat, ana = Chat(guest, "classifier"), signed_in(admin.member("ana"))
    event = chat.result(chat.submit(model, product="tea"))["submission"]["eventId"]
    assert "Mark as handled" in ana.read("/state/intake")
    ana.submit(f"/state/events/{event}/handle")
    assert "No intake requests" in ana.read("/state/intake")
    assert "Handled by ana" in ana.read("/state/intake?handled=true")
    assert "A person has picked your request up." in signed_in(guest).read("/chat/requests")


def test_a_failed_wake_shows_its_version_and_can_be_dismissed(admin):
    subscribe(admin, delivery={"mode": "intake-only"})
    boss, first = signed_in(admin), ok(put(admin, "/tasks/1/requests/a", {"wrong": 1}))
    error_of(admin, first)
    result_of(admin, ok(put(admin, "/tasks/1/requests/a")))
    page = boss.read("/state/wakes")
    assert "Version 1 of 2" in page and "Redrive" not in page.replace("Redrive all", "")
    assert "No wake has failed" in text_of(boss.submit(f"/state/events/{first['eventId']}/dismiss"))
