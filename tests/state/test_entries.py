import itertools
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.state.support import batch, every, paths_under, put, value_at
from tests.support.deployment import LOOPPLAN, User, ok, refusal

AWKWARD = [
    {"$ref": "#/a", "$id": "x", "$set": {"$gt": ""}},
    {"a.b": {"c.d": 1}, "": 0, "nul\0key": "nul\0value"},
    [2**63, -(2**64), 10**400, 1.0, -0.0, 1e300],
    "🎧 耳机 \u2028",
    {"z": 1, "a": 2},
    None,
    False,
]


def test_any_json_value_comes_back_as_it_was_written(admin):
    for number, value in enumerate(AWKWARD):
        ok(put(admin, f"/tasks/1/v{number}", value))
    written = json.dumps(AWKWARD)
    assert json.dumps([value_at(admin, f"/tasks/1/v{number}") for number in range(len(AWKWARD))]) == written
    assert json.dumps([entry["value"] for entry in every(admin, "/api/state/entries")]) == written
    assert json.dumps([event["value"] for event in every(admin, "/api/state/events", namespace="/tasks/1")]) == written


def test_an_entry_tells_its_version_its_event_and_who_wrote_it(admin):
    ana = admin.member("安娜")
    ok(put(ana, "/任务/四十二/请求", 1))
    receipt = ok(put(ana, "/任务/四十二/请求", 2))
    entry = ok(admin.get("/api/state/entries/任务/四十二/请求"))
    assert receipt == {"path": "/任务/四十二/请求", "version": 2, "eventId": entry["eventId"], "seq": 2} | {
        "dispatch": "started"
    }
    assert (entry["value"], entry["version"], entry["actor"]) == (2, 2, {"type": "member", "id": "安娜"})
    assert refusal(admin.get("/api/state/entries/任务/四十二")) == (404, "not_found")


@pytest.mark.parametrize(
    "path", ["/", "//a", "/a//b", "/a/b/", "/a/./b", "/a/../b", "/a/*", "/a/b\n", "/a/\0", "/a/" + "x" * 257, "/a" * 65]
)
def test_a_malformed_path_is_refused(admin_of_module, path):
    escaped = "".join(character if character in "/abx" else f"%{ord(character):02X}" for character in path)
    assert refusal(put(admin_of_module, escaped)) == (422, "state.path_invalid")
    assert refusal(admin_of_module.get(f"/api/state/entries{escaped}")) == (422, "state.path_invalid")
    assert refusal(batch(admin_of_module, [{"path": path, "value": 1}])) == (422, "state.path_invalid")
    assert paths_under(admin_of_module, "/") == []


@pytest.fixture(scope="module")
def admin_of_module(deployment):
    return deployment.new_tenant()


def test_of_writers_who_expect_the_same_version_one_wins(admin):
    ok(put(admin, "/tasks/1/count", 0, expectedVersion=0))
    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(lambda number: put(admin, "/tasks/1/count", number, expectedVersion=1), range(10)))
    assert sorted(map(refusal, answers)) == [(200, None)] + [(409, "state.version_conflict")] * 9
    assert put(admin, "/tasks/1/count", expectedVersion=0).json()["details"] == {"path": "/tasks/1/count", "version": 2}


def test_two_processes_leave_no_gap_in_seq_and_apply_a_repeated_key_once(admin, deployment):
    other = deployment.start_api()
    users = [admin, User(other.url, admin.key)]

    def write(number):
        return ok(put(users[number % 2], "/tasks/1/x", number // 4, idempotencyKey=f"key-{number // 4}"))

    with ThreadPoolExecutor(8) as pool:
        receipts = list(pool.map(write, range(60)))
    other.stop()
    events = every(admin, "/api/state/events", namespace="/tasks/1")
    assert [(event["seq"], event["version"]) for event in events] == [(number, number) for number in range(1, 16)]
    assert all(receipt == receipts[number // 4 * 4] for number, receipt in enumerate(receipts))


def test_a_key_replays_past_its_expected_version_and_refuses_another_value(admin):
    first = ok(put(admin, "/tasks/1/x", 1, expectedVersion=0, idempotencyKey="k"))
    ok(put(admin, "/tasks/1/x", "later"))
    assert ok(put(admin, "/tasks/1/x", 1, expectedVersion=0, idempotencyKey="k")) == first
    assert refusal(put(admin, "/tasks/1/x", True, idempotencyKey="k")) == (409, "state.key_reused")
    assert value_at(admin, "/tasks/1/x") == "later"


def test_a_batch_is_written_whole_or_not_at_all(admin):
    writes = [{"path": path, "value": 1} for path in ("/tasks/1/a", "/tasks/2/a", "/tasks/1/a")]
    stale = {"path": "/tasks/1/a", "value": 1, "expectedVersion": 1}
    assert refusal(batch(admin, [*writes, stale])) == (409, "state.version_conflict")
    assert paths_under(admin, "/") == []
    items = ok(batch(admin, writes, dispatch="async"))["items"]
    assert [(item["version"], item["seq"], item["dispatch"]) for item in items] == [
        (1, 1, "pending"),
        (1, 1, "pending"),
        (2, 2, "pending"),
    ]


def test_the_limits_on_a_batch_and_a_value(admin):
    writes = [{"path": f"/tasks/{number}/a", "value": number} for number in range(1001)]
    assert refusal(batch(admin, writes)) == (422, "request.invalid")
    assert len(ok(batch(admin, writes[:1000], dispatch="async"))["items"]) == 1000
    assert refusal(put(admin, "/big/1/a", "x" * (2**20 - 1))) == (413, "limit.value_size")
    for number in range(10):
        ok(put(admin, f"/big/1/{number}", "x" * (2**20 - 2)))
    page = ok(admin.get("/api/state/entries?prefix=/big"))
    assert len(page["items"]) < 10 and len(paths_under(admin, "/big")) == 10


def test_a_prefix_is_whole_segments(admin):
    under = ["/tasks/4", "/tasks/4/a", "/tasks/4/a/b", "/tasks/4/🎧"]
    ok(batch(admin, [{"path": path, "value": 1} for path in [*under, "/tasks/42/a", "/tasks/4.1", "/tasks/3/a"]]))
    assert [entry["path"] for entry in every(admin, "/api/state/entries", prefix="/tasks/4/", limit=1)] == under


def test_who_may_write_what(admin, deployment):
    robot, ana = admin.agent("robot"), admin.member("ana")
    ok(put(robot, "/tasks/1/agents/robot/note"))
    for other in (admin, admin.agent("rival"), admin.member("robot")):
        assert refusal(put(other, "/tasks/1/agents/robot/note")) == (403, "forbidden")
    ok(put(ana, "/tasks/1/x", {"confirmed_by": "ana"}))
    for name in ("ana", None):
        assert refusal(put(admin, "/tasks/1/x", {"confirmed_by": name})) == (403, "forbidden")
    guest = admin.member("visitor", role="guest")
    for answer in (put(guest, "/tasks/1/x"), guest.get("/api/state/entries"), guest.get("/api/state/wakes")):
        assert refusal(answer) == (403, "forbidden")
    stranger = deployment.new_tenant()
    event_id = ok(admin.get("/api/state/entries/tasks/1/x"))["eventId"]
    for route in ("entries/tasks/1/x", f"events/{event_id}", f"events/{event_id}/wakes"):
        assert refusal(stranger.get(f"/api/state/{route}")) == (404, "not_found")
    assert paths_under(stranger, "/") == []


def test_a_read_waits_for_the_entry_or_its_next_version(admin):
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(admin.get, "/api/state/entries/tasks/1/x?wait=60&afterVersion=1")
        ok(put(admin, "/tasks/1/x", "first"))
        ok(put(admin, "/tasks/1/x", "second"))
        assert ok(reading.result())["value"] == "second"


def test_a_stream_of_events_resumes_and_then_follows(admin):
    for number in range(3):
        ok(put(admin, "/tasks/1/x", number))
    headers = {"Accept": "text/event-stream", "Last-Event-ID": "2"}
    with admin.stream("GET", "/api/state/events?namespace=/tasks/1", headers=headers) as stream:
        ok(put(admin, "/tasks/2/x", "elsewhere"))
        ok(put(admin, "/tasks/1/x", "live"))
        lines = (line for line in stream.iter_lines() if line.startswith(("id:", "data:")))
        third, data, fourth, more = (line.partition(": ")[2] for line in itertools.islice(lines, 4))
    assert (third, json.loads(data)["value"], fourth, json.loads(more)["value"]) == ("3", 2, "4", "live")
    assert refusal(admin.get("/api/state/events?namespace=/a/b/c", headers=headers)) == (422, "state.path_invalid")


def test_a_stream_ends_with_its_key(admin):
    key = ok(admin.post("/api/keys", json={"actor": {"type": "member", "id": "admin"}}))
    headers = {"Accept": "text/event-stream"}
    with User(admin.url, key["key"]).stream("GET", "/api/state/events?namespace=/tasks/1", headers=headers) as stream:
        ok(admin.delete(f"/api/keys/{key['id']}"))
        ok(put(admin, "/tasks/1/x"))
        assert (stream.status_code, next(filter(lambda line: "data" in line, stream.iter_lines()), None)) == (200, None)


def test_the_command_line_writes_reads_lists_and_watches(admin):
    env = os.environ | {"LOOPPLAN_URL": admin.url, "LOOPPLAN_API_KEY": admin.key}
    path = "/tasks/42/请求 #1?"
    with subprocess.Popen([LOOPPLAN, "state", "watch", path, "--json"], env=env, stdout=subprocess.PIPE) as watching:
        try:
            ok(put(admin, "/tasks/42/other"))
            assert "version 1" in admin.cli("state", "put", path, '{"product": "耳机"}').stdout
            assert json.loads(watching.stdout.readline())["path"] == path
        finally:
            watching.kill()
    assert json.loads(admin.cli("state", "get", path).stdout) == {"product": "耳机"}
    assert path in admin.cli("state", "list", "/tasks/42").stdout
    assert "request.invalid" in admin.cli("state", "put", path, "not json").stderr
