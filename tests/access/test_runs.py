"""Who reads a run, beyond what the matrix tries."""

import pytest

from tests.support.deployment import ok, refusal
from tests.support.plans import Team, approval, node, plan, review

STREAM = {"Accept": "text/event-stream"}


@pytest.fixture
def team(admin):
    return Team(admin)


@pytest.fixture
def vic(admin):
    return admin.member("vic")


def asking(**header):
    return plan([approval("approve")], ["approve.approved > done", "approve.rejected > failure"], **header)


def calling(callee, **header):
    return plan([node("call", "call_plan", {"plan": callee})], ["call.completed > done"], **header)


def listed(user, **query):
    return {run["runId"]: run["limited"] for run in ok(user.get("/api/runs", params=query))["items"]}


def test_the_current_version_says_who_sees_every_run_of_the_plan(team, vic):
    run = team.start(asking())
    assert listed(vic) == {}
    for audience, seen in (({"members": ["vic"]}, True), ({"agents": ["vic"]}, False), ({"members": ["*"]}, True)):
        team.publish(asking(visibleTo=audience))
        assert (vic.get(f"/api/runs/{run}").is_success, run in listed(vic)) == (seen, seen)
    assert ok(vic.get("/api/plans/p"))["visibleTo"]["members"] == ["*"]


def test_a_scope_in_visible_to_stands_for_its_present_members_and_not_its_agents(team, vic):
    run = team.start(asking(visibleTo={"scopes": ["ops"]}))
    assert [listed(user) for user in (team.ana, team.bot, vic)] == [{run: False}, {}, {}]
    ok(team.admin.put("/api/scopes/ops", json={"members": ["vic"]}))
    assert listed(vic) == {run: False}
    team.publish(asking(visibleTo={"agents": ["bot"]}))
    assert listed(team.bot) == {run: False}


def test_a_misspelt_reader_is_warned_of(team):
    [warning] = team.publish(asking(visibleTo={"members": ["*", "anna"]}))["warnings"]
    assert (warning["code"], warning["path"]) == ("name.unknown", "visibleTo.members[1]")


def test_readers_pass_down_to_children_and_approvers_see_the_status_of_the_runs_above(team, vic):
    sam, lea = team.admin.member("sam"), team.admin.member("lea")
    team.publish(asking(visibleTo={"members": ["lea"]}), "leaf")
    team.publish(calling("leaf"), "middle")
    top = team.start(calling("middle", visibleTo={"members": ["vic"]}), "top", by=sam)
    [item] = ok(team.ana.get("/api/inbox?wait=60"))["items"]
    family = list(listed(team.admin))
    assert len(family) == 3
    assert listed(sam) == listed(vic) == dict.fromkeys(family, False)
    assert listed(team.ana) == dict.fromkeys(family, True)
    assert listed(lea) == {item["runId"]: False}
    assert ok(team.ana.get(f"/api/runs/{top}"))["waiting"] == []


def test_an_approver_follows_a_run_to_its_end_from_the_command_line(team):
    team.item(team.ana, run := team.start(review()))
    assert [step["stepId"] for step in ok(team.ana.get(f"/api/runs/{run}"))["waiting"]] == ["approve"]
    ok(team.decide(run, decision="rejected"))
    shown = team.ana.cli("show", run, "--wait")
    assert shown.returncode == 1 and shown.stderr == ""
    assert f"{run}: failed" in shown.stdout and "only its status" in shown.stdout and "refused" not in shown.stdout


def test_a_list_pages_through_own_runs_asked_runs_and_those_of_many_plans_in_order(team):
    quiet = plan([node("end", "end", {"outcome": "succeeded"})], [])
    quiet["graph"] = quiet["graph"] | {"nodes": quiet["graph"]["nodes"][:1], "onFailure": None}
    for number in range(50):
        team.publish(quiet | {"visibleTo": {"members": ["ana"]}}, f"open-{number:02}")
    team.publish(quiet, "closed")
    team.publish(asking())
    starts = [
        ("open-49", None),
        ("p", team.ana),
        ("closed", None),
        ("open-00", None),
        ("closed", team.ana),
        ("p", None),
    ]
    runs = [team.start(name=name, by=by) for name, by in starts]
    team.item(team.ana, runs[1])
    team.item(team.ana, runs[-1])
    pages = [ok(team.ana.get("/api/runs?limit=2"))]
    while cursor := pages[-1]["next"]:
        pages.append(ok(team.ana.get("/api/runs", params={"limit": 2, "cursor": cursor})))
    assert [[runs.index(run["runId"]) for run in page["items"]] for page in pages] == [[5, 4], [3, 1], [0]]


def test_a_stream_of_events_ends_when_its_reader_is_no_longer_named(team, vic):
    team.item(team.ana, run := team.start(asking(visibleTo={"members": ["vic"]})))
    with vic.stream("GET", f"/api/runs/{run}/events", headers=STREAM) as stream:
        lines = stream.iter_lines()
        next(line for line in lines if "step.started" in line)
        team.publish(asking())
        team.approve(run)
        assert [line for line in lines if line.startswith("data:")] == []


def test_a_rerun_does_not_name_someone_elses_attempt(team, vic):
    own = team.start(asking(), by=vic, key="order-7")
    ok(vic.post(f"/api/runs/{own}/cancel"))
    other = team.start(key="order-7")
    refused = vic.post(f"/api/runs/{own}/rerun")
    assert refusal(refused) == (409, "run.duplicate") and other not in refused.text and "running" not in refused.text
    assert team.admin.post(f"/api/runs/{own}/rerun").json()["details"] == {"runId": other}


def test_a_starter_who_becomes_a_guest_reads_nothing(team, vic):
    run = team.start(asking(visibleTo={"members": ["*"]}), by=vic)
    ok(team.admin.put("/api/members/vic", json={"role": "guest"}))
    assert refusal(vic.get(f"/api/runs/{run}")) == (404, "not_found")


def test_an_inactive_agents_key_does_nothing_until_the_agent_is_active_again(team):
    team.approve(run := team.start(review()))
    team.item(team.bot, run)
    ok(team.admin.put("/api/agents/bot", json={"external": True, "status": "inactive"}))
    tries = [team.bot.get("/api/inbox"), team.call_back(run), team.bot.post("/mcp", json={})]
    assert {refusal(one) for one in tries} == {(401, "unauthorized")}
    assert "inactive" in tries[0].json()["message"]
    ok(team.admin.put("/api/agents/bot", json={"external": True}))
    team.work(run)
