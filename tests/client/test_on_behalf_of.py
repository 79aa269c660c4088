"""An agent starts a run for a member."""

import pytest

from tests.client.plans import one_step
from tests.support.deployment import ok, refusal
from tests.support.plans import TEXT, Team, assign, edge, literal, plan, ref

ANA, PORTAL = {"type": "member", "id": "ana"}, {"type": "agent", "id": "portal"}
FORBIDDEN = (403, "forbidden")


@pytest.fixture
def portal(team):
    team.publish(one_step())
    return team.admin.agent("portal", external=True, actsForMembers=True)


def start(user, member="ana", key=None, **body):
    headers = {"Idempotency-Key": key} if key else {}
    return user.post("/api/runs", json={"plan": "p", "onBehalfOf": member, **body}, headers=headers)


def cancelled(portal):
    run = ok(start(portal))["runId"]
    ok(portal.post(f"/api/runs/{run}/cancel"))
    return run


def rerun(user, run):
    return user.post(f"/api/runs/{run}/rerun", json={"force": True})


def test_the_plan_sees_the_member_as_its_starter(team, portal):
    edges = [edge("note.completed > done", who=ref("run.startedBy"))]
    team.publish(
        plan([assign("note", x=literal(""))], edges, output={"who": TEXT}, state={"x": TEXT | {"default": ""}})
    )
    assert team.ended(ok(start(portal))["runId"])["output"] == {"who": "ana"}


def test_the_run_and_its_audit_trail_name_both(team, portal):
    run = portal.cli("run", "p", "--on-behalf-of", "ana").stdout.strip()
    team.item(team.bot, run)
    found, first = team.read(run), team.events(run)[0]
    assert (found["startedBy"], found["startedVia"]) == (ANA, PORTAL)
    assert (first["type"], first["actor"], first["via"]) == ("run.started", ANA, PORTAL)
    assert "by ana via portal" in team.ana.cli("show", run).stdout


def test_a_run_that_is_cancelled_at_once_still_names_both(team, portal):
    assert team.read(cancelled(portal))["startedVia"] == PORTAL


def test_only_an_agent_that_acts_for_members_may_name_one(team, portal):
    namesake = team.admin.member("portal")
    assert {refusal(start(user)) for user in (team.bot, team.ana, team.admin, namesake)} == {FORBIDDEN}


def test_an_inactive_agent_may_not(team, portal):
    ok(team.admin.put("/api/agents/portal", json={"external": True, "actsForMembers": True, "status": "inactive"}))
    assert start(portal).status_code in (401, 403)


def test_the_member_must_exist_in_the_tenant_be_on_duty_and_be_no_guest(team, portal, deployment):
    team.admin.member("away", onDuty=False)
    team.admin.member("visitor", role="guest")
    Team(deployment.new_tenant()).admin.member("stranger")
    names = ["away", "visitor", "nobody", "stranger", "bot", "on-call"]
    assert {refusal(start(portal, name)) for name in names} == {FORBIDDEN}
    assert ok(team.admin.get("/api/runs"))["items"] == []


@pytest.mark.parametrize(
    ("members", "agents", "status"), [(["ana"], ["portal"], 200), (["ana"], [], 403), ([], ["portal"], 403)]
)
def test_both_must_pass_startable_by(team, portal, members, agents, status):
    team.publish(one_step(startableBy={"members": members, "agents": agents}))
    assert start(portal).status_code == status


def test_acting_for_an_admin_grants_none_of_an_admins_rights(team, portal):
    team.publish(one_step("charge"))
    assert refusal(start(portal, "admin", version=1)) == FORBIDDEN
    assert start(portal, "admin").status_code == 200


def test_the_agent_reads_only_the_runs_that_it_started(team, portal):
    own, hers = ok(start(portal))["runId"], team.start(by=team.ana)
    assert [run["runId"] for run in ok(portal.get("/api/runs"))["items"]] == [own]
    assert refusal(portal.get(f"/api/runs/{hers}")) == refusal(team.bot.get(f"/api/runs/{own}")) == (404, "not_found")


def test_the_member_may_cancel_the_run_and_another_member_may_not(team, portal):
    path = f"/api/runs/{ok(start(portal))['runId']}/cancel"
    assert refusal(team.admin.member("ben").post(path)) == (404, "not_found")
    assert ok(team.ana.post(path))["status"] == "cancelled"


def test_a_rerun_keeps_both_names_whoever_asks_for_it(team, portal):
    for user in (portal, team.ana, team.admin):
        again = team.read(ok(rerun(user, cancelled(portal)))["runId"])
        assert (again["startedBy"], again["startedVia"]) == (ANA, PORTAL)


@pytest.mark.parametrize(
    ("path", "document"), [("members/ana", {"onDuty": False}), ("agents/portal", {"external": True})]
)
def test_the_agent_cannot_rerun_what_it_could_no_longer_start(team, portal, path, document):
    run = cancelled(portal)
    ok(team.admin.put(f"/api/{path}", json=document))
    assert refusal(rerun(portal, run)) == FORBIDDEN


def test_an_idempotency_key_gives_the_same_run_and_only_for_the_same_member(team, portal):
    team.admin.member("ben")
    assert ok(start(portal, key="k"))["runId"] == ok(start(portal, key="k"))["runId"]
    assert {refusal(start(portal, other, key="k")) for other in ("ben", None)} == {(409, "idempotency.conflict")}


def test_the_agents_idempotency_keys_are_apart_from_the_members(team, portal):
    assert ok(start(team.ana, None, key="k"))["runId"] != ok(start(portal, key="k"))["runId"]


def test_a_retry_finds_its_run_after_the_member_has_gone_off_duty(team, portal):
    run = ok(start(portal, key="k"))["runId"]
    ok(team.admin.put("/api/members/ana", json={"onDuty": False}))
    assert ok(start(portal, key="k"))["runId"] == run
    assert refusal(start(portal, key="new")) == FORBIDDEN


def test_a_member_cannot_pass_by_naming_themselves(team, portal):
    assert refusal(start(team.ana, "ana", key="k")) == FORBIDDEN
