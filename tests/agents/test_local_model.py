"""`loopplan dev --local-model`, with the real model."""

import json
import re

import pytest

from loopplan.cli.stack.daemon import Daemon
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


@pytest.mark.parametrize(
    ("instructions", "messages", "expected"),
    [
        ("Answer in one short sentence.", ["Hello!", "What is the capital of France?"], "Paris"),
        # What it says in Chinese is seldom true, so only the language is checked.
        ("你是一个助手。请用一句中文回答。", ["请介绍一下北京。", "那上海呢？"], "[\u4e00-\u9fff]{4}"),
    ],
    ids=["English", "Chinese"],
)
def test_a_streamed_conversation(admin, instructions, messages, expected):
    add_facade(admin, instructions=instructions, budget=PATIENT)
    chat = Chat(admin)
    _, events = map(chat.stream, messages)
    name, done = events[-1]
    assert (name, done["turnCount"], done["response"]) == ("done", 2, said(events))
    assert names(events).count("delta") > 1
    assert re.search(expected, said(events)), said(events)


def test_a_wake_gives_a_valid_envelope(admin):
    add_classifier(admin, budget=PATIENT)
    ok(admin.put("/api/state/entries/tasks/1/requests/r", json={"value": {"product": "green tea"}}))
    [entry] = eventually(lambda: ok(admin.get("/api/state/entries?prefix=/tasks/1/agents"))["items"], 660, every=0.5)
    assert "/results/" in entry["path"], entry
    assert isinstance(entry["value"]["summary"], str)
    assert isinstance(entry["value"]["data"]["code"], str)
