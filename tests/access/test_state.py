"""Who reads and who overwrites state entries."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.state.plans import write_state
from tests.state.support import batch, every, paths_under, put, subscribe, wakes_of
from tests.support.deployment import eventually, loopplan, ok, refusal
from tests.support.plans import Team, literal, plan, review

FORBIDDEN, STREAM = (403, "forbidden"), {"Accept": "text/event-stream"}


@pytest.fixture
def team(admin):
    return Team(admin)


def rule(admin, name, pattern, **who):
    return admin.put(f"/api/state/rules/{name}", json={"pattern": pattern, **who})


def write_all(user, paths):
    return ok(batch(user, [{"path": path, "value": {"product": "tea"}} for path in paths]))["items"]


def subscribed_agent(admin):
    subscribe(admin, "desk", delivery={"mode": "intake-only"}, trigger={"pattern": "/tasks/*/wake"})
    key = ok(admin.post("/api/keys", json={"actor": {"type": "agent", "id": "desk"}}))["key"]
    return type(admin)(admin.url, key)


def read_every_way(user, receipts):
    """The paths that a user reads, once single reads, lists in small pages and events have agreed on them."""
    paths = {one["path"] for one in receipts}
    single = {path for path in paths if user.get(f"/api/state/entries{path}").is_success}
    by_event = {one["path"] for one in receipts if user.get(f"/api/state/events/{one['eventId']}").is_success}
    listed = [entry["path"] for entry in every(user, "/api/state/entries", limit=2)]
    namespaces = {"/".join(path.split("/")[:3]) for path in paths}
    history = {event["path"] for name in namespaces for event in every(user, "/api/state/events", namespace=name)}
    assert listed == sorted(set(listed))
    assert single == by_event == paths.intersection(listed) == paths & history
    return single


def test_a_requester_cannot_rewrite_the_entry_that_names_their_manager(team):
    ok(put(team.admin, "/people/ana/manager", "ben"))
    assert refusal(put(team.ana, "/people/ana/manager", "a-friend")) == FORBIDDEN
    assert refusal(put(team.bot, "/people/ana/manager", "x", expectedVersion=7)) == FORBIDDEN
    writes = [{"path": "/people/ana/note", "value": 1}, {"path": "/people/ana/manager", "value": "x"}]
    assert refusal(batch(team.ana, writes)) == FORBIDDEN
    assert paths_under(team.admin, "/people") == ["/people/ana/manager"]


def test_an_entry_is_overwritten_by_its_last_writer_an_admin_or_a_plan(team):
    first = ok(put(team.ana, "/stock/1", 1, idempotencyKey="k"))
    ok(put(team.ana, "/stock/1", 2))
    team.ended(team.start(plan([write_state("/stock/1", literal(3))], ["write.completed > done"])))
    assert refusal(put(team.ana, "/stock/1", 4)) == FORBIDDEN
    assert ok(put(team.ana, "/stock/1", 1, idempotencyKey="k")) == first
    assert ok(put(team.admin, "/stock/1", 4))["version"] == 4


def test_an_agent_reads_what_it_wrote_and_where_others_woke_it(team):
    desk = subscribed_agent(team.admin)
    woken = ["/tasks/1", "/tasks/1/before", "/tasks/1/wake", "/tasks/1-a/wake", "/tasks/1-a/z", "/tasks/10/wake"]
    own = ["/stock/1", "/tasks/1-b/mine", "/tasks/2/wake"]
    written = write_all(team.ana, [*woken, "/tasks/1-b/theirs", "/tasks/2/theirs", "/tasks/100/theirs"])
    written += write_all(desk, own)
    assert read_every_way(desk, written) == {*woken, *own}
    assert read_every_way(team.bot, written) == set()
    assert paths_under(desk, "/tasks/1")[:1] == ["/tasks/1"]
    assert paths_under(desk, "/tasks/100/theirs") == []
    eventually(lambda: len(every(desk, "/api/state/intake")) == 4)


def test_an_agent_lists_more_namespaces_than_one_query_takes(team):
    desk, paths = subscribed_agent(team.admin), sorted(f"/tasks/{number}/wake" for number in range(101))
    ok(batch(team.ana, [{"path": path, "value": {}} for path in paths], dispatch="async"))
    assert [path for path in paths_under(desk, "/tasks") if path.endswith("/wake")] == paths


def test_the_rule_with_most_literal_segments_says_who_reads(team):
    ben = team.admin.member("ben")
    ok(rule(team.admin, "people", "/people", readers={"scopes": ["ops"]}))
    ok(rule(team.admin, "phones", "/people/*/phone", readers={"members": ["*"], "agents": ["bot"]}))
    ok(rule(team.admin, "boss", "/people/b.s+/**/phone", readers={}))
    ok(rule(team.admin, "leave", "/people/*/leave", writers={"members": ["*"]}))
    phones = {"/people/ana/phone", "/people/ana/phone/home", "/people/bxss/phone"}
    staff, others = {"/people/ana/phones", "/people/ana/leave", "/people"}, {"/peoples/1"}
    written = write_all(team.admin, [*phones, *staff, *others, "/people/b.s+/phone", "/people/b.s+/old/phone"])
    assert read_every_way(team.ana, written) == phones | staff | others
    assert read_every_way(ben, written) == phones | others
    assert read_every_way(team.bot, written) == phones
    ok(team.admin.delete("/api/state/rules/people"))
    assert read_every_way(ben, written) == phones | staff | others


def test_a_rules_writers_replace_the_last_writer(team):
    ok(put(team.ana, "/people/ana/manager", "a-friend"))
    ok(rule(team.admin, "managers", "/people/*/manager", writers={"agents": ["bot"]}))
    for path in ("/people/ana/manager", "/people/new/manager"):
        assert refusal(refused := put(team.ana, path)) == FORBIDDEN and '"managers"' in refused.json()["message"]
        ok(put(team.bot, path))


def test_no_rule_overrides_an_agents_folder_or_confirmed_by(team):
    ok(rule(team.admin, "tasks", "/tasks", readers={}, writers={"members": ["ana"]}))
    written = write_all(team.bot, ["/tasks/1/agents/bot/note"])
    assert read_every_way(team.bot, written) == {"/tasks/1/agents/bot/note"}
    assert refusal(put(team.ana, "/tasks/1/agents/bot/note")) == FORBIDDEN
    assert refusal(put(team.ana, "/tasks/1/request", {"confirmed_by": "admin"})) == FORBIDDEN


def test_of_rules_that_tie_only_one_is_stored_even_if_they_arrive_together(admin):
    patterns = ["/a/*/*", "/*/b", "/*/*/c/**", "/**/d"]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda n: rule(admin, f"r{n}", patterns[n], readers={}), range(4)))
    assert sorted(map(refusal, answers)) == [(200, None), *[(409, "state.rule_tie")] * 3]
    [stored] = every(admin, "/api/state/rules")
    ok(rule(admin, stored["id"], stored["pattern"], writers={}))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"pattern": "/a"}, "needs `readers`"),
        ({"pattern": "/**/a/**/b", "readers": {}}, "only once"),
        ({"pattern": "/a", "readers": {"members": ["a b"]}}, "no spaces"),
    ],
)
def test_a_mistaken_rule_is_refused_with_its_cause(admin, body, cause):
    refused = admin.put("/api/state/rules/r", json=body)
    assert refused.status_code == 422 and cause in refused.json()["message"]


def test_rules_are_validated_applied_listed_and_removed_from_the_command_line(team, tmp_path):
    text = "kind: StateRule\nid: pay\npattern: /people/*/pay\nreaders: {scopes: [ops, hr]}\nwriters: {}\n"
    (file := tmp_path / "rules.yaml").write_text(f"{text}---\n{text.replace('id: pay', 'id: twin')}")
    assert "rules.yaml:9:10 error state.rule_tie" in loopplan("validate", file).stdout
    file.write_text(text)
    applied = team.admin.cli("apply", file)
    assert applied.returncode == 0 and 'there is no scope "hr"' in applied.stdout
    assert "scopes: ops, hr  admins only" in team.admin.cli("state", "rules").stdout
    assert team.admin.cli("state", "remove-rule", "pay").returncode == 0
    assert every(team.admin, "/api/state/rules") == []


def test_a_watch_passes_over_what_a_rule_hides_from_then_on(team):
    ok(put(team.admin, "/people/ben/pay"))
    with team.ana.stream("GET", "/api/state/events?namespace=/people/ben", headers=STREAM) as stream:
        paths = (json.loads(line[5:])["path"] for line in stream.iter_lines() if line.startswith("data:"))
        assert next(paths) == "/people/ben/pay"
        ok(rule(team.admin, "pay", "/people/*/pay", readers={}))
        write_all(team.admin, ["/people/ben/pay", "/people/ben/phone"])
        assert next(paths) == "/people/ben/phone"


def test_a_wake_names_its_run_only_to_the_runs_readers(team):
    sam, ben = team.admin.member("sam"), team.admin.member("ben")
    team.publish(review())
    ok(team.admin.put("/api/triggers/t", json={"plan": "p", "source": {"state": "/orders/*"}, "key": "k"}))
    first = ok(put(sam, "/orders/1"))
    run = eventually(lambda: wakes_of(sam, first)[0]["runId"])
    second = ok(put(ben, "/orders/2"))
    eventually(lambda: wakes_of(ben, second)[0]["status"] == "failed")
    assert wakes_of(team.admin, second)[0]["runId"] == run
    told = [wakes_of(ben, first), wakes_of(ben, second), every(ben, "/api/state/entries")]
    assert "run.duplicate" in repr(told[2]) and run not in repr(told)

    ok(rule(team.admin, "errors", "/orders/*/triggers", readers={}))
    assert wakes_of(ben, second)[0]["error"] == {"code": "run.duplicate", "message": ""}
