import pytest

from tests.state.support import declare, event_of, put, subscribe, value_at, wakes_of
from tests.support.deployment import ok, refusal

INTAKE = {"mode": "intake-only"}


def test_a_contract_changes_nothing_until_it_is_applied(admin):
    declare(admin, delivery=INTAKE)
    planned = ok(admin.post("/api/agents/hs/contract/plan"))
    assert (planned["action"], planned["applied"]) == ("create", False)
    assert wakes_of(admin, ok(put(admin, "/tasks/1/requests/a"))) == []
    ok(admin.post("/api/agents/hs/contract/apply"))
    assert ok(admin.post("/api/agents/hs/contract/plan"))["action"] == "unchanged"

    declare(admin, delivery=INTAKE, trigger={"pattern": "/tasks/*/orders/**"})
    change = {"path": "trigger.pattern", "before": "/tasks/*/requests/*", "after": "/tasks/*/orders/**"}
    assert ok(admin.post("/api/agents/hs/contract/plan"))["changes"] == [change]

    def woken():
        return [len(wakes_of(admin, ok(put(admin, f"/tasks/1/{folder}/a")))) for folder in ("requests", "orders")]

    assert woken() == [1, 0]
    assert ok(admin.post("/api/agents/hs/contract/apply"))["action"] == "update"
    assert woken() == [0, 1]
    ok(admin.put("/api/agents/hs", json={}))
    assert ok(admin.post("/api/agents/hs/contract/apply"))["action"] == "remove"
    assert woken() == [0, 0]
    assert refusal(admin.post("/api/agents/hs/contract/apply")) == (422, "contract.missing")


def test_a_plan_shows_overlaps_and_warns_of_an_agent_that_wakes_itself(admin):
    subscribe(admin, "near")
    subscribe(admin, "far", trigger={"pattern": "/orders/**"}, output={"path": "/results/{eventId}"})
    declare(admin, trigger={"pattern": "/tasks/**"})
    ana = admin.member("ana")
    planned = ok(ana.post("/api/agents/hs/contract/plan"))
    assert planned["overlaps"] == [{"kind": "agent", "id": "near", "pattern": "/tasks/*/requests/*"}]
    assert ["own result" in warning for warning in planned["warnings"]] == [True]
    assert refusal(ana.post("/api/agents/hs/contract/apply")) == (403, "forbidden")


@pytest.mark.parametrize(
    ("contract", "cause"),
    [
        ({"output": {"path": "/tasks/{taskId}/{nothing}"}}, "{nothing}"),
        ({"output": {"path": "/tasks/{taskId}/agents/rival/x"}}, "rival"),
        ({"trigger": {"pattern": "/tasks/**", "when": "event.vaule > 1"}}, 'did you mean "value"'),
        ({"trigger": {"pattern": "/tasks/**", "when": "event.path"}}, "true or false"),
        ({"trigger": {"pattern": "/orders/*/request"}}, "{taskId}"),
        ({"delivery": {"mode": "plan", "plan": "absent"}}, 'no plan "absent"'),
        ({"profile": {"skillIds": ["absent"]}}, 'no skill "absent"'),
        ({"profile": {"external": True}}, "outside agent"),
    ],
)
def test_a_faulty_contract_is_refused_with_its_cause(admin, contract, cause):
    declare(admin, **contract)
    answer = admin.post("/api/agents/hs/contract/apply")
    assert refusal(answer) == (422, "contract.invalid")
    assert cause in answer.json()["message"]


def test_when_picks_events_and_one_that_cannot_be_judged_is_noted(admin):
    when = "event.value.amount > 100 && event.actor.id == 'admin'"
    subscribe(admin, delivery=INTAKE, input={}, trigger={"pattern": "/tasks/*/requests/*", "when": when})
    large, small, none = (
        event_of(admin, ok(put(admin, "/tasks/1/requests/a", value)))
        for value in ({"amount": 100.5}, {"amount": 100}, {})
    )
    assert (large["woke"], small["woke"], small["skipped"]) == ([{"kind": "agent", "id": "hs"}], [], [])
    assert (none["woke"], none["skipped"][0]["reason"]["code"]) == ([], "expr.failed")


def test_an_inactive_agent_does_not_wake(admin):
    subscribe(admin)
    declare(admin, profile={"status": "inactive"})
    receipt = ok(put(admin, "/tasks/1/requests/a"))
    assert wakes_of(admin, receipt) == []
    assert event_of(admin, receipt)["skipped"][0]["reason"]["code"] == "agent.inactive"


def test_the_output_path_takes_the_input_paths_placeholders(admin):
    subscribe(
        admin,
        delivery=INTAKE,
        input={"path": "/shops/{shop}/orders/{order}"},
        output={"path": "/answers/{shop}/{agentId}/{order}"},
        trigger={"pattern": "/shops/*/orders/*"},
    )
    ok(put(admin, "/shops/北京/orders/7"))
    assert value_at(admin, "/answers/北京/hs/7")["status"] == "intake"
