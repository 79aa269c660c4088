import base64
import json

import httpx
import pytest
from standardwebhooks import Webhook
from starlette.responses import Response

from loopplan.cli.stack.daemon import free_port
from tests.channels.support import asking, attempts, cause, posting, retry, set_bot, set_channels
from tests.support.deployment import eventually, ok, refusal
from tests.support.outside import SECRET, released
from tests.support.plans import approval, fan_out, literal, message, plan
from tests.support.temporal import history

APPROVING = ["approve.approved > done", "approve.rejected > failure"]


def verified(received):
    return Webhook(SECRET).verify(received.body, received.headers)


def test_a_scopes_webhook_is_signed_and_has_the_messages_id(team, receiver, deployment):
    set_channels(team, receiver.hook("ops"))
    run = team.start(posting("部署完成 <b>🎉</b>"))
    assert team.ended(run)["status"] == "succeeded"
    [received], [posted] = receiver.received["ops"], team.messages()
    body = verified(received)
    assert received.headers["webhook-id"] == body["clientMessageId"] == posted["clientMessageId"]
    assert (body["type"], body["scope"], body["text"]) == ("message.posted", "ops", "部署完成 <b>🎉</b>")
    assert body["link"] == f"{deployment.url}/runs/{run}"


def test_a_receiver_that_fails_twice_gets_three_attempts_with_one_id(team, receiver):
    set_channels(team, receiver.hook("flaky", 500, 429), receiver.hook("sound"))
    run = team.start(posting(retry=retry(3)))
    assert team.ended(run)["status"] == "succeeded"
    ids = [verified(received)["clientMessageId"] for received in receiver.received["flaky"]]
    assert [r.headers["webhook-id"] for r in receiver.received["flaky"]] == ids == [ids[0]] * 3
    assert sorted(attempts(team, run)) == [("failed", 1), ("failed", 2), ("succeeded", 1), ("succeeded", 3)]
    assert len(receiver.received["sound"]) == len(team.messages()) == 1


def test_with_two_attempts_the_node_takes_failed(team, receiver):
    set_channels(team, receiver.hook("flaky", 408, 503))
    found = cause(team, team.start(posting(retry=retry(2))))
    assert (found["port"], found["code"]) == ("failed", "delivery.failed")
    assert found["message"] == f"{receiver.url} answered 503"
    assert len(receiver.received["flaky"]) == 2


def test_any_other_4xx_fails_at_once(team, receiver):
    set_bot(team, gatewayUrl=receiver.hook("bot", 404)["webhook"])
    assert cause(team, team.start(asking(retry=retry(5))))["code"] == "delivery.rejected"
    assert len(receiver.received["bot"]) == 1
    assert ok(team.bot.get("/api/inbox"))["items"] == []


def test_a_gateway_gets_the_inbox_item_and_calls_back_with_its_token(team, receiver):
    set_bot(team, gatewayUrl=receiver.hook("bot", 502)["webhook"], gatewaySecret=SECRET)
    run = team.start(asking(retry=retry(2)), name="审核")
    item = verified(receiver.wait_for("bot", 2)[-1])
    url = item.pop("callbackUrl")
    assert item == team.item(team.bot, run)
    answer = {"output": {"result": "paid"}, "idempotencyKey": "k"}
    assert ok(httpx.post(url, json=answer, headers={"Authorization": f"Bearer {item['token']}"}, verify=False))
    assert team.ended(run)["output"] == {"result": "paid"}


def test_a_nudge_links_to_the_console_and_its_failure_is_only_recorded(team, receiver, deployment):
    dead = {"webhook": f"http://127.0.0.1:{free_port()}/", "secret": SECRET}
    ok(team.admin.put("/api/members/ana", json={"channels": [receiver.hook("ana"), dead]}))
    run = team.start(plan([approval("approve", retry=retry(2))], APPROVING))
    eventually(lambda: len(attempts(team, run, "nudge")) == 3)
    assert sorted(attempts(team, run, "nudge")) == [("failed", 1), ("failed", 2), ("succeeded", 1)]
    [received] = receiver.received["ana"]
    body = verified(received)
    assert (body["type"], body["member"], body["text"]) == ("approval.requested", "ana", "May we?")
    assert body["link"] == f"{deployment.url}/inbox/{run}/approve"
    assert team.item(team.ana, run)["token"].encode() not in received.body
    team.approve(run)
    assert team.ended(run)["status"] == "succeeded"


def test_an_approvers_notice_is_retried_by_default_and_a_scopes_delivery_is_not(team, receiver):
    ok(team.admin.put("/api/members/ana", json={"channels": [receiver.hook("ana", 503)]}))
    run = team.start(plan([approval("approve")], APPROVING))
    eventually(lambda: attempts(team, run, "nudge") == [("failed", 1), ("succeeded", 2)])
    set_channels(team, receiver.hook("ops", 503))
    assert cause(team, team.start(posting()))["code"] == "delivery.failed"


def test_a_retry_goes_to_the_same_channel_when_the_list_has_changed(team, receiver):
    sound, flaky, added = receiver.hook("sound"), receiver.hook("flaky", 500), receiver.hook("added")
    set_channels(team, sound, flaky)
    receiver.on_request = lambda _: set_channels(team, flaky, added, sound)
    assert team.ended(team.start(posting(retry=retry(2))))["status"] == "succeeded"
    assert [len(receiver.received[name]) for name in ("sound", "flaky", "added")] == [1, 2, 0]


def test_a_mention_in_a_runs_last_message_still_goes_out(team, receiver):
    ok(team.admin.put("/api/members/ana", json={"channels": [receiver.hook("ana", 500)]}))
    team.start(posting(mentions=[literal("ana")], retry=retry(2)))
    assert verified(receiver.wait_for("ana", 2)[-1])["type"] == "member.mentioned"


def test_a_quick_answer_does_not_keep_the_message_from_the_scopes_channel(team, receiver, hold):
    async def refuse_later(scope, receive, send):
        await released(hold)
        await Response(status_code=500)(scope, receive, send)

    set_channels(team, receiver.hook("ops", refuse_later))
    run = team.start(asking(retry=retry(2)))
    team.work(run)
    assert team.ended(run)["status"] == "succeeded"
    hold.set()
    eventually(lambda: attempts(team, run) == [("failed", 1), ("succeeded", 2)])


def test_a_removed_channel_is_skipped_and_an_inactive_agent_gets_nothing_more(team, receiver):
    set_channels(team, receiver.hook("ops", 500))
    receiver.on_request = lambda _: set_channels(team)
    run = team.start(posting(retry=retry(2)))
    assert team.ended(run)["status"] == "succeeded" and attempts(team, run) == [("failed", 1), ("skipped", 2)]
    set_bot(team, gatewayUrl=receiver.hook("bot", 500)["webhook"])
    receiver.on_request = lambda _: set_bot(team, gatewayUrl=f"{receiver.url}/bot", status="inactive")
    assert cause(team, team.start(asking(retry=retry(2))))["code"] == "message.not_authorized"
    assert len(receiver.received["bot"]) == 1


def test_secrets_are_in_no_answer_event_history_or_log(team, receiver, deployment, services):
    hook = receiver.hook("T0-hunter2", 500)
    hook["webhook"] += "?key=hunter2"
    dead = {"webhook": f"http://127.0.0.1:{free_port()}/hunter2", "secret": SECRET}
    shown = set_channels(team, hook, dead, {"notifier": "dead"})
    assert shown["channels"][0] == {"webhook": f"{receiver.url}/…"}
    bot = set_bot(team, gatewayUrl=receiver.url, gatewaySecret=SECRET)
    run = team.start(asking(retry=retry(2)))
    seen = [shown, bot, team.ended(run), team.events(run), history(services, run), deployment.logs()]
    seen += [ok(team.admin.get(path)) for path in ("/api/scopes", "/api/scopes/ops", "/api/agents")]
    text = json.dumps(seen) + "".join(map(str, payloads(history(services, run))))
    assert "delivery.failed" in text and "hunter2" not in text and SECRET[6:] not in text


def payloads(value):
    if isinstance(value, dict) and "metadata" in value and isinstance(value.get("data"), str):
        yield base64.b64decode(value["data"])
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from payloads(inner)


@pytest.mark.parametrize(
    ("channel", "told"),
    [
        ({"webhook": "ftp://example.com/hunter2", "secret": SECRET}, "http or https"),
        ({"webhook": "https://example.com:hunter2/", "secret": SECRET}, "http or https"),
        ({"webhook": "https://me:hunter2@example.com", "secret": SECRET}, "password"),
        ({"webhook": "https://example.com", "secret": "hunter2!"}, "openssl rand"),
        ({"webhook": "https://example.com"}, "secret"),
        ({"notifier": "mailto://hunter2"}, "notifier"),
        ({"notifier": "mail", "to": "a@example.com\nBcc: b@example.com"}, "one line"),
        ({"notifier": "pager"}, "loopplan.toml"),
        ({"slack": "hunter2"}, "{notifier: NAME"),
        ("https://example.com/hunter2", "{webhook: URL"),
    ],
)
def test_a_bad_channel_is_refused_with_the_cause(admin, channel, told):
    response = admin.put("/api/members/ana", json={"channels": [channel]})
    assert refusal(response)[0] == 422
    assert told in response.json()["message"] and "hunter2" not in response.text


def test_a_stalled_receiver_holds_only_its_share_and_delays_no_other_run(team, receiver, hold):
    count = 80
    ok(team.admin.put("/api/scopes/slow", json={"channels": [receiver.hook("slow", *[hold] * count)]}))
    stalled = team.start(fan_out(message("tell", scope="slow"), count), name="many", input={"items": [0] * count})
    receiver.wait_for("slow", 60)
    set_channels(team, receiver.hook("ops"))
    assert team.ended(team.start(posting()))["status"] == "succeeded"
    assert team.read(stalled)["status"] == "running" and len(receiver.received["slow"]) < count
    hold.set()
    # Each had one attempt, so waiting for its turn has used none.
    assert team.ended(stalled)["output"] == {"count": count}
    assert len({r.headers["webhook-id"] for r in receiver.received["slow"]}) == len(receiver.received["slow"]) == count
