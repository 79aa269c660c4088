"""No run stays `running` in silence: not after a bug of ours, and not after a database has lost data."""

import json
import signal
from contextlib import closing
from pathlib import Path

import pytest

from loopplan.cli.stack.servers import running_services
from tests.state.plans import write_state
from tests.support.deployment import Deployment, eventually, ok, refusal
from tests.support.plans import COUNT, Team, approval, assign, literal, plan, review, wait
from tests.support.temporal import temporal
from tests.upgrades import recording

DECISIONS = ["approve.approved > done", "approve.rejected > failure"]


@pytest.fixture(scope="module")
def buggy(services, tmp_path_factory):
    with closing(Deployment(services, tmp_path_factory.mktemp("buggy"))) as deployment:
        deployment.start_program("buggy", [Path(__file__).with_name("buggy_worker.py")])
        deployment.start_api(deployment.port)
        yield deployment


def tracebacks(deployment):
    return "".join(json.loads(line).get("exception", "") for line in deployment.logs().splitlines() if line[:1] == "{")


def test_a_bug_in_an_activity_fails_its_step(buggy):
    team = Team(buggy.new_tenant())
    run = team.start(plan([write_state("/a/b", literal(1))], ["write.completed > done"]))
    assert team.ended(run)["error"]["cause"]["code"] == "internal"
    assert "KeyError" in tracebacks(buggy)


@pytest.mark.parametrize(
    "written",
    [
        plan([approval("unstorable")], ["unstorable.approved > done", "unstorable.rejected > failure"]),
        plan([assign("set", n=literal(1))], ["set.completed > done"], state={"n": COUNT | {"default": 0}}),
    ],
    ids=["a commit that cannot be stored", "a bug in the kernel"],
)
def test_a_run_that_cannot_go_on_fails_with_an_event(buggy, written):
    team = Team(buggy.new_tenant())
    run = team.start(written)
    assert (team.ended(run)["status"], team.read(run)["error"]["code"]) == ("failed", "internal")
    assert [(event["type"], event["code"]) for event in team.events(run)][-1] == ("run.failed", "internal")


def test_runs_whose_workflows_temporal_has_lost_end_with_a_cause(deploy, tmp_path):
    with running_services(tmp_path / "services") as own:
        team = Team(deploy(on=own).start().new_tenant())
        run = team.start(plan([wait("pause", "P1D")], ["pause.completed > done"]))
        eventually(lambda: team.read(run)["waiting"])
        own.temporal.stop(signal.SIGKILL)
        for file in own.folder.glob("temporal.db*"):
            file.unlink()
        own.start()
        assert team.ended(run)["error"]["code"] == "run.terminated"


def test_runs_that_mongodb_has_forgotten_part_of_end_with_a_cause(deploy):
    deployment = deploy().start()
    team = Team(deployment.new_tenant())
    answered, untouched, finished, sound = (team.start(review()) for _ in range(4))
    for run in (answered, untouched, finished, sound):
        team.item(team.ana, run)
    backup = {name: found for name, found in recording.contents(deployment.mongo).items() if name != "notices"}
    for run in (answered, untouched, finished):
        team.approve(run)
        team.item(team.bot, run)
    team.work(finished)
    team.ended(finished)
    deployment.worker.stop()
    recording.restore({"database": backup}, deployment.mongo)
    deployment.start_worker()

    assert refusal(team.decide(answered)) == (410, "step.fenced")
    assert [team.ended(run)["error"]["code"] for run in (answered, untouched, finished)] == ["run.diverged"] * 3
    team.approve(sound)


def test_a_run_that_is_too_new_is_left_to_another_worker_and_says_so(deploy, services):
    deployment = deploy().start()
    team = Team(deployment.new_tenant())
    team.item(team.ana, model := team.start(plan([approval("approve")], DECISIONS)))
    record = deployment.mongo.runs.find_one(model)
    run = record["_id"] = record["runId"] = f"{model}-newer"
    facts = {
        "id": run,
        "tenant": record["tenant"],
        "plan": "p",
        "version": 1,
        "key": None,
        "startedBy": record["startedBy"],
    }
    start = json.dumps({"run": facts, "input": {}, "plan": '{"format": 99}', "engine": 99})
    temporal(services, "workflow", "start", "-w", run, "--type", "PlanRun", "-t", deployment.name, "--input", start)
    deployment.mongo.runs.insert_one(record | {"order": "0", "events": 0, "commits": 0})
    [event] = eventually(lambda: team.events(run), 90, every=0.5)
    assert (event["type"], team.read(run)["status"]) == ("run.stalled", "running")
    ok(team.admin.post(f"/api/runs/{run}/cancel"))
    temporal(services, "workflow", "terminate", "-w", run)
