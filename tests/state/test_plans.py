"""Plans that use the state layer, and plans that deliver a request."""

import pytest

from tests.state.plans import PRODUCT, ended, next_run, publish, read_state, write_state
from tests.state.support import error_of, every, put, result_of, subscribe, wakes_of
from tests.support.deployment import eventually, ok, refusal
from tests.support.plans import TEXT, Team, review


def run(admin, product="earphones"):
    return ended(admin, ok(admin.post("/api/runs", json={"plan": "p", "input": {"product": product}}))["runId"])


def test_a_plan_writes_an_entry_and_reads_the_fields_that_it_declares(admin):
    value = {"expr": "{'product': plan.input.product, 'more': 'not declared'}"}
    path = "/tasks/1/{{ plan.input.product }}"
    publish(admin, "p", write_state(path, value), read_state(path, {"product": TEXT}), output={"product": TEXT})
    finished = run(admin, "耳机")
    assert finished["output"] == {"product": "耳机"}
    [event] = every(admin, "/api/state/events", namespace="/tasks/1")
    assert (event["path"], event["actor"]) == ("/tasks/1/耳机", {"type": "run", "id": finished["runId"]})


@pytest.mark.parametrize(
    ("node", "code"),
    [
        (write_state("/tasks/1/{{ plan.input.product }}", {"value": 1}), "state.path_invalid"),
        (write_state("/tasks/1/agents/hs/results/x", {"value": 1}), "forbidden"),
        (write_state("/tasks/1/x", {"value": {"confirmed_by": "admin"}}), "forbidden"),
        (read_state("/tasks/1/absent", {}), "state.not_found"),
        (read_state("/tasks/1/number", {"product": TEXT}), "state.value_invalid"),
    ],
)
def test_a_state_node_that_cannot_do_its_work_takes_its_failed_port(admin, node, code):
    ok(put(admin, "/tasks/1/number", {"product": 5}))
    publish(admin, "p", node)
    assert run(admin, "..")["error"]["cause"]["code"] == code


@pytest.fixture
def team(admin):
    team = Team(admin)
    team.publish(review(input={"product": TEXT}))
    subscribe(admin, delivery={"mode": "plan", "plan": "p", "input": PRODUCT})
    return team


def test_a_plan_delivers_the_result_and_an_amended_request_cannot_run_it_twice(admin, team):
    receipt = ok(put(admin, "/tasks/1/requests/a"))
    team.approve(run_id := next_run(team.ana))
    amended = ok(put(admin, "/tasks/1/requests/a", {"product": "more earphones"}))
    assert error_of(admin, amended)["code"] == "run.duplicate"
    team.work(run_id)
    result = result_of(admin, receipt)
    assert (result["status"], result["data"]) == ("ok", {"result": "fine"})
    assert [one["runId"] for one in every(admin, "/api/runs")] == [run_id] == [wakes_of(admin, receipt)[0]["runId"]]


def test_a_rerun_of_a_cancelled_delivery_brings_the_result_after_all(admin, team):
    receipt = ok(put(admin, "/tasks/1/requests/a"))
    first = next_run(team.ana)
    ok(admin.post(f"/api/runs/{first}/cancel"))
    assert error_of(admin, receipt)["code"] == "run.cancelled"
    second = ok(admin.post(f"/api/runs/{first}/rerun"))["runId"]
    team.approve(second)
    team.work(second)
    assert result_of(admin, receipt)["data"] == {"result": "fine"}
    assert [(wake["status"], wake["runId"]) for wake in wakes_of(admin, receipt)] == [("ready", second)]


def test_a_resumed_delivery_brings_the_result_after_all(admin, team):
    receipt = ok(put(admin, "/tasks/1/requests/a"))
    team.approve(run_id := next_run(team.ana))
    team.item(team.bot, run_id)
    ok(admin.post(f"/api/runs/{run_id}/cancel"))
    assert error_of(admin, receipt)["code"] == "run.cancelled"
    ok(admin.post(f"/api/runs/{run_id}/resume", json={}))
    team.work(run_id)
    assert result_of(admin, receipt)["data"] == {"result": "fine"}
    assert [(wake["status"], wake["runId"]) for wake in wakes_of(admin, receipt)] == [("ready", run_id)]


def test_the_run_of_an_entry_that_has_a_later_version_cannot_be_run_again(admin, team):
    receipt = ok(put(admin, "/tasks/1/requests/a"))
    ok(admin.post(f"/api/runs/{(first := next_run(team.ana))}/cancel"))
    error_of(admin, receipt)
    later = ok(put(admin, "/tasks/1/requests/a", {"wrong": 1}))
    error_of(admin, later)
    assert refusal(admin.post(f"/api/runs/{first}/rerun")) == (409, "request.replaced")


def test_a_redrive_needs_force_once_an_agent_was_given_work(admin, team):
    receipt = ok(put(admin, "/tasks/1/requests/a"))
    team.approve(first := next_run(team.ana))
    ok(team.call_back(next_run(team.bot), error={"code": "bank.silent"}))
    assert error_of(admin, receipt)["code"] == "went_wrong"
    redrive = f"/api/state/events/{receipt['eventId']}/redrive"
    assert refusal(admin.post(redrive)) == (409, "run.force_required")
    # As with a rerun, repeating that work is for the run's starter or an admin to decide.
    assert refusal(team.ana.post(f"{redrive}?force=true")) == (403, "forbidden")
    assert first in team.ana.post(redrive).text and first not in admin.member("ben").post(redrive).text
    ok(admin.post(f"{redrive}?force=true"))
    assert next_run(team.ana) != first


def test_a_failing_ends_reply_is_the_result_unless_a_step_failed_and_gives_way_to_a_rerun(admin, team):
    written = review(input={"product": TEXT})
    for end in written["graph"]["nodes"]:
        if end["id"] in ("refused", "failure"):
            end["end"]["reply"] = {"text": "Sorry."}
    team.publish(written)
    broken = ok(put(admin, "/tasks/1/requests/a"))
    team.approve(next_run(team.ana))
    ok(team.call_back(next_run(team.bot), error={"code": "bank.silent"}))
    assert error_of(admin, broken)["code"] == "went_wrong"

    declined = ok(put(admin, "/tasks/1/requests/b"))
    ok(team.decide(first := next_run(team.ana), decision="rejected"))
    assert result_of(admin, declined) == {"status": "declined", "summary": "Sorry.", "data": {}}
    team.approve(second := ok(admin.post(f"/api/runs/{first}/rerun"))["runId"])
    team.work(second)
    eventually(lambda: result_of(admin, declined)["status"] == "ok")
