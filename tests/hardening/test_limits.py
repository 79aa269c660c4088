"""Each stated limit: met, passed by one, and passed by far, with the API's memory and processor time capped."""

import json
import sys

import psutil
import pytest

from loopplan.base.limits import MIB
from tests.support.deployment import ok
from tests.support.dialogue import SESSIONS, Chat
from tests.support.plans import approval, fan_out, message, node, plan, review, wait

MORE_MEMORY = 640 * MIB
CPU_SECONDS = {True: 30, False: 10}
"""For a request that is accepted, and for one that is refused. Processor time, which a busy machine does not add to."""


def filled(size, around=""):
    """Text that makes a JSON value of exactly this size, when it is in the place of the empty text in `around`."""
    return "x" * (size - len(json.dumps(around, separators=(",", ":"))))


def write(value, path="/limits/1"):
    return "PUT", f"/api/state/entries{path}", b'{"value":%b}' % value


def publish(written):
    return "PUT", "/api/plans/limited", written


def chain(nodes):
    names = [f"n{i}" for i in range(nodes - 2)]
    edges = [f"{one}.completed > {following}" for one, following in zip(names, [*names[1:], "done"], strict=True)]
    return plan([wait(name, "PT1S") for name in names], edges)


def nested_loops(levels):
    loops = [node(f"l{i}", "loop", {"maxIterations": 1}) for i in range(levels)]
    edges = [f"l{i}.body > l{i + 1}" for i in range(levels - 1)] + [f"l{levels - 1}.body > tell"]
    edges += [f"l{i}.exhausted > l{i - 1}.next" for i in range(1, levels)]
    return plan([*loops, message("tell")], [*edges, f"tell.completed > l{levels - 1}.next", "l0.exhausted > done"])


def loop(passes):
    edges = ["again.body > tell", "tell.completed > again.next", "again.exhausted > done"]
    return plan([node("again", "loop", {"maxIterations": passes}), message("tell")], edges)


def retried(attempts):
    ask = approval("ask", retry={"maxAttempts": attempts, "backoff": "PT1S"})
    return plan([ask], ["ask.approved > done", "ask.rejected > failure"])


def batch(count):
    return "POST", "/api/state/batch", {"writes": [{"path": "/limits/2", "value": 0}] * count, "dispatch": "async"}


def start(**body):
    return "POST", "/api/runs", {"plan": "tasks", "input": {"product": ""}, **body}


SOURCE = json.dumps(review()).encode()
# The limit, a size far past it, the words by which a refusal names it, and a request of a given size.
LIMITS = {
    "request": (8 * MIB, 64 * MIB, "8 MiB", lambda n: write(b"1".ljust(n - 10))),
    "state value": (MIB, 7 * MIB, "1 MiB", lambda n: write(json.dumps(filled(n)).encode())),
    "state value of small parts": (MIB // 3, 2 * MIB, "1 MiB", lambda n: write(b"[%b[]]" % (b"[]," * (n - 1)))),
    "run input": (MIB, 7 * MIB, "1 MiB", lambda n: start(input={"product": filled(n, {"product": ""})})),
    # A value has 64 levels to itself, and may sit three down in a body.
    "nesting of a body": (67, 1_000_000, "limit", lambda n: write(b"[" * (n - 1) + b"1" + b"]" * (n - 1))),
    "plan source": (MIB, 7 * MIB, "1 MiB", lambda n: publish(SOURCE.ljust(n))),
    "nodes": (2000, 4000, "2,000", lambda n: publish(chain(n))),
    "nesting of loops": (64, 1000, "64", lambda n: publish(nested_loops(n))),
    "passes": (100_000, 10**30, "100000", lambda n: publish(loop(n))),
    "items at once": (10_000, 10**30, "10000", lambda n: publish(fan_out(message("tell"), n))),
    "attempts": (100, 10**30, "100", lambda n: publish(retried(n))),
    "duration": (36_500, 10**8, "100 years", lambda n: publish(review(pause=f"P{n}D"))),
    "batch": (1000, 200_000, "1000", batch),
    "segments": (64, 10_000, "64", lambda n: write(b"1", "/a" * n)),
    "segment": (256, 2000, "256", lambda n: write(b"1", "/" + "a" * n)),
    "business key": (256, 7 * MIB, "256", lambda n: start(key="k" * n)),
    "name": (128, 20_000, "128", lambda n: ("PUT", f"/api/members/{'a' * n}", {})),
    "aliases": (100, 1_000_000, "100", lambda n: ("PUT", "/api/members/many", {"aliases": ["a"] * n})),
    "page": (1000, 10**30, "1000", lambda n: ("GET", f"/api/runs?limit={n}", b"")),
}


@pytest.fixture(scope="module")
def capped(deployment, team):
    """Sends a request to an API that fails if it takes much more memory, and checks the time that it took."""
    api = psutil.Process(deployment.daemons[0].process.pid)
    # The model's library is loaded before anything is counted.
    Chat(team.admin, "classifier").say()
    if sys.platform == "linux":
        api.rlimit(psutil.RLIMIT_DATA, (api.memory_info().data + MORE_MEMORY,) * 2)

    def send(method, path, body, user=team.admin):
        content = body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
        began = sum(api.cpu_times()[:2])
        answer = user.request(method, path, content=content, headers={"Content-Type": "application/json"})
        assert sum(api.cpu_times()[:2]) - began < CPU_SECONDS[answer.is_success]
        return answer

    return send


def assert_refused(answer, words):
    assert answer.status_code in (413, 422) and words in answer.text, answer.text[:500]
    assert len(answer.content) < MIB


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_can_be_met_and_is_named_when_passed(capped, name):
    limit, far, words, request = LIMITS[name]
    ok(capped(*request(limit)))
    for size in (limit + 1, far):
        assert_refused(capped(*request(size)), words)


def test_a_turn_has_at_most_32000_characters(capped, team):
    path = f"{SESSIONS}/{Chat(team.admin, 'classifier').id}/message"
    ok(capped("POST", path, {"text": "x" * 32_000}))
    for size in (32_001, 7 * MIB):
        assert_refused(capped("POST", path, {"text": "x" * size}), "32000")


def test_plans_call_each_other_sixteen_levels_deep(capped):
    def caller(level):
        call = node("call", "call_plan", {"plan": f"level{level - 1}" if level > 1 else "child"})
        return "PUT", f"/api/plans/level{level}", plan([call], ["call.completed > done"])

    for level in range(1, 17):
        ok(capped(*caller(level)))
    assert_refused(capped(*caller(17)), "16 levels")


def unknown_keys(count):
    return {f"k{i}": 0 for i in range(count)}


FULL_OF_MISTAKES = {
    "keys": lambda: ("PUT", "/api/members/a", unknown_keys(650_000)),
    "items": lambda: ("PUT", "/api/scopes/a", {"members": [0] * 4_000_000}),
    "batch": lambda: ("POST", "/api/state/batch", {"writes": [unknown_keys(900)] * 1000}),
    "run input": lambda: start(input=unknown_keys(80_000)),
    "plan": lambda: publish(review() | unknown_keys(10_000)),
}


@pytest.mark.parametrize("name", FULL_OF_MISTAKES)
def test_a_body_full_of_mistakes_gets_a_short_answer(capped, name):
    assert_refused(capped(*FULL_OF_MISTAKES[name]()), "invalid")
