"""A step or a wake waits out a failure that cost nothing, and then goes on from where it was."""

import json
import signal
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.state.support import put, result_of, subscribe
from tests.support.deployment import eventually, ok
from tests.support.dialogue import add_facade
from tests.support.model_server import ModelServer, Reply, envelope
from tests.support.plans import TEXT, Team, edge, literal, node, plan, ref

LONG_WAIT = Reply(status=429, headers={"Retry-After": "300"})


@pytest.fixture
def team(admin):
    return Team(admin)


def start(team, **profile):
    add_facade(team.admin, **profile)
    nodes = [node("ask", "run_agent", {"agent": literal("helper"), "taskId": literal("7")})]
    return team.start(plan(nodes, [edge("ask.completed > done", text=ref("output.text"))], output={"text": TEXT}))


def waits(team, run):
    return [event for event in team.events(run) if event["type"] == "step.retrying"]


def test_a_step_outlasts_a_model_server_that_is_restarting(team, deployment):
    run = start(team, model="absent")
    first = eventually(lambda: waits(team, run))[0]
    assert (first["stepId"], first["code"], first["attempt"]) == ("ask", "model.unavailable", 1)
    models = tomllib.loads(Path(deployment.env["LOOPPLAN_CONFIG"]).read_text())["models"]
    with ModelServer(urlsplit(models["absent"]["api_base"]).port) as restarted:
        assert (team.ended(run)["output"], len(restarted.requests)) == ({"text": "Hello there."}, 1)


def test_a_wake_outlasts_an_overloaded_provider(admin, model):
    subscribe(admin)
    model.script(Reply(status=529), envelope({"code": "1"}))
    assert result_of(admin, put(admin, "/tasks/1/requests/a").json())["data"] == {"code": "1"}


def test_a_waiting_step_holds_no_slot_and_can_be_cancelled(team, model):
    model.default = LONG_WAIT
    run = start(team)
    [wait] = eventually(lambda: waits(team, run))
    assert wait["code"] == "model.rate_limited"
    eventually(lambda: ok(team.admin.get("/api/agent-runtime/metrics"))["inFlight"] == 0)
    ok(team.admin.post(f"/api/runs/{run}/cancel"))
    assert (team.ended(run)["status"], len(model.requests)) == ("cancelled", 1)


def test_a_tool_loop_goes_on_from_the_call_that_failed_even_on_another_worker(team, model, deployment):
    note = Reply(calls=[("memory_write", {"key": "seen", "value": 1})], reasoning="Note it.")
    model.script(
        note, Reply(status=503, headers={"Retry-After": "3"}), Reply(calls=[("memory_read", {})], reasoning="?")
    )
    run = start(team, model="deepseek", tools=["memory_write", "memory_read"])
    eventually(lambda: waits(team, run))
    deployment.worker.stop(signal.SIGKILL)
    deployment.worker = deployment.start_worker()
    assert team.ended(run)["output"] == {"text": "Hello there."}
    _, failed, repeated, last = model.requests
    assert repeated == failed and json.loads(last["messages"][-1]["content"]) == {"seen": 1}
    figures = eventually(lambda: (now := ok(team.admin.get("/api/agent-runtime/metrics")))["runs"] and now)
    assert (figures["runs"], figures["success"], figures["tokens"]) == (1, 1, 90)


def test_the_steps_before_a_wait_count_against_the_budget(team, model):
    look = Reply(calls=[("state_list", {})])
    model.script(look, Reply(status=503), look)
    run = start(team, tools=["state_list"], budget={"maxSteps": 2})
    assert (team.ended(run)["error"]["cause"]["code"], len(model.requests)) == ("agent.max_steps", 3)


def test_a_step_fails_with_the_last_error_once_it_has_waited_ten_minutes(team, model, deployment):
    deployment.mongo.agent_runs.delete_many({})
    model.default = Reply(status=503, headers={"Retry-After": "2"})
    run = start(team)

    def pretend_to_have_waited():
        if mark := deployment.mongo.agent_runs.find_one({"holder": ""}):
            progress = json.dumps(json.loads(mark["progress"]) | {"waitedSeconds": 600})
            return deployment.mongo.agent_runs.update_one(mark, {"$set": {"progress": progress}}).matched_count
        return False

    eventually(pretend_to_have_waited)
    assert team.ended(run)["error"]["cause"]["code"] == "model.unavailable"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(status=429, headers={"Retry-After": "3600"}), "model.rate_limited"),
        (Reply(status=429, error="insufficient_quota"), "model.quota_exceeded"),
        (Reply("Half", cut="abruptly"), "model.failed"),
        (Reply(status=504), "model.failed"),
    ],
    ids=["too long a wait", "no quota", "dropped", "504"],
)
def test_a_failure_that_will_not_pass_or_may_be_billed_is_not_waited_for(team, model, reply, code):
    model.default = reply
    assert (team.ended(start(team))["error"]["cause"]["code"], len(model.requests)) == (code, 1)


def test_a_mark_in_the_first_releases_format_still_means_that_the_call_may_have_been_billed(team, model, deployment):
    marks = deployment.mongo.agent_runs
    marks.delete_many({})
    model.default = Reply(status=503, headers={"Retry-After": "2"})
    run = start(team)
    as_it_was = {"$set": {"holder": "0123456789abcdef"}, "$unset": {"progress": "", "calledTool": ""}}
    eventually(lambda: marks.update_one({"holder": ""}, as_it_was).matched_count)
    assert team.ended(run)["error"]["cause"]["code"] == "agent.interrupted"
    assert "calledTool" not in marks.find_one()
