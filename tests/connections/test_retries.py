"""Which failed requests are sent again, after what pause, and what a rerun may repeat."""

import signal
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from starlette.responses import Response

from loopplan.base.retries import DEFAULT_RETRY
from loopplan.cli.stack.daemon import free_port
from loopplan.language.steps.base import Retry
from tests.channels.support import cause, retry
from tests.connections.support import calling, connect, output, request, rerun, response, retries
from tests.support.deployment import eventually, ok, refusal
from tests.support.plans import fan_out, plan


def come_back(status, after="0"):
    return Response(status_code=status, headers={"Retry-After": after})


def waiting_retry(team, run):
    return eventually(lambda: next((step["retry"] for step in team.read(run)["waiting"]), None))


def keys(service):
    return [call.headers["idempotency-key"] for call in service.calls]


@pytest.mark.parametrize(
    ("method", "answer"),
    [("POST", 429), ("POST", come_back(503)), ("GET", 500), ("HEAD", 502), ("PUT", 503), ("DELETE", 504)],
)
def test_a_safe_failure_is_retried_under_the_same_key(team, service, method, answer):
    service.script("/x", answer, answer)
    assert response(team, calling(method=method, retry=retry(3)))["status"] == 200
    assert len(keys(service)) == 3 and len(set(keys(service))) == 1


@pytest.mark.parametrize(
    ("method", "answer"), [("POST", 500), ("POST", 503), ("PATCH", come_back(502)), ("GET", 404), ("PUT", 409)]
)
def test_an_unsafe_failure_or_a_refusal_is_not_retried_whatever_retry_says(team, service, method, answer):
    service.script("/x", answer)
    assert cause(team, team.start(calling(method=method, retry=retry(3))))["code"] == "http.status"
    assert len(service.calls) == 1


def test_a_post_is_retried_on_an_idempotent_connection(team, service):
    connect(team, service.url, idempotent=True)
    service.script("/x", 500)
    response(team, calling(method="POST", retry=retry(2)))
    assert keys(service) == keys(service)[:1] * 2


def test_each_step_of_each_run_has_its_own_key(team, service):
    team.publish(fan_out(request(method="POST"), 2))
    for _ in range(2):
        output(team, team.start(input={"items": [1, 2]}))
    assert len(set(keys(service))) == 4


def test_a_service_that_is_down_uses_every_attempt_even_of_a_post(team):
    connect(team, f"http://127.0.0.1:{free_port()}")
    run = team.start(calling(method="POST", retry=retry(3)))
    assert cause(team, run)["code"] == "http.unreachable"
    assert [event["attempt"] for event in retries(team, run)] == [1, 2]
    assert rerun(team, run).is_success


def test_a_timeout_is_retried_only_for_an_idempotent_request(team, service, hold):
    connect(team, service.url, timeout="PT1S")
    service.script("/get", hold)
    service.script("/post", hold)
    get = team.start(calling("/get", retry=retry(3)), "get")
    post = team.start(calling("/post", method="POST", retry=retry(3)), "post")
    assert cause(team, post)["code"] == "http.interrupted" and len(service.to("/post")) == 1
    assert output(team, get) and retries(team, get)[0]["code"] == "http.interrupted"


def test_a_step_with_no_retry_is_retried_by_default(team, service):
    service.script("/x", 500)
    assert response(team)["status"] == 200


def test_the_default_starts_at_a_second_and_lasts_about_ten_minutes():
    *pauses, last = (DEFAULT_RETRY.pause(attempt, "a step") for attempt in range(1, 17))
    assert 1 <= pauses[0] <= 1.2 and 600 <= sum(pauses) <= 730 and last is None
    assert DEFAULT_RETRY.pause(1, "another step") != pauses[0]


def test_pauses_grow_by_the_factor_up_to_max_backoff():
    policy = Retry.model_validate({"maxAttempts": 5, "backoff": "PT2S", "factor": 3, "maxBackoff": "PT20S"}).policy()
    assert [policy.pause(attempt, "a step") for attempt in range(1, 6)] == [2, 6, 18, 20, None]


def test_a_run_follows_factor_and_max_backoff(team, service):
    service.script("/x", 500, 500, 500)
    # Without the cap, the third pause would outlast the wait for the run's end.
    written = {"maxAttempts": 4, "backoff": "PT1H", "factor": 10, "maxBackoff": "PT0.05S"}
    assert response(team, calling(retry=written))["status"] == 200


@pytest.mark.parametrize("as_date", [False, True], ids=["seconds", "date"])
def test_retry_after_puts_off_the_next_attempt(team, service, as_date):
    asked = datetime.now(UTC) + timedelta(minutes=30)
    service.script("/x", come_back(429, format_datetime(asked, usegmt=True) if as_date else "1800"))
    run = team.start(calling(retry=retry(2)))
    assert datetime.fromisoformat(waiting_retry(team, run)["nextAttemptAt"]) > asked - timedelta(minutes=1)


def test_a_waiting_retry_is_shown_with_its_error_and_its_time(team, service):
    service.script("/x", Response("closed for stocktaking", 500))
    run = team.start(calling(retry={"maxAttempts": 2, "backoff": "PT1H"}))
    found = waiting_retry(team, run)
    assert (found["attempt"], found["error"]["code"]) == (1, "http.status")
    shown = team.admin.cli("show", run).stdout
    assert "closed for stocktaking" in shown and found["nextAttemptAt"][:19] in shown
    assert ok(team.admin.post(f"/api/runs/{run}/cancel"))["waiting"] == []


def test_cancelling_stops_the_next_call_of_a_chain(deployment, team, service, hold):
    service.script("/first", hold)
    steps = [request(name, f"/{name}", method="POST") for name in ("first", "second")]
    run = team.start(plan(steps, ["first.completed > second", "second.completed > done"]))
    service.wait_for(1)
    ok(team.admin.post(f"/api/runs/{run}/cancel"))
    hold.set()
    eventually(lambda: deployment.mongo.attempts.find_one({"job.runId": run, "result": {"$ne": None}}))
    response(team)
    assert [call.target for call in service.calls] == ["/first", "/x"]
    assert refusal(rerun(team, run)) == (409, "run.force_required")


def test_a_rerun_after_a_post_needs_force_and_has_a_new_key(team, service):
    service.script("/x", 500)
    cause(team, run := team.start(calling(method="POST")))
    assert refusal(rerun(team, run)) == (409, "run.force_required")
    output(team, ok(rerun(team, run, force=True))["runId"])
    assert len(set(keys(service))) == 2


@pytest.mark.parametrize(("method", "status"), [("GET", 500), ("POST", 422)])
def test_a_rerun_needs_no_force_if_nothing_was_changed(team, service, method, status):
    service.script("/x", status)
    cause(team, run := team.start(calling(method=method, retry=retry(1))))
    assert output(team, ok(rerun(team, run))["runId"])


def test_max_concurrency_holds_over_two_workers_and_uses_no_attempt(deployment, team, service, hold):
    connect(team, service.url, maxConcurrency=3)
    service.script("/x", hold, hold, hold)
    service.delay = 0.03
    team.publish(calling(retry=retry(1)))
    runs = [team.start() for _ in range(3)]
    service.wait_for(3)
    second = deployment.start_worker()
    try:
        runs += [team.start() for _ in range(12)]
        eventually(lambda: all(team.read(run)["waiting"] for run in runs))
        hold.set()
        assert all(output(team, run) for run in runs)
    finally:
        second.stop(signal.SIGTERM)
    assert (service.most_in_flight, len(service.calls)) == (3, 15)
