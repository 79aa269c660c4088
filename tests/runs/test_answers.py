"""The verdict table, through REST and through signals."""

import json
import shlex
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.deployment import User, eventually, ok, refusal
from tests.support.plans import review
from tests.support.temporal import event_types, send_signal, temporal


def refusals(team, run, count, kind="signal.refused"):
    return eventually(lambda: len(found := [e for e in team.events(run) if e["type"] == kind]) == count and found)


def test_each_verdict_on_a_decision(team, deployment):
    run = team.start(review())
    team.item(team.ana, run)
    assert refusal(team.call_back(run)) == (404, "not_found")
    assert refusal(team.decide(run, by=deployment.new_tenant())) == (404, "not_found")
    assert refusal(team.decide(run, by=team.admin)) == (403, "forbidden")
    assert refusal(team.call_back(run, "approve", by=team.bot)) == (403, "forbidden")
    assert refusal(team.call_back(run, "approve", by=team.ana)) == (422, "step.wrong_kind")
    assert ok(team.decide(run, comment="fine")) == {"outcome": "applied"}
    assert ok(team.decide(run, comment="fine")) == {"outcome": "replayed"}
    for other in (
        {"comment": "fine", "key": "other"},
        {"comment": "else"},
        {"comment": "fine", "decision": "rejected"},
    ):
        assert refusal(team.decide(run, **other)) == (409, "step.conflict")
    assert refusal(team.decide(run, comment="fine", by=team.admin)) == (403, "forbidden")
    recorded = refusals(team, run, 6, "answer.refused")
    assert [event["actor"]["id"] for event in recorded].count("admin") == 1
    assert [(e["actor"]["id"], e["code"]) for e in recorded[:2]] == [("admin", "forbidden"), ("bot", "forbidden")]


def test_an_output_that_does_not_fit_uses_up_nothing(team):
    run = team.start(review())
    team.approve(run)
    team.item(team.bot, run)
    response = team.call_back(run, output={"result": 1, "extra": True})
    assert refusal(response) == (422, "callback.output_invalid")
    assert [problem["path"] for problem in response.json()["details"]] == ["result", "extra"]
    assert refusal(team.call_back(run, output={"result": "x" * 2**20})) == (413, "limit.value_size")
    assert refusal(team.call_back(run, output={"result": "x"}, error={"code": "both"})) == (422, "request.invalid")
    assert ok(team.call_back(run, output={"result": "x" * 1_000_000})) == {"outcome": "applied"}
    assert len(team.ended(run)["output"]["result"]) == 1_000_000


def test_a_late_answer_cannot_revive_a_cancelled_run(team):
    run = team.start(review())
    team.item(team.ana, run)
    ok(team.admin.post(f"/api/runs/{run}/cancel"))
    assert refusal(team.decide(run)) == (410, "step.fenced")
    assert ok(team.ana.get("/api/inbox"))["items"] == []
    assert team.read(run)["status"] == "cancelled"


def test_of_twenty_different_decisions_at_once_exactly_one_applies(team, services):
    run = team.start(review())
    team.item(team.ana, run)

    def decide(n):
        return team.decide(run, key=f"k{n}", decision="rejected", comment=f"no. {n}")

    with ThreadPoolExecutor(20) as pool:
        responses = list(pool.map(decide, range(20)))
    assert Counter(response.status_code for response in responses) == {200: 1, 409: 19}
    [winner] = [n for n, response in enumerate(responses) if response.json() == {"outcome": "applied"}]
    assert team.ended(run)["error"]["cause"]["message"] == f"no. {winner}"
    eventually(lambda: event_types(services, run)[-1] == "WORKFLOW_EXECUTION_FAILED")
    temporal(services, "workflow", "delete", "-w", run)
    assert ok(decide(winner)) == {"outcome": "replayed"}


def test_of_twenty_identical_decisions_at_once_one_applies_and_the_rest_replay(team):
    run = team.start(review())
    team.item(team.ana, run)
    with ThreadPoolExecutor(20) as pool:
        outcomes = Counter(pool.map(lambda _: ok(team.decide(run))["outcome"], range(20)))
    assert outcomes == {"applied": 1, "replayed": 19}


def test_a_steps_token_stands_in_for_a_key_on_its_own_callback_alone(team):
    run, other = team.start(review()), team.start()
    decision_token = User(team.admin.url, team.item(team.ana, run)["token"])
    assert refusal(team.decide(run, by=decision_token)) == (401, "unauthorized")
    assert refusal(team.call_back(run, "approve", by=decision_token)) == (422, "step.wrong_kind")
    for each in (run, other):
        team.approve(each)
    bearer = User(team.admin.url, team.item(team.bot, run)["token"])
    team.item(team.bot, other)
    assert refusal(bearer.get("/api/inbox")) == (401, "unauthorized")
    assert refusal(team.call_back(other, by=bearer)) == (401, "unauthorized")
    assert ok(team.call_back(run, by=bearer)) == {"outcome": "applied"}
    assert ok(team.call_back(run)) == {"outcome": "replayed"}


def test_bad_signals_leave_the_run_waiting_and_a_good_one_approves_it(team, services):
    run, other = team.start(review()), team.start()
    token = team.item(team.ana, run)["token"]
    good = {"stepId": "approve", "token": token, "decision": "approved"}
    bad = [
        ("decide", [], "signal.malformed"),
        ("decide", [good, good], "signal.malformed"),
        ("decide", ["approved"], "signal.malformed"),
        ("decide", [None], "signal.malformed"),
        ("decide", [good | {"decision": "yes"}], "signal.malformed"),
        ("decide", [good | {"token": "guess", token: 1}], "forbidden"),
        ("decide", [good | {"comment": "\ud800"}], "signal.malformed"),
        ("decide", [good | {"sentAt": "0001-01-01T00:00:00+23:00", "token": "x"}], "forbidden"),
        (token, [good], "signal.malformed"),
        ("decide", [good | {"token": "guess"}], "forbidden"),
        ("decide", [good | {"token": team.item(team.ana, other)["token"]}], "forbidden"),
        ("decide", [good | {"stepId": token}], "step.not_started"),
        ("callback", [{"stepId": "approve", "token": token, "output": {}}], "step.wrong_kind"),
    ]
    for name, arguments, _ in bad:
        send_signal(services, run, name, *arguments)
    for encoding in ("loopplan/reference", "binary/plain", "no/such"):
        words = ("--name", "decide", "--input", "{", "--input-meta", f"encoding={encoding}")
        temporal(services, "workflow", "signal", "-w", run, *words)
    recorded = refusals(team, run, len(bad) + 3)
    assert Counter(e["code"] for e in recorded) == Counter([code for *_, code in bad] + ["signal.malformed"] * 3)
    assert token not in json.dumps(team.events(run))
    assert [step["stepId"] for step in team.read(run)["waiting"]] == ["approve"]

    send_signal(services, run, "decide", good)
    callback = {"stepId": "ask", "token": team.item(team.bot, run)["token"]}
    assert ok(team.decide(run, key="signal")) == {"outcome": "replayed"}
    send_signal(services, run, "decide", good)
    refusals(team, run, 1, "signal.replayed")
    send_signal(services, run, "decide", good | {"decision": "rejected"})
    assert refusals(team, run, len(bad) + 4)[-1]["code"] == "step.conflict"
    send_signal(services, run, "callback", callback | {"output": {"result": 1}})
    assert refusals(team, run, len(bad) + 5)[-1]["code"] == "callback.output_invalid"
    send_signal(services, run, "callback", callback | {"output": {"result": "by signal"}})
    assert team.ended(run)["output"] == {"result": "by signal"}
    assert "WORKFLOW_TASK_FAILED" not in event_types(services, run)


def test_the_command_that_the_inbox_prints_approves_the_run(team, services):
    run = team.start(review())
    team.item(team.ana, run)
    [line] = [line for line in team.ana.cli("inbox").stdout.splitlines() if line.startswith("  $ temporal ")]
    assert "--namespace default" in line
    temporal_binary, address = services.temporal_binary, services.temporal_address
    subprocess.run([temporal_binary, *shlex.split(line)[2:], "--address", address], check=True, capture_output=True)
    assert team.item(team.bot, run)["stepId"] == "ask"
