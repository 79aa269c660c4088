"""Redriving many failed wakes at once."""

from tests.approvals.support import steps
from tests.console.support import signed_in, text_of
from tests.state.support import batch, every, put, subscribe
from tests.support.deployment import eventually, ok

ROUTE, INTAKE = "/api/state/wakes/redrive", {"mode": "intake-only"}


def failed(admin, count):
    eventually(lambda: len(every(admin, "/api/state/wakes")) == count)
    return every(admin, "/api/state/wakes")


def test_only_the_wakes_of_the_named_time_agent_or_plan_are_redriven(admin):
    for name in ("hs", "other"):
        subscribe(admin, name, delivery=INTAKE)
    ok(admin.put("/api/plans/p", json=steps({"return": {}})))
    ok(admin.put("/api/triggers/t", json={"plan": "p", "source": {"state": "/tasks/*/requests/*"}}))
    ok(admin.post("/api/plans/p/retire"))
    ok(put(admin, "/tasks/1/requests/early", {}))
    failed(admin, 3)
    late = ok(put(admin, "/tasks/1/requests/late", {}))["eventId"]
    since = min(wake["endedAt"] for wake in failed(admin, 6) if wake["eventId"] == late)

    def redriven(**wanted):
        return [(one["path"][-4:], one["subscriber"]["id"]) for one in ok(admin.post(ROUTE, json=wanted))["items"]]

    subscribe(admin, "hs", delivery=INTAKE, input={})
    ok(admin.put("/api/plans/p", json=steps({"return": {}})))
    assert redriven(since=since, agent="hs") == [("late", "hs")]
    assert redriven(since="PT1H", plan="p") == [("late", "t"), ("arly", "t")]
    assert "Redriven: 1. Left as they are: 0." in text_of(
        signed_in(admin).submit("/state/wakes/redrive", since="PT1H", agent="hs")
    )
    assert [(wake["subscriber"]["id"], wake["attempt"]) for wake in failed(admin, 2)] == [("other", 1)] * 2


def test_the_command_redrives_every_page_once_and_names_what_it_left(admin):
    subscribe(admin, delivery=INTAKE)
    ok(batch(admin, [{"path": f"/tasks/{number % 4}/requests/{number}", "value": {}} for number in range(100)]))
    replaced = ok(put(admin, "/tasks/1/requests/twice", {}))["eventId"]
    failed(admin, 101)
    ok(put(admin, "/tasks/1/requests/twice", {}))
    failed(admin, 102)
    done = admin.cli("state", "redrive", "--since", "PT1H")
    assert done.returncode == 1 and done.stdout.endswith("101 redriven, 1 left as they are\n")
    assert f"{replaced}  hs  request.replaced" in done.stdout
    assert sorted(wake["attempt"] for wake in failed(admin, 102)) == [1, *[2] * 101]
