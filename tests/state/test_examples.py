"""The examples, from a user's first word in the chat to the result that comes back."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from tests.state.plans import answer_next
from tests.state.support import every
from tests.support.deployment import User, loopplan, ok
from tests.support.model_server import Reply, envelope

EXAMPLES = Path(__file__).parents[2] / "examples"
SESSIONS = "/api/gateway/dialogue/sessions"


def apply(admin, example):
    applied = admin.cli("apply", EXAMPLES / example)
    assert applied.returncode == 0, applied.stderr


def as_user(admin, kind, name):
    return User(admin.url, ok(admin.post("/api/keys", json={"actor": {"type": kind, "id": name}}))["key"])


@contextmanager
def saying(user, session, text):
    """The events of one streamed turn, by name, as they come."""

    def events(lines):
        for line in lines:
            if line.startswith("event: "):
                yield line.removeprefix("event: "), json.loads(next(lines).removeprefix("data: "))

    with user.stream("POST", f"{SESSIONS}/{session}/message/stream", json={"text": text}) as stream:
        yield events(stream.iter_lines())


def test_a_confirmed_customs_request_wakes_the_facade_and_its_envelope_comes_back_on_the_stream(admin, model):
    apply(admin, "customs")
    request = {"product": "蓝牙耳机", "destination": "德国"}
    answer = {"code": "8518.30", "reasoning": "Earphones have a subheading of their own."}
    model.script(Reply("请确认。"), Reply(calls=[("submit_request", request)]), Reply("已提交。"), envelope(answer))
    session = ok(admin.post(SESSIONS, json={"agentId": "customs-desk", "taskId": "shipment-7"}))["sessionId"]
    with saying(admin, session, "蓝牙耳机出口德国，悄悄话") as events:
        assert "result" not in dict(events)
    with saying(admin, session, "确认") as events:
        heard = dict(events)

    assert list(heard)[-2:] == ["done", "result"]
    assert (heard["result"]["status"], heard["result"]["output"]["data"]) == ("ready", answer)
    assert ok(admin.get(f"{SESSIONS}/{session}/result")) == heard["result"]
    submitted, delivered = every(admin, "/api/state/events", namespace="/tasks/shipment-7")
    assert submitted["value"] == request | {"conversation_id": session, "confirmed_by": "admin"}
    assert delivered["path"] == heard["done"]["submission"]["resultPath"]
    assert "悄悄话" not in json.dumps([submitted, delivered, model.requests[-1]], ensure_ascii=False)


def test_a_guests_refund_is_assessed_approved_and_paid_once_however_often_it_is_asked_for(admin, model, tmp_path):
    apply(admin, "refund")
    guest, ana = as_user(admin, "member", "customer"), as_user(admin, "member", "ana")
    request = {"order": "A-7", "cents": 4900, "reason": "It arrived broken."}
    assessment = envelope({"recommendation": "approve", "rationale": "Damaged goods."})

    def ask():
        model.script(Reply(calls=[("submit_request", request)]), Reply("I have passed it on."), assessment)
        session = ok(guest.post(SESSIONS, json={"agentId": "refund-desk"}))["sessionId"]
        with saying(guest, session, "Yes, refund order A-7.") as events:
            item = answer_next(ana, "decision", decision="approved")
            result = dict(events)["result"]
        assert "4900 cents for order A-7" in item["text"] and result["runId"] == item["runId"]
        return result["output"]["data"]

    env = os.environ | {"LOOPPLAN_URL": admin.url, "LOOPPLAN_API_KEY": as_user(admin, "agent", "payer").key}
    with subprocess.Popen([sys.executable, EXAMPLES / "refund/payer.py", tmp_path / "ledger.db"], env=env) as payer:
        try:
            assert [ask(), ask()] == [{"refunded": True, "paymentId": "pay-1"}] * 2
        finally:
            payer.kill()
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        assert ledger.execute("SELECT order_number, cents FROM refunds").fetchall() == [("A-7", 4900)]


def test_the_refund_plan_passes_its_offline_test():
    tested = loopplan("test", EXAMPLES / "refund/refund.test.yaml")
    assert tested.returncode == 0, tested.stdout + tested.stderr
