"""The examples, from a user's first word in the chat to the result that comes back."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.state.support import as_user, every
from tests.support.deployment import loopplan, ok
from tests.support.dialogue import Chat, proposing
from tests.support.model_server import envelope

EXAMPLES = Path(__file__).parents[2] / "examples"


def apply(admin, example):
    applied = admin.cli("apply", EXAMPLES / example)
    assert applied.returncode == 0, applied.stderr


def test_a_confirmed_customs_request_wakes_the_facade_and_its_envelope_comes_back_on_the_stream(admin, model):
    apply(admin, "customs")
    request = {"product": "蓝牙耳机", "destination": "德国"}
    answer = {"code": "8518.30", "reasoning": "Earphones have a subheading of their own."}
    model.script(*proposing(**request), envelope(answer))
    chat = Chat(admin, "customs-desk", taskId="shipment-7")
    assert "result" not in dict(chat.stream("蓝牙耳机出口德国，悄悄话"))
    heard = dict(chat.stream("确认"))

    assert list(heard)[-2:] == ["done", "result"]
    assert (heard["result"]["status"], heard["result"]["output"]["data"]) == ("ready", answer)
    assert ok(admin.get(f"{chat.path}/result")) == heard["result"]
    submitted, delivered = every(admin, "/api/state/events", namespace="/tasks/shipment-7")
    assert submitted["value"] == request | {"conversation_id": chat.id, "confirmed_by": "admin"}
    assert delivered["path"] == heard["done"]["submission"]["resultPath"]
    assert "悄悄话" not in json.dumps([submitted, delivered, model.requests[-1]], ensure_ascii=False)


def test_a_guests_refund_is_assessed_approved_and_paid_once_however_often_it_is_asked_for(admin, model, tmp_path):
    apply(admin, "refund")
    guest, ana = as_user(admin, "member", "customer"), as_user(admin, "member", "ana")
    request = {"order": "A-7", "cents": 4900, "reason": "It arrived broken."}
    assessment = envelope({"recommendation": "approve", "rationale": "Damaged goods."})

    def ask():
        chat = Chat(guest, "refund-desk")
        chat.propose(model, **request)
        model.script(assessment)
        with chat.streaming("confirm") as events:
            [item] = ok(ana.get("/api/inbox?wait=60"))["items"]
            assert ana.cli("approve", item["runId"], "approve").returncode == 0
            result = dict(events)["result"]
        assert "4900 cents for order A-7" in item["text"] and result["runId"] == item["runId"]
        assert result["output"]["summary"] == "Your refund for order A-7 has been approved and paid."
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
