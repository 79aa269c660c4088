"""Who may start which version of a plan, and when a rerun could repeat something."""

from tests.support.deployment import eventually, ok, refusal
from tests.support.plans import approval, message, plan, review

UNGUARDED = plan([message("pay")], ["pay.completed > done"])
WAITING = plan([approval("approve")], ["approve.approved > done", "approve.rejected > failure"])
FORBIDDEN = (403, "forbidden")


def rerun(user, run, **body):
    return user.post(f"/api/runs/{run}/rerun", json=body)


def cancelled(team, run):
    ok(team.admin.post(f"/api/runs/{run}/cancel"))
    return run


def test_the_current_versions_starters_govern_every_version(team):
    team.publish(UNGUARDED)
    team.publish(review(startableBy=["bot"]))
    for user in (team.ana, team.admin):
        assert refusal(user.post("/api/runs", json={"plan": "p", "version": 1})) == FORBIDDEN


def test_only_an_admin_names_another_version(team):
    team.publish(UNGUARDED)
    team.publish(review())
    assert refusal(team.ana.post("/api/runs", json={"plan": "p", "version": 1})) == FORBIDDEN
    assert team.read(team.start(by=team.ana, version=2))["version"] == 2
    assert team.read(team.start(version=1))["version"] == 1


def test_a_rerun_takes_the_current_version_unless_an_admin_names_another(team):
    first, second = (cancelled(team, team.start(WAITING, by=team.ana)) for _ in range(2))
    team.publish(review())
    assert refusal(rerun(team.ana, first, version=1)) == FORBIDDEN
    assert team.read(ok(rerun(team.ana, first))["runId"])["version"] == 2
    assert team.read(ok(rerun(team.admin, second, version=1))["runId"])["version"] == 1


def test_a_rerun_is_held_to_the_current_versions_starters(team):
    run = cancelled(team, team.start(WAITING, by=team.ana))
    team.publish(review(startableBy=["bot"]))
    assert [refusal(rerun(user, run, version=v)) for user in (team.ana, team.admin) for v in (1, 2)] == [FORBIDDEN] * 4


def test_only_an_admin_reruns_what_a_trigger_started_for_a_plan_with_no_direct_starters(team):
    team.publish(WAITING | {"startableBy": []})
    ok(team.admin.put("/api/triggers/t", json={"plan": "p", "source": {"state": "/orders/*"}}))
    ok(team.ana.put("/api/state/entries/orders/1", json={"value": 1}))
    run = cancelled(team, eventually(lambda: team.all_of("/api/runs"))[0]["runId"])
    assert refusal(rerun(team.ana, run)) == FORBIDDEN
    ok(rerun(team.admin, run))


def test_a_retired_plan_starts_no_run_until_it_is_published_again(team):
    open_run, ended = team.start(WAITING), cancelled(team, team.start())
    ok(team.admin.put("/api/triggers/t", json={"plan": "p", "source": {"state": "/orders/*"}}))
    assert team.admin.cli("retire", "p").stdout == "p: retired\n"
    assert ok(team.ana.get("/api/plans/p"))["retiredAt"] == team.all_of("/api/plans")[0]["retiredAt"]
    for response in (team.admin.post("/api/runs", json={"plan": "p", "version": 1}), rerun(team.admin, ended)):
        assert refusal(response) == (409, "plan.retired")
    ok(team.ana.put("/api/state/entries/orders/1", json={"value": 1}))
    assert eventually(lambda: team.all_of("/api/state/wakes"))[0]["error"]["code"] == "plan.retired"
    team.approve(open_run)
    assert team.publish(WAITING)["version"] == team.read(team.start())["version"] == 1


def test_the_guard_on_a_rerun_follows_the_whole_chain(team):
    first = cancelled(team, team.start(review()))
    second = ok(rerun(team.admin, first))["runId"]
    team.approve(second)
    team.item(team.bot, second)
    cancelled(team, second)
    assert refusal(rerun(team.admin, first)) == (409, "run.force_required")

    third = ok(rerun(team.admin, second, force=True))["runId"]
    team.approve(third)
    team.work(third)
    assert team.ended(third)["status"] == "succeeded"
    again = rerun(team.admin, first, force=True)
    assert (refusal(again), again.json()["details"]) == ((409, "run.duplicate"), {"runId": third})


def test_the_guard_on_a_rerun_covers_other_runs_with_the_business_key(team):
    first, second = cancelled(team, team.start(review(), key="order-7")), team.start(key="order-7")
    team.approve(second)
    team.item(team.bot, second)
    cancelled(team, second)
    assert refusal(rerun(team.admin, first)) == (409, "run.force_required")


def test_an_assignee_is_found_in_another_letter_case_and_is_still_excluded(team):
    team.admin.member("Zoë")
    edges = ["approve.approved > done", "approve.rejected > failure"]
    run = team.start(plan([approval("approve", "ZOË")], edges))
    assert eventually(lambda: team.read(run)["waiting"])[0]["assignee"] == "Zoë"
    run = team.start(plan([approval("approve", "ana", exclude=[{"value": "On-Call"}])], edges))
    assert team.ended(run)["error"]["cause"]["code"] == "approval.assignee_excluded"


def test_no_refusal_shows_a_regular_expression(team):
    responses = [
        team.admin.put("/api/members/a b", json={}),
        team.admin.put("/api/agents/a", json={"a2aEndpoint": "https://example.com", "a2aToken": "a b"}),
        team.admin.put("/api/plans/p", json=UNGUARDED | {"input": {"a b": {"type": "string"}}}),
    ]
    assert [(one.status_code, "no spaces" in one.text, "^" in one.text) for one in responses] == [
        (422, True, False)
    ] * 3
