import json
import re

import pytest
import requests

from loopplan.connectors.notifiers import _notify
from tests.channels.support import attempts, cause, posting, retry, set_channels
from tests.support.deployment import eventually, ok
from tests.support.plans import approval, plan


def test_an_approver_gets_a_real_email_with_a_link(team, mail_server, deployment):
    ok(team.admin.put("/api/members/ana", json={"channels": [{"notifier": "mail", "to": "ana+work@example.com"}]}))
    step = approval("approve", summary='退款 <a href="x">50</a> & more')
    run = team.start(plan([step], ["approve.approved > done", "approve.rejected > failure"]), name="refund")
    [mail] = eventually(lambda: mail_server.mail["ana+work@example.com"])
    assert (mail["subject"], mail.get_content_type()) == ("Approval needed: refund", "text/plain")
    lines = mail.get_content().strip().splitlines()
    assert lines == ['退款 <a href="x">50</a> & more', "", f"{deployment.url}/inbox/{run}/approve"]


def test_to_cannot_change_the_operators_url(team, mail_server):
    set_channels(team, {"notifier": "mail", "to": "ops@example.com,&from=boss@example.com&bcc=spy@example.com"})
    team.ended(team.start(posting()))
    [mail] = mail_server.mail["ops@example.com"]
    assert "loopplan@example.com" in mail["from"] and "spy@example.com" not in mail_server.mail


def test_a_scopes_notifier_is_part_of_the_delivery(team):
    set_channels(team, {"notifier": "dead"})
    run = team.start(posting(retry=retry(2)))
    assert cause(team, run)["code"] == "delivery.failed"
    assert attempts(team, run) == [("failed", 1), ("failed", 2)]
    set_channels(team, {"notifier": "nonsense"})
    assert cause(team, team.start())["code"] == "notifier.invalid"


LINK = "https://loopplan.example.com/inbox/run_0123456789abcdef/approve"
# Each service's URL, where its payload holds the text, and whether that text is within its limit.
CHATS = {
    "Discord": (f"discord://{'1' * 18}/{'t' * 64}", lambda sent: sent["content"], lambda text: len(text) <= 2000),
    "Telegram": (
        "tgram://123456789:abcdefg_hijklmnop/42",
        lambda sent: sent["text"],
        lambda t: len(t.encode("utf-16-le")) <= 8192,
    ),
    "WeCom": ("wecombot://key", lambda sent: sent["text"]["content"], lambda text: len(text.encode()) <= 2048),
    "Feishu": ("feishu://token", lambda sent: sent["content"]["text"], lambda text: len(text.encode()) <= 20_000),
    "Mattermost": ("mmost://127.0.0.1/token", lambda sent: sent["text"], lambda text: len(text) <= 4000),
}


@pytest.fixture(params=CHATS)
def post_to_chat(request, monkeypatch):
    """Gives the text that Apprise would post. These services have fixed hosts, so the request is caught, not sent."""
    url, text_of, fits = CHATS[request.param]
    posted = []

    def catch(_session, prepared, **_):
        posted.append(text_of(json.loads(prepared.body)))
        response = requests.Response()
        response.status_code, response._content = 200, b'{"ok": true, "result": {}, "code": 0, "errcode": 0}'
        return response

    def post(text):
        _notify("chat", url, "Approval needed: refund", f"{text}\n\n{LINK}")
        [message] = posted
        assert fits(message)
        return message

    monkeypatch.setattr(requests.Session, "send", catch)
    return post


def test_a_users_text_mentions_nobody(post_to_chat):
    sent = post_to_chat('@everyone x@here (@all) _@channel <@&123> <at user_id="all">a</at> <!here> ana@example.com')
    assert not re.search(r"@(everyone|here|all|channel|&)|<at |<!here", sent)
    assert "ana@example.com" in sent and "@everyone" in sent.replace("\u200b", "")


@pytest.mark.parametrize("unit", ["word ", "退款", "😀", "<&>\n\n", "@a "])
def test_a_long_text_is_cut_to_fit_and_keeps_its_link(post_to_chat, unit):
    sent = post_to_chat("Refund " + unit * 30_000)
    assert "Refund" in sent and "…" in sent and sent.endswith(LINK)
