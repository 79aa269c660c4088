"""`loopplan dev --local-model`, with the real model."""

import json

import pytest

from cli.stack.daemon import Daemon
from tests.support.deployment import LOOPPLAN, User, eventually, ok
from tests.support.dialogue import Chat, add_classifier, add_facade, names, said

pytestmark = pytest.mark.model

PATIENT = {"deadlineMs": 600_000}


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local-model")
    dev = Daemon("dev", folder)
    dev.start([LOOPPLAN, "dev", "--local-model", "--port", "0", "--data-dir", folder / "data"])
    try:
        dev.wait_until((folder / "data/connection.json").exists, seconds=1800)
        connection = json.loads((folder / "data/connection.json").read_text())
        user = User(connection["url"], connection["apiKey"])
        user.timeout = 660
        yield user
    finally:
        dev.stop(seconds=60)


def test_a_streamed_conversation_in_english_and_in_chinese(admin):
    add_facade(admin, instructions="You are a helpful assistant. Answer in one short sentence.", budget=PATIENT)
    chat = Chat(admin)
    english = chat.stream("What is the capital of France?")
    assert "Paris" in said(english)
    assert names(english).count("delta") > 1
    chinese = chat.stream("请把“你好”这个词重复一遍。")
    assert any("\u4e00" <= letter <= "\u9fff" for letter in said(chinese)), said(chinese)
    name, done = chinese[-1]
    assert (name, done["turnCount"], done["response"]) == ("done", 2, said(chinese))


def test_a_wake_gives_a_valid_envelope(admin):
    add_classifier(admin, budget=PATIENT)
    ok(admin.put("/api/state/entries/tasks/1/requests/r", json={"value": {"product": "green tea"}}))
    [entry] = eventually(lambda: ok(admin.get("/api/state/entries?prefix=/tasks/1/agents"))["items"], 660, every=0.5)
    assert "/results/" in entry["path"], entry
    assert isinstance(entry["value"]["summary"], str)
    assert isinstance(entry["value"]["data"]["code"], str)
