"""Runs outlive their workers, their API and the services under them."""

import json
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from loopplan.cli.stack.daemon import free_port
from loopplan.cli.stack.servers import running_services
from tests.support.deployment import LOOPPLAN, User, eventually, loopplan, ok, refusal
from tests.support.plans import Team, message, plan, race, review
from tests.support.temporal import send_signal

DYING_WORKER = Path(__file__).with_name("dying_worker.py")


def waits_for(team, run, step):
    eventually(lambda: [waiting["stepId"] for waiting in team.read(run)["waiting"]] == [step])


def assert_finished_once(team, runs):
    for run in runs:
        assert team.ended(run)["output"] == {"result": "fine"}
        done = [event["stepId"] for event in team.events(run) if event["type"] == "step.completed"]
        assert done == ["approve", "ask", "save", "pause", "done"]
    assert sorted(m["runId"] for m in team.messages()) == sorted(runs)


def park_one_at_each_waiting_point(team):
    runs = at_approval, at_callback, at_timer = team.start(review("PT3S")), team.start(), team.start()
    waits_for(team, at_approval, "approve")
    for run in (at_callback, at_timer):
        team.approve(run)
        waits_for(team, run, "ask")
    team.work(at_timer)
    waits_for(team, at_timer, "pause")
    return runs


def finish(team, runs):
    team.approve(runs[0])
    team.work(runs[0])
    team.work(runs[1])
    assert_finished_once(team, runs)


def test_runs_finish_after_the_worker_is_killed_at_each_waiting_point(deploy):
    deployment = deploy().start()
    team = Team(deployment.new_tenant())
    runs = park_one_at_each_waiting_point(team)
    deployment.worker.stop(signal.SIGKILL)
    deployment.start_worker()
    finish(team, runs)


class Dev:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None

    def start(self):
        connection = self.folder / "connection.json"
        stale = connection.stat().st_mtime_ns if connection.exists() else None
        self.process = subprocess.Popen([LOOPPLAN, "dev", "--data-dir", self.folder, "--port", str(self.port)])

        def written_anew():
            assert self.process.poll() is None
            try:
                return connection.stat().st_mtime_ns != stale and json.loads(connection.read_text())
            except FileNotFoundError:
                return None

        self.connection = eventually(written_anew, 120)
        self.children = psutil.Process(self.process.pid).children()
        return User(self.connection["url"], self.connection["apiKey"])

    def stop(self, number):
        self.process.send_signal(number)
        return self.process.wait(90)


@pytest.fixture
def dev(tmp_path):
    dev = Dev(tmp_path / "data")
    yield dev
    dev.stop(signal.SIGKILL)


def test_runs_finish_after_the_whole_stack_is_killed_and_after_it_is_stopped(dev):
    team = Team(dev.start())
    connection = dev.folder / "connection.json"
    assert connection.stat().st_mode & 0o777 == 0o600
    assert "folder.in_use" in loopplan("dev", "--data-dir", dev.folder, "--port", 0).stderr
    runs = park_one_at_each_waiting_point(team)
    dev.stop(signal.SIGKILL)
    assert dev.start().key == team.admin.key
    ok(team.admin.delete(f"/api/keys/{ok(team.admin.get('/api/me'))['credential']['id']}"))
    assert dev.stop(signal.SIGTERM) == 0
    assert not connection.exists()
    assert not [child for child in dev.children if child.is_running()]
    # Its admin's key has been revoked, so it makes another.
    team.admin = dev.start()
    finish(team, runs)
    assert runs[0] in loopplan("runs", env={"LOOPPLAN_DATA_DIR": str(dev.folder)}).stdout


def test_with_no_worker_answers_are_pending_and_races_go_by_when_temporal_stored_them(deploy, services):
    deployment = deploy().start()
    team = Team(deployment.new_tenant())
    runs = by_rest, by_signal, late = team.start(race("PT8S")), team.start(), team.start()
    approve = {
        run: {"stepId": "approve", "token": team.item(team.ana, run)["token"], "decision": "approved"} for run in runs
    }
    deployment.worker.stop(signal.SIGKILL)
    unstarted = team.start(review(), "q")
    send_signal(services, by_signal, "decide", approve[by_signal] | {"aKeyOfALaterRelease": 1})
    send_signal(services, by_rest, "decide", approve[by_rest] | {"token": "wrong", "sentAt": "2999-01-01T00:00:00Z"})
    send_signal(services, by_rest, "nonsense")
    response = team.decide(by_rest)
    assert (response.status_code, response.json()) == (202, {"outcome": "pending"})
    send_signal(services, late, "decide", approve[late] | {"sentAt": "2020-01-01T00:00:00Z"})
    deployment.start_worker()
    assert [team.ended(run)["output"]["winner"] for run in runs] == ["person", "person", "clock"]
    assert ok(team.decide(by_rest)) == {"outcome": "replayed"}
    team.approve(unstarted)


def test_while_temporal_is_down_reads_work_answers_are_503_and_starts_wait(deploy, tmp_path):
    with running_services(tmp_path / "services") as own:
        team = Team(deploy(on=own).start().new_tenant())
        waiting = team.start(review())
        team.item(team.ana, waiting)
        own.temporal.stop(signal.SIGKILL)
        response = team.decide(waiting)
        assert (refusal(response), response.headers["Retry-After"]) == ((503, "temporal.unavailable"), "1")
        accepted = team.start()
        assert team.read(waiting)["status"] == "running"
        own.start()
        team.item(team.ana, accepted)
        assert eventually(lambda: team.decide(waiting).status_code == 200, 60)


def start_dying_worker(deployment, commit):
    """A worker that is killed once a commit with this number is stored, before Temporal hears of it."""
    worker = deployment.start_program("dying", [DYING_WORKER, str(commit)])
    worker.wait_until(lambda: "polling" in worker.log.read_text())
    return worker


def test_a_race_shows_no_message_from_a_branch_that_the_run_did_not_take(deploy):
    deployment = deploy()
    deployment.start_api(deployment.port)
    worker = start_dying_worker(deployment, 1)
    team = Team(deployment.new_tenant())
    run = team.start(race("PT4S"))
    team.approve(run)
    eventually(lambda: not worker.running)
    assert [m["text"] for m in team.messages()] == ["person won"]
    time.sleep(4)
    deployment.start_worker()
    assert team.ended(run)["output"] == {"winner": "person"}
    assert [m["text"] for m in team.messages()] == ["person won"]


def test_an_answer_to_a_step_that_a_forgotten_commit_opened_is_not_too_early(deploy, services):
    deployment = deploy()
    deployment.start_api(deployment.port)
    worker = start_dying_worker(deployment, 1)
    team = Team(deployment.new_tenant())
    written = review()
    written["graph"] = plan(
        [message("hello"), *written["graph"]["nodes"][:-2]], ["hello.completed > approve", *written["graph"]["edges"]]
    )["graph"]
    run = team.start(written)
    token = team.item(team.ana, run)["token"]
    eventually(lambda: not worker.running)
    send_signal(services, run, "decide", {"stepId": "approve", "token": token, "decision": "approved"})
    deployment.start_worker()
    team.work(run)
    assert team.ended(run)["status"] == "succeeded"
    assert [m["stepId"] for m in team.messages()] == ["hello", "ask"]


def test_open_steps_stay_answerable_when_the_secret_changes(deploy, services):
    deployment = deploy().start()
    team = Team(deployment.new_tenant())
    by_rest, by_signal, by_old_token = team.start(review()), team.start(), team.start()
    team.approve(by_old_token)
    old_token = team.item(team.bot, by_old_token)["token"]
    for run in (by_rest, by_signal):
        team.item(team.ana, run)
    for process in (deployment.api, deployment.worker):
        process.stop()
    deployment.env["LOOPPLAN_SECRET"] = "another secret altogether"
    deployment.start()
    team.approve(by_rest)
    token = team.item(team.ana, by_signal)["token"]
    send_signal(services, by_signal, "decide", {"stepId": "approve", "token": token, "decision": "approved"})
    team.work(by_signal)
    assert ok(team.call_back(by_old_token, by=User(deployment.url, old_token))) == {"outcome": "applied"}


def test_an_api_that_starts_before_temporal_serves_what_it_can(deploy):
    deployment = deploy({"LOOPPLAN_TEMPORAL_ADDRESS": f"127.0.0.1:{free_port()}"})
    deployment.start_api(deployment.port)
    team = Team(deployment.new_tenant())
    assert refusal(team.admin.get("/readyz")) == (503, "temporal.unavailable")
    assert team.read(team.start(review()))["status"] == "running"
